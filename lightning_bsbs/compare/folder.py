"""A comparison's folder: claiming it, and refusing one that holds another comparison."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lightning_bsbs.compare.cells import FORMAT, cell_file, stored
from lightning_bsbs.compare.checksums import config_checksum, data_checksum
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.migrations.comparisons import READING, has_same_config, has_same_data, has_same_reading
from lightning_bsbs.read.table import Table
from lightning_bsbs.support.atomic import replacing

OUTPUTS = ("results.csv", "report.html", "winner.yaml", "baseline.yaml", "curves.csv", "tensorboard")


@contextmanager
def claimed(folder: Path, sources: dict[str, Table], config: str, handling: dict[str, str]) -> Iterator[None]:
    """Lock a folder that is empty, or was left by a comparison of the same data, config and `handling` of the data."""
    marker = folder / "cells" / "run.json"
    if not marker.exists():
        taken = [name for name in OUTPUTS if (folder / name).exists()]
        require(not taken, "--output", str(folder), f"a folder without {', '.join(taken)}, which would be overwritten")
    identity = {"data": data_checksum(sources), "config": config_checksum(config), **handling}
    marker.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(marker.with_suffix(".lock")).acquire(timeout=0)
    except Timeout:
        raise UsageError(f"Another comparison is running in {folder}. Wait for it, or name another --output.") from None
    with lock:
        if marker.exists():
            earlier = json.loads(marker.read_text())
            require(earlier["format"] <= FORMAT, f"The format of {folder}", earlier["format"], "one of this release")
            if is_old := earlier["format"] < 3:
                same = {"data": has_same_data(earlier, sources), "config": has_same_config(earlier, config)}
                same[READING] = has_same_reading(earlier, handling.get(READING))
                earlier |= {name: identity[name] for name in identity if same.get(name)}
            if changed := [name for name, value in identity.items() if earlier.get(name) != value]:
                raise UsageError(
                    f"{folder} holds a comparison, and the {' and the '.join(changed)} changed since. "
                    "Name another --output, or remove that folder."
                )
            if is_old:
                _rename_cells(marker.parent)
        with replacing(marker) as draft:
            draft.write_text(json.dumps({"format": FORMAT, **identity}))
        yield


def _rename_cells(folder: Path) -> None:
    """Give each finished cell of an earlier format the present file name. A stop midway does no harm."""
    for file in sorted(folder.glob("*_*_*.json")):
        if record := stored(file):
            file.replace(cell_file(folder, record["remedy"], record["fold"], record["seed"]))

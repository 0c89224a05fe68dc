"""A comparison's folder: claiming it, and refusing one that holds another comparison."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lightning_bsbs.compare.cells import FORMAT
from lightning_bsbs.compare.fingerprint import config_fingerprint, data_fingerprint
from lightning_bsbs.compare.migration import migrated_marker, rename_cells
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.inputs.samples import Samples
from lightning_bsbs.support.atomic import replacing

OUTPUTS = ("results.csv", "report.html", "winner.yaml", "baseline.yaml", "curves.csv", "tensorboard")


@contextmanager
def claimed(folder: Path, sources: dict[str, Samples], config: str, handling: dict[str, str]) -> Iterator[None]:
    """Hold a folder that is empty, or was left by a comparison of the same data, config and `handling` of the data."""
    marker = folder / "cells" / "run.json"
    if not marker.exists():
        taken = [name for name in OUTPUTS if (folder / name).exists()]
        require(not taken, "--output", str(folder), f"a folder without {', '.join(taken)}, which would be overwritten")
    identity = {"data": data_fingerprint(sources), "config": config_fingerprint(config), **handling}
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
                earlier = migrated_marker(earlier, sources, config)
            if changed := [name for name, value in identity.items() if earlier.get(name) != value]:
                raise UsageError(
                    f"{folder} holds a comparison, and the {' and the '.join(changed)} changed since. "
                    "Name another --output, or remove that folder."
                )
            if is_old:
                rename_cells(marker.parent)
        with replacing(marker) as draft:
            draft.write_text(json.dumps({"format": FORMAT, **identity}))
        yield

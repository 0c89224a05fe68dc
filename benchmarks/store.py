"""Finished cells of long benchmarks, so that a stopped one goes on. Each version of the code has its own."""

import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import lightning_bsbs
from lightning_bsbs.cli.parser import PRESETS
from lightning_bsbs.support.atomic import replacing

BENCHMARKS = Path(__file__).parent
FIGURES = BENCHMARKS.parent / "docs" / "figures"


def folder_for(*sources):
    """The folder for results of the code and configs that are now in `sources`, which are folders or files."""
    digest = hashlib.sha256()
    for source in sources:
        for file in [source] if source.is_file() else sorted([*source.rglob("*.py"), *source.rglob("*.yaml")]):
            digest.update(repr((file.relative_to(source).as_posix(), file.read_bytes())).encode())
    return Path(os.environ.get("BSBS_RESULTS", "results"), digest.hexdigest()[:12])


def cells(*sources):
    """A `cell(name, compute)` that computes once for each version of `sources`."""
    folder = folder_for(*sources)

    def cell(name, compute):
        path = folder / f"{name}.json"
        if not path.exists():
            result = json.dumps(compute())
            if folder_for(*sources) != folder:  # subprocesses and late imports would run the new code
                raise RuntimeError("The code changed while the benchmark ran. Run it from a copy.")
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                draft.write_text(result)
        return json.loads(path.read_text())

    return cell


SOURCES = BENCHMARKS, Path(lightning_bsbs.__file__).parent, PRESETS
FOLDER = folder_for(*SOURCES)
"""For whatever else a benchmark keeps, such as runs, checkpoints and made-up data."""
cell = cells(*SOURCES)
baseline_cell = cells(BENCHMARKS)
"""For results in which the package has no part, not even by scoring them."""


def timed_command(folder, *args, earlier=False):
    """The seconds that `bsbs` takes, run in this folder with a cache of its own there.

    `BSBS_EARLIER` is the `PYTHONPATH` under which the `earlier` release is found.
    """
    start, env = time.perf_counter(), os.environ | {"BSBS_CACHE": str(Path(folder, "cache"))}
    env |= {"PYTHONPATH": os.environ["BSBS_EARLIER"]} if earlier else {}
    command = [sys.executable, "-m", "lightning_bsbs", *map(str, args)]
    subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def markdown(frame):
    """A table of text for the docs."""
    frame = frame.reset_index()
    lines = [frame.columns, ["---"] * frame.shape[1], *frame.to_numpy()]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) + "\n"


def verdict(gaps):
    """Whether a Series of paired differences is a win, a tie or a loss. A lone one has no spread, and is a tie."""
    return "win" if gaps.mean() > gaps.std() else "loss" if -gaps.mean() > gaps.std() else "tie"

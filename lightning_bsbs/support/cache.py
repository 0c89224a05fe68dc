"""The cache folder, and slow results in it, as one `.npz` file each. Losing them only costs time."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from lightning_bsbs.support.atomic import replacing

MAX_BYTES = 2 * 2**30


def cache_dir() -> Path | None:
    """The cache folder: `$BSBS_CACHE`, or `lightning-bsbs` in the user's own. None if `BSBS_CACHE` is empty."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "lightning-bsbs")
    if not (chosen := os.environ.get("BSBS_CACHE", default)):
        return None
    try:
        folder = Path(chosen).expanduser()
    except RuntimeError:  # a container's user may have no home
        return None
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def remember(key: str, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The arrays stored under `key`, or else those from `compute`, which are then stored."""
    if (root := cache_dir()) is None:
        return compute()
    path = root / "arrays" / f"{key}.npz"
    # Damage shows as errors of many types, from zipfile, its checksums and NumPy's header parser.
    with suppress(Exception), path.open("rb") as file, np.load(file, allow_pickle=False) as entry:
        arrays = {name: entry[name] for name in entry["_names"].tolist()}
        with suppress(OSError):
            os.utime(path)
        return arrays
    arrays = compute()
    if sum(array.nbytes for array in arrays.values()) < MAX_BYTES / 2:
        with suppress(OSError):
            _store(path, {**arrays, "_names": np.array(list(arrays))})
        with suppress(OSError):
            _forget_oldest(path.parent)
    return arrays


def _store(path: Path, arrays: dict[str, Any]) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with replacing(path) as draft:
        np.savez(draft, **arrays)


def _forget_oldest(folder: Path) -> None:
    """Delete the least recently used files until the rest fit into `MAX_BYTES`."""
    entries = [(path.stat(), path) for path in folder.glob("*.npz")]
    total = 0
    for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += stat.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)

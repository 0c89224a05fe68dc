"""Opening a comparison of format 1 or 2, whose marker and file names came from `joblib.hash`."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from joblib.hashing import NumpyHasher

from lightning_bsbs.compare.cells import cell_file, stored
from lightning_bsbs.compare.fingerprint import config_fingerprint, data_fingerprint
from lightning_bsbs.inputs.samples import Samples

FIELDS = ("kind", "inputs", "origin", "labels", "groups", "times", "weights", "ids", "preset")
PROTOCOLS = (4, 5)
"""joblib pickles a dtype by the default protocol, which is 4 up to Python 3.13, and 5 from 3.14."""


def migrated_marker(marker: dict[str, Any], sources: dict[str, Samples], config: str) -> dict[str, Any]:
    """An old marker with today's fingerprint of the data, and of the config, where its own is of the same."""
    if any(marker["data"] == _old_fingerprint(sources, protocol) for protocol in PROTOCOLS):
        marker = marker | {"data": data_fingerprint(sources)}
    return marker | {"config": config_fingerprint(config)} if marker["config"] == joblib.hash(config) else marker


def rename_cells(folder: Path) -> None:
    """Give each finished cell today's file name. A stop midway does no harm."""
    for file in sorted(folder.glob("*_*_*.json")):
        if record := stored(file):
            file.replace(cell_file(folder, record["remedy"], record["fold"], record["seed"]))


def _old_fingerprint(sources: dict[str, Samples], protocol: int) -> str:
    sources = {split: _without_time(one) for split, one in sources.items()}
    parts = [
        pd.factorize(one.groups)[0] if name == "groups" and one.groups is not None else getattr(one, name)
        for one in sources.values()
        for name in FIELDS
    ]
    parts += [one.beside for one in sources.values() if one.beside is not None]
    parts = [
        pd.util.hash_pandas_object(part).to_numpy() if isinstance(part, pd.Series | pd.DataFrame) else part
        for part in parts
    ]
    sizes = [Path(file).stat().st_size for one in sources.values() if one.kind == "images" for file in one.inputs]
    return joblib.hash([[_Hasher(protocol).hash(part) for part in parts], sizes])


def _without_time(samples: Samples) -> Samples:
    """As those formats read a table: the time column is not among its inputs."""
    if samples.time_column is None:
        return samples
    if samples.kind == "table":
        return replace(samples, inputs=samples.inputs.drop(columns=samples.time_column))
    beside = None if samples.beside is None else samples.beside.drop(columns=samples.time_column)
    return replace(samples, beside=None if beside is None or beside.columns.empty else beside)


class _Hasher(NumpyHasher):
    """`joblib.hash` as it is where pickle's default is this protocol."""

    def __init__(self, protocol: int) -> None:
        super().__init__()
        self.dtype_protocol = protocol

    def save(self, obj: Any) -> None:
        if isinstance(obj, np.dtype):
            self._hash.update(b"_HASHED_DTYPE" + pickle.dumps(obj, self.dtype_protocol))
        else:
            super().save(obj)

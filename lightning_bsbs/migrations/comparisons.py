"""Comparisons of format 1 or 2, whose marker came from `joblib.hash`."""

import pickle
import re
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from joblib.hashing import NumpyHasher

from lightning_bsbs.read.table import Table

FIELDS = ("origin", "labels", "groups", "times", "weights", "ids", "preset")
READING = "reading of texts and images"
PROTOCOLS = (4, 5)
"""joblib pickles a dtype by the default protocol, which is 4 up to Python 3.13, and 5 from 3.14."""


def has_same_data(marker: dict[str, Any], sources: dict[str, Table]) -> bool:
    """Whether an old marker is that of a comparison of these tables."""
    return any(marker["data"] == _old_checksum(sources, protocol) for protocol in PROTOCOLS)


def has_same_config(marker: dict[str, Any], config: str) -> bool:
    """Whether an old marker is that of a comparison with these options."""
    return marker["config"] == joblib.hash(config)


def has_same_reading(marker: dict[str, Any], reading: str | None) -> bool:
    """Whether an old marker names these encoders. Photos that look alike had a smaller default size then."""
    size = re.compile(r" at \d+ pixels")
    return size.sub("", marker.get(READING, "")) == size.sub("", reading or "")


def _old_checksum(sources: dict[str, Table], protocol: int) -> str:
    parts, beside = [], []
    for table in sources.values():
        frame = table.without_images.drop(columns=table.time_column or [])
        parts += [table.kind, {"table": frame, "images": table.images}.get(table.kind, table.array)]
        groups = None if table.groups is None else pd.factorize(table.groups)[0]
        parts += [groups if name == "groups" else getattr(table, name) for name in FIELDS]
        beside += [frame] * bool(table.image_column and len(frame.columns))
    parts = [
        pd.util.hash_pandas_object(part).to_numpy() if isinstance(part, pd.Series | pd.DataFrame) else part
        for part in parts + beside
    ]
    sizes = [Path(file).stat().st_size for table in sources.values() for file in table.images]
    return joblib.hash([[_Hasher(protocol).hash(part) for part in parts], sizes])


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

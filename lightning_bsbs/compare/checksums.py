"""The checksums of a comparison's data and config. Only content is hashed, so no library's version changes them."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from lightning_bsbs.compare.grid import Remedy
from lightning_bsbs.read.table import Table
from lightning_bsbs.selection.sampler import Draw

DATASET_BATCH = 256


def data_checksum(sources: dict[str, Table]) -> str:
    """The SHA-256 of the rows that decide the results. Images count by their bytes, wherever they lie."""
    digest = hashlib.sha256()
    for split, table in sorted(sources.items()):
        groups = None if table.groups is None else pd.factorize(table.groups)[0]
        content = [split, table.kind, table.scale, table.without_images, _inputs(table), table.labels]
        for encoded in _serialised([*content, groups, table.times, table.weights, table.preset]):
            digest.update(len(encoded).to_bytes(8, "little"))
            digest.update(encoded)
    return digest.hexdigest()


def config_checksum(config: str) -> str:
    """The SHA-256 of a `config_text`."""
    return hashlib.sha256(config.encode()).hexdigest()


def config_text(remedies: Sequence[Remedy], *settings: Any) -> str:
    """The options that decide the results, as JSON. Where the files lie, and how they are loaded, does not."""
    free = ("path", "val_path", "test_path", "num_workers", "verbose")
    options = [({k: v for k, v in one.data.items() if k not in free}, one.model, one.bsbs) for one in remedies]
    return json.dumps([options, settings], default=repr)


def _inputs(table: Table) -> Any:
    match table.kind:
        case "images":
            return (Path(file).read_bytes() for file in table.images)
        case "sparse":
            matrix = table.array.sorted_indices()
            return [matrix.shape, matrix.indptr, matrix.indices, matrix.data]
        case "dataset":
            batches = batched(range(len(table)), DATASET_BATCH, strict=False)
            return (table.array[Draw(np.array(rows))] for rows in batches)
    return table.array


def _serialised(value: Any) -> Iterator[bytes]:
    """Nested containers, tables and arrays as bytes that do not depend on how their values are held in memory."""
    match value:
        case bytes():
            yield value
        case Mapping() | pd.DataFrame():
            yield from _serialised(iter(value.items()))
        case list() | tuple() | Iterator():
            yield b"["
            for item in value:
                yield from _serialised(item)
            yield b"]"
        case Tensor():
            dense = value.detach().cpu().to_dense()
            yield from _serialised((dense.double() if dense.is_floating_point() else dense).numpy())
        case np.ndarray() | pd.Series():
            yield json.dumps(value.shape).encode()
            yield from _cells(value.to_numpy() if isinstance(value, pd.Series) else value)
        case _:
            yield json.dumps(value, default=_text).encode()


def _cells(array: np.ndarray) -> Iterator[bytes]:
    """An array's values as bytes, in batches: numbers in 64 bits, times in microseconds, and the rest as text."""
    for low in range(0, array.size, 2**20):
        batch = array.flat[low : low + 2**20]
        if batch.dtype.kind == "f":
            yield np.where(np.isnan(batch), np.nan, batch).astype("<f8").tobytes()  # NaN has many bit patterns
        elif batch.dtype.kind in "mM":
            yield batch.astype(f"<{batch.dtype.kind}8[us]").tobytes()
        elif batch.dtype.kind in "biu":
            yield batch.astype("<i8").tobytes()
        else:
            cells = np.where(pd.isna(batch), np.array(None), batch)
            yield json.dumps(cells.tolist(), default=_text).encode()


def _text(cell: Any) -> Any:
    """A value that JSON lacks, as one that it has."""
    if isinstance(cell, np.ndarray | np.generic | Tensor):
        return cell.tolist()
    return vars(cell) if type(cell).__repr__ is object.__repr__ else str(cell)

"""The result of resampling, and the space in which resamplers measure distance."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from lightning_bsbs.errors import UsageError

MAX_ONE_HOT = 48


@dataclass(frozen=True)
class Resampled:
    """The training rows after resampling: the input's rows `kept`, and then the synthetic rows `x`."""

    kept: np.ndarray
    """Indices of the real rows in the input, with repeats where they were duplicated."""
    x: np.ndarray
    y: np.ndarray
    source: np.ndarray
    """For each synthetic row, an input row of its class that lends it categories, weight and group."""
    notes: list[str]
    """Each setting that was adapted, and why a ratio was missed or nothing changed."""


class DistanceSpace:
    """The space in which resamplers measure distance: standardised numbers, and categories as far apart as numbers.

    `cardinalities` gives each column's number of categories, 0 for a number. Without it, two-valued columns are
    categories. Unless `scaled`, resamplers see the columns as they are.
    """

    def __init__(self, x: np.ndarray, cardinalities: Sequence[int] | None, scaled: bool = True) -> None:
        self.cardinalities = np.array(cardinalities if cardinalities is not None and scaled else [0] * x.shape[1])
        sample = x[:: max(1, len(x) // 1024)].astype(np.float64)
        self.centre, self.scale = sample.mean(axis=0), sample.std(axis=0)
        self.category = np.zeros(x.shape[1], bool) if cardinalities is None else np.array(cardinalities) > 0
        # Only a column that looks two-valued or constant in the sample needs a pass over all its rows.
        unsure = np.flatnonzero(_two_valued(sample) & ~self.category)
        if cardinalities is None:
            self.category[unsure] = _two_valued(x.take(unsure, axis=1))
        flags, numbers = unsure[self.category[unsure]], unsure[~self.category[unsure]]
        self.scale[numbers] = x[:, numbers].std(axis=0, dtype=np.float64)
        self.scale[flags] = np.ptp(sample[:, flags], axis=0)
        unseen = flags[self.scale[flags] == 0]
        self.scale[unseen] = np.ptp(x[:, unseen].astype(np.float64), axis=0)
        self.scale[self.scale == 0] = 1
        if not scaled:
            self.centre[:], self.scale[:] = 0, 1

    def encode(self, x: np.ndarray) -> np.ndarray:
        """The rows as points of this space: the numbers first, and then a vector for each category."""
        codes = [
            _codebook(self.cardinalities[j]).take(x[:, j].astype(np.intp), axis=0)
            for j in np.flatnonzero(self.cardinalities)
        ]
        return np.hstack([self._standardised(x), *codes]) if codes else self._standardised(x)

    def decode(self, z: np.ndarray, x: np.ndarray, source: np.ndarray) -> np.ndarray:
        """The rows `x[source]` with their numbers moved to those of `z`, which is overwritten.

        Adding a difference keeps categories, and numbers that did not move, exact.
        """
        plain = self.cardinalities == 0
        used, position = _compact(source, len(x))
        anchors, encoded = x[used].astype(np.float32), self._standardised(x[used])
        scale = np.where(self.category, 0, self.scale)[plain].astype(np.float32)
        rows = z if plain.all() else np.empty((len(z), x.shape[1]), np.float32)
        for block in _blocks(len(z)):
            step = (z[block, : len(scale)] - encoded.take(position[block], axis=0)) * scale
            rows[block] = anchors.take(position[block], axis=0)
            rows[block, slice(None) if plain.all() else plain] += step
        return rows

    def _standardised(self, x: np.ndarray) -> np.ndarray:
        plain = self.cardinalities == 0
        numbers = x if plain.all() else x[:, plain]
        z = np.subtract(numbers, self.centre[plain], dtype=np.result_type(x, np.float32), order="C")
        z /= self.scale[plain].astype(z.dtype)
        return z.astype(np.float32, copy=False)


def width(columns: int, cardinalities: Sequence[int] | None) -> int:
    """The number of columns after encoding."""
    return columns if cardinalities is None else sum(min(max(count, 1), MAX_ONE_HOT) for count in cardinalities)


def require_finite(x: np.ndarray, who: str) -> None:
    """Refuse rows with a NaN or an infinity, naming `who` needs them finite."""
    with np.errstate(all="ignore"):
        suspect = x.dtype.kind == "f" and not np.isfinite(np.einsum("ij->", x))
    if suspect and len(bad := np.argwhere(~np.isfinite(x))):
        row, column = bad[0]
        raise UsageError(f"{who} needs finite numbers, but row {row}, column {column} is {x[row, column]}. Impute it.")


def find(rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The index of each row in `among`, or -1. Identical rows take turns, so that each keeps its identity."""
    places: dict[bytes, list[int]] = {}
    for index, row in enumerate(_as_bytes(among)):
        places.setdefault(row, []).append(index)
    turns, missing = {row: cycle(indices) for row, indices in places.items()}, cycle([-1])
    return np.array([next(turns.get(row, missing)) for row in _as_bytes(rows)], np.int64)


def nearest(rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The index of the row of `among` nearest to each row, out of at most 8,192 candidates to keep the time linear."""
    stride = 1 + len(among) // 8192
    pool = among[::stride] - (centre := among.mean(axis=0))
    half_norms = np.einsum("ij,ij->i", pool, pool) / 2
    found = [((rows[block] - centre) @ pool.T - half_norms).argmax(axis=1) for block in _blocks(len(rows))]
    return stride * np.concatenate(found)


def _blocks(rows: int) -> list[slice]:
    """Slices small enough that their temporary arrays stay in the processor's cache."""
    return [slice(start, start + 512) for start in range(0, max(rows, 1), 512)]


def _as_bytes(x: np.ndarray) -> list[bytes]:
    return np.ascontiguousarray(x).view(f"V{x.shape[1] * x.itemsize}").ravel().tolist()


def _compact(indices: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, without a sort."""
    used = np.zeros(size, bool)
    used[indices] = True
    return np.flatnonzero(used), (np.cumsum(used) - 1)[indices]


def _two_valued(x: np.ndarray) -> np.ndarray:
    return ((x == x.min(axis=0)) | (x == x.max(axis=0))).all(axis=0)


def _codebook(cardinality: int) -> np.ndarray:
    """One-hot rows, or for many categories random unit vectors, which are nearly as evenly spaced."""
    if cardinality <= MAX_ONE_HOT:
        return np.eye(cardinality, dtype=np.float32)
    vectors = np.random.default_rng(0).standard_normal((cardinality, MAX_ONE_HOT), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

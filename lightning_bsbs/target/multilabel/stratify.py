"""Iterative stratification (Sechidis et al. 2011): sharing out rows so that each part has its share of every label."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def share_out(indicators: np.ndarray, groups: np.ndarray | None, shares: Sequence[float], seed: int) -> np.ndarray:
    """Each row's part, with a group in one part. A row or group that alone has some label gets -1.

    The rarest label goes first. Each of its rows or groups joins the part that is furthest below its share of that
    label, and of equal parts the one that is furthest below its share of all rows.
    """
    from scipy.sparse import csr_array

    unit = np.arange(len(indicators)) if groups is None else pd.factorize(groups)[0]
    sizes, (rows, labels) = np.bincount(unit), np.nonzero(indicators == 1)
    by_unit = csr_array((np.ones(len(rows)), (unit[rows], labels)), (len(sizes), indicators.shape[1]))
    by_label, rng = by_unit.T.tocsr(), np.random.default_rng(seed)
    holders = np.diff(by_label.indptr)
    waiting = by_unit @ (holders == 1) == 0
    parts = np.full(len(sizes), -1, np.int8)
    lacking = np.outer(shares, waiting @ by_unit)
    room = (np.array(shares) * sizes[waiting].sum()).tolist()

    def place(units: np.ndarray, amounts: np.ndarray, wanted: list[float]) -> None:
        order = rng.permutation(len(units))
        order = order[np.argsort(-amounts[order], kind="stable")]
        for own, amount, size in zip(*(one[order].tolist() for one in (units, amounts, sizes[units])), strict=True):
            parts[own] = part = max(zip(wanted, room, range(len(room)), strict=True))[2]
            wanted[part] -= amount
            room[part] -= size
        waiting[units] = False

    for label in np.argsort(holders, kind="stable"):
        span = slice(*by_label.indptr[label : label + 2])
        left = waiting[by_label.indices[span]]
        place(units := by_label.indices[span][left], by_label.data[span][left], lacking[:, label].round(6).tolist())
        placed = by_unit[units].tocoo()
        np.subtract.at(lacking, (parts[units][placed.row], placed.col), placed.data)
    place(np.flatnonzero(waiting), sizes[waiting], list(room))
    return parts[unit]

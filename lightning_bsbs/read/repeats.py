"""Telling copies of a row from rows that repeat by nature, as those of a few categorical columns do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

UNLIKELY = 0.01
"""A row is not expected to repeat where its columns' frequencies give it fewer twins than this."""
FEWEST_DISTINCT = 12
"""It takes so many different rows of a class to see a pattern in their repeats."""


def find_copies(columns: Sequence[Any], y: np.ndarray, among: int | None = None) -> np.ndarray:
    """A mask of the rows that are copies of earlier ones: equal in every column and in class, and not by nature.

    The rows may have been drawn from `among` more, each with its twins.
    """
    copies = np.zeros(len(y), bool)
    rows, kinds = _repeated(columns, len(y))
    if not (len(rows) and columns):
        return copies
    unlikely = _unlikely(columns, rows, kinds, UNLIKELY * len(y) / (among or len(y)))
    repeats = pd.DataFrame({"kind": kinds, "y": y[rows], "unlikely": unlikely})
    twins = repeats.groupby(["kind", "y"])
    sets = twins.agg(size=("y", "size"), unlikely=("unlikely", "first")).reset_index()
    lone = np.bincount(y) - np.bincount(y[rows], minlength=y.max() + 1)
    copies[rows] = twins.cumcount() >= _real_sizes(sets, lone, len(y))[twins.ngroup()]
    return copies


def overlap(trained: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A mask of the `new` rows that are `trained` ones, from the hashes of both, unless chance explains so many."""
    known, counts = np.unique(trained, return_counts=True)
    places = np.searchsorted(known, new).clip(max=len(known) - 1)
    found = known[places] == new
    telling = found & (counts[places] == 1)
    matched = len(np.unique(places[telling]))
    by_chance = 2 * np.count_nonzero(counts == 2) / len(trained) * len(new)  # Good and Turing's estimate
    if matched <= by_chance + 4 * np.sqrt(by_chance):
        return np.zeros(len(new), bool)
    return found if 2 * matched > np.count_nonzero(counts == 1) else telling


def _repeated(columns: Sequence[Any], length: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that equal another, and a number that equal ones share. Most tables have none after a few columns."""
    rows, kinds = np.arange(length), np.zeros(length, np.int64)
    for column in columns:
        kinds = pd.factorize(kinds * length + _codes(column.take(rows)))[0]
        shared = np.bincount(kinds)[kinds] > 1
        rows, kinds = rows[shared], kinds[shared]
        if not len(rows):
            break
    return rows, kinds


def _unlikely(columns: Sequence[Any], rows: np.ndarray, kinds: np.ndarray, limit: float) -> np.ndarray:
    """For each of the `rows`, whether fewer than `limit` others would equal it if the columns were independent."""
    own = np.bincount(kinds)[kinds]
    expected = others = (len(columns[0]) - own).clip(1)
    for column in columns:
        codes = _codes(column)
        expected = expected * (np.bincount(codes)[codes[rows]] - own) / others
        if expected.max() < limit:
            break
    return expected < limit


def _real_sizes(sets: pd.DataFrame, lone: np.ndarray, rows: int) -> np.ndarray:
    """How many real rows each set of twins of one class stands for. `lone` counts each class's rows without a twin."""
    y, size, classes = sets.y.to_numpy(), sets["size"].to_numpy(), len(lone)
    distinct = lone + np.bincount(y, minlength=classes)
    common, patterned = distinct.argmax(), distinct >= FEWEST_DISTINCT

    # Where every row of a class comes in twos or threes, the class was pasted in that often.
    pasted = np.where(lone > 0, 1, 0)
    np.gcd.at(pasted, y, size)
    size = size // np.where(patterned, pasted, 1)[y]

    # A class whose rows nearly all repeat was oversampled, if the commonest class's rows mostly do not.
    single = (lone + np.bincount(y, size == 1, classes)) / distinct.clip(1)
    oversampled = patterned & (single < single[common] / 3) & (single[common] > 0.5)

    # Columns that depend on each other repeat more than expected. Copies never differ in class, and such rows do.
    mixed = sets.duplicated("kind", keep=False).to_numpy()
    crowd = (y == common) & (size > max(20, rows / 100))  # such as all the customers who never bought anything
    suspect = sets.unlikely.to_numpy() & ~crowd & (mixed | (size > 1))
    telling = mixed[suspect & (y != common)]
    everywhere = size[y == common].sum() + lone[common] > 5 * distinct[common] and single[common] < 0.5
    natural = everywhere or (telling.sum() >= 3 and telling.mean() > 0.25)
    return np.where(oversampled[y] | (suspect & ~mixed & (not natural)), 1, size)


def _codes(column: Any) -> np.ndarray:
    return pd.factorize(column, use_na_sentinel=False)[0]

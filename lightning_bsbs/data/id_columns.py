"""Finding columns of repeating IDs, such as patients, by which a model could learn the class by heart."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_bsbs.columns.kinds.number import ID_NAME
from lightning_bsbs.read.copies import undeclared_columns
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.spelling import spellings
from lightning_bsbs.read.table import Table
from lightning_bsbs.read.text import is_prose
from lightning_bsbs.read.values import holds_dates, sample, share_of_numbers
from lightning_bsbs.target.target import Target

WHO = re.compile(
    r"(?i)(?<![a-z])(?:patient|customer|client|user|account|card|device|machine|subject|member|merchant|terminal)"
    r"(?:_?n[bo]r?)?$"
)
FEWEST_VALUES, TELLING = {True: 20, False: 100}, {True: 0.6, False: 0.7}
"""The fewest distinct values of an ID column and its least ROC AUC, by whether it is named like an ID."""
MOST_COLUMNS, MOST_ROWS = 3, 200_000
NEW_SHARE = 1 / 3
"""The share of the IDs that validate as new ones."""


def with_id_columns(table: Table, y: np.ndarray, options: DataOptions) -> Table:
    """The table with its `id_columns` found. `y` has each row's class, or -1 for a row to ignore.

    Of a long table only a sample is held, in which many IDs are new without any help.
    """
    if (frame := table.without_images).empty or table.whole:
        return table
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y >= 0))[:MOST_ROWS]
    rare, found = y[rows] != np.bincount(y[rows]).argmax(), {}
    for name in undeclared_columns(frame, options, categorical=True):
        if name not in (table.time_column, *table.no_features) and (area := _area_as_id(frame[name], rows, rare)):
            found[name] = area
    return replace(table, id_columns=tuple(sorted(found, key=lambda name: -found[name])[:MOST_COLUMNS]))


def id_hashes(column: pd.Series) -> np.ndarray:
    """A number for each row's ID, the same in any file."""
    codes, keys = spellings(column)
    return pd.util.hash_array(np.array(keys, object)).view(np.int64)[codes]


def some_kept_together(
    ids: np.ndarray, groups: np.ndarray | None, target: Target, labels: np.ndarray, seed: int
) -> np.ndarray:
    """Groups for a split that validates on both known and new IDs: only some of the IDs are kept together."""
    alone = np.arange(len(ids)) if groups is None else groups
    return np.where(target.hold_out(labels, ids, NEW_SHARE, seed), ids, alone)


def is_named_like_id(name: str) -> bool:
    """Whether a column's name, such as card or shop_id, says that it names things."""
    return bool(ID_NAME.search(name) or WHO.search(name))


def _area_as_id(column: pd.Series, rows: np.ndarray, rare: np.ndarray) -> float | None:
    """The ROC AUC of the class shares of the column's values, if it is an ID and that is high."""
    name, cells = str(column.name), sample(column).dropna()
    named, numbers = is_named_like_id(name), column.dtype.kind in "iuf"
    if not (numbers or column.dtype.kind in "OU") or (numbers and (cells % 1 != 0).any()):
        return None
    codes, values = pd.factorize(column.take(rows), use_na_sentinel=False)
    if not FEWEST_VALUES[named] <= len(values) <= 0.8 * len(rows):
        return None
    if not numbers and (holds_dates(cells) or is_prose(column) or (not named and share_of_numbers(cells) > 0.5)):
        return None
    area, chance = _area(codes, rare), 0.5 + 1.5 / min(rare.sum(), (~rare).sum()) ** 0.5
    if numbers and not named:  # a measurement's rough size tells about as much as its value
        sizes = np.nan_to_num(column.take(rows).rank(pct=True).to_numpy(float, na_value=np.nan) * 15.99, nan=16)
        chance = max(chance, 0.1 + _area(sizes.astype(int), rare))
    return area if area > max(TELLING[named], chance) else None


def _area(codes: np.ndarray, rare: np.ndarray) -> float:
    """The ROC AUC of each row's code's share of rare rows, among the rows in the other four of five folds."""
    scores, folds = np.empty(len(codes)), np.arange(len(codes)) % 5
    for fold in range(5):
        held, size = folds == fold, codes.max() + 1
        excess = np.bincount(codes[~held], rare[~held] - rare.mean(), size)
        scores[held] = (excess / (np.bincount(codes[~held], minlength=size) + 3))[codes[held]]
    ranks = pd.Series(scores).rank(pct=True).to_numpy()
    return float(0.5 + ranks[rare].mean() - ranks[~rare].mean())

"""Columns that say who or what a row is about: IDs, and the groups that a split keeps together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.compute import replace_substring_regex as replace

from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.portable.text import BLANKS, NULLS
from lightning_bsbs.read.spelling import INNER_CAPITAL, spelling
from lightning_bsbs.read.values import cite, distinct, is_gap, matches


def as_ids(column: pd.Series) -> pd.Series:
    """The column with every digit. Whole numbers that a gap has turned into floats become integers again."""
    if column.dtype.kind == "f":
        exact_below = 2.0 ** (np.finfo(f"f{column.dtype.itemsize}").nmant + 1)
        rounded = np.abs(column.to_numpy(np.float64, na_value=0)) >= exact_below
    else:
        rows, cells = distinct(column)
        rounded = matches(cells, r"\d\.\d+[eE]\+[1-9]\d")[rows]
    if rounded.any():
        raise UsageError(
            f"{cite(column, rounded)}, an ID whose last digits were lost when it was stored as a float. "
            "Export the column again as text, or as integers that allow gaps, such as pandas' Int64."
        )
    return column.astype("Int64") if column.dtype.kind == "f" and (column.dropna() % 1 == 0).all() else column


@dataclass
class GroupReader:
    """Reads a table's groups, chunk after chunk. The first chunk settles how names are spelt."""

    numbers: bool | None = None
    cased: bool | None = None
    last: str = ""

    def __call__(self, column: pd.Series) -> tuple[np.ndarray, list[str]]:
        """A number for each row's group, the same in any file, and what the user should know of how they were read."""
        rows, cells = distinct(as_ids(column))
        names = replace(replace(pc.utf8_normalize(cells, "NFKC"), r"\s+", " "), r"^(-?\d+)\.0$", r"\1")
        if self.numbers is None:
            self.numbers = bool((is_gap(names, BLANKS | NULLS) | matches(names, r"\d+")).all())
            self.cased = bool(matches(names, INNER_CAPITAL).mean() > 0.1)  # as generated IDs have
        blank = is_gap(names, BLANKS | NULLS if self.numbers else BLANKS)
        codes, keys = pd.factorize(pc.if_else(blank, None, names if self.cased else pc.utf8_lower(names)).to_pandas())
        groups, notes = codes[rows], _similar_name_notes(column.name, names.filter(~blank), codes[~blank])
        if (groups < 0).any():
            groups = _filled_down(column, groups)
            notes.append(
                f"Column {column.name!r} names each group only once, so its blank cells continue the group above them. "
                f"That makes {len(np.unique(groups)):,} groups."
            )
        keys = np.append(keys.to_numpy(object), self.last)
        self.last = keys[groups[-1]]
        return pd.util.hash_array(keys).view(np.int64)[groups], notes


def as_groups(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """A number for each row's group, and notes for the user, from a column that is read at once."""
    return GroupReader()(column)


def _similar_name_notes(column: object, names: pa.Array, codes: np.ndarray) -> list[str]:
    """A note on two names that only their spelling tells apart, and on whether they count as one group."""
    found = pd.DataFrame({"name": names.to_pandas(), "code": codes, "key": spelling(names)}).drop_duplicates("name")
    similar = found[found["key"].duplicated(keep=False)].sort_values("key", kind="stable")
    if similar.empty:
        return []
    (one, first), (other, second) = similar[["name", "code"]].to_numpy()[:2]
    counted_as = "one group" if first == second else "two groups"
    return [f"In column {column!r}, names such as {one!r} and {other!r} count as {counted_as}."]


def _filled_down(column: pd.Series, groups: np.ndarray) -> np.ndarray:
    """The groups, with each blank as the one above. That needs names that never repeat, or it could mean anything."""
    named = groups >= 0
    if not named.any() or np.bincount(groups[named]).max() > 1:
        raise UsageError(
            f"Line {listed(column.index[~named], 5)} has no group in column {column.name!r}, and could belong to any. "
            "Fill the cell in, with a new name if the row stands alone, or delete the row."
        )
    return np.append(-1, groups[named])[np.cumsum(named)]

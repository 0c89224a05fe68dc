"""Columns that say who or what a row is about: IDs, and the groups that a split keeps together."""

import numpy as np
import pandas as pd

from lightning_bsbs.errors import UsageError
from lightning_bsbs.tables.values import BLANKS, NULLS, cite, distinct, spelling


def as_ids(column: pd.Series) -> pd.Series:
    """The column with every digit. Whole numbers that a gap has turned into floats become integers again."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    _check_digits(column)
    return column.astype("Int64") if column.dtype.kind == "f" and (column.dropna() % 1 == 0).all() else column


def as_groups(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """A number for each row's group, the same in any file, and what the user should know of how they were read."""
    _check_digits(column)
    rows, cells = distinct(column)
    names = cells.str.normalize("NFKC").str.replace(r"\s+", " ", regex=True)
    names = names.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    lower = names.str.lower()
    blank = lower.isin(BLANKS)
    if (blank | lower.isin(NULLS) | names.str.isdigit()).all():
        blank |= lower.isin(NULLS)
    # Capitals inside words are the mark of generated IDs, in which case counts.
    generated = names.str.contains(r"[a-z]\d*[A-Z]").mean() > 0.1
    codes, keys = pd.factorize((names if generated else lower).mask(blank))
    groups, notes = codes[rows], _near_twins(column.name, names[~blank], codes[~blank])
    if (groups < 0).any():
        groups = _filled_down(column, groups)
        notes.append(
            f"Column {column.name!r} names each group only once, so its blank cells continue the group above them. "
            f"That makes {len(np.unique(groups)):,} groups."
        )
    return pd.util.hash_array(np.append(keys.to_numpy(object), "")).view(np.int64)[groups], notes


def _check_digits(column: pd.Series) -> None:
    """Refuse long IDs that were rounded before they came here, in a float or in a spreadsheet's 1.23457E+18."""
    if column.dtype.kind == "f":
        exact_below = 2.0 ** (np.finfo(f"f{column.dtype.itemsize}").nmant + 1)
        rounded = np.abs(column.to_numpy(np.float64, na_value=0)) >= exact_below
    else:
        rows, cells = distinct(column)
        rounded = cells.str.fullmatch(r"\d\.\d+[eE]\+[1-9]\d").to_numpy(bool)[rows]
    if rounded.any():
        raise UsageError(
            f"{cite(column, rounded)}, an ID whose last digits were lost when it was stored as a float. "
            "Export the column again as text, or as integers that allow gaps, such as pandas' Int64."
        )


def _near_twins(column: object, names: pd.Series, codes: np.ndarray) -> list[str]:
    """Two names that only their spelling tells apart, and whether they were taken for one group."""
    found = pd.DataFrame({"name": names, "code": codes, "key": spelling(names.tolist())}).drop_duplicates("name")
    twins = found[found["key"].duplicated(keep=False)].sort_values("key", kind="stable")
    if twins.empty:
        return []
    (one, first), (other, second) = twins[["name", "code"]].to_numpy()[:2]
    verdict = "one group" if first == second else "two groups"
    return [f"In column {column!r}, names such as {one!r} and {other!r} count as {verdict}."]


def _filled_down(column: pd.Series, groups: np.ndarray) -> np.ndarray:
    """Where no name repeats, a blank can only mean "as above": otherwise there would be no groups at all."""
    named = groups >= 0
    if not named.any() or np.bincount(groups[named]).max() > 1:
        blanks = column.index[~named]
        more = f", nor have {len(blanks) - 1:,} more" if len(blanks) > 1 else ""
        raise UsageError(
            f"Line {blanks[0]} has no group in column {column.name!r}{more}. Such a row could belong to any group. "
            "Fill the cell in, with a new name if the row stands alone, or delete the row."
        )
    return np.append(-1, groups[named])[np.cumsum(named)]

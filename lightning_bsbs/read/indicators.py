"""Reading a target of several labels: yes/no columns, an indicator matrix, or lists."""

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from lightning_bsbs.errors import UsageError
from lightning_bsbs.portable.text import NULLS
from lightning_bsbs.read.spelling import BOOLEANS, spellings
from lightning_bsbs.read.values import cite, holds_lists

UNKNOWN = -1
"""What an indicator holds, beside 0 and 1, where nobody knows whether the row has the label."""
ANSWERS = {word: answer for pair in BOOLEANS for answer, word in enumerate(pair)} | dict.fromkeys(["", *NULLS], UNKNOWN)
"""The indicator for each way to fill in a yes/no cell."""
_NEITHER = 2


def as_indicators(columns: pd.DataFrame) -> pd.DataFrame:
    """Yes/no columns as 1 and 0, with `UNKNOWN` for a blank."""
    found = np.empty(columns.shape, np.int8, order="F")
    for place, (_, column) in enumerate(columns.items()):
        found[:, place] = _answers(column)
        if (neither := found[:, place] == _NEITHER).any():
            raise UsageError(
                f"{cite(column, neither)}. With a column for each label, a cell is yes or no, true or false, 1 or 0, "
                "or blank where that is not known."
            )
    return pd.DataFrame(found, columns.index, columns.columns, copy=False)


def holds_label_sets(values: pd.Series | pd.DataFrame) -> bool:
    """Whether the form of a target says by itself that a row may have several labels."""
    return isinstance(values, pd.DataFrame) or holds_lists(values)


def hashable(values: pd.Series | pd.DataFrame) -> pd.Series:
    """One cell for each row of a target, which is equal where the rows' labels are."""
    if isinstance(values, pd.DataFrame):
        return pd.util.hash_pandas_object(values, index=False)
    if holds_lists(values):
        return values.map(lambda cell: repr(sorted(map(str, cell))) if is_list_like(cell) else cell)
    return values


def _answers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        return np.select([numbers == 0, numbers == 1, np.isnan(numbers)], [0, 1, UNKNOWN], _NEITHER)
    codes, keys = spellings(column)
    return np.array([ANSWERS.get(key, _NEITHER) for key in keys])[codes]

"""Finding the labels in cells that hold several: as a list, or joined by a separator."""

import ast
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.cells import readable
from lightning_bsbs.read.values import holds_lists


def exploded(cells: pd.Series, separator: str) -> tuple[np.ndarray, pd.Series]:
    """Every label in the cells, and for each the position of its row."""
    lists = [_labels_in(cell, separator) for cell in cells.tolist()]
    rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    labels = pd.Series(list(chain.from_iterable(lists)), cells.index[rows], object, cells.name)
    if holds_lists(labels) or any(isinstance(cell, dict) for cell in cells.head(200)):
        raise UsageError(f"The target {cells.name!r} holds records or nested lists. Give each row a list of labels.")
    return rows, readable(labels)


def _labels_in(cell: Any, separator: str) -> list[Any]:
    """A cell's labels. Text in brackets is read as a list, which is how pandas writes one to a CSV file."""
    if not isinstance(cell, str):
        return list(cell) if is_list_like(cell) else [] if pd.isna(cell) else [cell]
    if (text := cell.strip()).startswith("[") and text.endswith("]"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return list(ast.literal_eval(text.replace("' '", "', '")))  # NumPy writes no commas
    return cell.split(separator)

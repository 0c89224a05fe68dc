"""Turning cells that no later step could read, such as bytes or broken Unicode, into text."""

from contextlib import suppress
from decimal import Decimal
from numbers import Complex, Real

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_list_like

from lightning_bsbs.read.values import holds_lists

HARMLESS = {"empty", "boolean", "floating", "date", "datetime", "time", "timedelta"}
"""What pandas calls the columns of objects that need no look."""


def readable(column: pd.Series) -> pd.Series:
    """The column with its unreadable cells as text. One that has none, or holds lists, is returned itself."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = pd.Series(column.cat.categories)
        return column if readable(categories) is categories else readable(column.astype(object))
    if column.dtype.kind not in "OSUc" or (column.dtype == object and infer_dtype(column) in HARMLESS):
        return column
    if isinstance(column.dtype, pd.StringDtype) or infer_dtype(column) == "string":
        with suppress(UnicodeError, pa.ArrowException):
            pa.array(column, from_pandas=True).validate(full=True)
            return column
        if column.dtype != object and getattr(column.dtype, "storage", None) == "pyarrow":
            raw = pa.array(column).cast(pa.large_binary()).to_pylist()
            column = pd.Series(raw, column.index, object, column.name)
    cells = column.tolist()
    mended = [_readable(cell) for cell in cells]
    if any(map(is_list_like, mended)) and holds_lists(pd.Series(mended, dtype=object)):
        return column
    mended = [readable_text(str(cell)) if is_list_like(cell) else cell for cell in mended]
    same = all(old is new for old, new in zip(cells, mended, strict=True))
    return column if same else pd.Series(mended, column.index, object, column.name)


def readable_text(text: str) -> str:
    """The text with an escape such as \\ud83d for each lone surrogate, which is half of a character."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _readable(cell: object) -> object:
    if isinstance(cell, str):
        return readable_text(cell)
    if isinstance(cell, bytes | bytearray | memoryview):
        try:
            return bytes(cell).decode()
        except UnicodeError:
            return bytes(cell).hex()
    if isinstance(cell, Decimal):
        return cell if cell.is_finite() else None
    if isinstance(cell, int) and abs(cell) >= 2**64:
        return str(Decimal(cell))  # an int refuses to give thousands of digits
    if isinstance(cell, np.ndarray) and not cell.ndim:
        return _readable(cell.item())
    return str(cell) if isinstance(cell, Complex) and not isinstance(cell, Real) else cell

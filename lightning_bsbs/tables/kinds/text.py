"""A column of free text."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lightning_bsbs.tables.kinds.base import Feature, counted, left_out
from lightning_bsbs.tables.options import Reading
from lightning_bsbs.tables.text import MOST_CHARACTERS, is_prose, texts_of
from lightning_bsbs.tables.values import (
    is_text,
    sample,
)


@dataclass
class Text(Feature):
    """Free text. It gives no column of its own here, since it becomes many: see `inputs/texts.py`."""

    kind = "text"
    verbatim = True

    @classmethod
    def claim(cls, column: pd.Series, reading: Reading) -> Feature | None:
        return cls.of(column) if is_text(column) and is_prose(column) else None

    @classmethod
    def of(cls, column: pd.Series) -> Feature:
        return (
            cls(str(column.name), "text")
            if len(set(texts_of(sample(column.dropna()))) | {""}) > 1
            else left_out(column, "empty")
        )

    def odd_cells(self, column: pd.Series, reading: Reading) -> Iterator[str]:
        if (huge := np.array([isinstance(cell, str) and len(cell) > MOST_CHARACTERS for cell in column])).any():
            yield (
                f"Column {self.name!r} has {counted(huge.sum(), 'cell')} of over {MOST_CHARACTERS:,} characters, "
                f"first in line {column.index[huge][0]}. The first and the last {MOST_CHARACTERS // 2:,} are read."
            )

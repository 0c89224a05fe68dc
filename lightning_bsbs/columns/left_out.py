"""A column that is not used."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lightning_bsbs.columns.base import Column
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.values import holds_lists


@dataclass
class LeftOut(Column):
    """A column that gives no features, and that new rows need not have. Its note says why."""

    kind = "left out"

    @classmethod
    def declared(cls, cells: pd.Series, context: FitContext) -> Column | None:
        if cells.name in context.table.no_features:
            return left_out(cells, "an entity, of which only the history counts")
        return left_out(cells, "named in --data.drop") if cells.name in context.dropped else None

    @classmethod
    def claim(cls, cells: pd.Series, context: FitContext) -> Column | None:
        return left_out(cells, "lists or records") if holds_lists(cells) else None

    @property
    def inputs(self) -> list[str]:
        return []

    @property
    def cardinalities(self) -> list[int]:
        return []

    def encode(self, cells: pd.Series, options: DataOptions) -> Iterator[np.ndarray]:
        return iter(())


def left_out(cells: pd.Series, reason: str) -> LeftOut:
    return LeftOut(str(cells.name), f"left out: {reason}")

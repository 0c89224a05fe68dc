"""What every kind of column has."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from lightning_bsbs.tables.options import Reading
from lightning_bsbs.tables.values import (
    holds_lists,
)


@dataclass
class Feature:
    """How one input column is read. As it stands it gives nothing, and so is a column that is left out."""

    name: str
    note: str

    kind: ClassVar[str | None] = None
    """The name in a stored state."""
    verbatim: ClassVar[bool] = False
    """Whether later files should keep the column as it was typed."""

    @classmethod
    def claim(cls, column: pd.Series, reading: Reading) -> Feature | None:
        """The fitted feature, or None if the column is not of this kind."""
        return left_out(column, "lists or records") if holds_lists(column) else None

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """A field that an earlier release did not store gets its default."""
        return cls(**{field.name: state[field.name] for field in fields(cls) if field.name in state})

    @property
    def inputs(self) -> list[str]:
        """The names of the table's columns that it reads."""
        return [self.name] if self.kind else []

    def column_in(self, columns: Mapping[str, pd.Series], reading: Reading) -> pd.Series:
        """The column to encode, from its `inputs`."""
        return columns[self.name]

    @property
    def convention(self) -> str | None:
        """How its cells were written in training, where that settles some: its decimal mark, or the day's place."""
        return None

    def convention_in(self, column: pd.Series) -> str | None:
        """The `convention` that the cells plainly show, if any."""
        return None

    def turned(self, conventions: set[str]) -> Self:
        """The feature for a table that has the opposite of these `conventions`."""
        return self

    @property
    def levels(self) -> list[int]:
        """For each output column, 0 for a number, else its count of codes."""
        return []

    def encode(self, column: pd.Series, reading: Reading) -> Iterator[np.ndarray]:
        """The output columns, in the order of `levels`."""
        return iter(())

    def in_sample(self, column: pd.Series, stands_for: np.ndarray, reading: Reading) -> Feature:
        """The feature again, where the rows were drawn by their class from a longer table.

        Rare rows were likelier to be drawn, so whether a value repeats among these rows must decide nothing: it would
        tell their class.
        """
        return self

    def looks_plain(self, encoded: np.ndarray) -> bool:
        """Whether its first output column shows that there are no `odd_cells`, which spares reading them again."""
        return False

    def odd_cells(self, column: pd.Series, reading: Reading) -> Iterator[str]:
        """Notes on cells that are not read as they stand."""
        return iter(())


def left_out(column: pd.Series, reason: str) -> Feature:
    return Feature(str(column.name), f"left out: {reason}")


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"

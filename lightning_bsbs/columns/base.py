"""What every kind of column has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.drift import has_moved
from lightning_bsbs.nets.base import FeatureBlock
from lightning_bsbs.read.datasets import BatchedDataset
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.table import Kind, Table


class Odds(Protocol):
    """One row's log odds for its prediction, as they would be if one of its columns were different."""

    def of_cells(self, cells: list[Any]) -> np.ndarray: ...

    def of_features(self, features: np.ndarray) -> np.ndarray: ...


@dataclass
class Column(ABC):
    """How one of the user's columns becomes features. Each kind is a subclass, listed in `kinds.KINDS`.

    A column is fitted on training rows, without their labels. Its fields are what a checkpoint stores of it.
    """

    name: str
    note: str
    """How the column is read, in words for the user."""

    kind: ClassVar[str]
    """The name of this kind of column in a checkpoint."""
    reads: ClassVar[Kind] = "table"
    """The kind of source that the column comes from."""
    verbatim: ClassVar[bool] = False
    """Whether later files should keep its cells as they were typed."""

    # Fitting. The encoder asks each kind in turn, in these three rounds.

    @classmethod
    def declared(cls, cells: pd.Series, context: FitContext) -> Column | None:
        """The fitted column if the user has named the cells as this kind, and else None."""
        return None

    @classmethod
    def claim(cls, cells: pd.Series, context: FitContext) -> Column | None:
        """The fitted column if the cells look like this kind, and else None."""
        return None

    @classmethod
    def derive(cls, columns: list[Column], context: FitContext) -> list[Column]:
        """All the `columns` of a table, with any of this kind added that it does not get by claiming cells."""
        return columns

    # Encoding

    @property
    @abstractmethod
    def cardinalities(self) -> list[int]:
        """For each of its features, the number of category codes, or 0 for a number."""

    @abstractmethod
    def encode(self, cells: pd.Series, options: DataOptions) -> Iterator[np.ndarray]:
        """Its features in order, each as `[rows]`, or several at once as `[rows, features]`. All are finite."""

    @property
    def inputs(self) -> list[str]:
        """The names of the table's columns that it reads."""
        return [self.name]

    def cells_in(self, table: Table, found: Mapping[str, pd.Series], reading: Reading) -> Any:
        """The cells to encode, from the table's columns that were `found` for its `inputs`."""
        return found[self.name]

    def hashes(self, cells: pd.Series) -> np.ndarray | None:
        """A hash of each cell that is the same on any machine, or None to have the features hashed."""
        return None

    # What the user is told

    def odd_cells(self, cells: pd.Series, features: np.ndarray, reading: Reading) -> Iterator[str]:
        """Notes on cells that are not read as they stand. `features` has the first of its features."""
        return iter(())

    def drift(self, new: np.ndarray, usual: np.ndarray) -> str | None:
        """How its `new` features differ from the `usual` ones, as the end of a sentence. None if they hardly do."""
        return None

    def reason(self, cell: Any) -> str:
        """What a row's cell is, as a reason for its prediction."""
        if pd.api.types.is_scalar(cell) and (pd.isna(cell) or cell == ""):
            return f"{self.name} is empty"
        return f"{self.name} = {short(cell)}"

    def deciding_part(self, cell: Any, odds: Odds) -> str | None:
        """For a reason that names words or a place: the rest of a sentence that starts with the column's name."""
        return None

    # Storing

    def state_dict(self) -> dict[str, Any]:
        """Its fields, as tensors and plain values."""
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The column that `state_dict` stored. A field that an earlier release did not store gets its default."""
        return cls(**{one.name: state[one.name] for one in fields(cls) if one.name in state})


@dataclass
class Dense(Column):
    """A column that becomes hundreds of numbers, as a text or an image does. Its features come first in a row."""

    @property
    @abstractmethod
    def blocks(self) -> list[FeatureBlock]:
        """Its features, as runs that a network should scale as one."""

    @property
    @abstractmethod
    def method(self) -> str:
        """What its cells become, in the words by which a stored comparison knows it."""

    @property
    def width(self) -> int:
        return sum(block.width for block in self.blocks)

    @property
    def cardinalities(self) -> list[int]:
        return [0] * self.width

    def drift(self, new: np.ndarray, usual: np.ndarray) -> str | None:
        return "is unlike that of training, on average" if has_moved(new, usual) else None

    def state_dict(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}  # `asdict` would copy its tensors


@dataclass
class Standalone(Column):
    """A column that is a network's whole input, in a shape of its own: an array, pixels, or a dataset's rows."""

    @classmethod
    @abstractmethod
    def of(cls, context: FitContext) -> Self | None:
        """The fitted column of a table that this kind `reads`. None where the table gets ordinary columns."""

    @classmethod
    @abstractmethod
    def is_picture(cls, context: FitContext) -> bool:
        """Whether the default network for such a table is one that reads pixels."""

    @classmethod
    @abstractmethod
    def copies(cls, table: Table, y: np.ndarray, options: DataOptions) -> np.ndarray:
        """A mask of the table's rows that are copies of an earlier one."""

    @property
    def cardinalities(self) -> list[int]:
        return []

    @property
    def inputs(self) -> list[str]:
        return []

    @property
    def sources(self) -> dict[str, list[int]]:
        """The names under which its features are explained, each with its places. With none, they are not."""
        return {}

    def dataset(self, cells: Any, y: np.ndarray, options: DataOptions) -> BatchedDataset | None:
        """What loads its batches, where `encode` gives nothing."""
        return None

    def augmented(self, dataset: BatchedDataset, options: DataOptions) -> BatchedDataset:
        """Its `dataset` as it is trained on."""
        return dataset

    def describe(self, context: FitContext) -> list[str]:
        """What the user should know of how the training rows are read."""
        return []


class Identifying(ABC):
    """A kind of column by which alone a row is recognised when it comes again."""

    @abstractmethod
    def identities(self, cells: Any) -> np.ndarray:
        """A hash or a perceptual hash for each cell. There are none where that would load a whole dataset."""


def short(cell: object) -> str:
    """A cell as one line of at most 60 characters."""
    text = f"{cell:.10g}" if isinstance(cell, float) else " ".join(str(cell).encode(errors="replace").decode().split())
    return text if len(text) <= 60 else f"...{text[-57:]}"


def counted(count: int | np.integer, noun: str) -> str:
    """A count with its noun, such as "1 gap" or "2 gaps"."""
    return f"{count:,} {noun}{'s' * int(count != 1)}"

"""What every kind of input has to offer."""

from abc import ABC, abstractmethod
from dataclasses import asdict
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from lightning_bsbs.inputs.copies import overlap
from lightning_bsbs.inputs.needs import Needs
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.inputs.rows import Rows
from lightning_bsbs.inputs.samples import Samples
from lightning_bsbs.inputs.vectors import Pretrained
from lightning_bsbs.nets import Block

IMAGE_OPTIONS, COLUMN_OPTIONS = ("image_size", "transform", "augment"), ("drop", "categorical", "text")


class Encoder(ABC):
    """Turns one kind of samples into a network's input. It is a dataclass, fitted on training rows without labels."""

    kind: ClassVar[str]
    """That of its samples, unless it `reads` another."""
    unused: ClassVar[tuple[str, ...]] = (*IMAGE_OPTIONS, *COLUMN_OPTIONS)
    """The options that mean nothing for this kind."""

    @classmethod
    @abstractmethod
    def fit(cls, samples: Samples, options: DataOptions, needs: Needs) -> Encoder: ...

    @classmethod
    @abstractmethod
    def copies(cls, samples: Samples, y: np.ndarray, options: DataOptions) -> np.ndarray:
        """Marks each row that is a copy of an earlier one."""

    @classmethod
    def are_pictures(cls, samples: Samples, options: DataOptions, needs: Needs) -> bool:
        """Whether the default network should be one for pixels."""
        return False

    @property
    def reads(self) -> str:
        return self.kind

    @property
    def in_memory(self) -> bool:
        """Whether its rows are one matrix, as most resamplers need."""
        return True

    @abstractmethod
    def rows(self, samples: Samples, y: np.ndarray, options: DataOptions) -> Rows: ...

    @property
    def levels(self) -> list[int] | None:
        """For a table, each stored column's number of categories, or 0 for a number."""
        return None

    @property
    def sources(self) -> dict[str, list[int]]:
        """For each of the user's columns, the stored ones that it became."""
        return {}

    @property
    def blocks(self) -> list[Block]:
        """The runs of columns that texts, images or a sparse matrix became. They come first."""
        return []

    @property
    def pretrained(self) -> list[Pretrained]:
        return []

    @property
    def columns(self) -> tuple[list[str], list[str]]:
        """The named columns that it needs, and those of them to read as they were typed."""
        return [], []

    def augmented(self, rows: Rows, options: DataOptions) -> Rows:
        """The same rows, for training."""
        return rows

    def marks(self, rows: Rows) -> np.ndarray:
        """For each row, what it is known by when it comes again. Empty where that would load a whole dataset."""
        return rows.hashes

    def known(self, trained: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Which of the rows with the `new` marks are among the `trained` ones."""
        return overlap(trained, new)

    def describe(self, samples: Samples, rows: Rows, trained: np.ndarray, options: DataOptions) -> list[str]:
        """What the user should know of how the samples were read, of which the rows `trained` are trained on."""
        return []

    def doubts(self, samples: Samples, rows: Rows, options: DataOptions) -> list[str]:
        """The same for new samples."""
        return []

    def date_orders(self, samples: Samples, options: DataOptions) -> dict[str, bool]:
        """For each column of dates such as 01/02/2024, whether these samples are read with the day first."""
        return {}

    def cells(self, samples: Samples) -> dict[str, pd.Series]:
        """Each of the `sources`, as the user gave it."""
        return {}

    def changes(self, new: np.ndarray, usual: np.ndarray) -> dict[str, str]:
        """How those of the `sources` have changed that have moved far, from stored rows."""
        return {}

    def without_words(self, name: str, cell: object, x: np.ndarray) -> tuple[list[str], np.ndarray]:
        """For a cell of text, some of its words, and for each the stored row `x` as it would be without that."""
        return [], x[:0]

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)  # type: ignore[call-overload]

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)

"""The one container of raw rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.datasets import BatchedDataset
from lightning_bsbs.read.frames import joined
from lightning_bsbs.support.batches import labels_of

if TYPE_CHECKING:
    from lightning_bsbs.history.plan import HistoryValues

Kind = Literal["table", "images", "array", "sparse", "dataset"]
MOST_NOTES = 10


class WholeTable(NamedTuple):
    """What is known of all the rows of a long table, of which only a sample is held."""

    rows: int
    groups: pd.Series | None
    """The earliest time of each group."""


@dataclass(frozen=True)
class Table:
    """Rows as they were read, before any encoding. Every source becomes one.

    A folder of images is a table with one column, of paths. A matrix or a dataset is a table whose one column has no
    name: it is the `array`, and the `frame` is empty.
    """

    frame: pd.DataFrame
    """The named columns that may become features."""
    origin: pd.Series
    """Where the user finds each row: its line, file or position. The series' name says which."""
    array: Any = None
    """A NumPy array, a SciPy matrix or a `BatchedDataset`."""
    labels: pd.Series | pd.DataFrame | None = None
    """The target's cells, or the indicators of a yes/no column for each label."""
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    ids: pd.Series | None = None
    carried: pd.DataFrame | None = None
    """The columns that `predict` copies to its output, or else those of --data.slices, as they were typed."""
    preset: np.ndarray | None = None
    """A split into training, test and unused rows that was made beforehand."""
    notes: tuple[str, ...] = ()
    """What the user should know of how the rows were read."""
    scale: Literal["standard", "minmax"] | None = None
    """How the `array` is to be scaled."""
    image_column: str | None = None
    """The name of the column of image paths."""
    time_column: str | None = None
    """The name of the column that the `times` are from."""
    id_columns: tuple[str, ...] = ()
    """The names of the columns of repeating IDs that tell the class, the most telling first."""
    history: HistoryValues | None = None
    """What was known before each row."""
    no_features: tuple[str, ...] = ()
    """The names of the columns that are there only for the history."""
    delay: float | None = None
    """How long after its row a label is known: in days, or in the unit of `times` that are numbers."""
    whole: WholeTable | None = None
    """What is known of the whole table, where these rows are a sample of a long one."""
    places: np.ndarray | None = None
    """In a sample, each row's position in the whole table."""
    stands_for: np.ndarray | None = None
    """In a sample, how many of the whole table's rows each row stands for. The `weights` include it."""

    def __len__(self) -> int:
        return len(self.origin)

    @property
    def kind(self) -> Kind:
        """What the rows were read from."""
        if self.array is None:
            return "images" if self.image_column else "table"
        return "dataset" if isinstance(self.array, BatchedDataset) else "sparse" if is_sparse(self.array) else "array"

    @property
    def images(self) -> np.ndarray:
        """The image paths. There are none without an `image_column`."""
        return self.frame[self.image_column].to_numpy() if self.image_column else np.zeros(0, object)

    @property
    def without_images(self) -> pd.DataFrame:
        """The `frame` without its `image_column`."""
        return self.frame.drop(columns=self.image_column) if self.image_column else self.frame

    @property
    def sizes(self) -> np.ndarray:
        """How many of the source's rows each row stands for."""
        return np.ones(len(self)) if self.stands_for is None else self.stands_for

    def gap(self, named: str | float | None) -> str | float | None:
        """The time to leave out before later rows: the one that is `named`, or else that until a label is known."""
        return self.delay if named is None else named

    def count(self, rows: np.ndarray) -> int:
        """How many of the source's rows the given `rows` stand for."""
        return len(rows) if self.stands_for is None else round(self.stands_for[rows].sum())

    def in_use(self, y: np.ndarray) -> np.ndarray:
        """A mask of the rows that have a class in `y`, and a weight above 0."""
        return y >= 0 if self.weights is None else (y >= 0) & (self.weights > 0)

    def target_values(self) -> pd.Series | pd.DataFrame:
        """The labels as the user gave them. Finding those of a dataset may load every row."""
        if isinstance(self.array, BatchedDataset):
            return pd.Series(labels_of(self.array.dataset), name="label")
        if self.labels is None:
            raise UsageError("Name the column to predict with --data.target.")
        return self.labels

    def take(self, rows: np.ndarray) -> Table:
        taken = {name: own[rows] if is_sparse(own) else own.take(rows, axis=0) for name, own in self._per_row().items()}
        return replace(self, **taken)

    def without_cells(self) -> Table:
        """The table without its features and labels."""
        return replace(self, frame=no_columns(len(self)), array=None, labels=None, image_column=None, history=None)

    def standing_for(self, factors: np.ndarray) -> Table:
        """The table in which each row stands for `factors` times as many rows as before."""
        weights, stands_for = (factors if own is None else own * factors for own in (self.weights, self.stands_for))
        return replace(self, weights=weights, stands_for=stands_for)

    @staticmethod
    def joined(chunks: Sequence[Table]) -> Table:
        """One table from the chunks of a long one."""
        if len(chunks) == 1:
            return chunks[0]
        columns = {name: [getattr(chunk, name) for chunk in chunks] for name in chunks[0]._per_row()}
        whole: dict[str, Any] = {
            name: np.concatenate(own) if isinstance(own[0], np.ndarray) else joined(own)
            for name, own in columns.items()
        }
        notes = tuple(dict.fromkeys(note for chunk in chunks for note in chunk.notes))[:MOST_NOTES]
        return replace(chunks[0], **whole, notes=notes)

    def _per_row(self) -> dict[str, Any]:
        return {
            name: values for name, values in vars(self).items() if not isinstance(values, str | float | tuple | None)
        }


def no_columns(rows: int) -> pd.DataFrame:
    """A frame of so many rows, without columns."""
    return pd.DataFrame(index=pd.RangeIndex(rows))


def is_sparse(values: Any) -> bool:
    return hasattr(values, "tocsr")

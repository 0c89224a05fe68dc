"""Turning samples into a network's input, in a way that a checkpoint can store and repeat."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from lightning_bsbs import tables
from lightning_bsbs.data import images, likeness
from lightning_bsbs.data.copies import find_copies, overlap
from lightning_bsbs.data.rows import LazyRows, Rows, TensorRows, one_hot_widths
from lightning_bsbs.data.samples import Kind, Samples
from lightning_bsbs.errors import UsageError, require, suggest
from lightning_bsbs.tables.layout import name_key
from lightning_bsbs.tables.values import holds_dates, holds_lists
from lightning_bsbs.targets import inputs_and_label, inputs_in_memory

Transforms = list[Any] | Callable[..., Any] | None
MOST_SIDE = 2048
KEPT_BYTES = 2**29
"""Of decoded training images. Decoding a photo takes longer than a small network's step on it."""


@dataclass(frozen=True)
class Coding:
    """The user's and the network's say in how inputs are encoded."""

    reading: tables.Reading = field(default_factory=tables.Reading)
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    scale: Literal["standard", "minmax"] | None = None
    image_size: int | None = None
    transform: Transforms = None
    augment: Transforms | bool = True
    collate: Callable[[list[Any]], Any] | None = None
    codes: bool = False
    largest_side: int = 224
    double: bool = False

    @property
    def text(self) -> list[str]:
        """The columns to read as they were typed. A name may be several, with commas between them."""
        return [part for name in self.categorical for part in (name, *name.split(","))]


class Codec(ABC):
    """How one kind of input is encoded. It is fitted on training rows, and reads no labels."""

    kind: ClassVar[Kind]

    @classmethod
    @abstractmethod
    def fit(cls, samples: Samples, coding: Coding) -> "Codec": ...

    @classmethod
    @abstractmethod
    def copies(cls, samples: Samples, y: np.ndarray, coding: Coding) -> np.ndarray:
        """Marks each row that is a copy of an earlier one."""

    @abstractmethod
    def rows(self, samples: Samples, y: np.ndarray, coding: Coding) -> Rows: ...

    @property
    @abstractmethod
    def shape(self) -> list[int]:
        """The shape of one row, as the network gets it."""

    @property
    def levels(self) -> list[int] | None:
        """For a table in memory, each stored column's number of categories, or 0 for a number."""
        return None

    def augmented(self, rows: Rows, coding: Coding) -> Rows:
        """The same rows, for training."""
        return rows

    def marks(self, rows: Rows) -> np.ndarray:
        """For each row, what it is known by when it comes again. Empty where that would load a whole dataset."""
        return hashes(rows.x) if isinstance(rows, TensorRows) else np.zeros(0, np.int64)

    def known(self, trained: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Which of the rows with the `new` marks are among the `trained` ones."""
        return overlap(trained, new)

    def describe(self) -> list[str]:
        """What the user should know of how the training samples were read."""
        return []

    def doubts(self, samples: Samples, rows: Rows, coding: Coding) -> list[str]:
        """What the user should know of how new samples were encoded."""
        return []

    def odd_cells(self, samples: Samples, coding: Coding) -> list[str]:
        """Notes on stray words, and on numbers that lie far from the rest of their column."""
        return []

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)  # type: ignore[call-overload]

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Codec":
        return cls(**state)


@dataclass
class TableCodec(Codec):
    encoder: tables.Encoder
    codes: bool
    """Whether the network reads category codes, rather than one-hot columns."""

    kind = "table"

    @classmethod
    def fit(cls, samples: Samples, coding: Coding) -> Codec:
        drop, categorical = (_columns(samples.inputs, names) for names in (coding.drop, coding.categorical))
        encoder = tables.Encoder.fit(samples.inputs, coding.reading, drop=drop, categorical=categorical)
        return cls(encoder, coding.codes)

    @classmethod
    def copies(cls, samples: Samples, y: np.ndarray, coding: Coding) -> np.ndarray:
        dropped = set(map(name_key, _columns(samples.inputs, coding.drop)))
        columns = [
            own for name, own in samples.inputs.items() if name_key(name) not in dropped and not holds_lists(own)
        ]
        copies = find_copies([column.array for column in columns], y)
        rest = np.flatnonzero(~copies)
        features = [column.array.take(rest) for column in columns if not _is_id(column.iloc[rest[:100_000]])]
        if len(features) < len(columns):
            copies[rest] = find_copies(features, y[rest])
        return copies

    def rows(self, samples: Samples, y: np.ndarray, coding: Coding) -> Rows:
        return TensorRows(self.encoder.transform(samples.inputs, coding.reading), y, () if self.codes else self.levels)

    @property
    def levels(self) -> list[int]:
        return self.encoder.levels

    @property
    def shape(self) -> list[int]:
        return [len(self.levels) if self.codes else self.levels.count(0) + sum(one_hot_widths(self.levels))]

    def describe(self) -> list[str]:
        """How each column was read, with those that were read alike on one line."""
        alike: dict[str, list[str]] = {}
        for column, how in self.encoder.describe():
            alike.setdefault(how, []).append(column)
        return ["Columns:", *(f"  {how}: {', '.join(columns)}" for how, columns in alike.items())]

    def doubts(self, samples: Samples, rows: Rows, coding: Coding) -> list[str]:
        assert isinstance(rows, TensorRows)
        sources, head = self.encoder.sources, samples.inputs.head(1000).rename(columns=name_key)
        unknown = {
            name
            for name, codes, count in zip(sources, rows.x[:1000].T, self.levels, strict=True)
            if count and sources.count(name) == 1 and not codes.any()
        }
        lost = [
            name for name in self.encoder.columns if name in unknown or head[name_key(name)].isna().to_numpy().all()
        ]
        return self.odd_cells(samples, coding) + [
            f"Column {name!r} is empty, or has only values that are new to the model."
            for name in lost
            if len(head) >= 20
        ]

    def odd_cells(self, samples: Samples, coding: Coding) -> list[str]:
        return self.encoder.odd_cells(samples.inputs, coding.reading)

    def state_dict(self) -> dict[str, Any]:
        return {"encoder": self.encoder.state_dict(), "codes": self.codes}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Codec:
        return cls(tables.Encoder.from_state(state["encoder"]), state["codes"])


@dataclass
class ArrayCodec(Codec):
    """Numeric arrays stay as they are, but that gaps get the training mean and that they are scaled on request."""

    row_shape: list[int]
    fill: list[float]
    centre: list[float] | None = None
    spread: list[float] | None = None

    kind = "array"

    @classmethod
    def fit(cls, samples: Samples, coding: Coding) -> Codec:
        x = samples.inputs.reshape(len(samples), -1)
        known = np.isfinite(x)
        mean = x.sum(0, np.float64, where=known) / known.sum(0).clip(1)
        codec = cls(list(samples.inputs.shape[1:]), mean.tolist())
        if coding.scale:
            x = np.where(known, x, mean)
            centre, spread = (mean, x.std(0)) if coding.scale == "standard" else (x.min(0), np.ptp(x, 0))
            codec.centre, codec.spread = centre.tolist(), np.where(spread > 0, spread, 1).tolist()
        elif coding.codes and (offsets := _offsets(x[:: 1 + len(x) // 10_000])).any():
            codec.centre, codec.spread = offsets.tolist(), [1.0] * len(offsets)
        return codec

    @classmethod
    def copies(cls, samples: Samples, y: np.ndarray, coding: Coding) -> np.ndarray:
        return _copies_in_array(samples.inputs, y)

    def rows(self, samples: Samples, y: np.ndarray, coding: Coding) -> Rows:
        shape = samples.inputs.shape
        require(list(shape[1:]) == self.row_shape, "The shape of a row", shape[1:], f"{tuple(self.row_shape)}")
        x = samples.inputs.reshape(len(samples), -1)
        if np.isnan(x).any():
            x = np.where(np.isnan(x), self.fill, x)
        if self.centre is not None:
            x = (x - self.centre) / self.spread
        with np.errstate(over="ignore"):
            x = np.ascontiguousarray(x, np.float64 if coding.double else np.float32)
        if np.isinf(x).any():
            row, column = np.argwhere(np.isinf(x))[0]
            raise UsageError(f"X holds inf, or a number too large for float32, in row {row}, column {column}.")
        return TensorRows(x.reshape(shape), y)

    def odd_cells(self, samples: Samples, coding: Coding) -> list[str]:
        x = samples.inputs
        for column, values in enumerate(x.T if x.ndim == 2 and x.dtype.kind != "b" else ()):
            if (wild := tables.wild_values(values.astype(np.float64))).any():
                row = wild.argmax()
                return [f"X holds {values[row]:g} in row {row}, column {column}, far from the column's usual values."]
        return []

    @property
    def shape(self) -> list[int]:
        return self.row_shape


@dataclass
class ImageCodec(Codec):
    channels: int
    side: int
    transform: list[Any] | None
    """The user's transforms by name, or None where they were objects, which a checkpoint cannot hold."""

    kind = "images"

    @classmethod
    def fit(cls, samples: Samples, coding: Coding) -> Codec:
        found = images.inspect(samples.inputs[:: max(1, len(samples) // 1000)])
        side = coding.image_size or int(np.clip(round(found.side.median()), 8, coding.largest_side))
        require(8 <= side <= MOST_SIDE, "--data.image_size", side, f"from 8 to {MOST_SIDE}")
        named = _listed(coding.transform)
        return cls(1 if found.grey.all() else 3, side, None if any(map(callable, named)) else named)

    def rows(self, samples: Samples, y: np.ndarray, coding: Coding) -> Rows:
        if self.transform is None and coding.transform is None:
            raise UsageError("This model was trained with a `transform` object. Give the same one again.")
        images.inspect(samples.inputs)
        steps = _transforms(coding.transform if self.transform is None else self.transform)
        return LazyRows(images.Images(samples.inputs, y, self.channels, self.side, steps, jitter=False))

    @classmethod
    def copies(cls, samples: Samples, y: np.ndarray, coding: Coding) -> np.ndarray:
        images.inspect(samples.inputs)
        return (
            pd.DataFrame({"image": likeness.originals(likeness.signatures(samples.inputs)), "y": y}).duplicated().array
        )

    def marks(self, rows: Rows) -> np.ndarray:
        return likeness.signatures(getattr(getattr(rows, "dataset", None), "files", ()))

    def known(self, trained: np.ndarray, new: np.ndarray) -> np.ndarray:
        return likeness.among(new, trained)

    def augmented(self, rows: Rows, coding: Coding) -> Rows:
        plain: images.Images = rows.dataset  # type: ignore[union-attr]
        own = [] if isinstance(coding.augment, bool) else _transforms(coding.augment)
        steps, jitter = [*plain.steps, *own], coding.augment is True
        return LazyRows(images.Images(plain.files, plain.y, self.channels, self.side, steps, jitter, KEPT_BYTES))

    @property
    def shape(self) -> list[int]:
        return [self.channels, self.side, self.side]


@dataclass
class DatasetCodec(Codec):
    """A user's dataset encodes itself."""

    row_shape: list[int]

    kind = "dataset"

    @classmethod
    def fit(cls, samples: Samples, coding: Coding) -> Codec:
        return cls(list(getattr(inputs_and_label(samples.inputs[0])[0], "shape", ())))

    def rows(self, samples: Samples, y: np.ndarray, coding: Coding) -> Rows:
        return LazyRows(samples.inputs, coding.collate)

    @classmethod
    def copies(cls, samples: Samples, y: np.ndarray, coding: Coding) -> np.ndarray:
        x = inputs_in_memory(samples.inputs)
        return np.zeros(len(y), bool) if x is None else _copies_in_array(x, y)

    def marks(self, rows: Rows) -> np.ndarray:
        x = inputs_in_memory(rows.dataset) if isinstance(rows, LazyRows) else None
        return super().marks(rows) if x is None else hashes(x)

    @property
    def shape(self) -> list[int]:
        return self.row_shape


CODECS: dict[str, type[Codec]] = {codec.kind: codec for codec in (TableCodec, ArrayCodec, ImageCodec, DatasetCodec)}


def hashes(x: np.ndarray) -> np.ndarray:
    """A number for each row."""
    x = x.reshape(len(x), -1)
    factors = np.random.default_rng(0).integers(2**63, size=x.shape[1]) | 1
    blocks = np.array_split(x, 1 + x.size // 2**20)
    return np.concatenate([block.astype(np.float32).view(np.int32) @ factors for block in blocks])


def _copies_in_array(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return find_copies(list(x.reshape(len(x), -1).T), y)


def _columns(table: pd.DataFrame, names: tuple[str, ...]) -> list[str]:
    """A name that is no column's may be several, with commas between them."""
    present = set(map(name_key, table.columns))
    return [part for name in names for part in ([name] if name_key(name) in present else name.split(","))]


def _is_id(column: pd.Series) -> bool:
    """Whole numbers or single words that hardly ever repeat. Copies may differ in such a column."""
    if column.nunique() < 0.95 * column.count() or holds_dates(column):
        return False
    cells = column.dropna().head(100)
    return bool((cells % 1 == 0).all() if cells.dtype.kind in "iuf" else (cells.astype(str).str.count(" ") < 2).all())


def _offsets(x: np.ndarray) -> np.ndarray:
    """The median of each column whose differences are too small beside it for float32, and 0 for the others."""
    known = np.ma.masked_invalid(x.astype(np.float64))
    median = np.ma.median(known, axis=0)
    with np.errstate(over="ignore"):
        rounded = (known.astype(np.float32) != known).any(axis=0)
    return np.ma.where(rounded & (abs(median) > 100 * np.ma.median(abs(known - median), axis=0)), median, 0).filled(0)


def _listed(transforms: Transforms) -> list[Any]:
    return list(transforms) if isinstance(transforms, list) else [transforms] if transforms else []


def _transforms(transforms: Transforms) -> list[images.Transform]:
    return [step if callable(step) else _torchvision_transform(step) for step in _listed(transforms)]


def _torchvision_transform(spec: str | dict[str, Any]) -> images.Transform:
    """Only torchvision's own transforms are built by name, since the name may come from a checkpoint."""
    from torchvision.transforms import v2

    spec = {"class_path": spec} if isinstance(spec, str) else spec
    known = {name: kind for name, kind in vars(v2).items() if isinstance(kind, type) and issubclass(kind, v2.Transform)}
    name = str(spec.get("class_path")).removeprefix("torchvision.transforms.").removeprefix("v2.")
    if name not in known:
        raise UsageError(f"{name!r} is not one of torchvision's transforms. {suggest(name, known)}")
    try:
        return known[name](**spec.get("init_args", {}))
    except (TypeError, ValueError) as error:
        raise UsageError(f"The transform {name}: {error}") from error

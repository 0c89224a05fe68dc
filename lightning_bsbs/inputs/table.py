"""Tables with named columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pandas as pd

from lightning_bsbs import tables
from lightning_bsbs.inputs.copies import find_copies
from lightning_bsbs.inputs.encoder import COLUMN_OPTIONS, IMAGE_OPTIONS, Encoder
from lightning_bsbs.inputs.needs import Needs
from lightning_bsbs.inputs.options import DataOptions, columns_in
from lightning_bsbs.inputs.photos import Photos
from lightning_bsbs.inputs.rows import Rows, TensorRows, hashes_of
from lightning_bsbs.inputs.samples import Samples
from lightning_bsbs.inputs.texts import NGrams, Sentences, text_vectors
from lightning_bsbs.inputs.vectors import Pretrained, Vector
from lightning_bsbs.nets import Block
from lightning_bsbs.tables.layout import name_key
from lightning_bsbs.tables.text import is_prose
from lightning_bsbs.tables.values import holds_dates, holds_lists

VECTORS: dict[str, type[Vector]] = {kind.kind: kind for kind in (NGrams, Sentences, Photos)}


@dataclass
class TableEncoder(Encoder):
    """A row is the vectors of its texts and images, then its numbers, then its categories."""

    table: tables.Encoder
    codes: bool
    """Whether the network reads category codes, rather than one-hot columns."""
    vectors: list[Vector] = field(default_factory=list)

    kind, unused = "table", IMAGE_OPTIONS

    @classmethod
    def fit(cls, samples: Samples, options: DataOptions, needs: Needs) -> Self:
        encoder = cls.of(samples.inputs, options, needs, samples)
        encoder.table.require_columns()
        return encoder

    @classmethod
    def of(cls, frame: pd.DataFrame, options: DataOptions, needs: Needs, samples: Samples | None = None) -> Self:
        named: dict[str, Any] = {name: columns_in(frame, getattr(options, name)) for name in COLUMN_OPTIONS}
        if samples is not None and needs.is_flexible:
            named |= {"time": samples.time_column, "ids": samples.id_columns}
        elif "time" in options.roles:  # a network of the user's own has a fixed width
            named["drop"].append(options.roles["time"])
        named["stands_for"] = samples and samples.stands_for
        table = tables.Encoder.fit(frame, options.reading, **named, finds_text=needs.is_flexible)
        texts = [column for feature, column in table.find_columns(frame) if feature.kind == "text"]
        return cls(table, needs.reads_codes, text_vectors(texts, options, needs))

    def frame(self, samples: Samples) -> pd.DataFrame:
        return samples.inputs

    def cells(self, samples: Samples) -> dict[str, pd.Series]:
        return {feature.name: column for feature, column in self.table.find_columns(self.frame(samples))}

    @classmethod
    def copies(cls, samples: Samples, y: np.ndarray, options: DataOptions) -> np.ndarray:
        frame, among = samples.inputs, samples.census.rows if samples.census else len(y)
        kept = [frame[name].array for name in _kept(frame, options)]
        copies = find_copies(kept, y, among)
        rest = np.flatnonzero(~copies)
        lines = np.ptp(samples.origin) + 1 if samples.origin.dtype.kind == "i" else 0
        head = frame.take(rest[:100_000])
        features = [
            frame[name].array
            for name in _kept(frame, options)
            if name == samples.time_column or not _is_row_number(head[name], max(among, lines))
        ]
        if len(features) < len(kept):
            features = [own.take(rest) for own in features] if copies.any() else features
            copies[rest] = find_copies(features, y[rest], among * len(rest) // len(y))
        return copies

    def rows(self, samples: Samples, y: np.ndarray, options: DataOptions) -> TensorRows:
        """Rows without a label neither train nor are scored, so their texts and images are not encoded."""
        plain, levels = self.table.transform(self.frame(samples), options.reading), () if self.codes else self.levels
        if not self.vectors:
            return TensorRows(plain, y, levels)
        x, hashes, cells = np.zeros((len(y), len(self.levels)), np.float32), hashes_of(plain), self.cells(samples)
        x[:, self.width :] = plain
        for vector, place in self.places():
            x[y >= 0, place] = vector.encode(cells[vector.name][y >= 0], options)
            hashes = 31 * hashes + vector.hashes(cells[vector.name])
        return TensorRows(x, y, levels, hashes)

    def places(self) -> Iterator[tuple[Vector, slice]]:
        ends = accumulate(vector.width for vector in self.vectors)
        return ((vector, slice(end - vector.width, end)) for vector, end in zip(self.vectors, ends, strict=True))

    @property
    def width(self) -> int:
        """Of the vectors."""
        return sum(vector.width for vector in self.vectors)

    @property
    def levels(self) -> list[int]:
        return [0] * self.width + self.table.levels

    @cached_property
    def sources(self) -> dict[str, list[int]]:
        names = [vector.name for vector in self.vectors for _ in range(vector.width)] + self.table.sources
        return {name: places.tolist() for name, places in pd.Series(names).groupby(names, sort=False).indices.items()}

    @property
    def blocks(self) -> list[Block]:
        return [block for vector in self.vectors for block in vector.blocks]

    @property
    def pretrained(self) -> list[Pretrained]:
        return [vector for vector in self.vectors if isinstance(vector, Pretrained)]

    @property
    def columns(self) -> tuple[list[str], list[str]]:
        return self.table.columns, self.table.text_columns

    def describe(self, samples: Samples, rows: Rows, trained: np.ndarray, options: DataOptions) -> list[str]:
        assert isinstance(rows, TensorRows)
        alike: dict[str, list[str]] = {}
        for column, how in self.read_as().items():
            ways = " and ".join(vector.note for vector in self.vectors if vector.name == column)
            alike.setdefault(f"{how}, as {ways}" if ways else how, []).append(column)
        some = np.sort(np.random.default_rng(0).permutation(trained)[:200_000])
        return [
            f"Columns{', in a sample of the rows' * bool(samples.census)}:"
            + "".join(f"\n  {how}: {', '.join(columns)}" for how, columns in alike.items()),
            *self.table.odd_cells(self.frame(samples), rows.x[:, self.width :], options.reading),
            *(
                f"Column {column!r} {leak}. If it is known only after the outcome, leave it out with --data.drop."
                for column, leak in tables.suspects(rows.x[some, self.width :], rows.y[some], self.table).items()
            ),
        ]

    def read_as(self) -> dict[str, str]:
        return dict(self.table.describe())

    def doubts(self, samples: Samples, rows: Rows, options: DataOptions) -> list[str]:
        assert isinstance(rows, TensorRows)
        notes = self.table.odd_cells(self.frame(samples), rows.x[:, self.width :], options.reading)
        if len(rows) < 20:
            return notes
        step = 1 + len(rows) // 1000
        sources, some = self.table.sources, self.frame(samples).iloc[::step].rename(columns=name_key)
        unknown = {
            name
            for name, codes, count in zip(sources, rows.x[::step, self.width :].T, self.table.levels, strict=True)
            if count and sources.count(name) == 1 and not codes.any()
        }
        return notes + [
            f"Column {name!r} is empty, or has only values that are new to the model."
            for name in self.table.columns
            if name in unknown or name_key(name) not in some or some[name_key(name)].isna().to_numpy().all()
        ]

    def date_orders(self, samples: Samples, options: DataOptions) -> dict[str, bool]:
        return self.table.date_orders(self.frame(samples), options.reading)

    def changes(self, new: np.ndarray, usual: np.ndarray) -> dict[str, str]:
        found = {}
        for feature in self.table.features:
            places = self.sources.get(feature.name, [])
            if change := tables.change_in(feature, new[:, places], usual[:, places]):
                found[feature.name] = change
        return found

    def without_words(self, name: str, cell: object, x: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Only the n-grams change, since a pretrained encoder would take far longer."""
        for vector, place in self.places():
            if vector.name == name and isinstance(vector, NGrams) and (texts := tables.without_each_word(cell)):
                rows = np.tile(x, (len(texts), 1))
                rows[:, place] = vector.encode(pd.Series(texts), DataOptions())
                return list(texts), rows
        return [], x[:0]

    def state_dict(self) -> dict[str, Any]:
        vectors = [[vector.kind, vector.state_dict()] for vector in self.vectors]
        return {"encoder": self.table.state_dict(), "codes": self.codes, "vectors": vectors}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        vectors = [VECTORS[kind].from_state(own) for kind, own in state["vectors"]]
        return cls(tables.Encoder.from_state(state["encoder"]), state["codes"], vectors)


def named_columns(samples: Samples) -> pd.DataFrame | None:
    """The table, or the other columns of a table of images. None for any other input."""
    return samples.inputs if samples.kind == "table" else samples.beside


def undeclared_columns(frame: pd.DataFrame, options: DataOptions, categorical: bool = False) -> list[str]:
    """The usable columns that the user has named neither as text nor, unless `categorical`, as categories."""
    named = [*columns_in(frame, options.text), *([] if categorical else columns_in(frame, options.categorical))]
    return [name for name in _kept(frame, options) if name_key(name) not in set(map(name_key, named))]


def compared_columns(frame: pd.DataFrame, options: DataOptions) -> list[str]:
    """The columns by which a long table's sample keeps copies together: none that may be an ID or is the time."""
    texts = set(map(name_key, columns_in(frame, options.text)))
    kept = [name for name in _kept(frame, options) if name_key(name) != name_key(options.roles.get("time", ""))]
    return [name for name in kept if name_key(name) in texts or not _is_id(frame[name])]


def _kept(frame: pd.DataFrame, options: DataOptions) -> list[str]:
    dropped = set(map(name_key, columns_in(frame, options.drop)))
    return [name for name in frame if name_key(name) not in dropped and not holds_lists(frame[name])]


def _is_row_number(column: pd.Series, rows: int) -> bool:
    """Whether it counts the `rows` of its table, as 17 or R0017 do. Copies may differ in such a column only."""
    if not _is_id(column):
        return False
    numbers = (
        column if column.dtype.kind in "iuf" else column.astype(str).str.extract(r"(\d{1,15})\D*$")[0].astype(float)
    )
    return bool(numbers.count() == column.count() and numbers.max() - numbers.min() < 3 * rows)


def _is_id(column: pd.Series) -> bool:
    """Whole numbers or short texts that hardly ever repeat."""
    cells = column.dropna().head(100)
    plain = (cells % 1 == 0).all() if cells.dtype.kind in "iuf" else (cells.astype(str).str.count(" ") < 2).all()
    return bool(plain) and column.nunique() >= 0.95 * column.count() and not (holds_dates(column) or is_prose(column))

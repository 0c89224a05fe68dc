"""A column with a list of tags or of numbers in each cell."""

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like
from torch import Tensor

from lightning_bsbs.columns.base import Column
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.exporting import Exportable, Lookup, code_of
from lightning_bsbs.columns.kinds.category import Category
from lightning_bsbs.columns.quantity import FARTHEST
from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.cells import readable
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.values import as_numbers, cite, holds_lists
from lightning_bsbs.support.arrays import namespace

MOST_TAGS, MOST_ITEMS, ROWS_AT_ONCE = 100, 2048, 2048
SUMMARIES = ("mean", "least", "greatest", "last")
NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal")
"""What pandas calls items that are numbers."""


@dataclass
class Lists(Column, Exportable):
    """A column of lists. Tags give a flag each; numbers their `SUMMARIES`, or at a fixed length their items.

    Every list also gives its length. Of a longer list, the first `MOST_ITEMS` count.
    """

    longest: int
    """The most items in a training cell. The ONNX file takes so many, filled up with "" or NaN."""
    tags: Category | None = None
    """How the items are spelled, where they are tags."""
    vector: bool = False
    """Whether every list has as many numbers, so that each place means something of its own."""
    centre: list[float] = field(default_factory=list)
    spread: list[float] = field(default_factory=list)

    kind = "list"
    verbatim = True

    @classmethod
    def claim(cls, cells: pd.Series, context: FitContext) -> Column | None:
        if not holds_lists(cells) or any(isinstance(cell, Mapping) for cell in cells):
            return None
        lists = _as_lists(cells)
        items, lengths = pd.Series(list(chain(*lists)), dtype=object, name=cells.name).dropna(), set(map(len, lists))
        if items.empty or holds_lists(items):
            return None
        column, numbers = cls(str(cells.name), "", max(lengths)), infer_dtype(items) in NUMBERS
        column.vector = numbers and len(lengths - {0}) == 1
        if column.vector:
            column.note = f"list of {column.longest:,} numbers, each by its place"
        elif numbers and (items.nunique() > MOST_TAGS or (items.astype(float) % 1).any()):
            column.note = f"list of numbers: length, {', '.join(SUMMARIES)}"
        elif isinstance(tags := Category.of(readable(items).infer_objects()), Category):
            column.tags = replace(tags, categories=tags.categories[:MOST_TAGS])
            column.note = f"list of tags: length, and each of the commonest {len(column.tags.categories)}"
        else:
            return None
        raw = pd.DataFrame(np.concatenate([column._numbers(own) for own in column._padded(cells, context.options)]))
        column.centre, column.spread = raw.mean().fillna(0).tolist(), raw.std().where(raw.std() > 0, 1).tolist()
        return column

    @property
    def cardinalities(self) -> list[int]:
        return [0] * len(self.centre) + [2] * len(self.tags.categories if self.tags else ())

    def encode(self, cells: pd.Series, options: DataOptions) -> Iterator[np.ndarray]:
        yield np.concatenate([self._features(items).astype(np.float32) for items in self._padded(cells, options)])

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return super().from_state(state | {"tags": state["tags"] and Category.from_state(state["tags"])})

    def _padded(self, cells: pd.Series, options: DataOptions) -> Iterator[np.ndarray]:
        """Some rows at a time as `[rows, items]`: numbers filled up with NaN, or the tags' codes with -1."""
        for low in range(0, len(cells), ROWS_AT_ONCE):
            lists = _as_lists(some := cells.iloc[low : low + ROWS_AT_ONCE])
            lengths = np.array([len(items) for items in lists])
            if self.vector and (wrong := (lengths != self.longest) & (lengths > 0)).any():
                raise UsageError(f"{cite(some, wrong)}, but training had lists of {self.longest:,} numbers there.")
            items = pd.Series(list(chain(*lists)), some.index.repeat(lengths), object, self.name)
            items = readable(items).infer_objects()
            if self.tags:
                values = np.where(items.isna() | items.eq(""), -1, next(self.tags.encode(items, options)))
            else:
                values = as_numbers(items, options.reading)
            width = self.longest if self.vector else max(1, lengths.max())
            padded = np.full((len(lists), width), -1.0 if self.tags else np.nan)
            padded[np.arange(width) < lengths[:, None]] = values
            yield padded

    def _numbers(self, items: Any) -> Any:
        """The features that are numbers, before scaling, with NaN for a gap. `items` is an array or a tensor."""
        xp = namespace(items)
        present = items >= 0 if self.tags else xp.isfinite(items)
        counted, values = xp.where(present, xp.ones_like(items), 0), xp.where(present, items, 0)
        count = counted.sum(1)
        length = xp.log1p(count)[:, None]
        if self.tags or self.vector:
            return length if self.tags else xp.concatenate([length, xp.where(present, items, np.nan)], axis=1)
        least, greatest = xp.amin(xp.where(present, items, np.inf), 1), xp.amax(xp.where(present, items, -np.inf), 1)
        last = (values * xp.where(counted.cumsum(1) == count[:, None], counted, 0)).sum(1)
        summaries = xp.stack([values.sum(1) / count.clip(1), least, greatest, last], 1)
        return xp.concatenate([length, xp.where(count[:, None] > 0, summaries, np.nan)], axis=1)

    def _features(self, items: Any) -> Any:
        xp = namespace(items)
        centre, spread = (xp.asarray(own, dtype=items.dtype) for own in (self.centre, self.spread))
        scaled = (self._numbers(items) - centre) / spread
        scaled = xp.where(xp.isnan(scaled), 0, scaled).clip(-FARTHEST, FARTHEST)
        if not self.tags:
            return scaled
        has = (items[:, :, None] == xp.arange(1, len(self.tags.categories) + 1, dtype=items.dtype)).any(1)
        return xp.concatenate([scaled, xp.where(has, xp.ones_like(scaled), 0)], axis=1)

    # Export

    @property
    def trace_key(self) -> Hashable:
        return self.kind, self.name

    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        lengths = self.longest if self.vector else rng.integers(self.longest + 1, size=(rows, 1))
        if self.tags:
            items, filler = self.tags.example_inputs(rng, rows * self.longest)[self.name].reshape(rows, -1), ""
        else:
            items, filler = rng.normal(self.centre[1], self.spread[1], (rows, self.longest)), np.nan
        return {self.name: np.where(np.arange(self.longest) < lengths, items, filler)}

    def lookups(self) -> dict[str, Lookup]:
        found = self.tags.lookups() if self.tags else {}
        return {name: lookup._replace(codes=lookup.codes | {"": -1}) for name, lookup in found.items()}

    @classmethod
    def trace(cls, columns: Sequence[Self], inputs: Mapping[str, Tensor]) -> Tensor:
        (column,) = columns
        return column._features(inputs[code_of(column.name) if column.tags else column.name].double())

    def as_cells(self, values: np.ndarray, folder: Path) -> Any:
        return values.tolist()


def _as_lists(cells: pd.Series) -> list[list[Any]]:
    """A gap is an empty list, a single value a list of one, and text in brackets is read as JSON."""
    found = []
    for line, cell in cells.items():
        if isinstance(cell, str) and cell.lstrip().startswith("["):
            try:
                cell = json.loads(cell)
            except ValueError:
                raise UsageError(
                    f"Line {line} has {cell[:40]!r} in column {cells.name!r}, which is no list in JSON. Write it as "
                    '["a", "b"], or save the table as Parquet.'
                ) from None
        found.append(
            list(islice(cell, MOST_ITEMS)) if is_list_like(cell) else [] if pd.isna(cell) or cell == "" else [cell]
        )
    return found

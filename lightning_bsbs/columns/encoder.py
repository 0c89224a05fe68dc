"""From a table's cells to the features that a network reads."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from functools import cached_property, partial, reduce
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from lightning_bsbs.columns.base import Column, Dense, Standalone
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.conventions import as_written
from lightning_bsbs.columns.embedding import Embedding
from lightning_bsbs.columns.items import unpacked
from lightning_bsbs.columns.kinds import KINDS
from lightning_bsbs.columns.kinds.text import is_free_text
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.columns.one_hot import OneHot
from lightning_bsbs.errors import UsageError, all_or_refuse, listed, suggest
from lightning_bsbs.nets.base import FeatureBlock
from lightning_bsbs.pretrained.adapters import MergedAdapter
from lightning_bsbs.read.layout import matching_names
from lightning_bsbs.read.options import READING, DataOptions
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.table import Kind, Table
from lightning_bsbs.support.arrays import hashes_of

Bound = list[tuple[Column, Any]]
"""Columns, each with its cells in one table."""
THREADS_FROM = 50_000
"""The rows from which a table gains from a second thread, since NumPy and Arrow release the lock."""


@dataclass
class Encoder:
    """A list of fitted columns, and where each one's features lie. It reads no labels.

    A row of features has those of `Dense` columns first, then the other numbers, then the category codes. A
    `Standalone` column is the only one, and its features have a shape of their own.
    """

    columns: list[Column]
    one_hot: bool = False
    """Whether the network gets one-hot columns in place of the codes."""
    time_column: str | None = None
    """The column that dates the rows. New rows may come without it."""
    with_items: bool = False
    """Whether each batch also carries the tokens and pixels of the `embeddings`."""

    # Fitting

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        """Decide how to read each column of the training rows, and fit it."""
        if (kind := standalone_kind(context.table)) and (alone := kind.of(context)):
            return cls([alone])
        context.check_names()
        frame, fit = context.table.without_images, partial(_fitted, context=context)
        columns = all_or_refuse(fit, (cells for _, cells in frame.items()), len(frame) > THREADS_FROM)
        for other in KINDS:
            columns = other.derive(columns, context)
        return cls(columns, not context.needs.reads_codes, context.time_column)

    def require_features(self) -> None:
        if not (self.standalone or self.cardinalities):
            reasons = "".join(f" {one.name!r} is {one.note}." for one in self.columns[:10])
            raise UsageError(f"No column is left to learn from.{reasons}")

    # Encoding

    def bind(self, table: Table, reading: Reading) -> Bound:
        """Each column that is used, with its cells in this table, whose columns may come in any order."""
        if self.standalone:
            return [(self.standalone, table.frame[table.image_column] if table.image_column else table.array)]
        found, used = self._find(table.without_images), [one for one in self.columns if one.cardinalities]
        return [(one, one.cells_in(table, found, reading)) for one in as_written(used, found)]

    def encode(self, bound: Bound, options: DataOptions, wanted: np.ndarray | None = None) -> np.ndarray | None:
        """The features, or None where they are loaded batch by batch.

        Args:
            wanted: A mask of the rows that need the features of `Dense` columns, which take long. Others get zeros.
        """
        if self.standalone:
            return next(self.standalone.encode(bound[0][1], options), None)
        x = np.zeros((len(bound[0][1]) if bound else 0, len(self.cardinalities)), np.float32)

        def write(job: tuple[tuple[Column, Any], list[int]]) -> None:
            (column, cells), places = job
            if isinstance(column, Dense):
                rows = slice(None) if wanted is None or wanted.all() else wanted
                x[rows, places[0] : places[-1] + 1] = next(column.encode(cells[rows], options))
                return
            features = (one for run in column.encode(cells, options) for one in (run.T if run.ndim == 2 else [run]))
            for place, feature in zip(places, features, strict=True):
                x[:, place] = feature

        jobs = list(zip(bound, self.places, strict=True))
        all_or_refuse(write, jobs, len(x) > THREADS_FROM and not self.blocks)
        return x

    @cached_property
    def expand(self) -> OneHot:
        """What turns some rows' features into the network's input."""
        return OneHot(self.cardinalities if self.one_hot else ())

    def unpacked(self, x: Tensor) -> tuple[Tensor, list[tuple[Embedding, int, list[Tensor]]]]:
        """A batch's features; and if it carries items, each embedding with its first place and its items."""
        if x.shape[1] == len(self.cardinalities):
            return x, []
        features, items = unpacked(x, len(self.cardinalities), self.embeddings)
        starts = [places[0] for column, places in self.placed if isinstance(column, Embedding)]
        return features, list(zip(self.embeddings, starts, items, strict=True))

    def with_adapters(self, adapters: Mapping[str, MergedAdapter]) -> Self:
        """The encoder with each tower's adapter in the `embeddings`, whose features then need no items beside them."""
        columns = [
            one.with_adapter(adapters.get(one.tower)) if isinstance(one, Embedding) else one for one in self.columns
        ]
        return replace(self, columns=columns, with_items=False)

    def hashes(self, bound: Bound, features: np.ndarray | None) -> np.ndarray:
        """A hash of each row, which is the same on any machine."""
        own = [column.hashes(cells) for column, cells in bound]
        if self.standalone:
            return hashes_of(features) if own[0] is None else own[0]
        places = sorted(at for hashes, some in zip(own, self.places, strict=True) if hashes is None for at in some)
        run = slice(places[0], places[-1] + 1) if places and places[-1] - places[0] < len(places) else places
        given = (hashes for hashes in own if hashes is not None)
        return reduce(lambda so_far, hashes: 31 * so_far + hashes, given, hashes_of(np.asarray(features)[:, run]))

    def source_cells(self, bound: Bound) -> dict[str, pd.Series]:
        """The cells of each of the `sources`, as the user gave them."""
        if self.standalone:
            return {name: pd.Series(bound[0][1][:, at]) for name, (at,) in self.sources.items()}
        return {column.name: cells for column, cells in bound}

    # Where the features lie

    @cached_property
    def places(self) -> list[list[int]]:
        """For each column that gives features, their places in a row."""
        used = [column for column in self.columns if column.cardinalities]
        ranks = [0 if isinstance(one, Dense) else 2 if size else 1 for one in used for size in one.cardinalities]
        places = iter(np.argsort(np.argsort(ranks, kind="stable")).tolist())
        return [[next(places) for _ in column.cardinalities] for column in used]

    @property
    def placed(self) -> list[tuple[Column, list[int]]]:
        """Each column that gives features, with their places in a row."""
        return list(zip((column for column in self.columns if column.cardinalities), self.places, strict=True))

    @cached_property
    def cardinalities(self) -> list[int]:
        """For each feature of a table, its number of category codes, or 0 for a number."""
        return sorted((size for column in self.columns for size in column.cardinalities), key=bool)

    @cached_property
    def sources(self) -> dict[str, list[int]]:
        """For each of the user's columns, the places of the features that it became. They are in the row's order."""
        if self.standalone:
            return self.standalone.sources
        found: dict[str, list[int]] = {}
        for column, places in sorted(self.placed, key=lambda pair: pair[1][0]):
            found.setdefault(column.name, []).extend(places)
        return found

    @property
    def blocks(self) -> list[FeatureBlock]:
        """The runs of features that texts, images or a sparse matrix became."""
        return [block for column in self.columns if isinstance(column, Dense) for block in column.blocks]

    @property
    def dense_width(self) -> int:
        return sum(block.width for block in self.blocks)

    # What it reads

    @property
    def standalone(self) -> Standalone | None:
        """The `Standalone` column that is the whole input, or None for a table of ordinary columns."""
        return self.columns[0] if self.columns and isinstance(self.columns[0], Standalone) else None

    @cached_property
    def reads(self) -> Kind:
        """The kind of source that it was fitted on."""
        return next((column.reads for column in self.columns if column.reads != "table"), "table")

    @cached_property
    def embeddings(self) -> list[Embedding]:
        """The columns that go through a pretrained encoder."""
        return [column for column in self.columns if isinstance(column, Embedding)]

    @cached_property
    def inputs(self) -> list[str]:
        """The names of the columns that a table must have."""
        return list(dict.fromkeys(name for column in self.columns for name in column.inputs))

    @cached_property
    def verbatim(self) -> list[str]:
        """The `inputs` whose cells should be read as they were typed."""
        return list(dict.fromkeys(name for column in self.columns if column.verbatim for name in column.inputs))

    # Storing

    def state_dict(self) -> dict[str, Any]:
        settings = {one.name: getattr(self, one.name) for one in fields(self)}
        return settings | {"columns": [{"kind": column.kind, **column.state_dict()} for column in self.columns]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        kinds = {kind.kind: kind for kind in KINDS}
        columns = [kinds[stored["kind"]].from_state(stored) for stored in state["columns"]]
        return cls(columns, **{name: value for name, value in state.items() if name != "columns"})

    def _find(self, frame: pd.DataFrame) -> dict[str, pd.Series]:
        """The cells of each of the `inputs`. A name in another spelling counts, unless it is another column's."""
        found = {str(name): name for name in frame.columns.tolist()}
        spare = sorted(found.keys() - {column.name for column in self.columns})
        for name in set(self.inputs) - found.keys():
            if len(alike := matching_names(spare, [name])) == 1:
                found[name] = found[alike.pop()]
        if missing := [name for name in self.inputs if name not in found and name != self.time_column]:
            near = get_close_matches(missing[0], spare, n=1)
            raise UsageError(
                f"The model was trained with {listed(map(repr, missing))}, which the table lacks. Add each missing "
                f"column, empty if need be. {suggest(missing[0], near) if near else ''}".strip()
            )
        return {
            name: frame[found[name]] if name in found else pd.Series(None, frame.index, object, name)
            for name in self.inputs
        }


def standalone_kind(table: Table) -> type[Standalone] | None:
    """The kind of column that may be the whole input of a table of images, an array or a dataset."""
    return next((kind for kind in KINDS if issubclass(kind, Standalone) and kind.reads == table.kind), None)


def wants_pixels(context: FitContext) -> bool:
    """Whether the default network for a table is one that reads pixels, which would go without any other column."""
    table, kind = context.table, standalone_kind(context.table)
    if not (kind and kind.is_picture(context)):
        return False
    if context.needs.encoders or not isinstance(context.options.augment, bool):  # the user has asked for it
        return True
    others = table.without_images.drop(columns=table.time_column or [])
    return not (plain_encoder(others, context.options).inputs or any(is_free_text(others[name]) for name in others))


def plain_encoder(frame: pd.DataFrame, options: DataOptions, time_column: str | None = None) -> Encoder:
    """An encoder of the frame's numbers, dates and categories, in which only the `options` for reading count."""
    reading = DataOptions(**{name: getattr(options, name) for name in READING})
    table = Table(frame, pd.Series(frame.index), time_column=time_column)
    return Encoder.fit(FitContext(table, reading, Needs(plain=True)))


def _fitted(cells: pd.Series, context: FitContext) -> Column:
    """The fitted column, of the kind that the user declared, or else of the first that claims the cells."""
    declared = (kind.declared(cells, context) for kind in KINDS)
    claimed = (kind.claim(cells, context) for kind in KINDS)
    return next(column for column in chain(declared, claimed) if column)

"""From a table's cells to the `Events` that its history is made from."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from lightning_bsbs import specs
from lightning_bsbs.columns.encoder import plain_encoder
from lightning_bsbs.columns.kinds.category import Category
from lightning_bsbs.columns.kinds.date import Date
from lightning_bsbs.columns.kinds.number import Number
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.history.windows import Events
from lightning_bsbs.portable.text import NULLS
from lightning_bsbs.read.copies import undeclared_columns
from lightning_bsbs.read.groups import as_ids
from lightning_bsbs.read.layout import find_column, matching_names, name_key
from lightning_bsbs.read.options import DataOptions, columns_in
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.spelling import case_counts, kept_apart, spellings
from lightning_bsbs.read.table import Table
from lightning_bsbs.read.values import as_numbers, distinct
from lightning_bsbs.target.target import Target

MOST_ENTITIES, MOST_NUMBERS, MOST_CATEGORIES = 8, 40, 8
BLANK = {"", *NULLS}


@dataclass(frozen=True)
class EventReader:
    """How the time, the entities and the columns whose history counts are read. The first training rows settle it."""

    time: str
    clock: Date | None
    """None where the time is a plain number, such as a count of cycles."""
    entities: list[str]
    categories: list[str]
    numbers: list[Number]
    cased: bool
    """Whether letter case tells entities apart."""
    apart: list[str]
    """The entities, such as 007, that are not the number which they spell."""

    @classmethod
    def fit(cls, table: Table, options: DataOptions) -> Self:
        frame = table.without_images
        time = find_column(frame, str(options.time), "--data.time")
        entities = list(
            dict.fromkeys(find_column(frame, name, "--data.entity") for name in columns_in(frame, options.entity))
        )
        require(time not in entities, "--data.entity", time, "another column than --data.time")
        for name in entities:
            require(
                name_key(name) not in map(name_key, specs.as_list(options.target)),
                "--data.entity",
                name,
                "other than the target",
            )
        require(len(entities) <= MOST_ENTITIES, "The number of entities", len(entities), f"at most {MOST_ENTITIES}")
        named = [name for name in undeclared_columns(frame, options, categorical=True) if name not in (time, *entities)]
        plain = set(undeclared_columns(frame, options))
        columns = plain_encoder(frame[named].head(200_000), options).columns
        numbers = [one for one in columns if isinstance(one, Number) and one.name in plain and not one.codes]
        categories = [one.name for one in columns if isinstance(one, Category) or one.name in set(named) - plain]
        clock = Date.of_time(frame[time], options.reading)
        names = [as_ids(frame[name]) for name in entities]
        apart = sorted({cell for cells in names for cell in kept_apart(distinct(cells)[1])})
        spelling = any(map(case_counts, names)), apart
        return cls(
            time, clock[0] if clock else None, entities, categories[:MOST_CATEGORIES], numbers[:MOST_NUMBERS], *spelling
        )

    @property
    def inputs(self) -> list[str]:
        """The names of the columns that it reads."""
        return [self.time, *self.entities, *self.categories, *(number.name for number in self.numbers)]

    @property
    def verbatim(self) -> list[str]:
        """The `inputs` whose cells should be read as they were typed."""
        return [*self.entities, *self.categories, *[self.time] * bool(self.clock and not self.clock.unix)]

    def read(self, table: Table, reading: Reading, target: Target, labelled: bool) -> Events:
        """The table's events. No label is known unless it is to be `labelled`, and has labels."""
        frame = table.frame
        cells = {name: _column(frame, name) for name in self.inputs}
        times = self.clock.seconds(cells[self.time], reading) if self.clock else as_numbers(cells[self.time], reading)
        if (blank := ~np.isfinite(times)).any():
            raise UsageError(
                f"Line {frame.index[blank][0]} has no time in column {self.time!r}, so its history is unknown. Fill "
                "it in, or delete the row."
            )
        keys = {name: _hashes(as_ids(cells[name]), self.cased, self.apart) for name in self.entities}
        keys |= {name: _hashes(cells[name], False, ()) for name in self.categories}
        numbers = {one.name: one.parse(cells[one.name], reading).values.astype(np.float32) for one in self.numbers}
        labels = target.encode(table.labels) if labelled and table.labels is not None else target.unknown(len(table))
        return Events(times, keys, numbers, labels.astype(target.dtype))

    def no_events(self, target: Target) -> Events:
        """The events of a table without rows."""
        keys = {name: np.zeros(0, np.int64) for name in (*self.entities, *self.categories)}
        numbers = {one.name: np.zeros(0, np.float32) for one in self.numbers}
        return Events(np.zeros(0), keys, numbers, target.unknown(0))

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        clock, numbers = state["clock"] and Date.from_state(state["clock"]), map(Number.from_state, state["numbers"])
        parts: dict[str, Any] = {"clock": clock, "numbers": list(numbers)}
        return cls(**state | parts)


def _column(frame: pd.DataFrame, name: str) -> pd.Series:
    """The column of this name, whatever its case and spaces."""
    if name not in frame and not matching_names(frame.columns, [name]):
        raise UsageError(f"The table lacks the column {name!r}, from which history columns are made. Add it.")
    return frame[find_column(frame, name, "--data.entity")]


def _hashes(cells: pd.Series, cased: bool, apart: Collection[str]) -> np.ndarray:
    """A hash of each cell's spelling, the same in any file, and 0 for a blank."""
    codes, keys = spellings(cells, cased, apart)
    hashes = pd.util.hash_array(np.array(keys, object), categorize=False).view(np.int64) | 1
    return np.where([key in BLANK for key in keys], 0, hashes)[codes]

"""Which history columns a model reads, and their values for some rows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd

from lightning_bsbs.history.candidates import MOST_CLASSES, PACE_ROWS, Candidates
from lightning_bsbs.history.reader import EventReader
from lightning_bsbs.history.windows import Events, Statistic, history_columns
from lightning_bsbs.read.durations import as_span
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.support.scratch import Spool
from lightning_bsbs.target.target import Target

HELD_CELLS = 2**25


@dataclass(frozen=True)
class HistoryPlan:
    """How a model's history columns are made. A checkpoint stores it, but none of the rows."""

    reader: EventReader
    families: dict[str, list[Statistic]]
    """The history columns, in families such as "card: activity"."""
    steps: dict[str, float]
    """For each number, the step to which it is rounded before it is summed."""
    delay: float | None
    """How long after its row a label is known, in seconds or in the time's own unit. With None, none is used."""
    begin: float
    """The time of the first training row."""
    longest_pause: float | None
    """The longest time in training without any row. None where each entity has its own clock."""

    @classmethod
    def fit(cls, events: Events, reader: EventReader, target: Target, options: DataOptions) -> Self:
        """A plan with every column that is worth trying on these events, which are in order of time."""
        delay = None if options.delay is None else as_span(options.delay, "--data.delay", reader.clock is not None)
        labels = target.followed(events.labels, MOST_CLASSES)
        classes = {} if delay is None else {label: str(target.names[label]) for label in labels}
        families = Candidates(events, reader, classes, options.own_clocks).families()
        steps = {name: _step(values[:: 1 + len(values) // PACE_ROWS]) for name, values in events.numbers.items()}
        pause = None if options.own_clocks else float(np.diff(events.times).max(initial=0))
        return cls(reader, families, steps, delay, float(events.times[0]), pause)

    @cached_property
    def statistics(self) -> list[Statistic]:
        return [statistic for family in self.families.values() for statistic in family]

    @property
    def reads_labels(self) -> bool:
        return any(isinstance(statistic.of, int) for statistic in self.statistics)

    def form_of(self, statistic: Statistic) -> str:
        """Whether it is a "count", "seconds", a "duration" in the time's own unit, or any other "number"."""
        if statistic.measure.startswith("since"):
            return "seconds" if self.reader.clock else "duration"
        return "count" if statistic.measure in ("count", "measured", "labelled") else "number"

    def keeping(self, families: Collection[str]) -> Self:
        """The plan with just these families."""
        return replace(self, families={name: own for name, own in self.families.items() if name in families})

    def columns(self, past: Events, rows: Events) -> Iterator[np.ndarray]:
        """Each of the `statistics` for the rows. The `past` is in order of time."""
        return history_columns(self.statistics, self.steps, self.delay, past, rows)

    def state_dict(self) -> dict[str, Any]:
        families = {name: [list(one) for one in own] for name, own in self.families.items()}
        return {one.name: getattr(self, one.name) for one in fields(self)} | {
            "reader": self.reader.state_dict(),
            "families": families,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        families = {name: [Statistic(*one) for one in own] for name, own in state["families"].items()}
        parts: dict[str, Any] = {"reader": EventReader.from_state(state["reader"]), "families": families}
        return cls(**state | parts)


@dataclass(frozen=True)
class HistoryValues:
    """A table's history columns."""

    plan: HistoryPlan
    values: np.ndarray
    """`[statistics, rows]`."""
    past: Events | None = None
    """At a fit, all the events so far, which validation and test files go on from."""

    @classmethod
    def of(cls, plan: HistoryPlan, past: Events, rows: Events) -> Self:
        """Where they are many, the values wait in a scratch file."""
        shape = len(plan.statistics), len(rows.times)
        if prod(shape) <= HELD_CELLS:
            return cls(plan, np.array(list(plan.columns(past, rows)), np.float32).reshape(shape))
        spool = Spool()
        for column in plan.columns(past, rows):
            spool.add(column[None])
        return cls(plan, spool.array())

    def take(self, rows: np.ndarray | slice, axis: int = 0) -> Self:
        return replace(self, values=self.values[:, rows])

    def keeping(self, families: Collection[str]) -> Self:
        """The values of just these families."""
        plan = self.plan.keeping(families)
        return replace(self, plan=plan, values=self.values[[self._places[one.name] for one in plan.statistics]])

    def frame(self, names: list[str]) -> pd.DataFrame:
        """The columns with these names, which stand side by side."""
        first = self._places[names[0]]
        return pd.DataFrame(self.values[first : first + len(names)].T, copy=False)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {one.name: place for place, one in enumerate(self.plan.statistics)}


def _step(values: np.ndarray) -> float:
    """A power of two near a millionth of the usual distance between the values."""
    known = np.unique(values[np.isfinite(values)])
    spread = float(np.subtract(*np.quantile(known.astype(float), [0.75, 0.25]))) if len(known) > 1 else 1.0
    return 2.0 ** (np.floor(np.log2(max(spread, 1e-3 * float(abs(np.median(known))) if len(known) else 1))) - 20).item()

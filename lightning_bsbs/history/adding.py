"""Adding the history columns to a table: at a fit, and for new rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs.columns.base import counted
from lightning_bsbs.columns.kinds.history import spelled_value
from lightning_bsbs.errors import NoRows, UsageError
from lightning_bsbs.history.plan import HistoryPlan, HistoryValues
from lightning_bsbs.history.reader import EventReader
from lightning_bsbs.history.windows import Events, concatenated, merged, order_of
from lightning_bsbs.read.indicators import holds_label_sets
from lightning_bsbs.read.layout import name_key
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.source import as_source, is_table, read_tables
from lightning_bsbs.read.table import Table
from lightning_bsbs.target.target import Target

MANY_VALUES = 200
"""An entity of more values is no feature where its earlier labels count, which say more than its name."""


class Log:
    """Gathers the events of a training table while its chunks go by, before any rows are sampled."""

    def __init__(self, options: DataOptions, reader: EventReader | None) -> None:
        self.options, self.reader = options, reader
        self.parts: list[Events] = []
        self.labels: list[pd.Series | pd.DataFrame] = []

    def passing(self, chunks: Iterator[Table]) -> Iterator[Table]:
        for chunk in chunks:
            if chunk.array is not None:
                raise UsageError("--data.entity names a column, but this data is no table. Leave it out.")
            self.reader = self.reader or EventReader.fit(chunk, self.options)
            self.parts.append(self.reader.read(chunk, self.options.reading, Target([], 0), labelled=False))
            values = chunk.target_values()
            self.labels.append(values if holds_label_sets(values) else values.astype("category"))
            yield chunk

    def add_to(self, table: Table, target: Target, plan: HistoryPlan | None) -> Table:
        """The table, which may be a sample of the chunks, with the history columns of a stored `plan` or a new one."""
        assert self.reader is not None
        options, reader = self.options, self.reader
        labels = np.concatenate([target.encode(own).astype(target.dtype) for own in self.labels])
        events = self._joined(labels)
        rows = events.take(np.arange(len(table)) if table.places is None else table.places)
        earlier = read_history(options.history, reader, target, options, options.target, options.delay is not None)
        events = _sorted_in_place(events if earlier is None else merged(earlier, events))
        plan = plan or HistoryPlan.fit(events, reader, target, options)
        many = [
            name for name in reader.entities if len(pd.unique(rows.keys[name])) > MANY_VALUES and plan.delay is not None
        ]
        grouping = [name for name in reader.entities if _is_group(name, rows, table, options)]
        unit = 1 if reader.clock is None else reader.clock.unix or 86_400
        return replace(
            table,
            history=replace(HistoryValues.of(plan, events, rows), past=events),
            no_features=tuple(dict.fromkeys([*many, *grouping])),
            delay=plan.delay / unit if plan.delay and not options.own_clocks else None,
            notes=(*table.notes, *blank_notes(rows, reader)),
        )

    def _joined(self, labels: np.ndarray) -> Events:
        """All the chunks' events. Each column's parts are let go of at once, so that they are never held twice."""
        first, parts = self.parts[0], self.parts
        self.parts, self.labels = [], []
        keys = {name: np.concatenate([part.keys.pop(name) for part in parts]) for name in list(first.keys)}
        numbers = {name: np.concatenate([part.numbers.pop(name) for part in parts]) for name in list(first.numbers)}
        return Events(np.concatenate([part.times for part in parts]), keys, numbers, labels)


def _is_group(entity: str, rows: Events, table: Table, options: DataOptions) -> bool:
    """Whether the entity is the table's group: by its name, or by its values where the groups came as an array."""
    if options.group is not None or not options.own_clocks:
        return name_key(entity) == name_key(options.group or "")
    return np.array_equal(pd.factorize(rows.keys[entity])[0], pd.factorize(table.groups)[0])


def _sorted_in_place(events: Events) -> Events:
    order = order_of(events)
    for column in (events.times, events.labels, *events.keys.values(), *events.numbers.values()):
        column[:] = column[order]
    return events


def read_history(
    source: Any, reader: EventReader, target: Target, options: DataOptions, column: Any, labelled: bool
) -> Events | None:
    """The events of the earlier rows that a user gives, of which there may be none. None without a history.

    Args:
        column: The target's column or columns, which the source must have if it is to be `labelled`.
    """
    if source is None or brings_own(source):
        return None
    if isinstance(source, Events):
        return source
    if isinstance(source, list) and not source:
        return reader.no_events(target)
    if not is_table(source := as_source(source)):
        raise UsageError(
            "--data.history must be one table: a file, a folder or pattern of files, a DataFrame or a list of records."
        )
    try:
        return read_events(source, reader, target, options, column, labelled)
    except NoRows:
        return reader.no_events(target)
    except UsageError as error:
        raise UsageError(f"In the history: {error}") from error


def read_events(
    source: Any, reader: EventReader, target: Target, options: DataOptions, column: Any, labelled: bool
) -> Events:
    """The events of a table. If they are to be `labelled`, it must have the target's `column`."""
    roles = {"target": column} if labelled and column else {}
    parts = []
    for chunk in read_tables(source, options.reading, {}, roles, reader.inputs, reader.verbatim):
        if labelled and chunk.labels is None:
            raise UsageError(
                f"The table lacks the column {column!r}, whose earlier labels the model reads. Add it, with blanks "
                "for the labels that are not known yet."
            )
        parts.append(reader.read(chunk, options.reading, target, labelled))
    return concatenated(parts)


def brings_own(history: Any) -> bool:
    """Whether the option says that the rows need no earlier ones."""
    return isinstance(history, str) and history.casefold() == "none"


def blank_notes(rows: Events, reader: EventReader) -> list[str]:
    """A note for each entity that some rows do not name."""
    blanks = {name: np.count_nonzero(rows.keys[name] == 0) for name in reader.entities}
    return [
        f"{counted(count, 'row')} without a value in {name!r} got no history of it."
        for name, count in blanks.items()
        if count
    ]


def pause_notes(earlier: Events, rows: Events, plan: HistoryPlan) -> list[str]:
    """A note if the history ends long before the rows begin, or does not begin before them."""
    if plan.longest_pause is None:
        return []
    before = earlier.times[earlier.times <= rows.times.min()]
    if not len(before):
        return ["The history has no row before the first of these, so they are treated as the start of the log."]
    if (pause := rows.times.min() - before.max()) <= 2 * plan.longest_pause:
        return []
    form = "seconds" if plan.reader.clock else "duration"
    return [
        f"The history ends {spelled_value(pause, form)} before these rows begin, but training never paused for over "
        f"{spelled_value(plan.longest_pause, form)}. Without the rows in between, every entity looks idle and the "
        "probabilities are off. Add them to --data.history."
    ]


def overdue_notes(past: Events, rows: Events, plan: HistoryPlan) -> list[str]:
    """A note if the `past`, in order of time, has long been without the labels that are due by the last row."""
    if not plan.reads_labels or plan.delay is None or plan.longest_pause is None:
        return []
    due = np.searchsorted(past.times, rows.times.max() - plan.delay, "right")
    first = np.nonzero(past.labels[:due] >= 0)[0].max(initial=-1) + 1
    if first == due or past.times[due - 1] - past.times[first] <= max(plan.delay, 2 * plan.longest_pause):
        return []
    delay = spelled_value(plan.delay, "seconds" if plan.reader.clock else "duration")
    return [
        f"The model counts on each label after a delay of {delay}, but the latest {due - first:,} rows of that age "
        "have none. The later probabilities are worse for it. Add those labels to the history or to the rows."
    ]

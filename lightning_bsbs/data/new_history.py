"""The history of new rows: from the earlier rows that the user gives, and from the new rows themselves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np

from lightning_bsbs.data.fitted import FittedData
from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.history.adding import blank_notes, brings_own, overdue_notes, pause_notes, read_events, read_history
from lightning_bsbs.history.plan import HistoryValues
from lightning_bsbs.history.windows import concatenated, in_order, merged
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.table import Table

NO_HISTORY = (
    "This model reads the history of {entities}, so it needs the earlier rows. Give them with --data.history FILE, or "
    "from Python with history=. If the data holds all of its own history, give --data.history none."
)


def with_history(
    tables: Iterator[Table],
    source: Any,
    fitted: FittedData,
    options: DataOptions,
    labelled: bool,
    earlier: Sequence[Any],
) -> Iterator[Table]:
    """The chunks of a source, each with the history columns that the model reads.

    Args:
        earlier: Sources of earlier rows, beside the one in the options.
    """
    if (plan := fitted.history) is None:
        options.refuse(["history"], "on a model that was fitted without --data.entity")
    if plan is None or not plan.families:
        yield from tables
        return
    sources = [one for one in (options.history, *earlier) if one is not None]
    if not (sources or labelled):
        raise UsageError(NO_HISTORY.format(entities=listed(plan.reader.entities)))
    first, second = next(tables), next(tables, None)
    if brings_own(options.history) and all(one.name in first.frame for one in plan.statistics):
        for table in chain([first], filter(None, [second]), tables):  # as the inputs of an ONNX file have them
            given = table.frame[[one.name for one in plan.statistics]].to_numpy(np.float32).T
            yield replace(table, history=HistoryValues(plan, given))
        return
    column, target = fitted.roles.get("target"), fitted.target
    if second is None:
        rows = plan.reader.read(first, options.reading, target, plan.reads_labels)
    else:
        rows = read_events(source, plan.reader, target, options, column, plan.reads_labels and first.labels is not None)
    if not sources and rows.times.min() > plan.begin:  # to score the fit's own table takes no option
        raise UsageError(NO_HISTORY.format(entities=listed(plan.reader.entities)))
    read = (read_history(one, plan.reader, target, options, column, plan.reads_labels) for one in sources)
    histories = [one for one in read if one is not None]
    past = in_order(reduce(merged, [*histories, rows]))
    notes = blank_notes(rows, plan.reader) + overdue_notes(past, rows, plan)
    notes += pause_notes(concatenated(histories), rows, plan) if histories and rows.times.min() > plan.begin else []
    values, done = HistoryValues.of(plan, past, rows), 0
    for table in chain([first], filter(None, [second]), tables):
        own = values.take(slice(done, done := done + len(table)))
        yield replace(table, history=own, notes=(*table.notes, *notes))

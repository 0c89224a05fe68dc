"""Reading and encoding more rows of the kind that a model was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.encoder import Bound, Encoder
from lightning_bsbs.columns.kinds.date import day_orders
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.columns.notes import empty_column_notes
from lightning_bsbs.data.fitted import FittedData
from lightning_bsbs.data.id_columns import id_hashes
from lightning_bsbs.data.new_history import with_history
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.read.frames import as_frame, is_frame
from lightning_bsbs.read.options import ArraySource, DataOptions
from lightning_bsbs.read.source import read_tables
from lightning_bsbs.read.table import Table

ENCODED_CELLS = 2**27
"""The most features that are encoded at once. Texts make far more of them than a table has columns."""
FEATURES_TO_A_LABEL = 20
"""What a label's logits and probabilities count as, among those."""


def read_rows(
    source: Any, fitted: FittedData, options: DataOptions, labelled: bool = True, earlier: Sequence[Any] = ()
) -> Rows:
    """All of a source's rows. The fit's group, weight, time and ID columns count if they are there."""
    return Rows.joined(row_chunks(source, fitted, options, labelled, "Reading", earlier)).counted()


def row_chunks(
    source: Any,
    fitted: FittedData,
    options: DataOptions,
    labelled: bool,
    label: str,
    earlier: Sequence[Any] = (),
    only_unlabelled: bool = False,
) -> Iterator[Rows]:
    """A source's rows chunk by chunk, behind a progress bar with this `label`.

    Args:
        earlier: For a model with a history, sources of earlier rows beside the one in the options.
        only_unlabelled: Whether to pass over the rows that have a label. The others then keep their `cells`.
    """
    require(options.reasons >= 0, "--reasons", options.reasons, "at least 0")
    if options.reasons and not len(fitted.usual):
        raise UsageError("Reasons name columns, but this model reads none, or was fitted by release 0.1.0.")
    encoder = fitted.encoder
    orders: dict[str, bool] = {}
    if encoder.reads == "array" and is_frame(source):
        source = ArraySource(as_frame(source).to_numpy())
    tables = _tables(source, fitted, options, labelled, label, only_unlabelled)
    for table in with_history(tables, source, fitted, options, labelled, earlier):
        if only_unlabelled and not len(table := _without_labels(table, fitted)):
            continue
        own = _encoder_for(table, encoder, options)
        bound = own.bind(table, options.reading)
        _require_one_order(orders, day_orders(bound, options.reading))
        yield _encoded(table, replace(fitted, encoder=own), bound, options, labelled, only_unlabelled)


def _without_labels(table: Table, fitted: FittedData) -> Table:
    return table.take(np.flatnonzero(fitted.target.classes_of(fitted.target.encode(table.target_values())) < 0))


def _tables(
    source: Any, fitted: FittedData, options: DataOptions, labelled: bool, label: str, only_unlabelled: bool
) -> Iterator[Table]:
    """The source in chunks that are small enough to encode. Images, and texts with their tokens, come whole."""
    needed: tuple[str, ...]
    wanted: tuple[str, ...]
    needed, wanted = (("target", "image"), ("group", "weight", "time")) if labelled else (("image",), ("id",))
    plan = fitted.history
    needed += ("target",) * only_unlabelled
    wanted += ("target",) * bool(plan and plan.reads_labels)
    roles = {role: name for role, name in (fitted.roles | options.roles).items() if role in needed + wanted}
    required = {role: name for role, name in roles.items() if role in needed or name != fitted.roles.get(role)}
    encoder, carry = fitted.encoder, options.slices if labelled else options.carry
    whole = encoder.reads != "table" or encoder.with_items
    inputs, verbatim = (plan.reader.inputs, plan.reader.verbatim) if plan else ([], [])
    columns = [*encoder.inputs, *inputs], [*encoder.verbatim, *verbatim], carry
    tables = read_tables(source, options.reading, required, roles, *columns, options.label(label), whole)
    if whole:
        yield Table.joined(list(tables))
    for table in () if whole else tables:
        pieces = (
            1
            + len(table)
            * max(len(encoder.cardinalities), FEATURES_TO_A_LABEL * len(fitted.target.names))
            // ENCODED_CELLS
        )
        yield from map(table.take, np.array_split(np.arange(len(table)), pieces)) if pieces > 1 else [table]


def _encoded(
    table: Table, fitted: FittedData, bound: Bound, options: DataOptions, labelled: bool, only_unlabelled: bool
) -> Rows:
    encoder, target = fitted.encoder, fitted.target
    values = table.target_values() if labelled and target.names else None
    if not labelled:
        table = replace(table, weights=None)
    elif table.groups is None and fitted.id_columns and "group" not in fitted.roles:
        table = replace(table, groups=id_hashes(encoder.source_cells(bound)[fitted.id_columns[0]]))
    rows = Rows.encode(table, target, None if values is None else target.encode(values), encoder, bound, options)
    passed_over = () if values is None else target.passed_over(values)
    return replace(
        rows.hashed(bound) if labelled else rows,
        notes=(*rows.notes, *passed_over, *empty_column_notes(encoder, bound, rows.features)),
        mix=None if options.mix is None else target.shares(options.mix),
        cells=encoder.source_cells(bound) if only_unlabelled or options.reasons else None,
    )


def _encoder_for(table: Table, encoder: Encoder, options: DataOptions) -> Encoder:
    """The fit's encoder, unless either side is a dataset, which may hold anything."""
    if table.kind == encoder.reads:
        return encoder
    if "dataset" not in (table.kind, encoder.reads):
        hint = " with named columns" if encoder.reads == "table" else ""
        raise UsageError(f"The model was trained on {encoder.reads} data{hint}, but this is {table.kind} data.")
    return Encoder.fit(FitContext(table, options, Needs()))


def _require_one_order(so_far: dict[str, bool], orders: dict[str, bool]) -> None:
    """Refuse chunks that differ in the order of day and month. One without a day above 12 is read as in training."""
    for name, order in orders.items():
        if so_far.setdefault(name, order) != order:
            raise UsageError(
                f"Column {name!r} has its days and months in another order than in training, and many of its "
                "dates could mean either. Say which comes first with --data.dayfirst true or false."
            )

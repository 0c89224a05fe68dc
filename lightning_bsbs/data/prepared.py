"""The rows of a fit, split and encoded."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.encoder import Encoder
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.columns.notes import column_notes
from lightning_bsbs.data.entity_hint import entity_hint
from lightning_bsbs.data.fitted import FittedData
from lightning_bsbs.data.held_out import held_out
from lightning_bsbs.data.history_choice import with_helpful_history
from lightning_bsbs.data.id_columns import id_hashes
from lightning_bsbs.data.leaks import leak_notes
from lightning_bsbs.data.long_tables.resting import Pilot
from lightning_bsbs.data.long_tables.thinning import saving_notes, thinned, training_weights
from lightning_bsbs.data.notes import EVENED, class_notes
from lightning_bsbs.data.record import TrainingRecord, as_number
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.data.splits import TRAIN, trained_on, training_rows
from lightning_bsbs.data.splitting import Split, split_table
from lightning_bsbs.data.usual import usual_rows
from lightning_bsbs.errors import NoEffect
from lightning_bsbs.history.windows import Events
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.table import Table
from lightning_bsbs.support.processes import on_rank_zero


@dataclass(frozen=True)
class Prepared:
    """A fit's training, validation and test rows, and what was fitted on the training rows."""

    fitted: FittedData
    train: Rows
    """The rows that any member trains on."""
    val: Rows | None
    test: Rows | None
    training: list[np.ndarray]
    """The places of the rows that each fold's members train on."""
    weights: np.ndarray | None
    """Each row's weight in training."""
    notes: list[str]
    """What the user is told of how the rows were read, split and encoded."""
    past: Events | None = None
    """For a model with a history, the events of the training table."""


def prepare(
    table: Table, sources: dict[str, Any], options: DataOptions, needs: Needs, seed: int, earlier: FittedData | None
) -> Prepared:
    """Split and encode the training table, and read the `sources` of any validation and test rows.

    Args:
        earlier: The fitted data of a model whose training continues. It keeps its encoder, and on equal rows its split.
    """
    split = split_table(table, sources, options, needs, seed, earlier)
    table, y = split.table, split.y
    if table.history:
        table = with_helpful_history(table, split, options, earlier.history if earlier else None)
    context = FitContext(table if len(split.trains) == len(y) else table.take(split.trains), options, needs)
    encoder = earlier.encoder if earlier else _fit_encoder(context)
    bound = encoder.bind(table, options.reading)
    whole = Rows.encode(table, split.target, split.labels, encoder, bound, options).hashed(bound).counted()
    whole = replace(whole, cells=encoder.source_cells(bound))
    if earlier and earlier.record.checksum == whole.checksum() and earlier.record.settings in (None, split.settings):
        split = split.as_stored(earlier.record)

    distinct = whole.only(np.flatnonzero((split.parts >= TRAIN) & ~split.copies))
    real, roles = distinct.truth(), options.roles | ({"time": table.time_column} if table.time_column else {})
    ids = [name for name in table.id_columns if name in encoder.sources]
    if ids and "group" not in roles:
        whole = replace(whole, table=replace(whole.table, groups=id_hashes(table.frame[ids[0]])))
    target = split.target.with_mix(real)
    record = _record(split, whole, roles, ids, seed, earlier)
    notes = [*column_notes(encoder, replace(context, table=table)), *leak_notes(whole.only(split.trains))]

    rests = needs.rests and not encoder.blocks and (split.validates or "val" in sources)
    pilot = on_rank_zero(lambda: Pilot.fit(whole.only(split.trains), seed)) if rests else None
    record, whole = thinned(record, whole, pilot)
    past = table.history.past if table.history else None
    fitted = FittedData(
        encoder, target, record, roles, ids, usual_rows(distinct), table.history.plan if table.history else None
    )
    fitted, val, test = held_out(fitted, whole, real, sources, options, earlier, pilot, past)

    notes += [
        *class_notes(fitted.target, split, val),
        *saving_notes(record, whole, target),
        *(note for part in (whole, val, test) if part for note in part.notes),
        *split.notes,
        *(entity_hint(table, options) if options.verbose and needs.network and not earlier else ()),
        *([EVENED] if fitted.target.weighted and options.mix is None else []),
    ]
    train = whole.only(trained_on(record.split, record.refits))
    training = training_rows(record.split, record.refits, train.table.times, table.gap(options.gap))
    return Prepared(
        fitted, train, val, test, training, training_weights(train) if rests else train.table.weights, notes, past
    )


def _fit_encoder(context: FitContext) -> Encoder:
    encoder, needs = Encoder.fit(context), context.needs
    encoder.require_features()
    if needs.names_encoders and (idle := set(needs.encoders) - {one.backbone.name for one in encoder.embeddings}):
        raise NoEffect(f"--model.encoder {idle.pop()}", "on data without the text or images that it reads")
    return encoder


def _record(
    split: Split, whole: Rows, roles: dict[str, str], ids: list[str], seed: int, earlier: FittedData | None
) -> TrainingRecord:
    learnt, hashes, times = split.parts >= TRAIN, whole.row_hashes, whole.table.times
    groups = np.unique([] if whole.table.groups is None else whole.table.groups[learnt & ~split.copies])
    if split.declared_groups is not None:  # later files name each group as it was declared
        groups = np.union1d(groups, split.declared_groups[np.isin(whole.table.groups, groups)])
    times = None if earlier and earlier.record.until is None else times  # a run of format 2 goes on as it began
    return TrainingRecord(
        seed,
        split.settings,
        split.parts,
        whole.checksum(),
        hashes[learnt] if len(hashes) else hashes,
        groups,
        group_column=roles.get("group", next(iter(ids), None)),
        known_groups_validate="group" not in roles or "time" in roles,
        refits=split.refits,
        until=None if times is None else float(as_number(times[learnt]).max()),
    )

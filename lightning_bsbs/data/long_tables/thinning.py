"""A fit's rows without those that rest, and what the record and the user are told of that."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_bsbs.data.long_tables.resting import Pilot
from lightning_bsbs.data.long_tables.subsample import Subsample
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.data.splits import TEST, TRAIN, UNUSED
from lightning_bsbs.errors import listed
from lightning_bsbs.target.target import Target

if TYPE_CHECKING:
    from lightning_bsbs.data.record import TrainingRecord


def thinned(record: TrainingRecord, whole: Rows, pilot: Pilot | None) -> tuple[TrainingRecord, Rows]:
    """The rows without those that the `pilot` lets rest, and a record of those that are left. Test rows never rest."""
    table, split = whole.table, record.split
    if pilot:
        factors = pilot.stands_for(whole.only(np.flatnonzero(split >= TRAIN)), record.seed)
        places = np.arange(len(table)) if table.places is None else table.places
        kept = np.flatnonzero((factors > 0) & (split != UNUSED))
        whole, split = replace(whole, table=replace(table, places=places).standing_for(factors)).take(kept), split[kept]
    if whole.table.places is None or whole.table.stands_for is None:
        return record, whole
    groups = record.groups
    if table.whole and table.whole.groups is not None and table.groups is not None:
        groups = np.setdiff1d(table.whole.groups.index, table.groups[record.split == TEST])
    subsample = Subsample(table.whole.rows if table.whole else len(table), whole.table.places, whole.table.stands_for)
    changes: dict[str, Any] = {"split": split, "checksum": whole.checksum(), "groups": groups}
    return replace(record, **changes, complete=not table.whole, subsample=subsample), whole


def training_weights(rows: Rows) -> np.ndarray | None:
    """The weights of rows among which some rest: each class weighs as much as the rows that it has left.

    Rare rows then fill more of each batch. The calibrator takes the logits back to the real class mix.
    """
    table, y = rows.table, rows.y.clip(0)
    if table.stands_for is None:
        return table.weights
    return table.weights / (np.bincount(y, table.stands_for) / np.bincount(y).clip(1))[y]


def saving_notes(record: TrainingRecord, whole: Rows, target: Target) -> list[str]:
    """A note on how many rows are not used, if any are not."""
    if not record.subsample:
        return []
    classes = np.unique(whole.y[(record.subsample.stands_for != 1) & (whole.y >= 0)])
    used = np.flatnonzero(record.split != UNUSED)
    rows = whole.table.count(used)
    return [
        f"Of {rows:,} rows, {rows - len(used):,} sit out. The other rows of class "
        f"{listed(target.classes[label] for label in classes)} are weighted to stand for them."
    ]

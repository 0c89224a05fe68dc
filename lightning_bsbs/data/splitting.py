"""From a training table to its split: the labels, the copies, the time and the groups, and then each row's part."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.data.fitted import FittedData
from lightning_bsbs.data.id_columns import id_hashes, some_kept_together, with_id_columns
from lightning_bsbs.data.near_copies.groups import with_near_copies
from lightning_bsbs.data.record import TrainingRecord
from lightning_bsbs.data.sources import mark_copies, read_labels
from lightning_bsbs.data.splits import TRAIN, UNUSED, folds_in, split_of, trained_on
from lightning_bsbs.data.time_column import dated_by, with_time
from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.table import Table
from lightning_bsbs.target.target import Target


@dataclass(frozen=True)
class Split:
    """A training table with each row's class and part."""

    table: Table
    """The table, with the time, the IDs and the near copies that were found in it."""
    target: Target
    labels: np.ndarray
    """The rows' labels, as the target encodes them."""
    y: np.ndarray
    copies: np.ndarray
    used: np.ndarray
    """A mask of the rows that may train, validate or test."""
    parts: np.ndarray
    """Each row's validation fold, or else TRAIN, TEST or UNUSED."""
    refits: int
    """How many folds hold out nothing."""
    validates: bool
    """Whether some of the table's rows validate."""
    settings: str
    """The options that decided the split, as text."""
    declared_groups: np.ndarray | None
    """The user's groups, where near copies have joined some."""
    notes: list[str]

    @cached_property
    def trains(self) -> np.ndarray:
        """The places of the rows that any member trains on."""
        return trained_on(self.parts, self.refits)

    def as_stored(self, record: TrainingRecord) -> Split:
        """The split with the parts of an earlier fit. One with copies or groups on both sides is refused."""
        groups, inside = None if self.table.times is not None else self.table.groups, record.split != UNUSED
        straddled = groups is not None and pd.Series(record.split[inside]).groupby(groups[inside]).nunique().max() > 1
        copied = np.bincount(self.y[inside], ~self.used[inside]) > 0.01 * np.bincount(self.y[inside])
        if straddled or copied.any():
            raise UsageError(
                "That run has copies or groups on both sides of its split, so its scores are wrong. Fit anew."
            )
        return replace(self, parts=record.split, refits=record.refits)


def split_table(
    read: Table, sources: dict[str, Any], options: DataOptions, needs: Needs, seed: int, earlier: FittedData | None
) -> Split:
    """Split the table as it was `read`. A continued run keeps the time and the IDs of its `earlier` fit."""
    options.refuse([f"{part}_size" for part in ("val", "test") if part in sources], "when such rows are given")
    folds = 0 if "val" in sources or options.val_size == 0 else needs.folds
    carves = bool(folds or options.test_size)
    # A run that began without groups of near copies goes on without them.
    ungrouped = (
        earlier is not None
        and earlier.record.rows == (read.whole.rows if read.whole else len(read))
        and earlier.record.settings in (None, _settings(read, sources, options, seed))
    )
    table = (
        with_near_copies(read, options, needs, earlier.encoder if earlier else None)
        if carves and not ungrouped
        else read
    )
    declared_groups = None if table is read else read.groups
    target, labels = read_labels(
        table, sources.get("val"), options, needed=bool(needs.network or carves or options.resampler)
    )
    y = target.classes_of(labels)
    copies = (
        mark_copies(table, target, labels, options) if target.names and table.preset is None else np.zeros(len(y), bool)
    )
    # With nothing held out, nothing can leak, and the rows train as they are.
    used = table.in_use(y) & ~copies if carves or "val" in sources else table.in_use(y)
    table = _with_time_and_ids(table, np.where(used, y, -1), options, needs, earlier)

    refit = (
        table.times is not None and folds > 0 and (earlier.record.refits > 0 if earlier else needs.network is not None)
    )
    grouped = table
    if table.id_columns and "group" not in options.roles:
        ids = id_hashes(table.frame[table.id_columns[0]])
        grouped = replace(table, groups=some_kept_together(ids, table.groups, target, labels, seed))
    parts, notes = split_of(grouped, target, labels, used, options, folds, seed, refit)
    if refit:
        scored = f"{periods} successive periods" if (periods := folds_in(parts)) > 1 else "the latest rows"
        notes.append(
            f"Scores come from {scored}, each time learnt from earlier rows. The saved model learns from all rows."
        )
    refits, settings = max(folds, 2) - folds_in(parts) if refit else 0, _settings(table, sources, options, seed)
    return Split(table, target, labels, y, copies, used, parts, refits, folds > 0, settings, declared_groups, notes)


def _with_time_and_ids(
    table: Table, y: np.ndarray, options: DataOptions, needs: Needs, earlier: FittedData | None
) -> Table:
    """The table with the time and the IDs that the user has not named: those of an `earlier` fit, or else found."""
    if earlier:
        if table.times is None and "time" in earlier.roles and not options.timeless:
            table = dated_by(table, earlier.roles["time"], options.reading)
        return replace(table, id_columns=tuple(earlier.id_columns))
    if needs.network is None:  # a module of the user's own gets the rows as it asks for them
        return table
    if table.preset is not None:
        y = np.where(table.preset == TRAIN, y, -1)
    else:
        table = with_time(table, y, options)
    return with_id_columns(table, y, options) if needs.is_flexible else table


def _settings(table: Table, sources: dict[str, Any], options: DataOptions, seed: int) -> str:
    columns = [None if own is None else zlib.crc32(own.tobytes()) for own in (table.groups, table.times)]
    named = options.val_size, options.test_size, options.gap, options.drop, options.categorical, options.text
    history = (options.entity, options.delay) if options.entity else ()
    return repr((seed, sorted(sources), *columns, *named, *history))

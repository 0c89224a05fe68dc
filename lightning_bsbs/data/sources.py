"""Finding and reading the training, validation and test data that the options name."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch.utils.data import TensorDataset

from lightning_bsbs.columns.encoder import standalone_kind
from lightning_bsbs.data import builtin
from lightning_bsbs.data.long_tables.reservoir import capacity, sample_of
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.history.adding import Log
from lightning_bsbs.history.plan import HistoryPlan
from lightning_bsbs.read.copies import copies_in_frame
from lightning_bsbs.read.datasets import BatchedDataset
from lightning_bsbs.read.image_files import inspect, split_folders
from lightning_bsbs.read.image_hashes import originals_in
from lightning_bsbs.read.indicators import hashable
from lightning_bsbs.read.options import (
    COLUMN_OPTIONS,
    IMAGE_OPTIONS,
    READING,
    ArraySource,
    DataOptions,
    possible_columns,
)
from lightning_bsbs.read.source import is_table, read_tables
from lightning_bsbs.read.table import Table
from lightning_bsbs.support.batches import listed_labels
from lightning_bsbs.support.console import say
from lightning_bsbs.target.kinds import fit_target
from lightning_bsbs.target.target import Target


def sources_of(options: DataOptions) -> dict[str, Any]:
    """What to read for "train", "val" and "test"."""
    found: dict[str, Any] = {} if options.dataset is None else builtin.load(options.dataset)
    if isinstance(options.path, str | os.PathLike):
        found = split_folders(Path(options.path).expanduser())
    named = {"train": options.path} | found
    named |= {
        split: path for split, path in (("val", options.val_path), ("test", options.test_path)) if path is not None
    }
    if all(source is None for source in named.values()):
        raise UsageError("Name the data with --data.path: a table, or a folder of images.")
    return {split: source for split, source in named.items() if source is not None}


def to_predict(options: DataOptions) -> Any:
    """The data as it was named, or the test part of data that comes in parts."""
    sources = sources_of(options)
    whole = options.path is not None and sources["train"] is options.path
    return options.path if whole else sources.get("test", sources.get("train"))


def read_all(
    options: DataOptions, all_for: str | None, plan: HistoryPlan | None = None
) -> tuple[Table, dict[str, Any]]:
    """The training table, and every source. Broken images are named for all of them at once.

    Of a long table only a sample is kept, unless `all_for` names what needs all of it.
    """
    sources = sources_of(options)
    table = read_training(sources.get("train"), options, all_for, plan)
    if table.kind != "images":
        return table, sources
    held_out = [read_held_out(sources[split], options) for split in ("val", "test") if split in sources]
    inspect([file for one in (table, *held_out) for file in one.images])
    if table.notes and isinstance(table.labels, pd.Series) and hashable(table.labels).nunique() < 2:
        raise UsageError(f"Training needs images of at least two classes. {' '.join(table.notes)}")
    if table.frame.shape[1] > 1 and table.groups is None and table.times is None:
        table = _grouped_by_image(table, options)
    return table, sources


def _grouped_by_image(table: Table, options: DataOptions) -> Table:
    """The table with its images as the groups, if one image stands in rows that differ otherwise."""
    originals = originals_in(table).astype(np.int64)
    grouped = replace(table, groups=originals)
    copies = _copies(grouped, np.zeros(len(table), int), options)
    if len(set(originals)) >= np.count_nonzero(~copies):
        return table
    return replace(grouped, notes=(*table.notes, "Some rows share an image. They stay on one side of every split."))


def read_training(source: Any, options: DataOptions, all_for: str | None, plan: HistoryPlan | None = None) -> Table:
    """The table of the training source. A long one is sampled, unless `all_for` names what needs all of it.

    Args:
        plan: That of the history columns of a model that trains on.
    """
    if source is None:
        raise UsageError("Name the training data with --data.path.")
    if not is_table(source) and not isinstance(source, Table):
        options.refuse(("target", "image", *READING), "for data that is no table")
    if isinstance(source, BatchedDataset) and options.resampler is not None and _is_matrix(source.dataset):
        source = ArraySource(*source.dataset.tensors)  # so that any resampler can take it
    settings: dict[str, Any] = {"text": options.verbatim, "carry": options.slices, "label": options.label("Reading")}
    chunks = read_tables(
        source, options.reading, options.roles, **settings, whole=bool(all_for), keep=possible_columns(options.entity)
    )
    log = Log(options, plan.reader if plan else None) if options.entity and not isinstance(source, Table) else None
    options.refuse([] if options.entity else ["history"], "without --data.entity")
    chunks = log.passing(chunks) if log else chunks
    if all_for:
        table = Table.joined(list(_announced(chunks, options, options.label(all_for))))
    else:
        table = source if isinstance(source, Table) else sample_of(chunks, options)
    options.refuse(
        IMAGE_OPTIONS * (not table.image_column) + COLUMN_OPTIONS * (table.array is not None), f"for {table.kind} data"
    )
    return log.add_to(table, read_labels(table, options.val_path, options, needed=True)[0], plan) if log else table


def _announced(chunks: Iterator[Table], options: DataOptions, what: str | None) -> Iterator[Table]:
    """The chunks as they come, with a note once `what` holds more rows in memory than a default fit would."""
    rows = 0
    for number, chunk in enumerate(chunks):
        rows += len(chunk)
        if what and number and chunk.kind == "table" and rows > (most := capacity(chunk, options)):
            say(f"{what} needs all of the table's rows in memory. The default fit holds {most:,} at most.")
            what = None
        yield chunk


def read_held_out(source: Any, options: DataOptions) -> Table:
    """The table of a source of validation or test rows."""
    return Table.joined(list(_held_out_chunks(source, options)))


def _held_out_chunks(source: Any, options: DataOptions) -> Iterator[Table]:
    """Validation or test rows, before there is an encoder. They may do without the columns that only steer a split."""
    needed = {role: name for role, name in options.roles.items() if role in ("target", "image")}
    optional = {role: name for role, name in options.roles.items() if role != "time"}
    return read_tables(
        source, options.reading, needed, optional, text=options.verbatim, keep=possible_columns(options.entity)
    )


def read_labels(table: Table, val: Any, options: DataOptions, needed: bool) -> tuple[Target, np.ndarray]:
    """The target, and the rows' labels as it encodes them. `val` is the source of any validation rows."""
    if table.kind == "dataset":
        return _dataset_labels(table, options, needed)
    values = table.target_values()
    target = fit_target(values, options)
    if val is not None:
        extra = pd.concat([chunk.target_values() for chunk in _held_out_chunks(val, options)])
        try:
            target.encode(extra)
        except UsageError:  # a class that only the validation rows have
            target = Target.fit(pd.concat([values, extra]), target.names[target.positive])
    return target, target.encode(values)


def mark_copies(table: Table, target: Target, labels: np.ndarray, options: DataOptions) -> np.ndarray:
    """A mask of the rows that are copies of an earlier one, in time where there is one. Only rows in use count."""
    rows, y = np.flatnonzero(table.in_use(target.classes_of(labels))), target.combinations(labels)
    rows = rows if table.times is None else rows[np.argsort(table.times[rows], kind="stable")]
    whole = len(rows) == len(y) and table.times is None
    copies = np.zeros(len(y), bool)
    copies[rows] = _copies(table if whole else table.take(rows), y[rows], options)
    return copies


def _copies(table: Table, y: np.ndarray, options: DataOptions) -> np.ndarray:
    kind = standalone_kind(table)
    return kind.copies(table, y, options) if kind else copies_in_frame(table, y, options)


def _dataset_labels(table: Table, options: DataOptions, needed: bool) -> tuple[Target, np.ndarray]:
    """A dataset's target and classes, numbered as in its batches. Unless `needed`, there may be no classes."""
    options.refuse(["label_separator"], "on a dataset")
    y = table.target_values().to_numpy() if needed else listed_labels(table.array.dataset)
    if y is None or not (needed or (y.min() >= 0 and 0 < y.max() < min(1000, len(y) // 2))):
        return Target([], 0), np.zeros(len(table), np.int64)
    require(y.min() >= 0, "A dataset's lowest class number", int(y.min()), "0 or more")
    found = Target.fit(pd.Series(y, name="label"), options.positive) if needed else Target.numbered(1)
    return Target.numbered(y.max() + 1, int(found.names[found.positive])), y


def _is_matrix(dataset: Any) -> bool:
    return isinstance(dataset, TensorDataset) and len(dataset.tensors) == 2 and dataset.tensors[0].is_floating_point()

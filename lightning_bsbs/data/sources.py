"""Finding and reading the training, validation and test data that the options name."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch.utils.data import TensorDataset

from lightning_bsbs import tables
from lightning_bsbs.data import builtin
from lightning_bsbs.data.reservoir import capacity, sample_of
from lightning_bsbs.data.schema import ENCODERS, in_use
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.inputs.image_files import inspect, split_folders
from lightning_bsbs.inputs.images import originals_of
from lightning_bsbs.inputs.options import READING, DataOptions
from lightning_bsbs.inputs.rows import LazyRows
from lightning_bsbs.inputs.samples import Arrays, Samples, blocks_of, is_table
from lightning_bsbs.support.batches import listed_labels
from lightning_bsbs.support.console import say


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


def read_all(options: DataOptions, all_for: str | None) -> tuple[Samples, dict[str, Any]]:
    """The training samples, and every source. Broken images are named for all of them at once.

    Of a long table only a sample is kept, unless `all_for` names what needs all of it.
    """
    sources = sources_of(options)
    samples = read_training(sources.get("train"), options, all_for)
    if samples.kind != "images":
        return samples, sources
    held_out = [read_held_out(sources[split], options) for split in ("val", "test") if split in sources]
    inspect([file for one in (samples, *held_out) if one.kind == "images" for file in one.inputs])
    if samples.notes and samples.labels is not None and samples.labels.nunique() < 2:
        raise UsageError(f"Training needs images of at least two classes. {' '.join(samples.notes)}")
    if samples.beside is not None and samples.groups is None and samples.times is None:
        samples = _grouped_by_image(samples, options)
    return samples, sources


def _grouped_by_image(samples: Samples, options: DataOptions) -> Samples:
    """With its images as the groups, if one stands in rows that differ otherwise."""
    originals = originals_of(samples).astype(np.int64)
    grouped = replace(samples, groups=originals)
    copies = ENCODERS["images"].copies(grouped, np.zeros(len(samples), int), options)
    if len(set(originals)) >= np.count_nonzero(~copies):
        return samples
    return replace(grouped, notes=(*samples.notes, "Some rows share an image. They stay on one side of every split."))


def read_training(source: Any, options: DataOptions, all_for: str | None) -> Samples:
    if source is None:
        raise UsageError("Name the training data with --data.path.")
    if not is_table(source) and not isinstance(source, Samples):
        options.refuse(("target", "image", *READING), "for data that is no table")
    if isinstance(source, LazyRows) and options.resampler is not None and _is_matrix(source.dataset):
        source = Arrays(*source.dataset.tensors)  # so that any resampler can take it
    settings: dict[str, Any] = {"text": options.verbatim, "carry": options.slices, "label": options.label("Reading")}
    blocks = blocks_of(source, options.reading, options.roles, **settings, whole=bool(all_for))
    if all_for:
        samples = Samples.joined(list(_announced(blocks, options.label(all_for))))
    else:
        samples = source if isinstance(source, Samples) else sample_of(blocks, options)
    options.refuse(ENCODERS[samples.kind].unused, f"for {samples.kind} data")
    return samples


def _announced(blocks: Iterator[Samples], what: str | None) -> Iterator[Samples]:
    rows = 0
    for number, block in enumerate(blocks):
        rows += len(block)
        if what and number and block.kind == "table" and rows > capacity(block):
            say(f"{what} needs all of the table's rows in memory. The default fit holds {capacity(block):,} at most.")
            what = None
        yield block


def read_held_out(source: Any, options: DataOptions) -> Samples:
    return Samples.joined(list(_held_out_blocks(source, options)))


def _held_out_blocks(source: Any, options: DataOptions) -> Iterator[Samples]:
    """Validation or test rows, before there is an encoder. They may do without the columns that only steer a split."""
    needed = {role: name for role, name in options.roles.items() if role in ("target", "image")}
    optional = {role: name for role, name in options.roles.items() if role != "time"}
    return blocks_of(source, options.reading, needed, optional, text=options.verbatim)


def read_labels(samples: Samples, val: Any, options: DataOptions, needed: bool) -> tuple[tables.Labels, np.ndarray]:
    """The classes, and each row's, with -1 for none. `val` is the source of the validation rows, if there is one."""
    if isinstance(samples.inputs, LazyRows):
        return _dataset_labels(samples, options, needed)
    values = samples.targets()
    labels = tables.Labels.fit(values, options.positive)
    if val is not None:
        extra = pd.concat([block.targets() for block in _held_out_blocks(val, options)])
        try:
            labels.encode(extra)
        except UsageError:  # a class that only the validation rows have
            labels = tables.Labels.fit(pd.concat([values, extra]), labels.names[labels.positive])
    return labels, labels.encode(values)


def mark_copies(samples: Samples, y: np.ndarray, options: DataOptions) -> np.ndarray:
    """Marks the rows that are copies of an earlier one, in time where there is one. Only rows in use count."""
    rows = np.flatnonzero(in_use(samples, y))
    rows = rows if samples.times is None else rows[np.argsort(samples.times[rows], kind="stable")]
    whole = len(rows) == len(y) and samples.times is None
    copies = np.zeros(len(y), bool)
    copies[rows] = ENCODERS[samples.kind].copies(samples if whole else samples.take(rows), y[rows], options)
    return copies


def _dataset_labels(samples: Samples, options: DataOptions, needed: bool) -> tuple[tables.Labels, np.ndarray]:
    """Its batches carry class numbers, so each must keep its place. Unless `needed`, they may be no classes at all."""
    y = samples.targets().to_numpy() if needed else listed_labels(samples.inputs.dataset)
    if y is None or not (needed or (y.min() >= 0 and 0 < y.max() < min(1000, len(y) // 2))):
        return tables.Labels([], 0), np.zeros(len(samples), np.int64)
    require(y.min() >= 0, "A dataset's lowest class number", int(y.min()), "0 or more")
    found = tables.Labels.fit(pd.Series(y, name="label"), options.positive) if needed else tables.Labels([0], 0)
    return tables.Labels(list(range(y.max() + 1)), int(found.names[found.positive])), y


def _is_matrix(dataset: Any) -> bool:
    return isinstance(dataset, TensorDataset) and len(dataset.tensors) == 2 and dataset.tensors[0].is_floating_point()

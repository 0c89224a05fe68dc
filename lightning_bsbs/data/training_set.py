"""From samples to all that a fit needs: split, encode, resample."""

import time
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor
from torch.utils.data import TensorDataset

from lightning_bsbs import tables
from lightning_bsbs.data import splits
from lightning_bsbs.data.codecs import CODECS, Coding, TableCodec
from lightning_bsbs.data.pools import draw_pools
from lightning_bsbs.data.request import Outline, Request
from lightning_bsbs.data.rows import Rows, TensorRows
from lightning_bsbs.data.samples import Arrays, Roles, Samples, read
from lightning_bsbs.data.schema import Origin, Part, Schema, labels_in
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.processes import once
from lightning_bsbs.selection.sampler import Draw
from lightning_bsbs.selection.schedule import Member
from lightning_bsbs.targets import inputs_and_label, listed_labels

VAL_SHARE, MOST_VAL_ROWS = 0.2, 100_000
MOST_VAL_LOGITS = 50_000_000
"""Rows times classes. Past this, a part of the rows validates in place of all."""


@dataclass(frozen=True)
class Settings:
    """The data module's options, but for its sources and loaders."""

    roles: Roles
    coding: Coding
    positive: Any = None
    val_size: float | None = None
    test_size: float = 0.0
    gap: str | float | None = None
    resampler: Any = None
    interpolate: bool = False
    cache: bool = True

    def __post_init__(self) -> None:
        for name, share in (("val_size", self.val_size or 0), ("test_size", self.test_size)):
            require(0 <= share < 1, f"--data.{name}", share, "a share of the rows, at least 0 and below 1")
        require(self.gap is None or self.roles.time is not None, "--data.gap", self.gap, "used with --data.time")


class TrainingSet:
    """The user's rows, split and encoded, and each member's pool of them.

    Args:
        sources: What to read for "train", and for "val" and "test" where the user has them.
        ask: Gives the module's request, or is None for a user's own module.
    """

    def __init__(
        self, sources: dict[str, Any], settings: Settings, seed: int, ask: Callable[[Outline], Request] | None
    ) -> None:
        start = time.perf_counter()
        self.settings, self.seed = settings, seed
        self.notes: list[str] = []
        coding = settings.coding
        samples = read(sources["train"], settings.roles, coding.reading, text=coding.text)
        if samples.kind == "dataset" and settings.resampler is not None:
            samples = _in_memory(samples)
        carves = ("val" not in sources and settings.val_size != 0) or settings.test_size > 0
        needed = ask is not None or carves or settings.resampler is not None
        labels, y = self._read_labels(samples, sources.get("val"), needed)

        counts = np.bincount(y[y >= 0], minlength=len(labels.names) if labels else 1)
        outline = Outline(samples.kind, counts, _row_shape(samples))
        self.request = ask(outline) if ask else Request()
        coding = self.coding = replace(coding, codes=self.request.codes, largest_side=self.request.largest_side)
        self.split, self.folds = self._split(samples, y, sources)
        self.training = [self._training_rows(fold) for fold in range(self.folds)]

        trains = np.flatnonzero(self.split >= splits.TRAIN) if self.folds > 1 else self.training[0]
        codec = CODECS[samples.kind].fit(samples if len(trains) == len(samples) else samples.take(trains), coding)
        self.schema = Schema(labels, codec, settings.roles)
        rows = codec.rows(samples, y, coding)
        self.real = Part(rows, replace(samples, inputs=None, labels=None), y, trains[None])
        del samples
        if ask:  # again, now that the columns and the training rows are known; the folds stay as they are
            self.request = ask(replace(outline, counts=self.real_counts, levels=codec.levels))
        self.val = self._part(sources.get("val"), splits.layout_of(self.split, self.folds))
        self.val = self.val and replace(self.val, tunes=True)
        require(
            self.val is not None or "val" not in sources, "The number of validation rows with a label", 0, "above 0"
        )
        self.test = self._part(sources.get("test"), np.flatnonzero(self.split == splits.TEST)[None])
        self.schema.origin = Origin.of(seed, self.real, self.val, self.folds, self.split)
        for part in (self.val, self.test):
            if part and part.rows is not rows:
                part.seen = self.schema.origin.is_in(part)
        self._note_classes()
        if isinstance(codec, TableCodec) and isinstance(rows, TensorRows):
            some = np.sort(np.random.default_rng(0).permutation(trains)[:200_000])
            for column in tables.giveaways(rows.x[some], y[some], codec.encoder):
                self.notes.append(
                    f"Column {column!r} all but gives away the target. If it is known only after the outcome, leave "
                    "it out with --data.drop."
                )
        self.rows, self.y, self.rounds, self.origins = self._resample()
        self.seconds = time.perf_counter() - start

    @property
    def names(self) -> list[Any]:
        return self.schema.labels.names if self.schema.labels else []

    @cached_property
    def real_counts(self) -> np.ndarray:
        return np.bincount(self.real.truth()[0], minlength=len(self.names))

    def validates_on(self, earlier: Origin) -> bool:
        """Whether the validation rows are cut anew from those that an earlier fit trained on."""
        own = self.schema.origin
        carved = self.val is not None and self.val.rows is self.real.rows
        return (
            carved and not earlier.matches(own) and (earlier.fingerprint == own.fingerprint or earlier.is_in(self.real))
        )

    def class_counts(self) -> np.ndarray:
        """The weight of each class in each member's pool, `[members, classes]`."""
        return np.array([np.bincount(self.y[one.rows], one.weights, len(self.names)) for one in self.rounds[0]], float)

    def sample(self) -> Tensor:
        """The inputs of some real training rows: enough for statistics of a table, and a few of anything larger."""
        rows, order = self.real.rows, self.real.order
        one = inputs_and_label(rows[Draw(order[:1])])[0]
        most = max(
            2, min(2**23 // one.numel(), 50_000 if isinstance(rows, TensorRows) else 5000 if one.ndim < 4 else 16)
        )
        return inputs_and_label(rows[Draw(np.random.default_rng(0).permutation(order)[:most])])[0]

    def _read_labels(self, samples: Samples, val: Any, needed: bool) -> tuple[tables.Labels | None, np.ndarray]:
        if samples.kind == "dataset" and not needed:  # what its rows hold may be no classes at all
            listed = listed_labels(samples.inputs)
            if listed is None or listed.min() < 0 or not 0 < listed.max() < min(1000, len(listed) // 2):
                return None, np.zeros(len(samples), np.int64)
            return tables.Labels(list(range(listed.max() + 1)), int(np.bincount(listed).argmin())), listed
        values = labels_in(samples)
        labels = tables.Labels.fit(values, self.settings.positive)
        if samples.kind == "dataset":  # its batches carry these numbers, so each must keep its place
            require(values.min() >= 0, "A dataset's lowest class number", int(values.min()), "0 or more")
            labels = tables.Labels(list(range(values.max() + 1)), int(labels.names[labels.positive]))
        elif val is not None:
            extra = labels_in(read(val, self.settings.roles, self.settings.coding.reading))
            try:
                labels.encode(extra)
            except UsageError:  # a class that only the validation rows have
                labels = tables.Labels.fit(pd.concat([values, extra]), labels.names[labels.positive])
        return labels, labels.encode(values)

    def _split(self, samples: Samples, y: np.ndarray, sources: dict[str, Any]) -> tuple[np.ndarray, int]:
        split = np.where(y >= 0, splits.TRAIN if samples.preset is None else samples.preset, splits.UNUSED).astype(
            np.int8
        )
        if unlabelled := np.count_nonzero(y < 0):
            self.notes.append(f"{unlabelled:,} rows have no label and are left out.")
        if samples.weights is not None:
            split[samples.weights == 0] = splits.UNUSED
            present = np.unique(y[split == splits.TRAIN])
            require(len(present) > 1, "The number of classes with a weight above 0", len(present), "at least 2")

        def carve(share: float, part: int) -> None:
            rows = np.flatnonzero(split == splits.TRAIN)
            groups = None if samples.groups is None else samples.groups[rows]
            if samples.times is None:
                held = splits.hold_out(y[rows], groups, share, self.seed)
            else:
                past, held = splits.hold_out_future(samples.times[rows], groups, share, self.settings.gap)
                split[rows[~past]] = splits.UNUSED
                if between := np.count_nonzero(~past & ~held):
                    self.notes.append(f"{between:,} rows are left out to keep the past and the future apart.")
            split[rows[held]] = part

        if self.settings.test_size and "test" not in sources:
            carve(self.settings.test_size, splits.TEST)
        share, folds = self.settings.val_size, self.request.folds
        if "val" in sources or share == 0:
            return split, 1
        most = MOST_VAL_LOGITS // (int(y.max()) + 1)
        if share is None and folds > 1 and samples.times is None and len(y) <= most:
            rows = np.flatnonzero(split == splits.TRAIN)
            split[rows] = splits.deal(
                y[rows], None if samples.groups is None else samples.groups[rows], folds, self.seed
            )
        else:
            carve(share or min(VAL_SHARE, min(MOST_VAL_ROWS, most) / len(y)), part=0)
            folds = 1
        if split.max() < 0:
            raise UsageError(
                "No rows can be held out: each class has only one row or group. Add data, or set val_size 0."
            )
        return split, folds

    def _training_rows(self, fold: int) -> np.ndarray:
        return np.flatnonzero((self.split >= splits.TRAIN) & (self.split != fold))

    def _part(self, source: Any, layout: np.ndarray) -> Part | None:
        if source is None:
            return self.real.only(layout) if layout.size else None
        roles = replace(self.settings.roles, time=None, weight=None)
        part = self.schema.encode(self.schema.read(source, roles, self.coding.reading), self.coding)
        if unlabelled := len(part.y) - part.layout.size:
            self.notes.append(f"{unlabelled:,} validation or test rows have no label and are left out.")
        return part if part.layout.size else None

    def _note_classes(self) -> None:
        if labels := self.schema.labels:
            counts = np.bincount(self.real.y[self.real.y >= 0], minlength=len(self.names))
            shown = ", ".join([f"{name} ({count:,})" for name, count in zip(self.names, counts, strict=True)][:30])
            self.notes.insert(
                0, f"{len(counts)} classes: {shown}. The class of interest is {self.names[labels.positive]}."
            )
        if self.val is None:
            return
        trained, held = (set(np.unique(part.y[part.order]).tolist()) for part in (self.real, self.val))
        if self.names and len(trained) < 2:
            raise UsageError("The training rows hold only one class after the split. Change the split, or add data.")
        for label, name in enumerate(self.names):
            if label in trained and label not in held:
                self.notes.append(
                    f"Class {name!r} has no validation rows: it is trained on, but not scored or tuned for."
                )
            elif label in held and label not in trained:
                self.notes.append(
                    f"Class {name!r} occurs only in validation: it cannot be learnt, and counts as missed."
                )

    def _resample(self) -> tuple[Rows, np.ndarray, list[list[Member]], np.ndarray]:
        rows, settings = self.real.rows, self.settings
        pools = once(
            lambda: draw_pools(
                rows.x if isinstance(rows, TensorRows) else None,
                self.real.y,
                self.real.samples.weights,
                self.training,
                self.request,
                settings.resampler,
                self.seed,
                levels=self.schema.codec.levels,
                interpolate=settings.interpolate and self.schema.codec.levels is None,
                names=self.names,
                cache=settings.cache,
            )
        )
        self.notes += pools.notes
        if pools.synthetic:
            assert isinstance(rows, TensorRows)
            rows = copy(rows)
            rows.x, rows.y = np.concatenate([rows.x, *pools.synthetic]), pools.y
        return self.schema.codec.augmented(rows, self.coding), pools.y, pools.rounds, pools.origins


def _row_shape(samples: Samples) -> tuple[int, ...]:
    if samples.kind == "dataset":
        return tuple(CODECS["dataset"].fit(samples, Coding()).shape)
    return tuple(samples.inputs.shape[1:])


def _in_memory(samples: Samples) -> Samples:
    """A `TensorDataset` of rows and classes as arrays, so that any resampler can take it."""
    dataset = samples.inputs
    if isinstance(dataset, TensorDataset) and len(dataset.tensors) == 2 and dataset.tensors[0].is_floating_point():
        return read(Arrays(*dataset.tensors), Roles(), tables.Reading())
    return samples

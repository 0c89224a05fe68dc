"""The rows of a fit, split and encoded."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_bsbs.data import splits
from lightning_bsbs.data.held_out import held_out
from lightning_bsbs.data.id_columns import id_hashes, some_kept_together, with_id_columns
from lightning_bsbs.data.notes import EVENED, class_notes, saving_notes
from lightning_bsbs.data.parts import Part
from lightning_bsbs.data.resting import Pilot
from lightning_bsbs.data.schema import ENCODERS, Schema, as_number, in_use, part_of
from lightning_bsbs.data.sources import mark_copies, read_labels
from lightning_bsbs.data.time_column import dated_by, with_time
from lightning_bsbs.data.usual import usual_rows
from lightning_bsbs.errors import NoEffect, UsageError
from lightning_bsbs.inputs.images import ImageRows
from lightning_bsbs.inputs.needs import Needs
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.inputs.rows import Rows, TensorRows
from lightning_bsbs.inputs.samples import Samples
from lightning_bsbs.inputs.table import named_columns
from lightning_bsbs.nets import Task
from lightning_bsbs.nets.examples import Examples
from lightning_bsbs.selection.sampler import Draw
from lightning_bsbs.support.batches import inputs_and_label
from lightning_bsbs.support.processes import once


@dataclass(frozen=True)
class Prepared:
    schema: Schema
    train: Part
    """The rows that any member trains on."""
    val: Part | None
    test: Part | None
    notes: list[str]
    """What the user should know of all that."""
    rests: bool = False
    """Whether easy rows were left out for the default recipe."""
    gap: str | float | None = None

    @cached_property
    def training(self) -> list[np.ndarray]:
        """The training rows of each fold's members."""
        return splits.training_rows(self.schema.split, self.schema.refits, self.train.samples.times, self.gap)

    @cached_property
    def weights(self) -> np.ndarray | None:
        """Those to train with. Where rows rest, each class weighs as much as the rows that it has left.

        Rare rows then fill more of each batch. The verdict takes the logits back to the real class mix.
        """
        samples, y = self.train.samples, self.train.y.clip(0)
        if not self.rests or samples.stands_for is None:
            return samples.weights
        return samples.weights / (np.bincount(y, samples.stands_for) / np.bincount(y).clip(1))[y]

    def task(self) -> Task:
        """What a network is built for."""
        x, classes, rows = self.sample(), len(self.schema.labels.names), self.train.rows
        levels = None if isinstance(rows, TensorRows) and rows.levels else self.schema.encoder.levels
        counts = torch.from_numpy(np.bincount(self.train.truth().y, minlength=classes))
        dtype = str(x.dtype).removeprefix("torch.")
        task = Task(list(x.shape[1:]), classes, levels, x, counts, dtype, isinstance(rows, ImageRows))
        return replace(
            task,
            examples=self.examples(rows),
            blocks=self.schema.encoder.blocks,
            encoder=self.schema.encoder,
            thinned=self.schema.rows > 0,
        )

    def examples(self, rows: Rows, origins: np.ndarray | None = None) -> Examples | None:
        """None unless the `rows`, which may end in synthetic ones, are in memory just as the network gets them."""
        if not isinstance(rows, TensorRows) or rows.levels:
            return None
        x, samples = rows.x.reshape(len(rows), -1), self.train.samples
        ids = [self.schema.encoder.sources[name][0] for name in self.schema.id_columns]
        groups = samples.groups if "group" in self.schema.roles or not ids else None
        times = None if self.schema.until is None else samples.times
        return Examples(x, self.train.y, self.training, origins, self.weights, groups, times, ids)

    def sample(self) -> Tensor:
        """The inputs of some training rows: enough for statistics of a table, and a few of anything larger."""
        rows, order = self.train.rows, self.train.order
        one = inputs_and_label(rows[Draw(order[:1])])[0]
        most = 50_000 if isinstance(rows, TensorRows) else 5000 if one.ndim < 4 else 16
        some = np.random.default_rng(0).permutation(order)[: max(2, min(2**23 // one.numel(), most))]
        return inputs_and_label(rows[Draw(some)])[0]


def prepare(
    samples: Samples,
    sources: dict[str, Any],
    options: DataOptions,
    seed: int,
    needs: Needs,
    folds: int = 1,
    earlier: Schema | None = None,
) -> Prepared:
    """Split and encode the training samples, and read any other sources.

    Args:
        needs: Those of the model that will train.
        folds: How many folds its members can cross-fit. 0 where nothing validates.
        earlier: That of a model that trains on. Its encoder stays, and so does its split, given the same data.
    """
    options.refuse([f"{part}_size" for part in ("val", "test") if part in sources], "when such rows are given")
    if "val" in sources or options.val_size == 0:
        folds = 0
    carves = bool(folds or options.test_size)
    labels, y = read_labels(
        samples, sources.get("val"), options, needed=bool(needs.network or carves or options.resampler)
    )
    searched = labels.names and samples.preset is None
    copies = mark_copies(samples, y, options) if searched else np.zeros(len(y), bool)
    # With nothing held out, nothing can leak, and the rows train as they are.
    used = in_use(samples, y) & ~copies if carves or "val" in sources else in_use(samples, y)
    samples = _structured(samples, np.where(used, y, -1), options, needs, earlier)
    split, refits, split_notes = _split(samples, y, used, options, folds, seed, needs, earlier)

    trains = splits.trained_on(split, refits)
    own = samples if len(trains) == len(y) else samples.take(trains)
    encoder = earlier.encoder if earlier else ENCODERS[samples.kind].fit(own, options, needs)
    used_encoders = {vector.backbone.name for vector in encoder.pretrained}
    if needs.names_encoders and not earlier and (idle := set(needs.encoders) - used_encoders):
        raise NoEffect(f"--model.encoder {idle.pop()}", "on data without the text or images that it reads")
    whole, settings = part_of(samples, y, encoder, options).counted(), _settings(samples, sources, options, seed)
    whole = replace(whole, cells=encoder.cells(samples))
    if earlier and earlier.fingerprint == whole.fingerprint() and earlier.settings in (None, settings):
        split, refits = _still_valid(earlier.split, whole, used), earlier.refits
    marks, learnt = encoder.marks(whole.rows), split >= splits.TRAIN
    distinct = whole.only(np.flatnonzero(learnt & ~copies))
    real = distinct.truth()
    schema = Schema(
        labels,
        encoder,
        options.roles | ({"time": samples.time_column} if samples.time_column else {}),
        seed,
        settings,
        split,
        whole.fingerprint(),
        marks=marks[learnt] if len(marks) else marks,
        val_marks=marks[:0],
        groups=np.unique([] if real.groups is None else real.groups),
        mix=real.prior(len(labels.names)),
        usual=usual_rows(distinct, encoder),
        id_columns=[name for name in samples.id_columns if name in encoder.sources],
        refits=refits,
    )
    if samples.times is not None and not (earlier and earlier.until is None):
        schema = replace(schema, until=float(as_number(samples.times[learnt]).max()))
    if schema.id_columns and "group" not in schema.roles:
        groups = schema.grouped(samples).groups
        whole = replace(whole, samples=replace(whole.samples, groups=groups))
        schema = replace(schema, groups=np.unique(groups[learnt]))  # type: ignore[index]
    trains = splits.trained_on(split, refits)
    columns = encoder.describe(samples, whole.rows, trains, options)
    rests = needs.rests and not encoder.blocks and (folds > 0 or "val" in sources)
    pilot = once(lambda: Pilot.fit(whole.only(trains), seed)) if rests else None
    schema, whole = _of_some_rows(schema, whole, pilot)
    schema, val, test = held_out(schema, whole, real, sources, options, earlier, pilot)

    notes = [
        *columns,
        *class_notes(schema.labels, y, samples, copies, trains, val),
        *saving_notes(schema, whole),
        *(note for part in (whole, val, test) if part for note in part.notes),
        *split_notes,
        *([EVENED] if schema.weighted and options.mix is None else []),
    ]
    train = whole.only(splits.trained_on(schema.split, refits))
    return Prepared(schema, train, val, test, notes, rests and schema.rows > 0, options.gap)


def _structured(samples: Samples, y: np.ndarray, options: DataOptions, needs: Needs, earlier: Schema | None) -> Samples:
    """The samples with the time and the IDs that the user has not named: those of an `earlier` fit, or else found."""
    if earlier:
        if samples.times is None and "time" in earlier.roles and not options.timeless:
            samples = dated_by(samples, earlier.roles["time"], options.reading)
        return replace(samples, id_columns=tuple(earlier.id_columns))
    if needs.network is None:  # a module of the user's own gets the rows as it asks for them
        return samples
    if samples.preset is not None:
        y = np.where(samples.preset == splits.TRAIN, y, -1)
    elif samples.times is None:
        samples = with_time(samples, y, options)
    return with_id_columns(samples, y, options) if needs.is_flexible else samples


def _split(
    samples: Samples,
    y: np.ndarray,
    used: np.ndarray,
    options: DataOptions,
    folds: int,
    seed: int,
    needs: Needs,
    earlier: Schema | None,
) -> tuple[np.ndarray, int, list[str]]:
    """The split, the number of folds that hold out nothing, and notes for the user."""
    refit = samples.times is not None and folds > 0 and (earlier.refits > 0 if earlier else needs.network is not None)
    if samples.id_columns and "group" not in options.roles and (frame := named_columns(samples)) is not None:
        groups = some_kept_together(id_hashes(frame[samples.id_columns[0]]), samples.groups, y, seed)
        samples = replace(samples, groups=groups)
    split, notes = splits.split_of(samples, y, used, options, folds, seed, refit)
    if not refit:
        return split, 0, notes
    periods = splits.folds_in(split)
    scored = f"{periods} successive periods" if periods > 1 else "the latest rows"
    note = f"Scores come from {scored}, each time learnt from earlier rows. The saved model learns from all rows."
    return split, max(folds, 2) - periods, [*notes, note]


def _of_some_rows(schema: Schema, whole: Part, pilot: Pilot | None) -> tuple[Schema, Part]:
    """Without the rows that rest, and with a record of those that are left of a long table. Test rows never rest."""
    samples, split = whole.samples, schema.split
    if pilot:
        factors = pilot.stands_for(whole.only(np.flatnonzero(split >= splits.TRAIN)), schema.seed)
        places = np.arange(len(samples)) if samples.places is None else samples.places
        kept = np.flatnonzero((factors > 0) & (split != splits.UNUSED))
        whole, split = (
            replace(whole, samples=replace(samples, places=places).standing_for(factors)).take(kept),
            split[kept],
        )
    if whole.samples.places is None or whole.samples.stands_for is None:
        return schema, whole
    census, groups = samples.census, schema.groups
    if census and census.groups is not None and samples.groups is not None:
        groups = np.setdiff1d(census.groups.index, samples.groups[schema.split == splits.TEST])
    schema = replace(schema, split=split, fingerprint=whole.fingerprint(), groups=groups, complete=not census)
    rows = census.rows if census else len(samples)
    return replace(schema, rows=rows, places=whole.samples.places, stands_for=whole.samples.stands_for), whole


def _settings(samples: Samples, sources: dict[str, Any], options: DataOptions, seed: int) -> str:
    columns = [None if own is None else zlib.crc32(own.tobytes()) for own in (samples.groups, samples.times)]
    named = options.val_size, options.test_size, options.gap, options.drop, options.categorical, options.text
    return repr((seed, sorted(sources), *columns, *named))


def _still_valid(split: np.ndarray, whole: Part, used: np.ndarray) -> np.ndarray:
    """A stored split of the same rows. One of format 1 may have copies, or a group, on both sides."""
    groups, inside = whole.samples.groups, split != splits.UNUSED
    groups = None if whole.samples.times is not None else groups
    straddled = groups is not None and pd.Series(split[inside]).groupby(groups[inside]).nunique().max() > 1
    copied = np.bincount(whole.y[inside], ~used[inside]) > 0.01 * np.bincount(whole.y[inside])
    if straddled or copied.any():
        raise UsageError("That run has copies or groups on both sides of its split, so its scores are wrong. Fit anew.")
    return split

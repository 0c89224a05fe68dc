"""What a fit learns about its data: how to read more of it, and how to know its own rows again."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from lightning_bsbs import tables
from lightning_bsbs.data import splits
from lightning_bsbs.data.id_columns import id_hashes
from lightning_bsbs.data.parts import Part
from lightning_bsbs.data.truth import class_mix
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.inputs.arrays import ArrayEncoder, DatasetEncoder, SparseEncoder
from lightning_bsbs.inputs.encoder import Encoder
from lightning_bsbs.inputs.images import ImageEncoder, PhotoEncoder
from lightning_bsbs.inputs.needs import Needs
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.inputs.raw import RawEncoder
from lightning_bsbs.inputs.samples import Arrays, Samples, blocks_of
from lightning_bsbs.inputs.table import TableEncoder

ENCODERS: dict[str, type[Encoder]] = {
    encoder.kind: encoder
    for encoder in (TableEncoder, ArrayEncoder, SparseEncoder, ImageEncoder, PhotoEncoder, DatasetEncoder, RawEncoder)
}
ARRAYS = ("marks", "val_marks", "groups", "mix", "usual", "places", "stands_for")
ENCODED_CELLS = 2**27
"""The most that are encoded at once. Texts make far more columns than a table has."""


@dataclass(frozen=True, eq=False)
class Schema:
    labels: tables.Labels
    """They have no names for a user's dataset under a user's module, where nothing needs them."""
    encoder: Encoder
    roles: dict[str, str]
    seed: int
    settings: str | None
    """What decided the split and the columns, beside the rows."""
    split: np.ndarray
    fingerprint: int
    marks: np.ndarray
    """What the rows that it trained or validated on are known by."""
    val_marks: np.ndarray
    """The same for validation rows of the user's own."""
    groups: np.ndarray
    mix: np.ndarray
    """The real class mix."""
    usual: np.ndarray
    """Made-up rows with each column's usual values. There are none where the rows have no columns."""
    weighted: bool = False
    """Whether the held-out rows were weighted to that mix."""
    tuned_on: int | None = None
    """The fingerprint of the data that holds the validation rows."""
    complete: bool = True
    """False where `marks` has a sample of the rows only."""
    rows: int = 0
    """Where `split` is of some rows only, the number of all. Then come the places of those, and what they stand for."""
    places: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    stands_for: np.ndarray = field(default_factory=lambda: np.zeros(0))
    id_columns: list[str] = field(default_factory=list)
    """Features that are repeating IDs. Where the user named no group, the first gives the `groups`."""
    refits: int = 0
    """For rows in time, how many folds hold out nothing. They follow those whose members validate on a period."""
    until: float | None = None
    """The time of the latest row that was trained on, as a number."""

    @property
    def group_column(self) -> str | None:
        return self.roles.get("group", next(iter(self.id_columns), None))

    @property
    def folds(self) -> int:
        return splits.folds_in(self.split) + self.refits

    @property
    def tunes_on_known_groups(self) -> bool:
        """Whether the user's own validation rows may be of groups that were trained on, as later rows may."""
        return "group" not in self.roles or "time" in self.roles

    def grouped(self, samples: Samples) -> Samples:
        """The samples with their IDs as the groups, where the user named none."""
        if "group" in self.roles or not self.id_columns:
            return samples
        return replace(samples, groups=id_hashes(self.encoder.cells(samples)[self.id_columns[0]]))

    def with_new_groups(self, part: Part, split: np.ndarray) -> Part:
        """A part of the fit's own rows, in which those of groups that their members never saw are marked."""
        if not self.group_column or part.samples.groups is None:
            return part
        new = np.ones(len(part.y), bool)
        new[: len(split)] = splits.in_new_groups(split, part.samples.groups[: len(split)], self.refits > 0)
        return replace(part, new=new)

    def matches(self, other: Schema) -> bool:
        return self.fingerprint == other.fingerprint and np.array_equal(self.split, other.split)

    def read(self, source: Any, options: DataOptions, labelled: bool = True) -> Part:
        """More rows of the kind that was trained on. The fit's group, weight and ID columns count if they are there."""
        return Part.joined(self.parts(source, options, labelled, "Reading")).counted()

    def parts(self, source: Any, options: DataOptions, labelled: bool, label: str) -> Iterator[Part]:
        """The same, block by block, behind a progress bar with this `label`."""
        require(options.reasons >= 0, "--reasons", options.reasons, "at least 0")
        if options.reasons and not len(self.usual):
            raise UsageError("Reasons name columns, but this model reads none, or was fitted by release 0.1.0.")
        needed, wanted = (("target", "image"), ("group", "weight", "time")) if labelled else (("image",), ("id",))
        roles = {role: name for role, name in (self.roles | options.roles).items() if role in needed + wanted}
        required = {role: name for role, name in roles.items() if role in needed or name != self.roles.get(role)}
        if isinstance(self.encoder, ArrayEncoder) and tables.is_frame(source):
            source = Arrays(tables.as_frame(source).to_numpy())
        carry = options.slices if labelled else options.carry
        streams = self.encoder.kind == TableEncoder.kind
        columns, typed = self.encoder.columns
        blocks = blocks_of(
            source, options.reading, required, roles, columns, typed, carry, options.label(label), not streams
        )
        for block in self._in_one_date_order(blocks, options) if streams else [Samples.joined(list(blocks))]:
            pieces = 1 + len(block) * len(self.encoder.levels or ()) // ENCODED_CELLS if streams else 1
            for piece in map(block.take, np.array_split(np.arange(len(block)), pieces)) if pieces > 1 else [block]:
                yield self._part(piece, options, labelled)

    def _in_one_date_order(self, blocks: Iterator[Samples], options: DataOptions) -> Iterator[Samples]:
        """A block in which no day is above 12 is read as in training, which a later one may show to be wrong."""
        orders: dict[str, bool] = {}
        for block in blocks:
            for name, order in self.encoder.date_orders(block, options).items() if block.kind == "table" else ():
                if orders.setdefault(name, order) != order:
                    raise UsageError(
                        f"Column {name!r} has its days and months in another order than in training, and many of its "
                        "dates could mean either. Say which comes first with --data.dayfirst true or false."
                    )
            yield block

    def _part(self, samples: Samples, options: DataOptions, labelled: bool) -> Part:
        y = self.labels.encode(samples.targets()) if labelled and self.labels.names else np.zeros(len(samples), int)
        encoder = self._encoder_for(samples, options)
        samples = self.grouped(samples) if labelled and samples.groups is None else samples
        part = part_of(samples if labelled else replace(samples, weights=None), y, encoder, options)
        notes = (*part.notes, *encoder.doubts(samples, part.rows, options))
        mix = None if options.mix is None else class_mix(options.mix, self.mix, self.labels)
        return replace(part, notes=notes, mix=mix, cells=encoder.cells(samples) if options.reasons else None)

    def unseen(self, part: Part, keeps_groups: bool = True) -> Part:
        """The part without training rows, and with new groups marked. If no rows are left, it is marked as `seen`.

        Unless it `keeps_groups`, the rows of groups that were trained on are left out too.
        """
        rows = part.order
        copies = related = np.zeros(len(rows), bool)
        for known in (self.marks, self.val_marks[: 0 if part.tunes else None]):
            if len(known) and len(marks := self.encoder.marks(part.rows)):
                copies = copies | self.encoder.known(known, marks[rows])
        if self.until is not None and part.samples.times is not None:
            copies = copies & (as_number(part.samples.times[rows]) <= self.until)
        if part.samples.groups is not None and self.group_column:
            part = replace(part, new=~np.isin(part.samples.groups, self.groups))
            related = related if keeps_groups else ~part.new[rows] & ~copies  # type: ignore[index]
        # Of a long table the rare rows are known, so their share shows how many others go unnoticed.
        most = (np.bincount(part.y[rows], copies) / np.bincount(part.y[rows]).clip(1)).max(initial=0)
        if (copies | related).mean() > 0.99 or (not self.complete and most > (0.01 if self.rows else 0)):
            return replace(part, seen=True)
        notes = [
            f"{own.sum():,} of {len(rows):,} validation or test rows are {what}, and are kept out of the scores."
            for own, what in ((copies, "training rows"), (related, "of groups that were trained on"))
            if own.any()
        ]
        return part.only(rows[~(copies | related)], notes=(*part.notes, *notes))

    def held_out(self, part: Part, validates: bool) -> Part:
        """The rows to validate or test on: of the fit's own data, those that it held out or that were added since."""
        as_fitted = replace(part, mix=self.mix) if self.weighted and part.mix is None else part
        places, rows = (self.places, self.rows) if self.rows else (slice(len(self.split)), len(self.split))
        if len(part.y) < self.rows or part.fingerprint(places) != self.fingerprint:
            tunes = validates and part.fingerprint() == self.tuned_on
            return (
                self.unseen(replace(as_fitted, tunes=True), self.tunes_on_known_groups) if tunes else self.unseen(part)
            )
        split = np.full(rows, splits.UNUSED, np.int8)
        split[places] = self.split
        if self.rows:
            factors = np.ones(len(part.y))
            factors[places] = self.stands_for
            samples = part.samples.standing_for(factors)
            part, as_fitted = replace(part, samples=samples), replace(as_fitted, samples=samples)
        as_fitted = self.with_new_groups(as_fitted, split)
        if validates:
            layout = splits.layout_of(split, self.folds)
            return as_fitted.only(layout, tunes=True) if layout.size else replace(part, seen=True)
        tested, added = np.flatnonzero(split == splits.TEST), part.order[part.order >= rows]
        if len(added):
            return self.unseen(part.only(np.append(tested, added)))
        return as_fitted.only(tested) if len(tested) else replace(part, seen=True)

    def state_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "labels": self.labels.state_dict(),
            "encoder": {"kind": self.encoder.kind, "state": self.encoder.state_dict()},
            "split": zlib.compress(self.split.tobytes(), 1),
            **{name: torch.from_numpy(getattr(self, name)) for name in ARRAYS},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Schema:
        parts = {
            "labels": tables.Labels.from_state(state["labels"]),
            "encoder": ENCODERS[state["encoder"]["kind"]].from_state(state["encoder"]["state"]),
            "split": np.frombuffer(zlib.decompress(state["split"]), np.int8),
            **{name: state[name].cpu().numpy() for name in ARRAYS if name in state},
        }
        return cls(**state | parts)

    def _encoder_for(self, samples: Samples, options: DataOptions) -> Encoder:
        if samples.kind == self.encoder.reads:
            return self.encoder
        if DatasetEncoder.kind not in (samples.kind, self.encoder.kind):  # a dataset may hold anything
            hint = " with named columns" if self.encoder.reads == "table" else ""
            raise UsageError(
                f"The model was trained on {self.encoder.reads} data{hint}, but this is {samples.kind} data."
            )
        return ENCODERS[samples.kind].fit(samples, options, Needs())


def as_number(times: np.ndarray) -> np.ndarray:
    """Dates as days since 1970, and numbers as they are."""
    return (times - np.datetime64(0, "us")) / np.timedelta64(1, "D") if times.dtype.kind == "M" else times


def in_use(samples: Samples, y: np.ndarray) -> np.ndarray:
    return y >= 0 if samples.weights is None else (y >= 0) & (samples.weights > 0)


def part_of(samples: Samples, y: np.ndarray, encoder: Encoder, options: DataOptions) -> Part:
    """All the samples that have a label and a weight."""
    rows, rest = encoder.rows(samples, y, options), replace(samples, inputs=None, labels=None)
    return Part(rows, rest, y, np.flatnonzero(in_use(samples, y))[None], notes=samples.notes)

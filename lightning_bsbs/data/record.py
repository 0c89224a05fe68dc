"""Which rows a model was trained on."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from lightning_bsbs.data.long_tables.subsample import Subsample
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.data.splits import TEST, folds_in, in_new_groups, layout_of
from lightning_bsbs.read import image_hashes
from lightning_bsbs.read.image_hashes import is_placeholder
from lightning_bsbs.read.repeats import overlap

ARRAYS = ("row_hashes", "val_hashes", "groups")


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """Which rows and groups trained, so that a run can resume and a test can leave them out. It holds no cells."""

    seed: int
    settings: str | None
    """The options that decided the split and the columns."""
    split: np.ndarray
    """Each row's validation fold, or else TRAIN, TEST or UNUSED."""
    checksum: int
    """The checksum of the table that was split."""
    row_hashes: np.ndarray
    """The hashes of the rows that trained or validated."""
    groups: np.ndarray
    """The groups of the rows that trained or validated."""
    group_column: str | None = None
    """The column that the groups are from: the one that the user named, or else one of repeating IDs."""
    known_groups_validate: bool = True
    """Whether the user's own validation rows may be of groups that trained, as later rows may."""
    val_hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The hashes of the validation rows that the user gave apart from the table."""
    val_checksum: int | None = None
    """The checksum of the table that holds the validation rows. None where nothing validated."""
    refits: int = 0
    """For rows in time, how many folds hold out nothing. They follow those whose members validate on a period."""
    until: float | None = None
    """The time of the latest row that trained, as a number."""
    complete: bool = True
    """False where the `row_hashes` are those of a sample only."""
    subsample: Subsample | None = None
    """The rows that were kept, where the `split` covers only a sample of a long table."""

    @property
    def folds(self) -> int:
        return folds_in(self.split) + self.refits

    @property
    def rows(self) -> int:
        """The number of rows in the whole table."""
        return self.subsample.rows if self.subsample else len(self.split)

    def matches(self, other: TrainingRecord) -> bool:
        """Whether both are of the same split of the same rows."""
        return self.checksum == other.checksum and np.array_equal(self.split, other.split)

    def with_new_groups(self, part: Rows, split: np.ndarray) -> Rows:
        """A part of the fit's own table, with `new` set for rows whose group the scoring members never saw."""
        if not self.group_column or part.table.groups is None:
            return part
        new = np.ones(len(part), bool)
        new[: len(split)] = in_new_groups(split, part.table.groups[: len(split)], self.refits > 0)
        return replace(part, new=new)

    def unseen(self, part: Rows, keeps_groups: bool = True) -> Rows:
        """The rows without those that trained, and with new groups marked. If none are left, all are marked as `seen`.

        Unless it `keeps_groups`, the rows of groups that trained are left out too.
        """
        rows = part.order
        copies = related = np.zeros(len(rows), bool)
        for known in (self.row_hashes,) if part.tunes else (self.row_hashes, self.val_hashes):
            copies = copies | _among(part, known)
        if self.until is not None and part.table.times is not None:
            copies = copies & (as_number(part.table.times[rows]) <= self.until)
        if part.table.groups is not None and self.group_column:
            part = replace(part, new=(new := ~np.isin(part.table.groups, self.groups)))
            related = related if keeps_groups else ~new[rows] & ~copies
        # Of a long table the rare rows are known, so their share shows how many others go unnoticed.
        most = (np.bincount(part.y[rows], copies) / np.bincount(part.y[rows]).clip(1)).max(initial=0)
        if (copies | related).mean() > 0.99 or (not self.complete and most > (0.01 if self.subsample else 0)):
            return replace(part, seen=True)
        notes = [
            f"{own.sum():,} of {len(rows):,} validation or test rows are {what}, and are kept out of the scores."
            for own, what in ((copies, "training rows"), (related, "of groups that were trained on"))
            if own.any()
        ]
        return part.only(rows[~(copies | related)], notes=(*part.notes, *notes))

    def held_out(self, part: Rows, validates: bool, mix: np.ndarray | None) -> Rows:
        """The rows of a table to validate or test on. Of the fit's own, those that it held out or that were added.

        Args:
            mix: The class mix to which the fit weighted its held-out rows, if it did.
        """
        mix, sample = mix if part.mix is None else part.mix, self.subsample
        if (sample and len(part) < self.rows) or part.checksum(
            sample.places if sample else slice(self.rows)
        ) != self.checksum:
            if validates and part.checksum() == self.val_checksum:
                return self.unseen(replace(part, mix=mix, tunes=True), self.known_groups_validate)
            return self.unseen(part)
        split, part = sample.spread(self.split, part) if sample else (self.split, part)
        as_fitted = self.with_new_groups(replace(part, mix=mix), split)
        if validates:
            layout = layout_of(split, self.folds)
            return as_fitted.only(layout, tunes=True) if layout.size else replace(part, seen=True)
        tested, added = np.flatnonzero(split == TEST), part.order[part.order >= self.rows]
        if len(added):
            return self.unseen(part.only(np.append(tested, added)))
        return as_fitted.only(tested) if len(tested) else replace(part, seen=True)

    def state_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "split": zlib.compress(self.split.tobytes(), 1),
            "subsample": self.subsample and self.subsample.state_dict(),
            **{name: torch.from_numpy(getattr(self, name)) for name in ARRAYS},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        parts = {
            "split": np.frombuffer(zlib.decompress(state["split"]), np.int8),
            "subsample": state["subsample"] and Subsample.from_state(state["subsample"]),
            **{name: state[name].cpu().numpy() for name in ARRAYS},
        }
        return cls(**state | parts)


def as_number(times: np.ndarray) -> np.ndarray:
    """Dates as days since 1970, and numbers as they are."""
    return (times - np.datetime64(0, "us")) / np.timedelta64(1, "D") if times.dtype.kind == "M" else times


def _among(part: Rows, known: np.ndarray) -> np.ndarray:
    """A mask of the rows whose hash is among the `known` ones. Images, whose hashes are vectors, need only be alike."""
    if not (len(known) and len(part.row_hashes)) or known.ndim != part.row_hashes.ndim:
        return np.zeros(len(part.order), bool)
    if known.ndim == 1:
        return overlap(known, part.row_hashes[part.order])
    if part.encoder.inputs:  # beside other columns, one image may stand for "no image"
        distinct, counts = np.unique(known, axis=0, return_counts=True)
        known = distinct[~is_placeholder(counts)]
    return image_hashes.is_copy_of(part.row_hashes[part.order], known)

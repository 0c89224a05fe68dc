"""What a fit learns about the data, and needs in order to read more of it."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from lightning_bsbs import tables
from lightning_bsbs.data.codecs import CODECS, Codec, Coding, TableCodec, hashes
from lightning_bsbs.data.images import Images, glimpse
from lightning_bsbs.data.rows import Loader, Rows, Sweep, TensorRows
from lightning_bsbs.data.samples import NO_ROLES, Arrays, Roles, Samples, read
from lightning_bsbs.errors import UsageError
from lightning_bsbs.metrics import Truth
from lightning_bsbs.selection.sampler import Draw
from lightning_bsbs.targets import first_floats, labels_of

SCORED_ROWS = 8192
"""Table rows, over all members, in one batch that is only scored."""


@dataclass
class Part:
    """Rows to score or predict, with what is known of them."""

    rows: Rows
    samples: Samples
    """Without their inputs."""
    y: np.ndarray
    layout: np.ndarray
    """Which of the rows belong to the part: `[folds, rows]`, filled up with -1."""
    tunes: bool = False
    """Whether the calibration and the decision rule are fitted on these rows."""
    seen: bool = False
    """Whether the model was trained on many of them."""
    mix: np.ndarray | None = None
    """The class mix that they stand for, where it is not their own."""

    @property
    def order(self) -> np.ndarray:
        """The part's rows, in the order in which they are scored."""
        return self.layout[self.layout >= 0]

    def only(self, rows: np.ndarray, tunes: bool = False) -> "Part":
        return replace(self, layout=np.atleast_2d(rows), tunes=tunes)

    def truth(self, scored: int | None = None) -> Truth:
        """That of the part's rows, or of the first `scored` in each fold."""
        weights = np.ones(len(self.y)) if self.samples.weights is None else self.samples.weights
        truth = Truth(self.y, weights, self.samples.groups).take(self.only(self.layout[:, :scored]).order)
        return truth if self.mix is None else truth.at_mix(self.mix)

    def scoring_batch(self, members: int, least: int = 64) -> int:
        """Table rows that are only scored come in batches as large as is quick."""
        if isinstance(self.rows, TensorRows) and self.rows.x.ndim == 2:
            return max(least, min(SCORED_ROWS, 2**19 // self.rows.x.shape[1]) // members)
        return least

    def loader(self, batch_size: int, num_workers: int = 0, shard: bool = True) -> Loader:
        return Loader(self.rows, Sweep(self.layout, batch_size, shard), num_workers, self)

    def fingerprint(self, first: int | None = None) -> int:
        """Tells one data set from another, by all its rows or by the `first` so many."""
        content = self.hashes[:first] if len(self.hashes) else self._some_rows()
        return zlib.crc32(content.tobytes(), zlib.crc32(self.y[:first].tobytes()))

    @cached_property
    def hashes(self) -> np.ndarray:
        """A number for each row's inputs. A user's dataset has none, since that would load it all."""
        if isinstance(self.rows, TensorRows):
            return hashes(self.rows.x[: len(self.y)])
        files = self.rows.dataset.files if isinstance(self.rows.dataset, Images) else ()
        return np.array([glimpse(file) for file in files], np.int64)

    def _some_rows(self) -> np.ndarray:
        draw = Draw(np.linspace(0, len(self.y) - 1, 8).astype(int))
        one, again = (first_floats(self.rows[draw]) for _ in range(2))
        steady = one is not None and again is not None and one.equal(again)  # it may augment with its own generator
        return one.detach().cpu().float().numpy() if steady else np.zeros(1)  # type: ignore[union-attr]


@dataclass(frozen=True)
class Origin:
    """Which data a fit had and how it was split, so that its training rows are never taken for new ones."""

    seed: int
    fingerprint: int
    tuned_on: int | None
    """The fingerprint of the data that holds the validation rows."""
    folds: int
    split: bytes
    marks: torch.Tensor
    """What the rows that it trained or validated on are known by."""
    groups: torch.Tensor
    """The hashes of their groups."""
    mix: list[float] | None
    """The class mix that the validation rows were weighted to."""
    options: str | None
    """Those that decided the split and the columns."""
    complete: bool = True
    """False where `marks` has only the rows with the lowest ones."""

    @property
    def parts(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self.split), np.int8)

    def matches(self, other: "Origin") -> bool:
        return self.fingerprint == other.fingerprint and np.array_equal(self.parts, other.parts)


@dataclass
class Schema:
    labels: tables.Labels | None
    """None for a user's dataset under a user's module, where nothing needs them."""
    codec: Codec
    roles: Roles
    origin: Origin = field(init=False)

    def read(self, source: Any, roles: Roles, reading: tables.Reading, optional: Roles = NO_ROLES) -> Samples:
        """Read more rows of the kind that was trained on. The `optional` columns count where the table has them."""
        encoder = self.codec.encoder if isinstance(self.codec, TableCodec) else None
        if self.codec.kind == "array" and isinstance(source, pd.DataFrame):
            source = Arrays(source.to_numpy())
        features, text = (encoder.columns, encoder.text_columns) if encoder else ((), ())
        samples = read(source, roles, reading, features, text, optional)
        if samples.kind == "array" and encoder:
            raise UsageError("The model was trained on a table with named columns. Pass a DataFrame or a file.")
        if samples.kind != self.codec.kind and "dataset" not in (samples.kind, self.codec.kind):
            raise UsageError(f"The model was trained on {self.codec.kind} data, but this is {samples.kind} data.")
        return samples

    def encode(self, samples: Samples, coding: Coding, labelled: bool = True) -> Part:
        """All of the samples, as one part."""
        y = np.zeros(len(samples), np.int64)
        if labelled and self.labels is not None:
            y = self.labels.encode(labels_in(samples))
        codec = self.codec if samples.kind == self.codec.kind else CODECS[samples.kind].fit(samples, coding)
        rest = replace(samples, inputs=None, labels=None)
        counted = y >= 0 if samples.weights is None else (y >= 0) & (samples.weights > 0)
        return Part(codec.rows(samples, y, coding), rest, y, np.flatnonzero(counted)[None])

    def unseen(self, part: Part) -> tuple[Part, list[str]]:
        """The part without training rows and the rows of their groups, and what the user should know of that."""
        rows, origin, notes = part.order, self.origin, []
        seen = np.zeros(len(rows), bool)
        if len(origin.marks) and len(marks := self.codec.marks(part.rows)):
            seen = self.codec.known(origin.marks.numpy(), marks[rows])
            notes += [f"{seen.sum():,} of {len(rows):,} rows are training rows"] if seen.any() else []
        if part.samples.groups is not None:
            related = np.isin(part.samples.groups[rows], origin.groups.numpy()) & ~seen
            notes += [f"{related.sum():,} rows are of groups that were trained on"] if related.any() else []
            seen |= related
        if seen.mean() > 0.99 or (seen.any() and not origin.complete):
            return replace(part, seen=True), []
        return part.only(rows[~seen]), [f"{note}, and are kept out of the scores." for note in notes]

    def to_predict(
        self, source: Any, coding: Coding, id: str | None, image: str | None = None
    ) -> tuple[Part, list[str]]:
        """New rows without labels, and what the user should know of how they were encoded."""
        roles = Roles(image=image or self.roles.image, id=id)
        samples = self.read(source, roles, coding.reading, Roles(id=self.roles.id))
        part = self.encode(samples, coding, labelled=False)
        return part, self.codec.doubts(samples, part.rows, coding)

    def state_dict(self) -> dict[str, Any]:
        return {
            "labels": self.labels and self.labels.state_dict(),
            "kind": self.codec.kind,
            "codec": self.codec.state_dict(),
            "roles": vars(self.roles).copy(),
            "origin": vars(self.origin).copy(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Schema":
        labels = state["labels"] and tables.Labels.from_state(state["labels"])
        schema = cls(labels, CODECS[state["kind"]].from_state(state["codec"]), Roles(**state["roles"]))
        schema.origin = Origin(**state["origin"])
        return schema


def labels_in(samples: Samples) -> pd.Series:
    if samples.kind == "dataset":
        return pd.Series(labels_of(samples.inputs), name="label")
    if samples.labels is None:
        raise UsageError("Name the column to predict with --data.target.")
    return samples.labels

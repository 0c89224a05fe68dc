"""Image files: as columns from a pretrained encoder, or as pixels that are loaded batch by batch."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import get_worker_info

from lightning_bsbs import tables
from lightning_bsbs.errors import NoEffect, require
from lightning_bsbs.inputs import likeness
from lightning_bsbs.inputs.encoder import COLUMN_OPTIONS, Encoder
from lightning_bsbs.inputs.image_files import (
    MOST_SIDE,
    decode,
    frame_notes,
    gain_for,
    gain_notes,
    glimpse,
    inspect,
    scaled,
)
from lightning_bsbs.inputs.needs import Needs
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.inputs.photos import Photos
from lightning_bsbs.inputs.rows import LazyRows, Rows, TensorRows
from lightning_bsbs.inputs.samples import Samples
from lightning_bsbs.inputs.table import TableEncoder
from lightning_bsbs.inputs.transforms import Transform, built, by_name, shift, transforms_for
from lightning_bsbs.nets import Network
from lightning_bsbs.nets.images import NORMALISATION

TINY = 64
"""Grey images up to this side, such as digits, are far from an encoder's photos, and quick to learn from scratch."""
FILE = "file"
KEPT_BYTES = 2**29
"""Of decoded training images. Decoding a photo takes longer than a small network's step on it."""


@dataclass
class Images:
    """A map-style dataset of `(image, class)`."""

    files: Any
    y: np.ndarray
    channels: int
    side: int
    steps: list[Transform]
    """The user's transforms, which see the image at its own size."""
    gain: float = 1.0
    jitter: bool = False
    room: int = 0
    """The bytes of decoded images that may yet be kept for later epochs."""
    kept: dict[int, tuple[np.ndarray, float]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        if (decoded := self.kept.get(row)) is None:
            decoded = decode(self.files[row], self.channels, None if self.steps else self.side, gain=self.gain)
            if decoded[0].nbytes <= self.room and get_worker_info() is None:  # a worker lives for one epoch
                self.kept[row], self.room = decoded, self.room - decoded[0].nbytes
        image = scaled(*decoded, self.channels)
        for step in self.steps:
            image = step(image)
        if image.shape[1:] != (self.side, self.side):
            image = F.interpolate(image[None], (self.side, self.side), mode="bilinear", antialias=True)[0]
        return normalised(shift(image) if self.jitter else image), int(self.y[row])


def normalised(images: Tensor) -> Tensor:
    mean, std = NORMALISATION[images.shape[-3]]
    return (images - mean) / std


class ImageRows(LazyRows):
    slow = True

    @cached_property
    def hashes(self) -> np.ndarray:
        return np.array([glimpse(file) for file in self.dataset.files], np.int64)


@dataclass
class ImageEncoder(Encoder):
    channels: int
    side: int
    transform: list[Any] | None
    """The user's transforms by name, or None where they were objects, which a checkpoint cannot hold."""
    gain: float = 1.0
    """What the values of 16-bit and float images are multiplied by."""

    kind, unused, in_memory = "images", (), False

    @classmethod
    def fit(cls, samples: Samples, options: DataOptions, needs: Needs) -> Encoder:
        if reads_photos(needs):
            return PhotoEncoder.fit(samples, options, needs)
        options.refuse(COLUMN_OPTIONS, "on a network that reads pixels alone")
        found, largest = inspect(_some(samples, 1000)), (needs.network or Network).largest_side
        side = options.image_size or int(np.clip(round(found.side.median()), 8, largest))
        require(8 <= side <= MOST_SIDE, "--data.image_size", side, f"from 8 to {MOST_SIDE}")
        return cls(1 if found.grey.all() else 3, side, by_name(options.transform), gain_for(samples.inputs))

    @classmethod
    def copies(cls, samples: Samples, y: np.ndarray, options: DataOptions) -> np.ndarray:
        """Within a group, one image in rows that differ otherwise is no copy."""
        rows = pd.DataFrame({"original": originals_of(samples), "y": y})
        if samples.beside is None or samples.groups is None:
            return rows.duplicated().to_numpy()
        frame = samples.beside.assign(**{FILE: rows.original.to_numpy() / 2 + 0.25})  # integers would look like an ID
        first_group = rows.assign(group=samples.groups).groupby(["original", "y"]).group.transform("first")
        return (
            TableEncoder.copies(replace(samples, inputs=frame), y, options) | (first_group != samples.groups).to_numpy()
        )

    @classmethod
    def are_pictures(cls, samples: Samples, options: DataOptions, needs: Needs) -> bool:
        if needs.encoders:
            return needs.refuses_encoders
        if not isinstance(options.augment, bool):
            return True
        files = _some(samples, 50)
        if inspect(files).side.median() > TINY or options.text or options.categorical or options.drop:
            return False
        if _has_usable_columns(samples, options):  # which a network that reads pixels would go without
            return False
        return all(np.ptp(decode(file, 3, None)[0], axis=2).max() < 8 for file in files)

    def rows(self, samples: Samples, y: np.ndarray, options: DataOptions) -> Rows:
        steps = transforms_for(self.transform, options.transform)
        inspect(samples.inputs)
        return ImageRows(Images(samples.inputs, y, self.channels, self.side, steps, self.gain))

    def describe(self, samples: Samples, rows: Rows, trained: np.ndarray, options: DataOptions) -> list[str]:
        others = "" if samples.beside is None else " The table's other columns are not used."
        note = f"The network learns from the images' pixels, at {self.side} x {self.side}.{others}"
        return [note, *gain_notes(self.gain), *frame_notes(samples.inputs)]

    def doubts(self, samples: Samples, rows: Rows, options: DataOptions) -> list[str]:
        return frame_notes(samples.inputs)

    def augmented(self, rows: Rows, options: DataOptions) -> Rows:
        assert isinstance(rows, ImageRows)
        steps = rows.dataset.steps + ([] if isinstance(options.augment, bool) else built(options.augment))
        return ImageRows(replace(rows.dataset, steps=steps, jitter=options.augment is True, room=KEPT_BYTES))

    def marks(self, rows: Rows) -> np.ndarray:
        return likeness.signatures(rows.dataset.files, self.gain) if isinstance(rows, ImageRows) else np.zeros(0)

    def known(self, trained: np.ndarray, new: np.ndarray) -> np.ndarray:
        return likeness.among(new, trained)


class PhotoRows(TensorRows):
    files: np.ndarray


class PhotoEncoder(TableEncoder):
    """A table with one more column, that of the images."""

    kind, reads = "photos", "images"

    @classmethod
    def fit(cls, samples: Samples, options: DataOptions, needs: Needs) -> Self:
        encoder = cls.of(_beside(samples), options, needs, samples)
        encoder.vectors.append(photos_for(samples, options, needs))
        return encoder

    @property
    def gain(self) -> float:
        return next(vector.gain for vector in self.vectors if isinstance(vector, Photos))

    def frame(self, samples: Samples) -> pd.DataFrame:
        return _beside(samples)

    def cells(self, samples: Samples) -> dict[str, pd.Series]:
        return super().cells(samples) | {self.vectors[-1].name: pd.Series(samples.inputs)}

    def read_as(self) -> dict[str, str]:
        return {self.vectors[-1].name: "image"} | super().read_as()

    def describe(self, samples: Samples, rows: Rows, trained: np.ndarray, options: DataOptions) -> list[str]:
        return super().describe(samples, rows, trained, options) + gain_notes(self.gain) + frame_notes(samples.inputs)

    def doubts(self, samples: Samples, rows: Rows, options: DataOptions) -> list[str]:
        return super().doubts(samples, rows, options) + frame_notes(samples.inputs)

    def rows(self, samples: Samples, y: np.ndarray, options: DataOptions) -> PhotoRows:
        inspect(samples.inputs)
        table = super().rows(samples, y, options)
        rows = PhotoRows(table.x, y, table.levels, table.hashes)
        rows.files = samples.inputs
        return rows

    def marks(self, rows: Rows) -> np.ndarray:
        return likeness.signatures(rows.files, self.gain) if isinstance(rows, PhotoRows) else np.zeros(0)

    def known(self, trained: np.ndarray, new: np.ndarray) -> np.ndarray:
        distinct, counts = np.unique(trained, axis=0, return_counts=True)
        return likeness.among(new, distinct[~is_placeholder(counts)] if self.table.columns else distinct)


def reads_photos(needs: Needs) -> bool:
    """Whether images go through a pretrained encoder, rather than to the network as pixels."""
    return needs.names_encoders or (needs.reads_codes and not needs.refuses_encoders)


def photos_for(samples: Samples, options: DataOptions, needs: Needs) -> Photos:
    """What turns the samples' images into a pretrained encoder's vectors."""
    if not isinstance(options.augment, bool):
        raise NoEffect("--data.augment", "on images that a pretrained encoder reads once")
    return Photos.fit(pd.Series(samples.inputs, name=options.image or FILE), options, needs)


def originals_of(samples: Samples) -> np.ndarray:
    """For each row, the first with the same image. In a table, a row with a placeholder has none before it."""
    originals = likeness.originals(likeness.signatures(samples.inputs, gain_for(samples.inputs)))
    placeholder = (samples.beside is not None) & is_placeholder(np.bincount(originals))[originals]
    return np.where(placeholder, np.arange(len(originals)), originals)


def is_placeholder(counts: np.ndarray) -> np.ndarray:
    """From the rows that each image or text has: whether it stands for "none"."""
    return counts >= max(10, counts.sum() / 10)


def _has_usable_columns(samples: Samples, options: DataOptions) -> bool:
    """Whether the images' table has anything else to learn from than their time."""
    return any(name != samples.time_column for name in tables.Encoder.fit(_beside(samples), options.reading).columns)


def _beside(samples: Samples) -> pd.DataFrame:
    return pd.DataFrame(index=range(len(samples))) if samples.beside is None else samples.beside


def _some(samples: Samples, about: int) -> np.ndarray:
    return samples.inputs[:: max(1, len(samples) // about)]

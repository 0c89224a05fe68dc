"""A column of images, as the pixels that a network reads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from lightning_bsbs.columns.base import Identifying, Standalone
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.exporting import IMAGE, ScriptedImage
from lightning_bsbs.errors import require
from lightning_bsbs.nets.base import Network
from lightning_bsbs.nets.images import NORMALISATION
from lightning_bsbs.portable.images import Squares, decode
from lightning_bsbs.read.copies import copies_in_frame
from lightning_bsbs.read.datasets import BatchedDataset
from lightning_bsbs.read.image_dataset import KEPT_BYTES, ImageDataset
from lightning_bsbs.read.image_files import MOST_SIDE, file_hash, frame_notes, gain_for, gain_notes, inspect
from lightning_bsbs.read.image_hashes import originals_in, perceptual_hashes
from lightning_bsbs.read.image_transforms import build_transforms, storable, transforms_for
from lightning_bsbs.read.options import COLUMN_OPTIONS, DataOptions
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.table import Table

TINY = 64
"""Grey images up to this side, such as digits, are far from an encoder's photos, and quick to learn from scratch."""


@dataclass
class Pixels(Standalone, Identifying, ScriptedImage):
    """Images of one size, which are decoded batch by batch. Any other columns of their table are not used."""

    channels: int
    side: int
    transform: list[Any] | None
    """The user's transforms by name, or None where they were objects, which a checkpoint cannot hold."""
    gain: float = 1.0
    """What the values of 16-bit and float images are multiplied by."""

    kind, reads = "pixels", "images"
    preparation_class = Squares

    @classmethod
    def of(cls, context: FitContext) -> Self | None:
        files, options, needs = context.table.images, context.options, context.needs
        if needs.reads_photos:
            return None
        options.refuse(COLUMN_OPTIONS, "on a network that reads pixels alone")
        found, largest = inspect(_some(files, 1000)), (needs.network or Network).largest_side
        side = options.image_size or int(np.clip(round(found.side.median()), 8, largest))
        require(8 <= side <= MOST_SIDE, "--data.image_size", side, f"from 8 to {MOST_SIDE}")
        return cls(IMAGE, "pixels", 1 if found.grey.all() else 3, side, storable(options.transform), gain_for(files))

    @classmethod
    def is_picture(cls, context: FitContext) -> bool:
        """Whether to learn from pixels: if the user asks for no encoder or to augment, or for tiny grey images."""
        options, files = context.options, _some(context.table.images, 50)
        if context.needs.encoders:
            return context.needs.refuses_encoders
        if not isinstance(options.augment, bool):
            return True
        if inspect(files).side.median() > TINY or options.text or options.categorical or options.drop:
            return False
        return all(np.ptp(decode(file, 3, None)[0], axis=2).max() < 8 for file in files)

    @classmethod
    def copies(cls, table: Table, y: np.ndarray, options: DataOptions) -> np.ndarray:
        """Within a group, one image in rows that differ otherwise is no copy."""
        rows = pd.DataFrame({"original": originals_in(table), "y": y})
        if table.frame.shape[1] == 1 or table.groups is None:
            return rows.duplicated().to_numpy()
        numbered = {str(table.image_column): rows.original.to_numpy() / 2 + 0.25}  # integers would look like an ID
        first_group = rows.assign(group=table.groups).groupby(["original", "y"]).group.transform("first")
        copies = copies_in_frame(replace(table, frame=table.frame.assign(**numbered)), y, options)
        return copies | (first_group != table.groups).to_numpy()

    def encode(self, cells: pd.Series, options: DataOptions) -> Iterator[np.ndarray]:
        return iter(())

    def dataset(self, cells: pd.Series, y: np.ndarray, options: DataOptions) -> BatchedDataset:
        steps = transforms_for(self.transform, options.transform)
        inspect(files := cells.to_numpy())
        return BatchedDataset(ImageDataset(files, y, self.channels, self.side, steps, normalised, self.gain), slow=True)

    def augmented(self, dataset: BatchedDataset, options: DataOptions) -> BatchedDataset:
        images = dataset.dataset
        steps = images.steps + ([] if isinstance(options.augment, bool) else build_transforms(options.augment))
        return BatchedDataset(replace(images, steps=steps, jitter=options.augment is True, room=KEPT_BYTES), slow=True)

    def hashes(self, cells: pd.Series) -> np.ndarray:
        return np.array([file_hash(file) for file in cells], np.int64)

    def identities(self, cells: pd.Series) -> np.ndarray:
        return perceptual_hashes(cells.to_numpy(), self.gain)

    def describe(self, context: FitContext) -> list[str]:
        others = " The table's other columns are not used." * (context.table.frame.shape[1] > 1)
        note = f"The network learns from the images' pixels, at {self.side} x {self.side}.{others}"
        return [note, *gain_notes(self.gain)]

    def odd_cells(self, cells: pd.Series, features: np.ndarray, reading: Reading) -> Iterator[str]:
        return iter(frame_notes(cells.to_numpy()))

    def preparation_settings(self) -> dict[str, Any]:
        return {"channels": self.channels, "side": self.side, "gain": self.gain}

    def trace_items(self, items: Tensor) -> Tensor:
        return normalised(items.permute(0, 3, 1, 2).float() / 255)


def normalised(images: Tensor) -> Tensor:
    mean, std = NORMALISATION[images.shape[-3]]
    return (images - mean) / std


def _some(files: np.ndarray, about: int) -> np.ndarray:
    return files[:: max(1, len(files) // about)]

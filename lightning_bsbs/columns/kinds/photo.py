"""A column of images, as what a pretrained encoder sees in them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import isqrt, log, prod
from pathlib import Path
from statistics import mode
from typing import Any, Self
from uuid import uuid4

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_bsbs.columns.base import Column, Identifying
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.embedding import Embedding
from lightning_bsbs.columns.exporting import ExportableImage
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.errors import NoEffect, require
from lightning_bsbs.nets import FeatureBlock
from lightning_bsbs.pretrained import LayerHook
from lightning_bsbs.pretrained.pixels import IMAGENET
from lightning_bsbs.read.image_files import (
    MOST_SIDE,
    decode,
    file_hash,
    frame_notes,
    gain_for,
    gain_notes,
    inspect,
    per_file,
    scaled,
)
from lightning_bsbs.read.image_hashes import perceptual_hashes
from lightning_bsbs.read.image_transforms import storable, transforms_for
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.table import Table

DEFAULT = "facebook/dinov2-small"
SIDES = {"fast": 112, "normal": 196, "best": 252}
MOST_ON_A_CPU = 20_000
"""The most images that a CPU encodes at the size for their effort. More get the fast size."""
SHAPES = [(4 / 3) ** step for step in range(-4, 5)]
"""Widths over heights. An image takes the nearest, and is padded to it."""


@dataclass
class Photo(Embedding, Identifying, ExportableImage):
    """The class token and the mean over the image, from the last layer and from the middle one.

    The last layer says what is shown. The middle one keeps more of texture and material, which tell apart much of what
    the encoder was not trained on. Two more vectors say how it changes from top to bottom and from left to right.
    """

    side: int
    """The image has as many pixels as a square of this side."""
    patch: int | None
    """Where the encoder takes any shape, what its sides are multiples of. Else it gets the image within a square."""
    transform: list[Any] | None
    shape: list[int]
    """The commonest height and width in training, once decoded. An export takes images of this size."""
    gain: float = 1.0
    """What the values of 16-bit and float images are multiplied by."""

    kind, tower, chunk = "photos", "vision", 32
    reads = "images"

    @classmethod
    def derive(cls, columns: list[Column], context: FitContext) -> list[Column]:
        """The table's images follow its other columns."""
        name = context.table.image_column
        return [*columns, cls.fit(context.table.frame[name], context.options, context.needs)] if name else columns

    @classmethod
    def fit(cls, files: pd.Series, options: DataOptions, needs: Needs) -> Self:
        if not isinstance(options.augment, bool):
            raise NoEffect("--data.augment", "on images that a pretrained encoder reads once")
        backbone = needs.named_for("vision") or needs.default(DEFAULT, "images")
        patch = backbone.config.get("patch_size") if backbone.config.get("model_type", "").startswith("dinov") else None
        effort = "fast" if len(files) > MOST_ON_A_CPU and options.device.type == "cpu" else needs.effort
        side = options.image_size or (SIDES[effort] if patch else _own_side(backbone.pixels or {}))
        require(
            32 <= side <= MOST_SIDE,
            "--data.image_size",
            side,
            f"from 32 to {MOST_SIDE}, unless --model.encoder is none",
        )
        shape = mode(decode(file, 3, 2 * side, square=False)[0].shape[:2] for file in files[:: 1 + len(files) // 16])
        gain = gain_for(files.to_numpy())
        note = ". ".join([f"image, as {backbone.label} at {side} pixels", *gain_notes(gain)]).removesuffix(".")
        photo = cls(str(files.name), note, backbone, [], 0, side, patch, storable(options.transform), list(shape), gain)
        return photo.measured(files, options)

    @property
    def inputs(self) -> list[str]:
        return []

    def cells_in(self, table: Table, found: Mapping[str, pd.Series], reading: Reading) -> pd.Series:
        return table.frame[table.image_column]

    @property
    def method(self) -> str:
        return f"{self.backbone.name} at {self.side} pixels"

    def encode(self, cells: pd.Series, options: DataOptions) -> Iterator[np.ndarray]:
        inspect(cells.to_numpy())
        return super().encode(cells, options)

    def identities(self, cells: pd.Series) -> np.ndarray:
        return perceptual_hashes(cells.to_numpy(), self.gain)

    def odd_cells(self, cells: pd.Series, features: np.ndarray, reading: Reading) -> Iterator[str]:
        return iter(frame_notes(cells.to_numpy()))

    @property
    def input_shape(self) -> Sequence[int]:
        return [*self.shape, 3]

    def trace_images(self, images: Tensor) -> Tensor:
        return torch.cat(self.pool(self.on_canvas(images)[:, None], LayerHook()), 1)

    @property
    def blocks(self) -> list[FeatureBlock]:
        *means, down, across = self.widths
        return [
            *(FeatureBlock(width, power=-1) for width in means),
            FeatureBlock(down, -1, size=0.5),
            FeatureBlock(across, -1, size=0.5),
        ]

    @property
    def tuned_width(self) -> int:
        return sum(self.widths[:2])

    @property
    def room(self) -> int:
        return 3 * max(height * width for height, width in map(self._canvas, SHAPES))

    def hashes(self, cells: pd.Series) -> np.ndarray:
        return np.array([file_hash(file) for file in cells], np.int64)

    def values(self, cells: pd.Series) -> list[str]:
        return cells.tolist()

    def content(self, cell: str) -> bytes:
        transform = uuid4() if self.transform is None else self.transform  # what an object does is not known
        return repr(("image 2", self.side, transform, self.gain)).encode() + _digest(cell)

    def blank(self) -> Tensor:
        return torch.zeros(1, 3, *self._canvas(1))

    def items(self, cells: Sequence[str], options: DataOptions) -> list[Tensor]:
        steps = transforms_for(self.transform, options.transform)

        def load(file: str) -> Tensor:
            image = scaled(*decode(file, 3, None if steps else 2 * self.side, square=False, gain=self.gain), 3)
            for step in steps:
                image = step(image)
            return self.on_canvas(image.expand(3, -1, -1)[None])

        with ThreadPoolExecutor(1 if steps else torch.get_num_threads()) as pool:
            return list(pool.map(load, cells))

    def tokens(self, item: Tensor) -> int:
        return item[0, 0].numel() // (self.patch or 16) ** 2

    def pool(self, items: Tensor, hook: LayerHook) -> list[Tensor]:
        outputs = self.backbone.run(self.tower, hook, pixel_values=items.flatten(0, 1), output_hidden_states=True)
        last, middle = outputs.last_hidden_state, outputs.hidden_states[len(outputs.hidden_states) // 2]
        (last_token, last), (token, middle) = (self._laid_out(states, items) for states in (last, middle))
        down, across = (torch.linspace(-1, 1, size, device=items.device) for size in middle.shape[1:3])
        places = down @ middle.mean(2) / len(down), across @ middle.mean(1) / len(across)
        return [*last_token, last.mean((1, 2)), *token, middle.mean((1, 2)), *places]

    def _laid_out(self, states: Tensor, items: Tensor) -> tuple[list[Tensor], Tensor]:
        """A layer's class token, if it has one, and its `[items, height, width, features]`."""
        if states.ndim == 4:
            return [], F.layer_norm(states.float().movedim(1, 3), states.shape[1:2])
        states = F.layer_norm(states.float(), states.shape[2:])
        grid = [size // self.patch for size in items.shape[-2:]] if self.patch else [isqrt(states.shape[1])] * 2
        return [states[:, 0]], states[:, -prod(grid) :].unflatten(1, grid)

    def _canvas(self, aspect: float) -> tuple[int, int]:
        if self.patch is None:
            return self.side, self.side
        stretch = min(SHAPES, key=lambda shape: abs(log(shape / aspect))) ** 0.5
        return tuple(self.patch * max(1, round(self.side * own / self.patch)) for own in (1 / stretch, stretch))  # type: ignore[return-value]

    def on_canvas(self, image: Tensor) -> Tensor:
        """The whole image, undistorted and normalised, in the middle of its canvas."""
        shape, canvas = np.array(image.shape[2:]), np.array(self._canvas(image.shape[3] / image.shape[2]))
        size = (shape * min(canvas / shape)).round().astype(int).clip(1)
        image = F.interpolate(image, size.tolist(), mode="bicubic", antialias=True)
        pixels = self.backbone.pixels or {}
        mean, std = (
            torch.tensor(pixels.get(f"image_{name}") or pixels.get(name) or usual).view(-1, 1, 1)
            for name, usual in IMAGENET.items()
        )
        image = (image - mean) / std
        (top, left), (bottom, right) = ((canvas - size) // 2).tolist(), ((canvas - size + 1) // 2).tolist()
        return F.pad(image.flip(1) if pixels.get("bgr") else image, [left, right, top, bottom])


def _own_side(pixels: dict[str, Any]) -> int:
    """transformers' processors and timm's configs spell it in several ways."""
    size = pixels.get("crop_size") or pixels.get("size") or pixels.get("input_size") or 224
    return min(filter(None, size.values())) if isinstance(size, dict) else size[-1] if isinstance(size, list) else size


@per_file
def _digest(file: str) -> bytes:
    with Path(file).open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()

"""A column of images, as what a pretrained encoder sees in them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from math import isqrt
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import uuid4

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_bsbs.columns.base import Dense, Identifying, Odds
from lightning_bsbs.columns.embedding import Embedding
from lightning_bsbs.columns.exporting import ScriptedImage
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.columns.place import Place, places_in
from lightning_bsbs.errors import NoEffect, require
from lightning_bsbs.nets import FeatureBlock
from lightning_bsbs.portable.images import SHAPES, Canvas, decode
from lightning_bsbs.pretrained import LayerHook
from lightning_bsbs.pretrained.pixels import IMAGENET
from lightning_bsbs.read.image_files import (
    MOST_SIDE,
    file_hash,
    frame_notes,
    gain_for,
    gain_notes,
    inspect,
    per_file,
    scaled,
)
from lightning_bsbs.read.image_hashes import perceptual_hashes
from lightning_bsbs.read.image_transforms import Transform, storable, transforms_for
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.table import Table

DEFAULT = "facebook/dinov2-small"
SIDES = {"fast": 112, "normal": 196, "best": 252}
MOST_ON_A_CPU = 20_000
"""The most images that a CPU encodes at the size for their effort. More get the fast size."""


class Layer(NamedTuple):
    """What one of the encoder's layers makes of some images."""

    token: list[Tensor]
    """The class tokens, if it has any."""
    patches: Tensor
    """`[images, height, width, features]`."""

    def only(self, corners: np.ndarray) -> Layer:
        """The layer with the mean patch everywhere but between two corners, given as shares of the height and width."""
        patches = self.patches.mean((1, 2), keepdim=True).expand_as(self.patches).clone()
        grid = np.array(patches.shape[1:3])
        top, left = (corners[0] * grid).round().astype(int).clip(max=grid - 1)
        bottom, right = (corners[1] * grid).round().astype(int).clip((top + 1, left + 1))
        patches[:, top:bottom, left:right] = self.patches[:, top:bottom, left:right]
        return Layer(self.token, patches)


@dataclass
class Photo(Embedding, Identifying, ScriptedImage):
    """The class token and the mean over the image, from the last layer and from the middle one.

    The last layer says what is shown. The middle one keeps more of texture and material, which tell apart much of what
    the encoder was not trained on. Two more vectors say how it changes from top to bottom and from left to right.
    """

    side: int
    """The image has as many pixels as a square of this side."""
    patch: int | None
    """Where the encoder takes any shape, what its sides are multiples of. Else it gets the image within a square."""
    transform: list[Any] | None
    gain: float = 1.0
    """What the values of 16-bit and float images are multiplied by."""

    kind, tower, chunk = "photos", "vision", 32
    reads, called = "images", "image"
    preparation_class, varying = Canvas, (2, 3)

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
        photo = cls(
            str(files.name), "", backbone, [], 0, side, patch, storable(options.transform), gain_for(files.to_numpy())
        )
        return photo.measured(files, options)

    def measured(self, cells: pd.Series, options: DataOptions) -> Self:
        note = ". ".join([f"{self.called}, as {self.backbone.label} at {self.side} pixels", *gain_notes(self.gain)])
        return replace(super().measured(cells, options), note=note.removesuffix("."))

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
    def blocks(self) -> list[FeatureBlock]:
        *means, down, across = self.widths[: self.whole_parts]
        return [
            *(FeatureBlock(width, power=-1) for width in means),
            FeatureBlock(down, -1, size=0.5),
            FeatureBlock(across, -1, size=0.5),
        ]

    @property
    def whole_parts(self) -> int:
        """How many parts of a vector are about the whole image."""
        return len(self.widths)

    @property
    def inner_layers(self) -> list[int]:
        return [(len(self.backbone.layers(self.tower)) - 1) // 2]

    @property
    def tuned_width(self) -> int:
        return sum(self.widths[:2])

    @property
    def room(self) -> int:
        return 3 * max(height * width for height, width in map(self.preparation.size, SHAPES))

    def hashes(self, cells: pd.Series) -> np.ndarray:
        return np.array([file_hash(file) for file in cells], np.int64)

    def values(self, cells: pd.Series) -> list[str]:
        return cells.tolist()

    def content(self, cell: str) -> bytes:
        transform = uuid4() if self.transform is None else self.transform  # what an object does is not known
        return repr(("image 2", self.side, transform, self.gain)).encode() + _digest(cell)

    def blank(self) -> Tensor:
        return torch.zeros(1, 3, *self.preparation.size(1))

    def items(self, cells: Sequence[str], options: DataOptions) -> list[Tensor]:
        steps = transforms_for(self.transform, options.transform)
        with ThreadPoolExecutor(1 if steps else torch.get_num_threads()) as pool:
            items = pool.map(lambda file: self.preparation.with_image(self._image(file, steps)), cells)
            return list(map(torch.from_numpy, items))

    def preparation_settings(self) -> dict[str, Any]:
        pixels = self.backbone.pixels or {}
        scaling = {name: pixels.get(f"image_{name}") or pixels.get(name) or usual for name, usual in IMAGENET.items()}
        return {"side": self.side, "patch": self.patch, "gain": self.gain, "bgr": bool(pixels.get("bgr")), **scaling}

    def item_to_trace(self, made_up: np.ndarray) -> np.ndarray:
        if not self.patch:
            return made_up
        side = self.side // self.patch * self.patch  # an encoder has a shortcut for squares of its own size
        return np.zeros((1, 3, side + self.patch, side + 2 * self.patch), np.float32)

    def tokens(self, item: Tensor) -> int:
        return item[0, 0].numel() // (self.patch or 16) ** 2

    def pool(self, items: Tensor, hook: LayerHook) -> list[Tensor]:
        return self.summarised(*self._layers(items, hook))

    def summarised(self, last: Layer, middle: Layer) -> list[Tensor]:
        """The parts of the images' vectors."""
        down, across = (_ramp(size, middle.patches.device) for size in middle.patches.shape[1:3])
        places = down @ middle.patches.mean(2), across @ middle.patches.mean(1)
        return [*last.token, last.patches.mean((1, 2)), *middle.token, middle.patches.mean((1, 2)), *places]

    def drift(self, new: np.ndarray, usual: np.ndarray) -> str | None:
        if not self.adapter or self.adapter.first <= self.inner_layers[0]:
            return super().drift(new, usual)
        middle = slice(self.tuned_width, 2 * self.tuned_width)  # below the adapters, and as wide as the last layer
        return Dense.drift(self, new[:, middle], usual[:, middle])

    def deciding_part(self, cell: Any, odds: Odds) -> str | None:
        """Where the photo shows it. None after a user's transform, which may have moved things."""
        return f"shows it {self.deciding_place(cell, odds)}" if self.transform == [] else None

    def deciding_place(self, file: str, odds: Odds) -> Place:
        """The place that alone gives the highest odds. Leaving one out would show little, where a crack is long."""
        image = self.preparation.read(file)
        canvas, corner, size = self.preparation.placement(*image.shape[1:])
        places = places_in(*size)
        with torch.no_grad():
            layers = self._layers(torch.from_numpy(self.preparation.with_image(image))[None], self.hook)
            on_canvas = [(corner + place.corners * size) / canvas for place in places]
            vectors = [torch.cat(self.summarised(*(one.only(own) for one in layers)), 1) for own in on_canvas]
            return places[odds.of_features(self.features(torch.cat(vectors)).numpy()).argmax()]

    def _image(self, file: str, steps: list[Transform]) -> np.ndarray:
        """The image after the user's transforms, as `[bands, height, width]`."""
        if not steps:
            return self.preparation.read(file)
        image = scaled(*decode(file, 3, None, gain=self.gain), 3)
        return reduce(lambda so_far, step: step(so_far), steps, image).float().numpy()

    def _layers(self, items: Tensor, hook: LayerHook) -> list[Layer]:
        """The last layer and the middle one."""
        outputs = self.backbone.run(self.tower, hook, pixel_values=items.flatten(0, 1), output_hidden_states=True)
        states = outputs.last_hidden_state, outputs.hidden_states[len(outputs.hidden_states) // 2]
        return [self._laid_out(own, items) for own in states]

    def _laid_out(self, states: Tensor, items: Tensor) -> Layer:
        if states.ndim == 4:
            return Layer([], F.layer_norm(states.float().movedim(1, 3), states.shape[1:2]))
        states = F.layer_norm(states.float(), states.shape[2:])
        grid = [size // self.patch for size in items.shape[-2:]] if self.patch else [isqrt(states.shape[1])] * 2
        return Layer([states[:, 0]], states[:, states.shape[1] - grid[0] * grid[1] :].unflatten(1, grid))


def _ramp(size: int, device: torch.device) -> Tensor:
    """Weights that rise evenly from -1 to 1, over their number. `linspace` would fix that in an export."""
    steps = torch.arange(size, device=device)
    return (2 * steps / steps[-1].clamp(min=1) - 1) / (steps[-1] + 1)


def _own_side(pixels: dict[str, Any]) -> int:
    """transformers' processors and timm's configs spell it in several ways."""
    size = pixels.get("crop_size") or pixels.get("size") or pixels.get("input_size") or 224
    return min(filter(None, size.values())) if isinstance(size, dict) else size[-1] if isinstance(size, list) else size


@per_file
def _digest(file: str) -> bytes:
    with Path(file).open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()

"""Image files as a dataset of pixels."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import get_worker_info

from lightning_bsbs.portable.images import decode
from lightning_bsbs.read.image_files import scaled
from lightning_bsbs.read.image_transforms import Transform, shift

KEPT_BYTES = 2**29
"""The most memory for decoded training images. Decoding a photo takes longer than a small network's step on it."""


@dataclass
class ImageDataset:
    """A map-style dataset of images, each with its class or its indicators."""

    files: Any
    y: np.ndarray
    channels: int
    side: int
    steps: list[Transform]
    """The user's transforms, which see the image at its own size."""
    normalise: Transform
    gain: float = 1.0
    jitter: bool = False
    room: int = 0
    """The bytes of decoded images that may yet be kept for later epochs."""
    kept: dict[int, tuple[np.ndarray, float]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> tuple[Tensor, Any]:
        if (decoded := self.kept.get(row)) is None:
            decoded = decode(self.files[row], self.channels, None if self.steps else self.side, gain=self.gain)
            if decoded[0].nbytes <= self.room and get_worker_info() is None:  # a worker lives for one epoch
                self.kept[row], self.room = decoded, self.room - decoded[0].nbytes
        image = scaled(*decoded, self.channels)
        for step in self.steps:
            image = step(image)
        if image.shape[1:] != (self.side, self.side):
            image = F.interpolate(image[None], (self.side, self.side), mode="bilinear", antialias=True)[0]
        return self.normalise(shift(image) if self.jitter else image), self.y[row] if self.y.ndim > 1 else int(
            self.y[row]
        )

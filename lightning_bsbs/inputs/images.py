"""Images that are loaded from their files, batch by batch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import get_worker_info

from lightning_bsbs import specs
from lightning_bsbs.errors import UsageError, require, suggest
from lightning_bsbs.inputs import likeness
from lightning_bsbs.inputs.encoder import COLUMN_OPTIONS, Encoder
from lightning_bsbs.inputs.image_files import decode, glimpse, inspect, scaled, shift
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.inputs.rows import LazyRows, Rows
from lightning_bsbs.inputs.samples import Samples
from lightning_bsbs.nets import Network
from lightning_bsbs.nets.images import NORMALISATION

Transform = Callable[[Tensor], Tensor]
MOST_SIDE = 2048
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
    jitter: bool = False
    room: int = 0
    """The bytes of decoded images that may yet be kept for later epochs."""
    kept: dict[int, tuple[np.ndarray, float]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        if (decoded := self.kept.get(row)) is None:
            decoded = decode(self.files[row], self.channels, None if self.steps else self.side)
            if decoded[0].nbytes <= self.room and get_worker_info() is None:  # a worker lives for one epoch
                self.kept[row], self.room = decoded, self.room - decoded[0].nbytes
        image = scaled(*decoded, self.channels)
        for step in self.steps:
            image = step(image)
        if image.shape[1:] != (self.side, self.side):
            image = F.interpolate(image[None], (self.side, self.side), mode="bilinear", antialias=True)[0]
        mean, std = NORMALISATION[self.channels]
        return ((shift(image) if self.jitter else image) - mean) / std, int(self.y[row])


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

    kind, unused, in_memory = "images", COLUMN_OPTIONS, False

    @classmethod
    def fit(cls, samples: Samples, options: DataOptions, network: Network) -> Self:
        found = inspect(samples.inputs[:: max(1, len(samples) // 1000)])
        side = options.image_size or int(np.clip(round(found.side.median()), 8, network.largest_side))
        require(8 <= side <= MOST_SIDE, "--data.image_size", side, f"from 8 to {MOST_SIDE}")
        named = specs.as_list(options.transform)
        return cls(1 if found.grey.all() else 3, side, None if any(map(callable, named)) else named)

    @classmethod
    def copies(cls, samples: Samples, y: np.ndarray, options: DataOptions) -> np.ndarray:
        inspect(samples.inputs)
        originals = likeness.originals(likeness.signatures(samples.inputs))
        return pd.DataFrame({"original": originals, "y": y}).duplicated().to_numpy()

    @classmethod
    def are_pictures(cls, samples: Samples) -> bool:
        return True

    def rows(self, samples: Samples, y: np.ndarray, options: DataOptions) -> Rows:
        if self.transform is None and options.transform is None:
            raise UsageError("This model was trained with a `transform` object. Give the same one again.")
        inspect(samples.inputs)
        steps = _transforms(options.transform if self.transform is None else self.transform)
        return ImageRows(Images(samples.inputs, y, self.channels, self.side, steps))

    def augmented(self, rows: Rows, options: DataOptions) -> Rows:
        assert isinstance(rows, ImageRows)
        steps = rows.dataset.steps + ([] if isinstance(options.augment, bool) else _transforms(options.augment))
        return ImageRows(replace(rows.dataset, steps=steps, jitter=options.augment is True, room=KEPT_BYTES))

    def marks(self, rows: Rows) -> np.ndarray:
        return likeness.signatures(rows.dataset.files) if isinstance(rows, ImageRows) else np.zeros(0)

    def known(self, trained: np.ndarray, new: np.ndarray) -> np.ndarray:
        return likeness.among(new, trained)


def _transforms(transforms: Any) -> list[Transform]:
    return [step if callable(step) else _torchvision_transform(step) for step in specs.as_list(transforms)]


def _torchvision_transform(spec: str | dict[str, Any]) -> Transform:
    """Only torchvision's own transforms are built by name, since the name may come from a checkpoint."""
    from torchvision.transforms import v2

    spec = {"class_path": spec} if isinstance(spec, str) else spec
    known = {name: kind for name, kind in vars(v2).items() if isinstance(kind, type) and issubclass(kind, v2.Transform)}
    name = str(spec.get("class_path")).removeprefix("torchvision.transforms.").removeprefix("v2.")
    if name not in known:
        raise UsageError(f"{name!r} is not one of torchvision's transforms. {suggest(name, known)}")
    try:
        return known[name](**spec.get("init_args", {}))
    except (TypeError, ValueError) as error:
        raise UsageError(f"The transform {name}: {error}") from error

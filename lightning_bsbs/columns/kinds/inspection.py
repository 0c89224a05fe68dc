"""A column of photos that look alike, as in inspection, where a small detail decides the class."""

from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_bsbs.columns.base import Column
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.kinds.photo import SIDES, Layer, Photo
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.nets import FeatureBlock
from lightning_bsbs.read.image_files import inspect
from lightning_bsbs.read.options import DataOptions

ALIKE, COMPARED = 0.5, 32
"""Photos look alike where so many of them have this mean cosine. Flowers have 0.2, and solar cells 0.7."""
LARGEST = {"fast": 0, "normal": 294, "best": 392}
MOST_ENLARGED = 5000
"""The most photos that a CPU encodes at more than the usual size."""
LONELY, NEIGHBOURS, COARSEST_PATCH = 48, 8, 32
LAYERS, EXTREMES = 2, 4
"""A vector has the parts of a `Photo`, then each layer's maximum and minimum, then each layer's lonely patches."""
FITTED, RIDGE = 128, 0.1
SHARPNESS = (3.0, 10.0)
"""The powers of their distance by which patches are weighted: for a dozen of them, and for the few farthest."""


@dataclass
class Inspection(Photo):
    """A `Photo`, and from each of its layers each feature's extremes and the patches least like those of training.

    A mean over the image would wash out a crack. A vector keeps the *lonely* patches, which are least like the rest of
    their own image. So it depends on no other photo and can be cached, and the features are made from it.
    """

    lonely: int = LONELY
    centres: list[Tensor] = field(default_factory=list)
    """For each layer, the mean of the lonely patches in training."""
    whiteners: list[Tensor] = field(default_factory=list)
    """For each layer, the map after which a patch's length is its Mahalanobis distance from them."""

    kind, called = "inspection", "images that look alike, read for small details"
    cache_suffix = "-details"

    @classmethod
    def derive(cls, columns: list[Column], context: FitContext) -> list[Column]:
        """The table's images follow its other columns."""
        name = context.table.image_column
        return [*columns, photo_column(context.table.frame[name], context.options, context.needs)] if name else columns

    @classmethod
    def like(cls, photo: Photo, files: pd.Series, side: int, options: DataOptions) -> Self:
        """Fit a column to the files at this `side`, with the encoder and transforms that `photo` has."""
        lonely = int(np.clip((side // (photo.patch or COARSEST_PATCH)) ** 2 // 2, 1, LONELY))
        settings = {one.name: getattr(photo, one.name) for one in fields(photo)}
        column = replace(cls(**settings), side=side, lonely=lonely).measured(files, options)
        found = {
            at: one
            for rows, some in column.vectors(_spread(files, FITTED), options)
            for at, one in zip(rows, some, strict=True)
        }
        vectors = torch.stack([found[at] for at in sorted(found)])  # in one order, whichever were in the cache
        samples = [own.flatten(0, 1).double() for own in column._parts(vectors)[1]]
        return replace(
            column, centres=[own.mean(0).float() for own in samples], whiteners=list(map(_whitener, samples))
        )

    @property
    def form(self) -> int:
        return self.lonely

    @property
    def whole_parts(self) -> int:
        return len(self.widths) - EXTREMES - LAYERS

    @property
    def blocks(self) -> list[FeatureBlock]:
        unusual = [len(centre) for centre in self.centres for _ in SHARPNESS]
        # Together they are as large as a photo's, so that they do not drown a table's texts.
        whole = [block._replace(size=0.45 * block.size) for block in super().blocks]
        return [
            *whole,
            *(FeatureBlock(width, -1, 0.67) for width in [*self.widths[self.whole_parts : -LAYERS], *unusual]),
        ]

    def content(self, cell: str) -> bytes:
        return b"details 1 " + super().content(cell)

    def summarised(self, last: Layer, middle: Layer) -> list[Tensor]:
        layers = [one.patches.flatten(1, 2) for one in (last, middle)]
        extremes = [extreme for own in layers for extreme in (own.amax(1), own.amin(1))]
        return [*super().summarised(last, middle), *extremes, *(_lonely(own, self.lonely) for own in layers)]

    def features(self, vectors: Tensor) -> Tensor:
        summary, layers = self._parts(vectors)
        unusual = []
        for patches, centre, whitener in zip(layers, self.centres, self.whiteners, strict=True):
            distances = ((patches - centre.to(patches)) @ whitener.to(patches)).square().mean(2) + 1e-6
            weights = (distances.log()[:, None] * patches.new_tensor(SHARPNESS)[:, None]).softmax(2)
            unusual.append((weights @ patches).flatten(1))
        return torch.cat([summary, *unusual], 1)

    def _parts(self, vectors: Tensor) -> tuple[Tensor, list[Tensor]]:
        """What the vectors say of all patches, and each layer's lonely ones as `[images, patches, features]`."""
        summary, *layers = vectors.split([sum(self.widths[:-LAYERS]), *self.widths[-LAYERS:]], 1)
        return summary, [own.unflatten(1, (self.lonely, -1)) for own in layers]


def photo_column(files: pd.Series, options: DataOptions, needs: Needs) -> Photo:
    """The fitted column of some images. Those that look alike keep more of their own size, where there is time."""
    photo = Photo.fit(files, options, needs)
    if not _look_alike(photo, files, options):
        return photo
    fixed = options.image_size or not photo.patch or (len(files) > MOST_ENLARGED and options.device.type == "cpu")
    own = min(round(inspect(_spread(files, FITTED)).side.median()), LARGEST[needs.effort])
    return Inspection.like(photo, files, photo.side if fixed else max(photo.side, own), options)


def _look_alike(photo: Photo, files: pd.Series, options: DataOptions) -> bool:
    small = replace(photo, side=SIDES["fast"]) if photo.patch else photo
    x = next(small.encode(pd.Series(_spread(files, COMPARED)), options))[:, : photo.widths[0]]
    return bool(F.normalize(torch.from_numpy(x).float()).mean(0).square().sum() > ALIKE)


def _spread(files: pd.Series, most: int) -> np.ndarray:
    """Some of the different files, spread evenly over them."""
    different = files.drop_duplicates().to_numpy()
    return different[np.linspace(0, len(different) - 1, min(most, len(different))).astype(int)]


def _lonely(patches: Tensor, count: int) -> Tensor:
    """Side by side, so many of each image's patches that are least like their nearest neighbours in it."""
    units = F.normalize(patches, dim=2)
    likeness = (units @ units.mT).topk(min(NEIGHBOURS + 1, count)).values.mean(2)
    chosen = likeness.topk(count, largest=False).indices
    return patches.gather(1, chosen[..., None].expand(-1, -1, patches.shape[2])).flatten(1)


def _whitener(patches: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh(torch.cov(patches.T, correction=0))
    return (axes / (variances + RIDGE * variances.mean() + 1e-6).sqrt()).float()

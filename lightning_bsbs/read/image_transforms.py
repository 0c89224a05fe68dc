"""Transforms of images: the default augmentation, and the user's own."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_bsbs import specs
from lightning_bsbs.errors import UsageError, suggest

Transform = Callable[[Tensor], Tensor]


def shift(image: Tensor) -> Tensor:
    """Move a square image a little. A plain border shows how far, as a place may be a class.

    Only blank background leaves the frame. Where anything else would, the image is squeezed to make room.
    """
    side = image.shape[-1]
    reach = max(1, side // 14)
    steps = (torch.randint(2 * reach + 1, (2,)) - reach).tolist()
    grey, background = torch.rand(()).item(), image.flatten(1).median(1).values[:, None, None]
    for axis, step in enumerate(steps, 1):
        room = side - abs(step)
        if (image.narrow(axis, 0 if step > 0 else room, abs(step)) == background).all():
            image = image.narrow(axis, max(step, 0), room)
        else:
            size = (room, side) if axis == 1 else (image.shape[1], room)
            image = F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]
    return F.pad(image, [gap for step in reversed(steps) for gap in (max(-step, 0), max(step, 0))], value=grey)


def storable(transforms: Any) -> list[Any] | None:
    """The transforms as a checkpoint keeps them. None where some are objects, which it cannot hold."""
    named = specs.as_list(transforms)
    return None if any(map(callable, named)) else named


def transforms_for(stored: list[Any] | None, given: Any) -> list[Transform]:
    """The transforms that a checkpoint has `stored`, or the `given` ones if it could not store them."""
    if stored is None and given is None:
        raise UsageError("This model was trained with a `transform` object. Give the same one again.")
    return build_transforms(given if stored is None else stored)


def build_transforms(transforms: Any) -> list[Transform]:
    """The `transform` option as a list of callables."""
    return [step if callable(step) else _torchvision_transform(step) for step in specs.as_list(transforms)]


def _torchvision_transform(spec: str | dict[str, Any]) -> Transform:
    """The transform that a spec names. Only torchvision's are built, since the name may come from a checkpoint."""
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

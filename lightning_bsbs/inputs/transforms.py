"""The user's transforms of images."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from lightning_bsbs import specs
from lightning_bsbs.errors import UsageError, suggest

Transform = Callable[[Tensor], Tensor]


def by_name(transforms: Any) -> list[Any] | None:
    """What a checkpoint keeps of them: None where some are objects, which it cannot hold."""
    named = specs.as_list(transforms)
    return None if any(map(callable, named)) else named


def transforms_for(stored: list[Any] | None, given: Any) -> list[Transform]:
    if stored is None and given is None:
        raise UsageError("This model was trained with a `transform` object. Give the same one again.")
    return built(given if stored is None else stored)


def built(transforms: Any) -> list[Transform]:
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

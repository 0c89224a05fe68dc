"""Networks for images."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from lightning_bsbs.errors import UsageError, require, suggest
from lightning_bsbs.nets.base import DataSummary, Network, Recipe, channels_last

NORMALISATION = {
    3: torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1),
    1: torch.tensor([0.449, 0.226]).view(2, 1, 1, 1),
}
"""The mean and standard deviation with which image files of so many channels are loaded: ImageNet's."""


@dataclass
class SmallCNN(Network):
    """The default for images: it halves them until they are about four pixels wide, and grows wider as it goes."""

    width: int = 16

    largest_side = 96

    def recipe(self, summary: DataSummary) -> Recipe:
        rows = summary.rows
        batch_size = 32 if rows < 5000 else 64
        epochs = max(20, min(100, ceil(1500 * batch_size / rows)))
        return Recipe(
            batch_size=batch_size,
            lr=2e-3,
            averaging=0.995,
            loss="LogitAdjusted",
            rule="ClassBalanced",
            epochs=epochs,
            patience=max(5, epochs // 4),
        )

    def build(self, summary: DataSummary) -> nn.Module:
        require(len(summary.shape) == 3, "SmallCNN's input", summary.shape, "images")
        channels, side = summary.shape[0], max(summary.shape[1:])
        layers: list[nn.Module] = []
        for depth in range(10):
            width, stride = min(self.width * 2**depth, 8 * self.width), 2 if depth or side > 16 else 1
            layers += [nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
            channels, side = width, ceil(side / stride)
            if side <= 4:
                break
        head = [nn.Flatten(), nn.Dropout(0.2), nn.Linear(channels * side * side, summary.classes)]
        return channels_last(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(side), *head))


@dataclass
class TorchVision(Network):
    """Any of torchvision's classifiers by name, with a last layer that fits the classes.

    Args:
        name: The classifier's name in torchvision, such as resnet18.
        pretrained: Whether to start from torchvision's default weights.
        side: Images are resized to this. By default that of the pretrained weights.
        mean_and_std: The colours' means and standard deviations, to normalise image files. By default the weights'.
    """

    name: str = "resnet18"
    pretrained: bool = False
    side: int | None = None
    mean_and_std: list[list[float]] | None = None

    def __post_init__(self) -> None:
        if self.name not in (known := torchvision_names()):
            raise UsageError(f"torchvision has no classifier {self.name!r}. {suggest(self.name, known)}")
        require(self.side is None or self.side >= 32, "--model.net.side", self.side, "at least 32")
        figures = self.mean_and_std
        fits = figures is None or ([*map(len, figures)] == [3, 3] and min(figures[1]) > 0)
        require(fits, "--model.net.mean_and_std", figures, "three means and three standard deviations above 0")

    @property
    def largest_side(self) -> int:  # type: ignore[override]
        return self.side or (self._weights.transforms().crop_size[0] if self.pretrained else Network.largest_side)

    def settled(self, summary: DataSummary) -> TorchVision:
        if not self.pretrained:
            return self
        own = self._weights.transforms()
        # How the user's own tensors are scaled is not known.
        figures = [list(own.mean), list(own.std)] if summary.normalised else None
        return replace(self, side=self.largest_side, mean_and_std=self.mean_and_std or figures)

    def recipe(self, summary: DataSummary) -> Recipe:
        return Recipe(batch_size=_BATCH, lr=1e-4 if self.pretrained else 1e-3, epochs=50, patience=8)

    def build(self, summary: DataSummary) -> nn.Module:
        require(len(summary.shape) == 3, f"The input of {self.name}", summary.shape, "images")
        net = self._original(download=self.pretrained and summary.x is not None)
        for head in _AUXILIARY.get(self.name, ()):
            setattr(net, head, None)
        name, last = [pair for pair in net.named_modules() if isinstance(pair[1], nn.Linear | nn.Conv2d)][-1]
        linear = isinstance(last, nn.Linear)
        net.set_submodule(
            name,
            nn.Linear(last.in_features, summary.classes) if linear else nn.Conv2d(last.in_channels, summary.classes, 1),
        )
        least, given = max(32, *self._weights.meta["min_size"]), self.side or min(summary.shape[1:])
        side = getattr(net, "image_size", None) or (least if given < least else self.side)
        colours = _Renormalised(summary.shape[0], self.mean_and_std) if self.mean_and_std else nn.Identity()
        fitted = _InputAdapter(net, side, colours)
        _follow_statistics(fitted, summary)
        return fitted

    @property
    def _weights(self) -> Any:
        from torchvision import models

        return models.get_model_weights(self.name).DEFAULT

    def _original(self, download: bool) -> nn.Module:
        """torchvision's own network. Without the `download`, it has the shape that the weights would have given it."""
        from torchvision import models

        options: dict[str, Any] = {}
        if download:
            options = {"weights": self._weights}
        elif self.name in _AUXILIARY:
            options = {"init_weights": True, "transform_input": self.pretrained}
        elif self.pretrained and self.name.startswith("vit_"):
            options = {"image_size": self._weights.meta["min_size"][0]}
        try:
            return models.get_model(self.name, **options)
        except OSError as error:
            raise UsageError(
                f"Cannot download the weights of {self.name} from {self._weights.url} ({error})."
            ) from error


_BATCH = 32
_AUXILIARY = {"googlenet": ("aux1", "aux2"), "inception_v3": ("AuxLogits",)}


def torchvision_names() -> list[str]:
    """The names of torchvision's classifiers."""
    from torchvision import models

    return models.list_models(models)


def _follow_statistics(net: nn.Module, summary: DataSummary) -> None:
    """Start batch normalisation from some training rows, and let it keep up within an epoch.

    At torchvision's own pace that takes up to thousands of steps, during which a model predicts at chance.
    """
    if summary.x is not None and summary.rows:
        update_bn([summary.x[:16].float()], net)
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = min(0.5, max(0.1, _BATCH / summary.rows)) if summary.rows else 0.1


class _Renormalised(nn.Module):
    """Converts images from the normalisation that files are loaded with to another."""

    scale: Tensor
    offset: Tensor

    def __init__(self, channels: int, mean_and_std: list[list[float]]) -> None:
        super().__init__()
        loaded_mean, loaded_std = NORMALISATION[channels]
        mean, std = loaded_mean.new_tensor(mean_and_std).view(2, 3, 1, 1)
        self.register_buffer("scale", loaded_std / std, persistent=False)
        self.register_buffer("offset", (loaded_mean - mean) / std, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.offset


class _InputAdapter(nn.Module):
    """Gives a network the three channels, `side` and `colours` that it needs, and takes only its main output."""

    def __init__(self, net: nn.Module, side: int | None, colours: nn.Module) -> None:
        super().__init__()
        self.net, self.side, self.colours = net, side, colours

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.interpolate(x, (self.side, self.side), mode="bilinear") if self.side else x
        outputs = self.net(self.colours(x).expand(-1, 3, -1, -1))
        return outputs[0] if isinstance(outputs, tuple) else outputs

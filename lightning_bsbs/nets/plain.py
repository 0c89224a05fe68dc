"""The paper's networks."""

from dataclasses import dataclass, field
from math import prod

from torch import nn

from lightning_bsbs.errors import require
from lightning_bsbs.nets.base import DataSummary, Network, channels_last


@dataclass
class MLP(Network):
    """Dense layers with ReLU, each followed by dropout where that is set."""

    hidden: list[int] = field(default_factory=lambda: [100, 30])
    dropout: float = 0.0

    def build(self, summary: DataSummary) -> nn.Module:
        layers: list[nn.Module] = [] if len(summary.shape) == 1 else [nn.Flatten()]
        width = prod(summary.shape)
        for size in self.hidden:
            layers += [nn.Linear(width, size), nn.ReLU(), *([nn.Dropout(self.dropout)] if self.dropout else [])]
            width = size
        return nn.Sequential(*layers, nn.Linear(width, summary.classes))


@dataclass
class ConvNet(Network):
    """3x3 convolutions, one max-pool and a dense layer with dropout."""

    channels: list[int] = field(default_factory=lambda: [32, 64])
    hidden: int = 128
    dropout: float = 0.5

    largest_side = 32

    def build(self, summary: DataSummary) -> nn.Module:
        require(len(summary.shape) == 3, "ConvNet's input", summary.shape, "images")
        layers: list[nn.Module] = []
        width = summary.shape[0]
        for size in self.channels:
            layers += [nn.Conv2d(width, size, 3), nn.ReLU()]
            width = size
        width *= prod((side - 2 * len(self.channels)) // 2 for side in summary.shape[1:])
        head = [
            nn.Linear(width, self.hidden),
            nn.ReLU(),
            nn.Dropout(self.dropout),
            nn.Linear(self.hidden, summary.classes),
        ]
        return channels_last(nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), *head))

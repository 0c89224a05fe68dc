"""What the default network for tables makes of the many columns that a text or an image became."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from lightning_bsbs.nets.base import Block

DROPOUT = 0.3


class Probes(nn.Module):
    """For each member, a linear classifier, and a path into the first hidden layer, where the other columns join.

    No single one of such columns means anything, so they get no ramps, counts or screening.
    """

    mean: Tensor
    gain: Tensor

    def __init__(self, blocks: Sequence[Block], classes: int, units: int, normal: Callable[..., Tensor]) -> None:
        super().__init__()
        self.blocks, self.width, self.classes = blocks, sum(block.width for block in blocks), classes
        start = normal(classes + units, self.width)
        start[:, :classes] = 0
        self.weight = nn.Parameter(start)
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("gain", torch.ones(self.width))

    def fit(self, x: Tensor) -> None:
        """Centre the columns, and give each block the same share of a variance of 1."""
        spread, mean = torch.std_mean(x, 0, correction=0)
        gains = []
        for block, own in zip(self.blocks, spread.split([block.width for block in self.blocks]), strict=True):
            gain = own.clamp(min=1e-3 * float(own.max()) + 1e-12) ** block.power
            gains.append(gain / (gain * own).norm() if own.max() > 1e-6 else torch.zeros_like(own))
        self.mean.copy_(mean)
        self.gain.copy_(torch.cat(gains) / len(gains) ** 0.5)

    def forward(self, x: Tensor, repeats: int) -> tuple[Tensor, Tensor]:
        """`[members, classes, rows]` and `[members, units, rows]`."""
        x = ((x - self.mean) * self.gain).unflatten(0, (len(self.weight) // repeats, -1))
        if self.training:
            x = x * ((torch.rand_like(x[0]) >= DROPOUT).to(x.dtype) / (1 - DROPOUT))
        outputs = (self.weight.unflatten(0, (repeats, -1)) @ x.mT).flatten(0, 1)
        return outputs[:, : self.classes] * (self.classes / 2) ** 0.5, outputs[:, self.classes :]

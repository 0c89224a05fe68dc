"""What the default network for tables makes of the many columns that a text or an image became."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from lightning_bsbs.nets.base import FeatureBlock

NOISE = 1.2
"""The usual spread of the training noise, relative to the features' own. Noise on them all acts as a ridge penalty."""


class LinearProbes(nn.Module):
    """For each member, a linear classifier on the features of texts and images, and a path into the hidden layer.

    No single such feature means anything, so they get no ramps, counts or screening. Each block has a learnt
    emphasis instead.
    """

    mean: Tensor
    gain: Tensor
    spans: Tensor
    """Which features belong to which block, as `[blocks, width]` of 0 and 1."""

    def __init__(
        self, blocks: Sequence[FeatureBlock], classes: int, units: int, normal: Callable[..., Tensor], noise: float
    ) -> None:
        super().__init__()
        self.noise = noise
        self.blocks, self.width, self.classes = blocks, sum(block.width for block in blocks), classes
        start = normal(classes + units, self.width)
        start[:, :classes] = 0
        self.weight = nn.Parameter(start)
        self.emphasis = nn.Parameter(torch.zeros(len(start), 1, len(blocks)))
        spans = torch.block_diag(*(torch.ones(1, block.width) for block in blocks))
        self.register_buffer("spans", spans, persistent=False)
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("gain", torch.ones(self.width))

    def fit(self, x: Tensor) -> None:
        """Centre the columns, and give each block its share of a variance of 1."""
        spread, mean = torch.std_mean(x, 0, correction=0)
        gains = []
        for block, own in zip(self.blocks, spread.split([block.width for block in self.blocks]), strict=True):
            gain = own.clamp(min=1e-3 * float(own.max()) + 1e-12) ** block.power
            gains.append(gain * block.size / (gain * own).norm() if own.max() > 1e-6 else torch.zeros_like(own))
        self.mean.copy_(mean)
        self.gain.copy_(torch.cat(gains) / sum(block.size**2 for block in self.blocks) ** 0.5)

    def forward(self, x: Tensor, repeats: int) -> tuple[Tensor, Tensor]:
        """The logits, `[members, classes, rows]`, and the input to the hidden layer, `[members, units, rows]`."""
        x = ((x - self.mean) * self.gain).unflatten(0, (len(self.weight) // repeats, -1))
        if self.training:
            x = x + (torch.rand_like(x[0]) - 0.5) * (self.noise * (12 / self.width) ** 0.5)
        emphasis = (0.3 * self.emphasis).exp() @ self.spans
        outputs = ((self.weight * emphasis).unflatten(0, (repeats, -1)) @ x.mT).flatten(0, 1)
        return outputs[:, : self.classes] * (2 * self.classes) ** 0.5, outputs[:, self.classes :]

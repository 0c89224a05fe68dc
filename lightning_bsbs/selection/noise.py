"""The noise of NBSBS."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.support.batches import first_floats

BANK = 2**18
CLEAN_SHARE = 0.2


@dataclass
class Noise:
    """Noise on the training rows, from the second epoch on. Categories are left alone.

    Args:
        std: The standard deviation, as a share of each feature's own, or of the value where it multiplies.
        probability: The chance that a feature of a row is touched.
        kind: The noise's distribution.
        multiply: Use `x + x * noise`, as the authors' code does, in place of `x + noise`.
        clean: Which rows get none: a random fifth, none of them, or the extra copies of hard rows. The last is the
            paper's text. It teaches the network that a clean row is a hard one, and can ruin the model.
        key: The key or position, in the batch, of the tensor to noise. By default the first float tensor.
    """

    std: float = 0.2
    probability: float = 0.5
    kind: Literal["gaussian", "uniform", "laplace"] = "gaussian"
    multiply: bool = False
    clean: Literal["random", "none", "extra"] = "random"
    key: int | str | None = None

    def __post_init__(self) -> None:
        require(self.std >= 0, "noise", self.std, "at least 0")
        require(0 <= self.probability <= 1, "noise.probability", self.probability, "from 0 to 1")
        require(
            self.kind in ("gaussian", "uniform", "laplace"), "noise.kind", self.kind, "gaussian, uniform or laplace"
        )
        require(self.clean in ("random", "none", "extra"), "noise.clean", self.clean, "random, none or extra")

    def target(self, batch: Any) -> Tensor:
        """The tensor of a batch that gets the noise."""
        try:
            x = first_floats(batch if self.key is None else batch[self.key])
        except LookupError, TypeError:
            x = None
        if x is None:
            where = "in the batch" if self.key is None else f"under the key {self.key!r} of the batch"
            raise UsageError(f"Noise needs a float tensor {where}. Name one with Noise(key=...), or set noise=None.")
        return x

    def values(self, size: int) -> np.ndarray:
        """So many random values of this noise, 0 where a feature is left alone. They are the same at every call."""
        rng = np.random.default_rng(0)
        if self.kind == "uniform":
            values = rng.uniform(-(3**0.5), 3**0.5, size)
        else:
            values = rng.laplace(0, 0.5**0.5, size) if self.kind == "laplace" else rng.normal(size=size)
        return self.std * values * (rng.random(size) < self.probability)


class NoiseBank:
    """Applies a `Noise` to batches.

    Drawing random numbers would cost a tenth of a small network's step. So they are drawn once, and each row gets the
    window of them that its key names. Its noise then depends on its place in the plan alone: not on the other members,
    the number of processes, or where the run was resumed.
    """

    def __init__(self, noise: Noise, like: Tensor, spread: Tensor | None) -> None:
        """Draw noise for batches `like` this one.

        `spread` is each feature's standard deviation, 0 for a category. Without it each batch gives its own.
        """
        self.noise, self.shape, self.width = noise, like.shape[1:], like[0].numel()
        values = np.concatenate([np.zeros(self.width), noise.values(BANK + self.width)])
        self.windows = torch.from_numpy(values).to(like).unfold(0, self.width, 1)
        self.scale = None if spread is None else self._scale(spread.to(like))

    def offsets(self, keys: np.ndarray, extra: np.ndarray | None) -> np.ndarray:
        """The window of each place in a plan, from its random 32-bit key. Window 0 holds zeros."""
        offsets = (keys % BANK).astype(np.int32) + self.width
        if self.noise.clean == "random":
            offsets[keys < CLEAN_SHARE * 2**32] = 0
        elif self.noise.clean == "extra" and extra is not None:
            offsets[extra] = 0
        return offsets

    def draw(self, offsets: Tensor) -> Tensor:
        """For each offset, a row's worth of noise."""
        rows = self.windows.index_select(
            0, offsets.flatten().to(self.windows.device, non_blocking=self.windows.is_cuda)
        )
        noise = rows.view(*offsets.shape, *self.shape)
        return noise if self.scale is None else noise.mul_(self.scale)

    def apply(self, x: Tensor, noise: Tensor) -> None:
        """Add noise from `draw` to the batch `x`, in place."""
        if self.scale is None:
            noise = noise * self._scale(spread_of(x))
        if self.noise.multiply:
            x.addcmul_(x, noise)
        else:
            x.add_(noise)

    def _scale(self, spread: Tensor) -> Tensor:
        return spread.sign() if self.noise.multiply else spread


def spread_of(x: Tensor) -> Tensor:
    """Each feature's standard deviation, and 0 for one with only two values, such as a one-hot column."""
    low, high = x.aminmax(dim=0)
    return x.std(0, correction=0) * ((x > low) & (x < high)).any(0)

"""Losses for skewed classes. Each gives one loss for every row, and perhaps a weight for every class."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_bsbs.errors import UsageError, require


@dataclass(frozen=True)
class LossContext:
    """What a loss may depend on, beside the batch."""

    counts: np.ndarray
    """The training rows of each class, `[members, classes]`, after any resampling; at least 1."""
    epoch: int = 0
    epochs: int | None = None
    costs: np.ndarray | None = None


class Loss:
    """The base of every loss: cross-entropy, with methods through which a subclass weights, shifts or reshapes it."""

    def class_weights(self, context: LossContext) -> np.ndarray | None:
        """Each class's weight, `[members, classes]`, on any scale. None weights all alike."""
        return None

    def shifts(self, context: LossContext) -> np.ndarray | None:
        """What is added to the logits in training only, `[members, classes]`, or None."""
        return None

    def margins(self, context: LossContext) -> np.ndarray | None:
        """What is taken from the true class's logit in training only, `[members, classes]`, or None."""
        return None

    def rows(self, logits: Tensor, y: Tensor) -> Tensor:
        """Each row's loss, before any class weight."""
        return F.cross_entropy(logits, y, reduction="none")

    def labels(self, logits: Tensor, has: Tensor) -> Tensor:
        """With several labels a row, the loss of each label of each row, from the mask of those that it `has`."""
        return F.binary_cross_entropy_with_logits(logits, has.to(logits.dtype), reduction="none")


@dataclass
class CrossEntropy(Loss):
    """Plain cross-entropy."""


@dataclass
class InverseFrequency(Loss):
    """Weight each class by its count to the power of `-power`."""

    power: float = 1.0

    def class_weights(self, context: LossContext) -> np.ndarray:
        return context.counts**-self.power


@dataclass
class EffectiveNumber(Loss):
    """Weight each class by the inverse of its effective number of rows (Cui et al. 2019)."""

    beta: float = 0.999

    def __post_init__(self) -> None:
        require(0 <= self.beta < 1, "beta", self.beta, "at least 0 and below 1")

    def class_weights(self, context: LossContext) -> np.ndarray:
        return (1 - self.beta) / (1 - self.beta**context.counts)


@dataclass
class CostSensitive(Loss):
    """Weight each class by what its mistakes cost in the module's `costs`, beyond being right."""

    def class_weights(self, context: LossContext) -> np.ndarray:
        if context.costs is None:
            raise UsageError("The CostSensitive loss needs a cost matrix, such as --model.costs '[[0, 1], [10, 0]]'.")
        regret = (context.costs - context.costs.diagonal()[:, None]).sum(1)
        require(bool((regret > 0).all()), "costs", context.costs.tolist(), "higher for mistakes than for right answers")
        return np.broadcast_to(regret, context.counts.shape)


@dataclass
class Focal(Loss):
    """Scale each row's loss by `(1 - p) ** gamma`, so that easy rows count less (Lin et al. 2017)."""

    gamma: float = 2.0

    def __post_init__(self) -> None:
        require(self.gamma >= 0, "gamma", self.gamma, "at least 0")

    def rows(self, logits: Tensor, y: Tensor) -> Tensor:
        return _focused(super().rows(logits, y), self.gamma)

    def labels(self, logits: Tensor, has: Tensor) -> Tensor:
        return _focused(super().labels(logits, has), self.gamma)


@dataclass
class Asymmetric(Loss):
    """A focal loss that spares absent labels more than present ones, and easy absent ones wholly (Ridnik et al. 2021).

    With one class a row, the other classes are the absent labels.

    Args:
        gamma_positive: The focal exponent for the labels that a row has.
        gamma_negative: The focal exponent for the labels that a row lacks.
        margin: What is taken from the probability of a label that a row lacks.
    """

    gamma_positive: float = 0.0
    gamma_negative: float = 4.0
    margin: float = 0.05

    def __post_init__(self) -> None:
        for name in ("gamma_positive", "gamma_negative"):
            require(getattr(self, name) >= 0, name, getattr(self, name), "at least 0")
        require(0 <= self.margin < 1, "margin", self.margin, "at least 0 and below 1")

    def rows(self, logits: Tensor, y: Tensor) -> Tensor:
        has = y[:, None] == torch.arange(logits.shape[1], device=y.device)
        return self._of(logits.log_softmax(1), has).sum(1)

    def labels(self, logits: Tensor, has: Tensor) -> Tensor:
        return self._of(F.logsigmoid(logits), has)

    def _of(self, log_probs: Tensor, has: Tensor) -> Tensor:
        absent = -(self.margin - torch.expm1(log_probs)).clamp(1e-8, 1).log()
        return torch.where(has, _focused(-log_probs, self.gamma_positive), _focused(absent, self.gamma_negative))


@dataclass
class LogitAdjusted(Loss):
    """Add `tau` times the log prior to the logits in training (Menon et al. 2021)."""

    tau: float = 1.0

    def shifts(self, context: LossContext) -> np.ndarray:
        return self.tau * np.log(context.counts / context.counts.sum(1, keepdims=True))


@dataclass
class LDAM(EffectiveNumber):
    """Margins that grow as a class's count to the power of -1/4, with deferred re-weighting (Cao et al. 2019).

    Args:
        beta: The beta of the effective-number weights.
        margin: The rarest class's margin, in logits.
        defer: The epochs before the weights start. By default four fifths of the run, or 5 if it is open-ended.
    """

    beta: float = 0.9999
    margin: float = 2.0
    defer: int | None = None

    def margins(self, context: LossContext) -> np.ndarray:
        return self.margin * (context.counts / context.counts.min(1, keepdims=True)) ** -0.25

    def class_weights(self, context: LossContext) -> np.ndarray:
        defer = self.defer if self.defer is not None else int(0.8 * context.epochs) if context.epochs else 5
        return super().class_weights(context) if context.epoch >= defer else np.ones_like(context.counts)


class Criterion:
    """A loss, made ready for one epoch on one device."""

    def __init__(self, loss: Loss, context: LossContext, device: torch.device) -> None:
        self.loss, counts = loss, context.counts
        weights, shifts, margins = loss.class_weights(context), loss.shifts(context), loss.margins(context)
        self.prior_shift = np.ones(counts.shape)
        """The factor by which the loss changes the class mix that the network's logits are fitted to."""
        if weights is not None:  # a mean of 1 over the rows keeps the gradient's size
            weights = self.prior_shift = weights / np.average(weights, 1, counts, keepdims=True)
        if shifts is not None:
            self.prior_shift = self.prior_shift * np.exp(-shifts)
        if margins is not None:
            self.prior_shift = self.prior_shift * np.exp(margins)
        self.weights, self.shifts, self.margins = (
            None if table is None else torch.tensor(table, dtype=torch.float32, device=device)
            for table in (weights, shifts, margins)
        )

    def __call__(self, logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each row's loss and class weight. Rows come member after member."""
        y = y.long().flatten()
        if self.shifts is not None:
            logits = (logits.unflatten(0, (len(self.shifts), -1)) + self.shifts[:, None]).flatten(0, 1)
        if self.margins is not None:
            logits = logits.scatter_add(1, y[:, None], -_own(self.margins, y).to(logits.dtype)[:, None])
        return self.loss.rows(logits, y), None if self.weights is None else _own(self.weights, y)


def _focused(losses: Tensor, gamma: float) -> Tensor:
    """Log losses, each scaled by the probability of the mistake to the power of `gamma`."""
    return (-torch.expm1(-losses)).clamp(min=1e-12) ** gamma * losses  # at 0 the slope may be infinite


def _own(table: Tensor, y: Tensor) -> Tensor:
    """For each row, the entry of a `[members, classes]` table at the row's member and class."""
    return table.gather(1, y.view(len(table), -1)).flatten()

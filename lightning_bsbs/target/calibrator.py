"""From the members' logits to calibrated probabilities and predictions."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_bsbs.errors import UsageError
from lightning_bsbs.target.calibration import fit_calibration, log_softmax
from lightning_bsbs.target.decision import FOLDS, Aim
from lightning_bsbs.target.metrics import Outcome
from lightning_bsbs.target.stratify import deal
from lightning_bsbs.target.truth import Truth, rarest

FLOOR = -1e4
"""The lowest log probability."""
BLENDS = (0.5, 0.25, 0.75, 0.02, 0.98)
MOST_HELD = 400_000
"""The most held-out log probabilities that a checkpoint keeps."""


def _zero() -> np.ndarray:
    return np.zeros(1)


@dataclass(frozen=True, eq=False)
class Calibrator:
    """The calibration and the decision rule. Its arrays start as one neutral number, as the classes may be unknown.

    The probabilities of the members that hold out one fold are averaged and then calibrated, as they are on that
    fold's rows. On new rows, the folds' calibrated probabilities are averaged.
    """

    aim: Aim
    calibrate: bool = True
    folds: int = 1
    positive: int | None = None
    costs: np.ndarray | None = None
    offset: np.ndarray = field(default_factory=_zero)
    """For each member, what takes its logits from the class mix that it trains on to the real one."""
    scale: float = 1.0
    bias: np.ndarray = field(default_factory=_zero)
    shift: np.ndarray = field(default_factory=_zero)
    """What takes the calibrated log probabilities to another class mix than that of the fit."""
    rule: np.ndarray = field(default_factory=_zero)
    """The decision rule: a number for each class, which is added to its log probability."""
    prior: np.ndarray | None = None
    """The class mix that the probabilities refer to."""
    held: Outcome | None = None
    """The validation rows that it was tuned on, or a weighted sample of them."""
    refits: int = 0
    """For rows in time, how many of the last folds train on all rows. They alone are asked about new rows."""
    second_kind: np.ndarray | None = None
    """Where the members are of two kinds, a mask of the second."""
    blend: float = 0.5
    """How much say the second kind has."""

    def unfitted(self) -> Calibrator:
        """A calibrator with the same aim and folds, for other logits."""
        return Calibrator(self.aim, self.calibrate, self.folds, self.positive, self.costs, refits=self.refits)

    def corrected(self, real: np.ndarray, trained: np.ndarray) -> Self:
        """A copy that takes logits trained on these `[members, classes]` counts to the `real` class mix."""
        shares = trained / trained.sum(1, keepdims=True)
        offset = np.log(real / np.where(shares > 0, shares, real))[:, None] if self.calibrate else self.offset
        if self.prior is not None:
            return replace(self, offset=offset)
        # Until a validation says more, which a run without one never does.
        return replace(self, offset=offset, prior=real, rule=-np.log(real) * (self.aim.name == "balanced_accuracy"))

    def log_probs(self, logits: Tensor) -> Tensor:
        """The calibrated log probabilities of new rows, from `[members, rows, classes]` logits."""
        by_fold = self._by_fold(logits)[-self.refits :]
        mean = _log_mean((by_fold * self.scale + by_fold.new_tensor(self.bias)).log_softmax(-1))
        return (mean + mean.new_tensor(self.shift)).log_softmax(-1)

    def choose(self, log_probs: Tensor, positive: int) -> Tensor:
        """The prediction for each row alone, in a form that an export can trace."""
        return self.aim.choose(log_probs, self.rule, positive, self.costs)

    def judge(self, logits: Tensor, truth: Truth) -> Outcome:
        """The outcome on new rows."""
        log_probs = np.concatenate([finite(self.log_probs(some.double())) for some in logits.split(2**16, 1)])
        positive = self._positive(truth.y, logits.shape[2])
        predictions = self.aim.decide_file(log_probs, self.rule, positive, self.costs, truth.weights)
        return Outcome(log_probs, predictions, truth, positive, self.costs, self.shortfall)

    def validate(self, logits: Tensor, truth: Truth, layout: np.ndarray | None) -> Outcome:
        """The outcome on the rows that it was tuned on. The `layout` says which fold each is in."""
        return replace(self._cross_fitted(self.held_out(logits, layout), truth), shortfall=self.shortfall)

    def held_out(self, logits: Tensor, layout: np.ndarray | None) -> np.ndarray:
        """The calibrated log probabilities of rows that each went to its own fold's members."""
        return log_softmax(self._out_of_fold(logits, layout) * self.scale + self.bias + self.shift)

    def fit(
        self, logits: Tensor, truth: Truth, layout: np.ndarray | None, real: np.ndarray | None
    ) -> tuple[Self, Outcome]:
        """A copy fitted on validation rows, and its outcome on them. Absent classes keep their `real` share."""
        calibrator = replace(self, positive=self._positive(truth.y, logits.shape[2]), shift=_zero())
        calibrator = calibrator._blended(logits, truth, layout)
        by_fold, mix = calibrator._out_of_fold(logits, layout), truth.prior(logits.shape[2])
        if self.calibrate:
            scale, bias = fit_calibration(by_fold, truth, mix if real is None else real)
            calibrator = replace(calibrator, scale=scale, bias=bias, prior=mix)
        outcome = calibrator._cross_fitted(log_softmax(by_fold * calibrator.scale + calibrator.bias), truth)
        return calibrator._tuned(outcome), outcome

    def at_mix(self, mix: np.ndarray, logits: Tensor) -> Self:
        """A copy that is moved to another class mix, and tuned for it.

        Without validation rows, it is tuned on classes that are drawn from the probabilities of these new `logits`.
        """
        assert self.prior is not None
        if np.allclose(mix, self.prior):
            return self
        shift = np.log(mix / self.prior)
        if self.held is None:
            log_probs = np.resize(
                finite(self.log_probs(logits.cpu())) + shift, (max(1000, MOST_HELD // len(mix)), len(mix))
            )
            truth = Truth.of((log_probs + np.random.default_rng(0).gumbel(size=log_probs.shape)).argmax(1))
        else:
            log_probs, truth = self.held.log_probs + shift, self.held.truth
        moved = replace(self, shift=self.shift + shift, prior=mix)
        return moved._tuned(moved._cross_fitted(log_softmax(log_probs), truth.at_mix(mix)))

    def aiming(self, aim: Aim, costs: np.ndarray | None) -> Self:
        """A copy whose decision rule is tuned for another aim."""
        calibrator = replace(self, aim=aim, costs=costs)
        if aim == self.aim and (self.held is None or np.array_equal(costs, self.costs)):
            return calibrator
        if self.held is not None:
            return calibrator._tuned(calibrator._cross_fitted(self.held.log_probs, self.held.truth))
        if aim.needs_tuning:
            raise UsageError(f"The model is tuned for {self.aim}, and has no validation rows. Fit again for {aim}.")
        return replace(calibrator, rule=_zero())

    def asks_as(self, other: Calibrator) -> bool:
        """Whether both calibrators have the same aim, costs and `calibrate` setting."""
        same = (self.aim, self.calibrate) == (other.aim, other.calibrate)
        return same and np.array_equal(self.costs, other.costs)

    @property
    def log_weights(self) -> np.ndarray:
        """The log of each member's weight, as `[members, 1, 1]`. Those of a fold's members have a mean of 1."""
        if self.second_kind is None:
            return _zero()
        weights = np.where(self.second_kind, self.blend, 1 - self.blend).reshape(-1, self.folds)
        return np.log(weights / weights.mean(0)).reshape(-1, 1, 1)

    @property
    def threshold(self) -> float | None:
        """The probability above which the class of interest is predicted, where that alone decides."""
        if self.held is None or (self.aim.name == "top" and not self.aim.needs_threshold):
            return None
        own, other = self.held.positive, 1 - self.held.positive
        if self.aim.needs_threshold:
            return float(np.exp(-np.logaddexp(0, self.rule[own])))
        if len(self.rule) != 2:
            return None
        if self.aim.name != "costs" or self.costs is None:
            return float(np.exp(-np.logaddexp(0, self.rule[own] - self.rule[other])))
        alarm, miss = self.costs[other, own] - self.costs[other, other], self.costs[own, other] - self.costs[own, own]
        return float(alarm / (alarm + miss)) if min(alarm, miss) > 0 else None

    @property
    def shortfall(self) -> str | None:
        """Why the aim is out of reach on the validation rows, or None if it is not."""
        return self.aim.shortfall(self.held) if self.held else None

    def state_dict(self) -> dict[str, Any]:
        state = vars(self) | {"aim": str(self.aim)}
        if held := self.held:
            arrays = held.log_probs.astype("f4"), held.predictions, *held.truth[:2], held.truth.new
            state["held"] = [torch.tensor(own) for own in arrays if own is not None]
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in state.items()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        values = {name: value for name, value in state.items() if name not in ("aim", "held")}
        arrays: dict[str, Any] = {name: np.array(value) for name, value in values.items() if isinstance(value, list)}
        calibrator = cls(Aim.parse(state["aim"]), **values | arrays)
        if not state["held"]:
            return calibrator
        log_probs, predictions, y, weights, *new = (part.cpu().numpy() for part in state["held"])
        held = Outcome(
            log_probs.astype(float), predictions, Truth(y, weights, None, *new), state["positive"], calibrator.costs
        )
        return replace(calibrator, held=held)

    def _by_fold(self, logits: Tensor) -> Tensor:
        """The log probabilities of each fold's members together, `[folds, rows, classes]`."""
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        log_probs = (logits + logits.new_tensor(self.offset)).log_softmax(-1)
        log_probs = log_probs if self.second_kind is None else log_probs + logits.new_tensor(self.log_weights)
        return _log_mean(log_probs.unflatten(0, (-1, self.folds)))

    def _blended(self, logits: Tensor, truth: Truth, layout: np.ndarray | None) -> Self:
        """A copy with the `blend` whose held-out probabilities are nearest to the truth."""

        def brier(calibrator: Calibrator) -> float:
            chances = np.exp(calibrator._out_of_fold(logits, layout))
            return truth.weights @ (np.square(chances).sum(1) - 2 * chances[np.arange(len(chances)), truth.y])

        return self if self.second_kind is None else min((replace(self, blend=own) for own in BLENDS), key=brier)

    def _out_of_fold(self, logits: Tensor, layout: np.ndarray | None) -> np.ndarray:
        by_fold = finite(self._by_fold(logits))
        return by_fold[0] if layout is None else by_fold[layout >= 0]

    def _cross_fitted(self, log_probs: np.ndarray, truth: Truth) -> Outcome:
        positive, folds = self._positive(truth.y, log_probs.shape[1]), deal(truth.y, truth.groups, FOLDS, seed=0)
        predictions = self.aim.cross_fit(log_probs, truth, positive, self.costs, folds)
        return Outcome(log_probs, predictions, truth, positive, self.costs)

    def _tuned(self, held: Outcome) -> Self:
        return replace(self, rule=self.aim.tune(held.log_probs, held.truth, held.positive), held=_thinned(held))

    def _positive(self, y: np.ndarray, classes: int) -> int:
        if y.max() >= classes or y.min() < 0:
            raise UsageError(f"The labels run from {y.min()} to {y.max()}, but the network has {classes} outputs.")
        return rarest(np.bincount(y, minlength=classes)) if self.positive is None else self.positive


def _thinned(held: Outcome) -> Outcome | None:
    """A weighted sample of the outcome that keeps a checkpoint small, or None where there are too many classes."""
    classes = held.log_probs.shape[1]
    if held.log_probs.size <= MOST_HELD:
        return held
    if classes > MOST_HELD**0.5:
        return None
    chance = MOST_HELD / classes**2 / np.bincount(held.y)[held.y]
    thin = held.take(np.random.default_rng(0).random(len(chance)) < chance)
    return replace(thin, truth=thin.truth.at_mix(held.truth.mix(classes)))


def _log_mean(log_probs: Tensor) -> Tensor:
    return log_probs[0] if len(log_probs) == 1 else log_probs.logsumexp(0) - np.log(len(log_probs))


def finite(log_probs: Tensor) -> np.ndarray:
    """The values as an array, with none below the `FLOOR`. NaN is refused."""
    if log_probs.isnan().any():
        raise UsageError("The network's outputs are NaN: training diverged, or an input is not finite. Try a lower lr.")
    return log_probs.double().numpy().clip(FLOOR)

"""From the members' logits to a calibrated probability and a yes or no for each label."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.target.calibrator import FLOOR, Calibrator, finite
from lightning_bsbs.target.decision import FOLDS, Aim
from lightning_bsbs.target.multilabel.calibration import fit_lines, sigmoid
from lightning_bsbs.target.multilabel.histograms import EDGES, Histograms
from lightning_bsbs.target.multilabel.metrics import MultiLabelOutcome
from lightning_bsbs.target.multilabel.thresholds import shortfalls, tune
from lightning_bsbs.target.stratify import deal
from lightning_bsbs.target.truth import Truth

CELLS_AT_ONCE = 2**22


def refuse_aim(aim: Aim, costs: Any) -> None:
    """Refuse the aims that are about one class a row."""
    if aim.name in ("costs", "top") or costs is not None:
        raise UsageError(
            f"{f'The aim {aim}' if costs is None else '--model.costs'} has no meaning with several labels for a row. "
            "Aim for f1_macro, balanced_accuracy or argmax, or a level such as precision:0.9 or recall:0.9."
        )


@dataclass(frozen=True, eq=False)
class MultiLabelCalibrator(Calibrator):
    """Each label's calibration and threshold.

    The members' log odds are averaged. A label's `scale` and `bias` calibrate them, and it is chosen where they
    then exceed minus its `rule`. The `prior` has each label's share of the rows.
    """

    scale: Any = 1.0
    names: tuple[str, ...] = ()
    histograms: Histograms | None = None
    """Those of each fold of the validation rows. Any aim can be tuned on them, so no rows are `held`."""
    unreached: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """The labels for which the aim is out of reach."""

    def unfitted(self) -> MultiLabelCalibrator:
        fresh = MultiLabelCalibrator(self.aim, self.calibrate, self.folds, self.positive, refits=self.refits)
        return replace(fresh, prior=self.prior, names=self.names).aiming(self.aim, None)

    def corrected(self, real: np.ndarray, trained: np.ndarray) -> Self:
        """A copy that takes logits trained on these `[members, labels, 2]` counts to the `real` shares."""
        if not self.calibrate:
            return self
        odds = np.diff(np.log(trained.clip(1e-300)))[..., 0]
        return replace(self, offset=np.where(trained.all(2), _logit(real) - odds, 0)[:, None])

    def log_probs(self, logits: Tensor) -> Tensor:
        odds = self._by_fold(logits)[-self.refits :].mean(0)
        return _log_sigmoid(odds * odds.new_tensor(self.scale) + odds.new_tensor(self.bias))

    def choose(self, log_probs: Tensor, positive: int) -> Tensor:
        """Whether each row gets each label."""
        return log_probs > log_probs.new_tensor(-np.logaddexp(0, self.rule))

    def judge(self, logits: Tensor, truth: Truth) -> MultiLabelOutcome:
        log_probs = np.concatenate([finite(self.log_probs(some.double())) for some in _in_parts(logits)])
        return self._outcome(log_probs, self.choose(torch.from_numpy(log_probs), 0).numpy(), truth)

    def validate(self, logits: Tensor, truth: Truth, layout: np.ndarray | None) -> MultiLabelOutcome:
        return self._tuned_on(logits, truth, layout, calibrates=False)[1]

    def held_out(self, logits: Tensor, layout: np.ndarray | None) -> np.ndarray:
        return self._calibrated(self._out_of_fold(logits, layout))

    def fit(
        self, logits: Tensor, truth: Truth, layout: np.ndarray | None, real: np.ndarray | None
    ) -> tuple[Self, MultiLabelOutcome]:
        return self._tuned_on(logits, truth, layout, self.calibrate)

    def aiming(self, aim: Aim, costs: np.ndarray | None) -> Self:
        refuse_aim(aim, costs)
        if self.histograms is not None:
            return self if aim == self.aim else replace(self, aim=aim)._with_thresholds(calibrates=False)[0]
        if aim != self.aim and aim.needs_tuning:
            raise UsageError(f"The model is tuned for {self.aim}, and has no validation rows. Fit again for {aim}.")
        return replace(self, aim=aim, rule=-self._anchor * (aim.name == "balanced_accuracy"))

    @property
    def threshold(self) -> Any:
        """For each label, the probability above which it is chosen."""
        return sigmoid(-self.rule).tolist()

    @property
    def shortfall(self) -> str | None:
        if not len(self.unreached):
            return None
        return (
            f"The aim {self.aim} is out of reach on held-out rows for {len(self.unreached):,} of {len(self.names):,} "
            f"labels: {listed(self.names[label] for label in self.unreached)}. Lower the level, or add data."
        )

    def state_dict(self) -> dict[str, Any]:
        histograms = self.histograms and tuple(map(torch.from_numpy, self.histograms))
        return super().state_dict() | {"histograms": histograms}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        stored = state["histograms"] and Histograms._make(own.cpu().numpy() for own in state["histograms"])
        return replace(super().from_state(state), histograms=stored)

    @property
    def _anchor(self) -> np.ndarray:
        assert self.prior is not None
        return _logit(self.prior)

    def _by_fold(self, logits: Tensor) -> Tensor:
        """The log odds of each fold's members together, `[folds, rows, labels]`."""
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        offset = self.offset.reshape(-1, self.folds, *self.offset.shape[1:]).mean(0) if self.offset.any() else 0
        return logits.unflatten(0, (-1, self.folds)).mean(0) + logits.new_tensor(offset)

    def _calibrated(self, odds: np.ndarray) -> np.ndarray:
        parts = _in_parts(torch.from_numpy(odds)[None])
        scale, bias = torch.as_tensor(self.scale), torch.as_tensor(self.bias)
        return torch.cat([_log_sigmoid(some[0] * scale + bias) for some in parts]).numpy()

    def _tuned_on(
        self, logits: Tensor, truth: Truth, layout: np.ndarray | None, calibrates: bool
    ) -> tuple[Self, MultiLabelOutcome]:
        """A copy tuned on validation rows, and their outcome under thresholds that were tuned without their fold."""
        odds, folds = self._out_of_fold(logits, layout), deal(truth.y, truth.groups, FOLDS, seed=0) % FOLDS
        counted = replace(self, histograms=Histograms.by_fold(odds, self._anchor, truth, folds))
        tuned, by_fold = counted._with_thresholds(calibrates)
        predictions = np.empty(odds.shape, bool)
        for fold, thresholds in enumerate(by_fold):
            predictions[folds == fold] = odds[folds == fold] > thresholds
        return tuned, tuned._outcome(tuned._calibrated(odds), predictions, truth)

    def _with_thresholds(self, calibrates: bool) -> tuple[Self, np.ndarray]:
        """A copy tuned on its `histograms`, and for each fold the thresholds on raw log odds that the others give."""
        assert self.histograms is not None
        by_fold, anchor, own = self.histograms, self._anchor, self
        lines, folds = fit_lines(whole := by_fold.summed(), anchor), range(len(by_fold.positives))
        if calibrates:
            own = replace(self, scale=lines[:, 0], bias=lines[:, 1] + anchor * (1 - lines[:, 0]))
        if not self.aim.needs_tuning:
            halves = np.broadcast_to(-own.bias / own.scale, by_fold.positives.shape)
            return replace(own, rule=np.zeros(len(anchor)), unreached=np.zeros(0, int)), halves
        others = (by_fold.summed(without=fold) for fold in folds)
        edges = np.array([tune(self.aim, rest, fit_lines(rest, anchor, lines), anchor) for rest in others])
        rule = -(own.scale * (anchor + EDGES[tune(self.aim, whole, lines, anchor)]) + own.bias)
        return replace(own, rule=rule, unreached=shortfalls(self.aim, by_fold, edges)), anchor + EDGES[edges]

    def _outcome(self, log_probs: np.ndarray, predictions: np.ndarray, truth: Truth) -> MultiLabelOutcome:
        return MultiLabelOutcome(log_probs, predictions, truth, self.positive or 0, shortfall=self.shortfall)


def _logit(shares: np.ndarray) -> np.ndarray:
    return np.log(shares / (1 - shares))


def _log_sigmoid(odds: Tensor) -> Tensor:
    """The log of the sigmoid, in steps that ONNX keeps finite."""
    return (odds.clamp(max=0) - (-odds.abs()).exp().log1p()).clamp(min=FLOOR)


def _in_parts(logits: Tensor) -> tuple[Tensor, ...]:
    """`[members, rows, labels]` logits, some rows at a time, so that no step needs much memory."""
    return logits.split(max(1, CELLS_AT_ONCE // (len(logits) * logits.shape[2])), 1)

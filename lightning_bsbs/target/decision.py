"""From probabilities to predictions: the decision rule, tuned for the user's aim."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_bsbs.errors import UsageError, require, suggest
from lightning_bsbs.target.metrics import Outcome, log_odds, rates, sweep
from lightning_bsbs.target.truth import Truth

PLAIN = ("f1_macro", "balanced_accuracy", "argmax", "costs")
RATES = ("precision", "recall", "specificity")
WITH_LEVEL = (*RATES, "top")
FOLDS = 5
FEWEST_ROWS = 5
"""The fewest rows over which a rate, such as precision, promises anything."""
FEWEST_OF_A_SIDE = 20
Costs = Sequence[Sequence[float]] | dict[Any, dict[Any, float]]


@dataclass(frozen=True)
class Aim:
    """What predictions are for. A rule is one number for each class, added to its log probability.

    Aims with a level single out the positive class: it is predicted where its log odds plus its number exceed 0.
    """

    name: str
    level: float | None = None

    @classmethod
    def of(cls, aim: str | None, costs: Costs | None) -> Aim:
        """The user's aim, or the default one."""
        return cls.parse(aim or ("f1_macro" if costs is None else "costs"))

    @classmethod
    def parse(cls, text: str) -> Aim:
        name, _, level = text.casefold().replace("=", ":").partition(":")
        if name in PLAIN and not level:
            return cls(name)
        if name not in WITH_LEVEL:
            raise UsageError(
                f"The aim {text!r} is unknown. {suggest(name, [*PLAIN, *(f'{n}:0.9' for n in WITH_LEVEL)])}"
            )
        try:
            value = float(level.removesuffix("%")) / (100 if level.endswith("%") else 1)
        except ValueError:
            value = 0
        if name == "top":
            require(0 < value < 1 or (value >= 1 and value.is_integer()), "The aim", text, "as top:100 or top:0.05")
        else:
            require(0 < value <= 1, "The aim", text, f"as {name}:0.9, with a level above 0 and at most 1")
        return cls(name, value)

    def __str__(self) -> str:
        return self.name if self.level is None else f"{self.name}:{self.level:.12g}"

    @property
    def needs_threshold(self) -> bool:
        return self.level is not None and not self.counts_rows

    @property
    def needs_tuning(self) -> bool:
        return self.name not in ("argmax", "costs") and not self.counts_rows

    def tune(self, log_probs: np.ndarray, truth: Truth, positive: int) -> np.ndarray:
        """The rule for these rows. Where some are of known groups and some of new ones, it has to serve both."""
        rule = np.zeros(log_probs.shape[1])
        if np.count_nonzero(np.bincount(truth.y, truth.weights)) < 2:
            return rule
        mix = truth.mix(len(rule))
        lean = -np.log(np.where(mix, mix, mix[mix > 0].min()) / mix.max())
        if self.name == "balanced_accuracy":
            # On calibrated probabilities this is the best rule, and steadier than a threshold searched on few rows.
            return lean
        sides = [(log_probs[rows], truth.take(rows)) for rows in _known_and_new(truth, positive)]
        if self.name == "f1_macro":
            return _tune_f1(sides or [(log_probs, truth)], truth, lean)
        if self.needs_threshold and mix[positive]:
            strictest = {"recall": min, "specificity": max}.get(self.name)
            sides = sides if strictest and sides else [(log_probs, truth)]
            rule[positive] = -(strictest or max)(self._threshold(*sweep(*side, positive)) for side in sides)
        return rule

    def decide(
        self,
        log_probs: np.ndarray,
        rule: np.ndarray,
        positive: int,
        costs: np.ndarray | None,
        alerts: np.ndarray | None = None,
    ) -> np.ndarray:
        """Each row's predicted class, as `choose` gives it, for NumPy arrays."""
        marked = None if alerts is None else torch.from_numpy(alerts)
        return self.choose(torch.tensor(log_probs), rule, positive, costs, marked).numpy()

    def decide_file(
        self, log_probs: np.ndarray, rule: np.ndarray, positive: int, costs: np.ndarray | None, weights: np.ndarray
    ) -> np.ndarray:
        """Each row's predicted class, for all of a file's rows at once, which a `top` aim ranks against each other."""
        alerts = self.alerts(log_odds(log_probs, positive), weights) if self.name == "top" else None
        return self.decide(log_probs, rule, positive, costs, alerts)

    def choose(
        self, log_probs: Tensor, rule: np.ndarray, positive: int, costs: np.ndarray | None, alerts: Tensor | None = None
    ) -> Tensor:
        """Each row's class, in a form that an export can trace. `alerts` marks rows in place of a threshold."""
        if self.name == "costs":
            return (log_probs.exp() @ log_probs.new_tensor(costs)).argmin(1)
        if self.level is None:
            return (log_probs + log_probs.new_tensor(rule)).argmax(1)
        others = log_probs.masked_fill(torch.arange(log_probs.shape[1]) == positive, -torch.inf)
        if alerts is None:
            alerts = (log_probs + log_probs.new_tensor(rule))[:, positive] > others.logsumexp(1)
        return torch.where(alerts, positive, others.argmax(1))

    def alerts(self, odds: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray | None:
        """The top rows of a file, each of which counts with its weight. None where a threshold decides instead."""
        level = self.level or 0
        if level * len(odds) < 1:
            return None
        if weights is None or (weights == 1).all():
            return highest(odds, int(level if self.counts_rows else level * len(odds) + 0.5))
        ranked = weights[np.argsort(-odds, kind="stable")]
        wanted = level if self.counts_rows else level * weights.sum()
        return highest(odds, max(1, int((ranked.cumsum() - ranked / 2 <= wanted).sum())))

    def cross_fit(
        self, log_probs: np.ndarray, truth: Truth, positive: int, costs: np.ndarray | None, folds: np.ndarray
    ) -> np.ndarray:
        """Predictions for validation rows, each under a rule that was tuned without its fold."""
        if not self.needs_tuning:
            return self.decide_file(log_probs, np.zeros(log_probs.shape[1]), positive, costs, truth.weights)
        predictions = np.empty(len(log_probs), np.int64)
        for fold in np.unique(folds):
            held = folds == fold
            rule = self.tune(log_probs[~held], truth.take(~held), positive)
            predictions[held] = self.decide(log_probs[held], rule, positive, costs)
        return predictions

    def shortfall(self, held: Outcome) -> str | None:
        """Why the promised rate is out of reach, going by cross-fitted validation rows. None if it is not."""
        if self.level is None or self.name not in RATES:
            return None
        own, called = held.y == held.positive, held.predictions == held.positive
        rows = int({"precision": called, "recall": own, "specificity": ~own}[self.name].sum())
        reached = np.nan_to_num(rates(held)[self.name][held.positive])
        chance = 2 * np.sqrt(self.level * (1 - self.level) / max(rows, 1))
        if rows >= FEWEST_ROWS and reached >= self.level - min(chance, 0.1):
            return None
        return (
            f"The aim {self} is out of reach: the best threshold gives a {self.name} of {reached:.2f} on held-out "
            f"rows, over {rows:,} of them. Lower the level, or add data."
        )

    @property
    def counts_rows(self) -> bool:
        """Whether the aim flags a fixed number of rows, as top:100 does."""
        return self.name == "top" and (self.level or 0) >= 1

    def _threshold(self, thresholds: np.ndarray, hits: np.ndarray, alarms: np.ndarray) -> float:
        assert self.level is not None
        level, called = self.level - 1e-9, hits + alarms
        if self.name == "recall":
            pick = np.argmax(hits / hits[-1] >= level)
        elif self.name == "precision":
            precision = hits / called.clip(1e-300)
            pick = np.argmax(hits * (precision >= min(level, precision.max())))
        elif self.name == "specificity":
            pick = np.flatnonzero(1 - alarms / alarms[-1] >= level)[-1]
        else:
            pick = np.flatnonzero(called / called[-1] <= self.level + 1e-9)[-1]
        return float(thresholds[pick])


def highest(odds: np.ndarray, count: int) -> np.ndarray:
    """A mask of the `count` rows with the highest odds. Of equal ones, the first."""
    if not 0 < count < len(odds):
        return np.full(len(odds), count > 0)
    cut = np.partition(odds, -count)[-count]
    marked = odds > cut
    marked[np.flatnonzero(odds == cut)[: count - np.count_nonzero(marked)]] = True
    return marked


def _known_and_new(truth: Truth, positive: int) -> list[np.ndarray]:
    """Masks of the rows of known groups and of new ones. None unless each has enough rows in and out of the class."""
    if truth.new is None or np.bincount(2 * truth.new + (truth.y == positive), minlength=4).min() < FEWEST_OF_A_SIDE:
        return []
    return [~truth.new, truth.new]


def _tune_f1(sides: list[tuple[np.ndarray, Truth]], whole: Truth, lean: np.ndarray) -> np.ndarray:
    """The rule with the best mean macro F1 over the `sides`, among a few that `lean` ever more towards rare classes.

    One strength for all classes, and a curve smoothed over neighbouring strengths, keep a few rare rows from
    deciding it.
    """
    if len(lean) == 2:
        shifts, rare = np.linspace(-2, 2 + lean.max(), 81), int(whole.mix(2).argmin())
        rules = np.outer(shifts, np.arange(2) == rare)
        scores = np.mean([_binary_f1(*side, rare, shifts) for side in sides], axis=0)
    else:
        rules = np.outer(np.linspace(-0.2, 1, 13), lean)
        scores = np.array([np.mean([_macro_f1(*side, rule) for side in sides]) for rule in rules])
    distance, sizes = np.abs(rules).max(1) * np.sign(rules.sum(1)), np.bincount(whole.y)
    width = np.clip(2 / np.sqrt(sizes[sizes > 0].min()), 0.1, 0.5)
    kernel = np.exp(-0.5 * ((distance[:, None] - distance) / width) ** 2)
    return rules[np.argmax(kernel @ scores / kernel.sum(1) - 1e-9 * np.abs(distance))]


def _macro_f1(log_probs: np.ndarray, truth: Truth, rule: np.ndarray) -> float:
    return float(np.nanmean(rates(Outcome(log_probs, (log_probs + rule).argmax(1), truth, 0))["f1"]))


def _binary_f1(log_probs: np.ndarray, truth: Truth, rare: int, shifts: np.ndarray) -> np.ndarray:
    """The macro F1 of two classes under each of the rising `shifts` of the rare one's log odds."""
    first_called, actual = (
        np.searchsorted(shifts, -log_odds(log_probs, rare), "right"),
        np.bincount(truth.y, truth.weights, 2),
    )
    found, alarms = (
        np.bincount(first_called, truth.weights * own, len(shifts) + 1).cumsum()[:-1]
        for own in (truth.y == rare, truth.y != rare)
    )
    hits, errors = np.stack([found, actual[1 - rare] - alarms]), actual[rare] - found + alarms
    return (2 * hits / (2 * hits + errors)).mean(0)

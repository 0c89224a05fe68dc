"""The metrics of several labels. Each equals scikit-learn's, on the rows where a label is known.

A mean over labels leaves out those that no row has.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lightning_bsbs.target.metrics import Outcome
from lightning_bsbs.target.truth import Truth

HEADLINE = ("f1_macro", "f1_micro", "average_precision", "roc_auc", "balanced_accuracy", "brier")
MEANS = {
    "f1_macro": "f1",
    "precision_macro": "precision",
    "recall_macro": "recall",
    **{name: name for name in ("average_precision", "roc_auc", "balanced_accuracy")},
}
"""The metrics that are means over the labels, each with the score of a label that it is the mean of."""
ByLabel = dict[str, np.ndarray]
"""Each label's scores and weights of rows, `[labels, weightings]`, with NaN where the rows cannot tell."""


@dataclass(frozen=True)
class MultiLabelOutcome(Outcome):
    """What a model said of each label of some rows. The `log_probs` and the `predictions` are `[rows, labels]`."""

    @property
    def indicators(self) -> np.ndarray:
        assert self.truth.indicators is not None
        return self.truth.indicators

    @property
    def alerts(self) -> np.ndarray:
        return self.predictions.any(1)

    @cached_property
    def by_label(self) -> ByLabel:
        return label_scores(self, self.truth.weights[:, None])

    def score(self, names: Sequence[Any] = ()) -> dict[str, float]:
        own = self.by_label
        scores = {name: values[0] for name, values in over_labels(own).items()}
        for label, name in enumerate(names):
            scores |= {f"{rate}/{name}": own[rate][label, 0] for rate in ("precision", "recall", "average_precision")}
        return {name: float(value) for name, value in scores.items() if not np.isnan(value)}

    def by_class(self) -> dict[str, np.ndarray]:
        return {}

    def of_label(self, label: int) -> tuple[Outcome, int]:
        known = self.indicators[:, label] >= 0
        own = self.log_probs[known, label]
        truth = Truth(self.indicators[known, label].astype(np.int64), self.truth.weights[known])
        return Outcome(np.column_stack([log_complement(own), own]), self.predictions[known, label] * 1, truth, 1), 1

    def explained(self, every_row: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, labels = np.nonzero(self.predictions)
        return rows, labels, np.ones(len(rows))


def log_complement(log_probs: np.ndarray) -> np.ndarray:
    """The log of one minus each probability."""
    return np.log(-np.expm1(log_probs.clip(max=-1e-300)))


def log_likelihoods(log_probs: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    """The log probability of each indicator's value, and 0 for one that is unknown."""
    return np.where(indicators == 1, log_probs, log_complement(log_probs)) * (indicators >= 0)


def label_scores(outcome: MultiLabelOutcome, weights: np.ndarray) -> ByLabel:
    """Each label's scores under several weightings of the rows at once, `[rows, weightings]`, as a bootstrap needs."""
    columns = zip(outcome.log_probs.T, outcome.predictions.T, outcome.indicators.T, strict=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        found = np.array([_of_one(weights, *map(np.ascontiguousarray, own)) for own in columns])
        passes, alarms, misses, hits, average_precision, roc_auc, squares, losses = found.swapaxes(0, 1)
        present, called, recall = hits + misses, hits + alarms, hits / (hits + misses)
        rates = {"precision": np.nan_to_num(hits / called), "recall": recall, "f1": 2 * hits / (present + called)}
        rates["balanced_accuracy"] = (recall + passes / (passes + alarms)) / 2
    rates |= {"average_precision": average_precision, "roc_auc": roc_auc}
    sums = {"hits": hits, "present": present, "called": called, "known": present + passes + alarms}
    scores = {name: np.where(present > 0, values, np.nan) for name, values in rates.items()}
    return scores | sums | {"brier": squares, "loss": losses}


def over_labels(own: ByLabel) -> dict[str, np.ndarray]:
    """The metrics of all labels together, under each weighting."""
    with np.errstate(invalid="ignore", divide="ignore"):
        scores = {name: np.nansum(own[part], 0) / np.isfinite(own[part]).sum(0) for name, part in MEANS.items()}
        scores["f1_micro"] = 2 * own["hits"].sum(0) / (own["present"] + own["called"]).sum(0)
        return scores | {name: own[name].sum(0) / own["known"].sum(0) for name in ("brier", "loss")}


def _of_one(weights: np.ndarray, log_probs: np.ndarray, chosen: np.ndarray, answers: np.ndarray) -> list[np.ndarray]:
    """One label's confusion matrix, its two areas, and its sums of squared errors and of log losses."""
    if not (known := answers >= 0).all():
        log_probs, chosen, answers, weights = log_probs[known], chosen[known], answers[known], weights[known]
    has = answers == 1
    # Only the rows with the label are sorted. Each other row ties with one of them, or lies between two.
    levels = np.append(np.unique(log_probs[has]), np.inf)
    above = np.searchsorted(levels, log_probs)
    steps = 2 * len(levels)
    cells = (2 * has + chosen) * steps + 2 * above + (levels[above] == log_probs)
    sums = _sums(cells, 4 * steps, weights).reshape(2, 2, steps, -1)
    others, own = sums.sum(1)[:, ::-1]
    hits, alarms = own.cumsum(0), others.cumsum(0)
    average_precision = (own * hits / (hits + alarms).clip(1e-300)).sum(0) / hits[-1]
    roc_auc = (others * (hits - own / 2)).sum(0) / hits[-1] / alarms[-1]
    errors, likelihoods = np.exp(log_probs) - has, log_likelihoods(log_probs, answers)
    return [*sums.sum(2).reshape(4, -1), average_precision, roc_auc, errors**2 @ weights, -likelihoods @ weights]


def _sums(cells: np.ndarray, size: int, weights: np.ndarray) -> np.ndarray:
    """The weight in each cell under each weighting, `[size, weightings]`."""
    if weights.shape[1] == 1:
        return np.bincount(cells, weights[:, 0], size)[:, None]
    from scipy.sparse import csc_array  # slow to import, and predicting does without

    return csc_array((np.ones(len(cells)), cells, np.arange(len(cells) + 1)), (size, len(cells))) @ weights

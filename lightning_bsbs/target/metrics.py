"""The metrics. Each equals scikit-learn's on the same predictions and weights, over the classes that the rows have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightning_bsbs.target.truth import Truth

HEADLINE = ("f1_macro", "balanced_accuracy", "roc_auc", "average_precision", "accuracy", "g_mean", "brier")
EVERY_HEADLINE = (HEADLINE[0], "f1_micro", *HEADLINE[1:])
"""The headline metrics of either kind of target."""
LOWER_IS_BETTER = ("brier", "loss", "cost")
ByClass = dict[str, np.ndarray]
"""Each class's scores, with NaN where the rows cannot tell."""


@dataclass(frozen=True)
class Outcome:
    """What a model said of some rows, beside the truth."""

    log_probs: np.ndarray
    predictions: np.ndarray
    truth: Truth
    positive: int
    costs: np.ndarray | None = None
    shortfall: str | None = None
    """Why the aim of the predictions is out of reach, if it is."""

    @property
    def y(self) -> np.ndarray:
        return self.truth.y

    @property
    def alerts(self) -> np.ndarray:
        """A mask of the rows that are flagged."""
        return self.predictions == self.positive

    def score(self, names: Sequence[Any] = ()) -> dict[str, float]:
        """All metrics, and with `names` also each label's."""
        return score(self, names)

    def by_class(self) -> ByClass:
        """Each class's scores, from which `over_classes` makes the means."""
        return rates(self) | areas(self)

    def of_label(self, label: int) -> tuple[Outcome, int]:
        """An outcome of one class a row, and the class in it that stands for this label."""
        return self, label

    def explained(self, every_row: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What gets reasons: rows, the label whose odds each is explained by, and 1 if it got that label or else -1.

        With two classes that is the class of interest, and with more the prediction.
        """
        rows = np.flatnonzero(self.alerts | every_row)
        labels = np.full(len(rows), self.positive) if self.log_probs.shape[1] == 2 else self.predictions[rows]
        return rows, labels, np.where(labels == self.predictions[rows], 1, -1)

    def take(self, rows: np.ndarray) -> Outcome:
        return replace(
            self, log_probs=self.log_probs[rows], predictions=self.predictions[rows], truth=self.truth.take(rows)
        )


def score(outcome: Outcome, names: Sequence[Any] = ()) -> dict[str, float]:
    """All metrics, and with `names` also each class's."""
    errors, own = np.exp(outcome.log_probs), (np.arange(len(outcome.y)), outcome.y)
    errors[own] -= 1
    # Half the summed squares: from 0 to 1, and for two classes the usual Brier score.
    rows = {"brier": np.einsum("ij,ij->i", errors, errors) / 2, "loss": -outcome.log_probs[own]}
    means = {name: float(np.average(values, weights=outcome.truth.weights)) for name, values in rows.items()}
    return of_decisions(outcome, names) | means | over_classes(areas(outcome))


def of_decisions(outcome: Outcome, names: Sequence[Any] = ()) -> dict[str, float]:
    """The metrics that look at the predicted classes alone."""
    own, weights = rates(outcome), outcome.truth.weights
    scores = over_classes(own) | {"accuracy": np.average(outcome.predictions == outcome.y, weights=weights)}
    if outcome.costs is not None:
        scores["cost"] = np.average(outcome.costs[outcome.y, outcome.predictions], weights=weights)
    for label, name in enumerate(names):
        scores |= {f"{rate}/{name}": own[rate][label] for rate in ("precision", "recall", "specificity")}
    return {name: float(value) for name, value in scores.items() if not np.isnan(value)}


def flagged(outcome: Outcome) -> float:
    """The share of the rows for which the class of interest is predicted."""
    return float(np.average(outcome.alerts, weights=outcome.truth.weights))


def over_classes(own: ByClass) -> dict[str, float]:
    """The means of the classes' scores. A class without rows has no say."""
    known = {name: values[~np.isnan(values)] for name, values in own.items()}
    means = {"f1_macro": "f1", "balanced_accuracy": "recall", "roc_auc": "roc", "average_precision": "ap"}
    scores = {name: float(known[part].mean()) for name, part in means.items() if len(known.get(part, ()))}
    if "recall" in known:
        scores["g_mean"] = float(np.prod(known["recall"] ** (1 / len(known["recall"]))))
    return scores


def rates(outcome: Outcome) -> ByClass:
    """Each class's precision, recall, F1 and specificity."""
    classes, (y, weights, *_) = outcome.log_probs.shape[1], outcome.truth
    hits = np.bincount(y, weights * (outcome.predictions == y), classes)
    actual, called = np.bincount(y, weights, classes), np.bincount(outcome.predictions, weights, classes)
    with np.errstate(invalid="ignore", divide="ignore"):
        found = {
            "precision": np.nan_to_num(hits / called),
            "recall": hits / actual,
            "f1": 2 * hits / (actual + called),
        }
        specificity = 1 - (called - hits) / (actual.sum() - actual)
    return {name: np.where(actual > 0, values, np.nan) for name, values in found.items()} | {"specificity": specificity}


def areas(outcome: Outcome) -> ByClass:
    """The areas under the ROC and the precision-recall curve."""
    roc, ap = np.full((2, outcome.log_probs.shape[1]), np.nan)
    for label in ranked_classes(outcome) if np.ptp(outcome.y) else ():
        _, hits, alarms = sweep(outcome.log_probs, outcome.truth, label)
        roc[label] = np.trapezoid(hits, alarms) / hits[-1] / alarms[-1]
        ap[label] = np.diff(hits) @ (hits[1:] / (hits + alarms)[1:]) / hits[-1]
    return {"roc": roc, "ap": ap}


def sweep(log_probs: np.ndarray, truth: Truth, label: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Falling thresholds on a class's log odds, from one above all rows to one below them all.

    With them come the weights of the class's rows and of the other rows that lie above each.
    """
    odds = log_odds(log_probs, label)
    order = np.argsort(-odds)
    odds, own, weights = odds[order], truth.y[order] == label, truth.weights[order]
    called = np.append(0, np.flatnonzero(np.diff(odds, append=-np.inf)) + 1)  # ties are called together
    edges = np.concatenate([[odds[0] + 2], odds, [odds[-1] - 2]])
    hits, alarms = (np.append(0, np.cumsum(weights * side))[called] for side in (own, ~own))
    return (edges[called] + edges[called + 1]) / 2, hits, alarms


def confusion(outcome: Outcome) -> np.ndarray:
    """The rows' weights, `[true class, predicted class]`."""
    classes = outcome.log_probs.shape[1]
    cells = outcome.y * classes + outcome.predictions
    return np.bincount(cells, outcome.truth.weights, classes**2).reshape(classes, classes)


def log_odds(log_probs: np.ndarray, label: int) -> np.ndarray:
    """Each row's log odds of one class. They rank rows where probabilities saturate at 0 or 1, and tie."""
    own = log_probs[:, label]
    if log_probs.shape[1] == 2:
        return own - log_probs[:, 1 - label]
    rest = np.log1p(-np.exp(own.clip(max=-0.5)))
    sure = own > -0.5
    rest[sure] = np.logaddexp.reduce(np.delete(log_probs[sure], label, axis=1), axis=1)
    return own - rest


def ranked_classes(outcome: Outcome) -> list[int]:
    """The classes that ranking metrics are means over: of two, the class of interest; else all that the rows have."""
    return [outcome.positive] if outcome.log_probs.shape[1] == 2 else np.unique(outcome.y).tolist()

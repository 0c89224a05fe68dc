"""Probabilities that refer to the real class mix: a temperature and a bias for each class."""

import numpy as np

from lightning_bsbs.target.truth import Truth

PULL = 1.0
"""How many rows' worth of evidence it takes to move the temperature far from 1."""


def log_softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    shifted = logits - logits.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def fit_calibration(log_probs: np.ndarray, truth: Truth, prior: np.ndarray) -> tuple[float, np.ndarray]:
    """The `scale` and `bias` with which `softmax(scale * log_probs + bias)` has the least log loss on these rows.

    At that point each class's mean probability equals its share of the rows. A class that the rows lack gives no
    evidence, and stays anchored to its `prior`.
    """
    scale, bias = _fit(log_probs, truth, prior, doubt=0)
    if ((scale * log_probs + bias).argmax(1) == truth.y).all():  # a few rows without an error would ask for certainty
        return _fit(log_probs, truth, prior, doubt=1)
    return scale, bias


def _fit(log_probs: np.ndarray, truth: Truth, prior: np.ndarray, doubt: float) -> tuple[float, np.ndarray]:
    """The best scale and bias. With `doubt`, a row's worth of each class counts for the others, as in Platt's."""
    from scipy.optimize import minimize

    present = np.flatnonzero(np.bincount(truth.y))
    y = np.searchsorted(present, truth.y)
    if len(present) < 2:
        return 1.0, np.zeros(len(prior))
    lightest = np.bincount(y, truth.weights).argmin()
    weights = truth.weights / truth.weights[y == lightest].mean()  # the evidence lies in the rarest class's rows
    counts, anchor = np.bincount(y, weights), np.log(prior)
    evidence = np.ascontiguousarray((log_probs[:, present] - anchor[present]).T)  # class by class is far quicker
    # Around its usual level in each class's own rows, so that a change of scale needs little change of the biases.
    usual = np.bincount(y, weights * evidence[y, np.arange(len(y))]) / counts
    evidence -= usual[:, None]
    right, start = evidence[y, np.arange(len(y))], anchor[present] + usual
    spill = weights * doubt / (counts[y] + 2)
    own = right @ (weights - spill) + (evidence.sum(0) - right) @ spill / (len(present) - 1)
    unit = 1 / np.sqrt(
        np.append(counts, counts.sum() - counts.max())
    )  # so that rare classes converge as fast as common ones

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        shift, log_scale = values[:-1] * unit[:-1], values[-1] * unit[-1]
        scale = np.exp(log_scale)
        logits = scale * evidence + (start + shift)[:, None]
        top = logits.max(0)
        odds = np.exp(logits - top)
        total = odds.sum(0)
        odds *= weights / total
        loss = ((top + np.log(total)) * weights).sum() - scale * own - counts @ (start + shift)
        slope = scale * (np.einsum("cn,cn->", odds, evidence) - own) + 2 * PULL * log_scale
        return loss + PULL * log_scale**2, np.append(odds.sum(1) - counts, slope) * unit

    bounds = [(None, None)] * len(present) + [(-4 / unit[-1], 4 / unit[-1])]
    found = minimize(cost, np.zeros(len(unit)), jac=True, method="L-BFGS-B", bounds=bounds, options={"gtol": 1e-3})
    best = found.x * unit
    scale, shift = float(np.exp(best[-1])), np.zeros(len(prior))
    moved = best[:-1] + (1 - scale) * usual
    shift[present] = moved - np.average(moved, weights=counts)
    return scale, anchor * (1 - scale) + shift

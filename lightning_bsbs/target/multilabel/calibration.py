"""Platt scaling for each label, with shrinkage towards what all labels share."""

import numpy as np

from lightning_bsbs.target.multilabel.histograms import CENTRES, Histograms

NEUTRAL = np.array([1.0, 0.0])
"""The slope and the intercept that change nothing."""
TO_SHARED, TO_NEUTRAL = np.diag([25.0, 2.0]), np.diag([1.0, 0.1])
"""The precisions of Gaussian priors: of a label's slope and intercept around the shared ones, and of those."""
SLOPES, LONGEST_STEP, MOST_STEPS = (0.05, 20.0), np.array([0.5, 2.0]), 40


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def probabilities(lines: np.ndarray, anchor: np.ndarray, distances: np.ndarray = CENTRES) -> np.ndarray:
    """The calibrated probabilities, `[labels, distances]`, of logits at these distances from each label's anchor."""
    return sigmoid(lines[:, :1] * distances + (lines[:, 1] + anchor)[:, None])


def fit_lines(histograms: Histograms, anchor: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
    """Each label's slope and intercept, `[labels, 2]`, with the least log loss under the priors, by Newton's method.

    A label with many rows gets its own. One with few gets about those that the others have.
    """
    absent, present, _ = histograms.in_rows()
    filled = (absent + present).any(0)
    rows, present, centres = (absent + present)[:, filled], present[:, filled], CENTRES[filled]
    basis = np.column_stack([centres, np.ones(len(centres))])
    products = (basis[:, :, None] * basis[:, None]).reshape(-1, 4)
    lines = np.tile(NEUTRAL, (len(anchor), 1)) if start is None else start
    for turn in range(MOST_STEPS):
        chances = probabilities(lines, anchor, centres)
        expected = rows * chances
        curvature = ((expected * (1 - chances)) @ products).reshape(-1, 2, 2)
        pull = curvature @ lines[..., None] + ((present - expected) @ basis)[..., None]
        inverse = np.linalg.inv(curvature + TO_SHARED)
        # Each label's best line is linear in the shared one, so that is solved for first.
        precision = (TO_SHARED - TO_SHARED @ inverse @ TO_SHARED).sum(0) + TO_NEUTRAL
        shared = np.linalg.solve(precision, (TO_SHARED @ inverse @ pull).sum(0) + TO_NEUTRAL @ NEUTRAL[:, None])
        step = (inverse @ (pull + TO_SHARED @ shared))[..., 0] - lines
        longest = LONGEST_STEP / (1 + turn / 10)  # shrinking, so that it cannot swing for ever
        moved = lines + step / (np.abs(step) / longest).max(1, keepdims=True).clip(1)
        moved[:, 0] = moved[:, 0].clip(*SLOPES)
        lines, change = moved, np.abs(moved - lines).max()
        if change < 0.01:
            break
    return lines

"""Spaced repetition: the self-tuning rule."""

from dataclasses import dataclass

import numpy as np

from lightning_bsbs.selection.rule import History, Plan, Rule

PARTS = 8
"""The plans in an epoch, and so the most visits that a row gets in one. More lets a network memorise its hardest."""
MEMORY = 1 - 0.5 ** (1 / PARTS)
"""The share of a part in the moving average of a row's hardness, whose half-life is an epoch."""
SUSPECT = 0.75
"""The moving average of a row that has been among the hardest for two epochs."""
HEAD_START = 2
"""The epochs until the weights are exact."""
GOLDEN = (5**0.5 - 1) / 2


@dataclass
class SpacedRepetition(Rule):
    """Bring hard rows back soon and easy rows late, and weight each visit by the time that the row has waited.

    A row's weights then add up to the epochs gone by, so it counts as much as in plain training.

    Args:
        boost: Give hard rows a head start: where they are few, they count for more during the first two epochs.
    """

    boost: bool = True

    def parts(self, history: History) -> int:
        return PARTS

    def plan(self, history: History, size: int, rng: np.random.Generator) -> Plan:
        rest, smooth, n = history.rest, history.smooth, len(history.rest)
        labels = np.zeros(n, np.uint8) if history.labels is None else history.labels
        seen, parts = ~np.isnan(history.last), min(PARTS, n)
        hardness = _hardness(np.fmax(history.last, 0))
        smooth += MEMORY * (hardness * seen - smooth)
        hardness = _guessed(np.maximum(hardness, smooth), seen, labels)
        # Many small steps would memorise a wrong label, and ruin the probabilities around it. It gets no haste.
        suspect, usual = smooth > SUSPECT, hardness.mean()
        urgency = np.where(suspect, usual, hardness) + 0.1 * usual
        if not rest.any():  # as if the rule had been running on what is known
            rest[:] = parts * rng.random(n) * (urgency.mean() / urgency if seen.any() else 1)
        rest += 1
        # Without the jitter, rows that were seen together come back together, and the class mix swings in waves.
        jitter = 0.1 + 0.9 * rng.random(n, np.float32)
        rows = np.argpartition((0.5 - rest.astype(np.float32)) * urgency * jitter, size - 1)[:size]
        rows = _dealt(np.sort(rows), labels + 0.5 * hardness, rng)
        # Where many rows are hard, labels are noisy or classes overlap, and favouring those rows would do harm.
        fade = max(0, 1 - ((history.epoch + history.part / parts) / HEAD_START) ** 4)
        favour = self.boost * fade * (max(0, 1 - 2 * usual) if seen.any() else 1)
        weights = (rest[rows] / parts) ** (1 - favour)
        rest[rows] = 0
        figures: dict[str, float] = {
            "effective_sample_size": weights.mean() ** 2 / np.square(weights).mean(),  # Kish's, as a share of the part
            "at_rest": int(np.count_nonzero(rest >= PARTS)) / n,
            "suspect": int(np.count_nonzero(suspect)),
        }
        return Plan(rows, weights, figures=figures)


def _hardness(loss: np.ndarray) -> np.ndarray:
    """Each row's hardness, from 0 to 1 at any scale: the root of its loss, which bounds a smooth loss's gradient.

    It is full from half the loss-weighted mean on. For a cross-entropy that is about where a row is misclassified.
    """
    if not loss.any():
        return np.ones_like(loss)
    loss = loss / loss.max()
    return np.sqrt(np.minimum(loss * (2 * loss.sum() / np.square(loss).sum()), 1))


def _guessed(hardness: np.ndarray, seen: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The hardness, with a guess for each row that has no loss yet: its class's mean, or at first its rarity."""
    if seen.all():
        return hardness
    if seen.any():
        guess = (np.bincount(labels, hardness * seen) + 1) / (np.bincount(labels, seen) + 1)
    else:
        guess = np.bincount(labels).clip(1) ** -0.5
    return np.where(seen, hardness, guess.astype(np.float32)[labels])


def _dealt(rows: np.ndarray, keys: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sort the rows by their keys, then deal them out by the golden ratio, so that every batch gets the same mix."""
    rows = rng.permutation(rows)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    return rows[np.argsort((np.arange(len(rows)) * GOLDEN + rng.random()) % 1)]

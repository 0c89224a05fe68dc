"""Groups of rows that were about equally hard, and how large their gradients turn out to be."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lightning_bsbs.selection.rule import History

LEVELS, MIDDLE, MOST_CLASSES = 64, 40, 1000
"""Losses are told apart by their power of two. A loss of 1 has the middle level."""
LOSSES = 2.0 ** (np.arange(LEVELS) - MIDDLE + 0.5)
MEMORY = 0.7
"""The share of its evidence that a stratum keeps from one plan to the next."""
DOUBT = 0.2
"""How far a row's gradient is expected to return to the mean, until a stratum of the first pass's losses is visited."""
FEWEST_VISITS = 1 / 8
"""The least chance of a row in an epoch. It caps the weight of one that only seemed easy, which would jolt the run."""
FACTORS = np.geomspace(0.01, 1000, 200)
"""The visits of a row whose gradient is of the usual size, among which the best are looked for."""


@dataclass(frozen=True)
class Strata:
    """A row's stratum is the level of its last loss, relative to the mean at the time, or else its class.

    A row keeps its stratum, in `History.rest`, for a whole pass: moving it at its own visit would bias the draws.
    `History.kept` has the `known` losses, each row's `next` stratum, the levels that each stratum's `visits` found, and
    the `usual` share of each level among all rows now.
    """

    sizes: np.ndarray
    """Each stratum's share of the rows."""
    squares: np.ndarray
    """The mean squared gradient to expect in each."""

    @classmethod
    def of(cls, history: History) -> Self:
        """From all the losses so far. Asking twice changes nothing."""
        kept = history.kept
        if not kept:
            _begin(history)
        _take_new_losses(history)
        if kept["sorted"] != history.passes:
            history.rest[:], kept["sorted"] = kept["next"], history.passes
            kept["sizes"] = np.bincount(history.rest, minlength=len(kept["visits"])) / len(history.rest)
        visits, usual = kept["visits"], kept["usual"]
        # As for a cross-entropy, the gradient grows with the loss up to about where a row is misclassified.
        squares = (-np.expm1(-LOSSES * 2 * (usual @ LOSSES) / (usual @ LOSSES**2))) ** 2
        levels = np.arange(LEVELS) - MIDDLE + _levels(usual @ LOSSES)
        doubt = DOUBT if history.passes == 1 and not visits[:LEVELS].any() else 0
        alike = (1 - doubt) * squares[levels.clip(0, LEVELS - 1)] + doubt * usual @ squares
        guesses = np.append(alike, np.ones(len(visits) - LEVELS))
        return cls(kept["sizes"], (visits @ squares + guesses) / (visits.sum(1) + 1))

    def visits(self, share: float, most: float) -> np.ndarray:
        """How often in an epoch to draw a row of each stratum, for the least variance from this share of the rows."""
        factor = np.interp(share, self._visits(FACTORS[:, None], most) @ self.sizes, FACTORS)
        return np.ones(len(self.sizes)) if share == most else self._visits(factor, most)

    def variance(self, visits: np.ndarray) -> np.ndarray:
        """That of a step's gradient under these `visits`, as a multiple of a plain step's."""
        return (self.squares / visits) @ self.sizes / (self.squares @ self.sizes)

    def share_for(self, variance: float) -> float:
        """The least share of the rows that keeps within this `variance`, if no row comes twice in an epoch."""
        ladder = self._visits(FACTORS[:, None], 1)
        return min(1.0, float(ladder[np.argmax(self.variance(ladder) <= variance)] @ self.sizes))

    def _visits(self, factor: float | np.ndarray, most: float) -> np.ndarray:
        return (factor * np.sqrt(self.squares / (self.squares @ self.sizes))).clip(FEWEST_VISITS, most)


def _begin(history: History) -> None:
    """Sort the rows by their class, or by any starting losses."""
    last, kept, known = history.last, history.kept, ~np.isnan(history.last)
    classes = np.zeros(len(last), int) if history.labels is None else history.labels.astype(int).clip(max=MOST_CLASSES)
    kept.update(known=last.copy(), next=(LEVELS + classes).astype(np.int16), usual=np.eye(LEVELS)[MIDDLE], sorted=None)
    kept["visits"] = np.zeros((LEVELS + classes.max() + 1, LEVELS))
    if known.any():
        losses = _in_units(last[known], history)
        kept["usual"] = np.bincount(_levels(losses), minlength=LEVELS) / len(losses)
        kept["next"][known] = _levels(losses / (kept["usual"] @ LOSSES))


def _take_new_losses(history: History) -> None:
    """Count the visits since the last call, by their stratum and the level of their loss."""
    kept, last = history.kept, history.last
    if not len(rows := np.flatnonzero((last != kept["known"]) & ~np.isnan(last))):
        return
    losses = _in_units(last[rows], history)
    moves = np.bincount(history.rest[rows].astype(int) * LEVELS + _levels(losses), minlength=kept["visits"].size)
    moves = moves.reshape(-1, LEVELS)
    kept["visits"], kept["known"][rows] = MEMORY * kept["visits"] + moves, last[rows]
    usual = kept["sizes"] @ (moves / moves.sum(1, keepdims=True).clip(1))
    kept["usual"] = usual / usual.sum()
    kept["next"][rows] = _levels(losses / (kept["usual"] @ LOSSES))


def _in_units(losses: np.ndarray, history: History) -> np.ndarray:
    """The losses as multiples of the first ones' mean, so that their scale does not matter."""
    return losses / history.kept.setdefault("unit", float(losses.clip(0).mean(dtype=float)) or 1.0)


def _levels(losses: np.ndarray) -> np.ndarray:
    return (np.frexp(np.maximum(losses, LOSSES[0]))[1] - 1 + MIDDLE).clip(max=LEVELS - 1)

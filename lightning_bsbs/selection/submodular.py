"""Submodular batch selection (Joseph et al. 2019)."""

from dataclasses import dataclass
from math import ceil
from typing import ClassVar

import numpy as np

from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.selection.rule import History, Plan, Rule


@dataclass
class Submodular(Rule):
    """Fill each batch greedily with rows that are uncertain, far apart, typical and cover the hidden features.

    Each row is used once an epoch. The greedy search is stochastic: the rows left are dealt at random into
    partitions, and each pick is the best of one candidate from each. So a refresh scores its candidates only, and an
    epoch takes time linear in the rows.

    Args:
        uncertainty: The weight of the prediction's entropy.
        diversity: The weight of the distance to the nearest row already in the batch.
        typicality: The weight, subtracted, of the distance to the mean.
        coverage: The weight of the sum over features of the square root of the batch's activations.
        partitions: The number of candidates for each pick.
        refresh_steps: How many batches are filled from one set of scores.
    """

    uncertainty: float = 0.2
    diversity: float = 0.1
    typicality: float = 0.5
    coverage: float = 0.2
    partitions: int = 10
    refresh_steps: int = 5

    lag: ClassVar[int] = 0

    def __post_init__(self) -> None:
        require(self.partitions >= 1, "partitions", self.partitions, "at least 1")
        require(self.refresh_steps >= 1, "refresh_steps", self.refresh_steps, "at least 1")

    def parts(self, history: History) -> int:
        return ceil(len(history.last) / (self.refresh_steps * history.batch_size))

    def plan(self, history: History, size: int, rng: np.random.Generator) -> Plan:
        from scipy.special import entr  # slow to import, and no other rule needs it

        if history.probe is None:
            raise UsageError("Submodular selection needs an ImbalancedClassifier and an ImbalancedDataModule.")
        used = history.rest
        if history.part == 0:
            used[:] = 0
        left = np.flatnonzero(used == 0)
        choices = min(self.partitions, len(left) // size)
        candidates = rng.choice(left, choices * size, replace=False)
        probabilities, features = history.probe(candidates)
        own = self.uncertainty * entr(probabilities).sum(1)
        own -= self.typicality * np.linalg.norm(features - features.mean(0), axis=1)
        offers = np.arange(len(candidates)).reshape(size, choices)
        whole = size - size % history.batch_size
        batches = offers[:whole].reshape(-1, history.batch_size, choices), offers[None, whole:]
        rows = np.concatenate([candidates[self.fill(alike, own, features)].ravel() for alike in batches if alike.size])
        used[rows] = 1
        return Plan(rows)

    def fill(self, offers: np.ndarray, own: np.ndarray, features: np.ndarray) -> np.ndarray:
        """From each line of `[batches, lines, choices]` offers, the row that adds most to its batch so far.

        `own` is a row's lone worth.
        """
        offers = offers.swapaxes(0, 1)
        lines, batches, choices = offers.shape
        offered = features.take(offers, axis=0)
        active, worth = np.maximum(offered, 0), own.take(offers)
        squares = np.einsum("...i,...i->...", offered, offered)[..., None]
        # The product of a row's `left` and another's `right` is their squared distance.
        left = np.concatenate([offered, squares, np.ones_like(squares)], -1)
        right = np.concatenate([-2 * offered, np.ones_like(squares), squares], -1).reshape(lines, batches * choices, -1)
        picks, firsts = np.empty((lines, batches), np.int64), choices * np.arange(batches)
        picked, covered = np.empty((batches, left.shape[-1], lines), left.dtype), np.zeros_like(active[0, :, :1])
        coverage = np.full(offered.shape[-1], self.coverage, left.dtype)
        for line in range(lines):
            totals = covered + active[line]
            gain = worth[line] + np.sqrt(totals) @ coverage
            if line:
                gain += self.diversity * np.sqrt(np.abs((left[line] @ picked[..., :line]).min(-1)))
            best = picks[line] = firsts + gain.argmax(1)
            picked[..., line] = right[line].take(best, axis=0)
            covered = totals.reshape(batches * choices, 1, -1).take(best, axis=0)
        return np.take_along_axis(offers.reshape(lines, -1), picks, 1).T

"""The usual rivals of BSBS that need only losses or labels."""

from dataclasses import dataclass

import numpy as np

from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.selection.rule import History, Plan, Rule

HARD, EASY = 1, 2


@dataclass
class OnlineBatchSelection(Rule):
    """Draw rows with a chance that falls exponentially with the rank of their loss (Loshchilov and Hutter 2015).

    Args:
        pressure: How many times likelier the hardest row is than the easiest, at the start.
        final_pressure: The pressure at the end of a run of known length.
        refreshes: How often the ranks are refreshed in an epoch.
    """

    pressure: float = 100.0
    final_pressure: float = 1.0
    refreshes: int = 8

    def __post_init__(self) -> None:
        for name in ("pressure", "final_pressure", "refreshes"):
            require(getattr(self, name) >= 1, name, getattr(self, name), "at least 1")

    def parts(self, history: History) -> int:
        return self.refreshes if history.epoch else 1

    def plan(self, history: History, size: int, rng: np.random.Generator) -> Plan:
        n = len(history.last)
        shuffled = rng.permutation(n)
        if history.epoch == 0:
            return Plan(shuffled)
        progress = min(history.epoch / history.epochs, 1) if history.epochs else 0
        pressure = self.pressure * (self.final_pressure / self.pressure) ** progress
        hardest_first = shuffled[np.argsort(-_known(history.last)[shuffled])]
        chance = np.exp(-np.arange(n) * np.log(pressure) / n)
        return Plan(rng.choice(hardest_first, size, p=chance / chance.sum()))


@dataclass
class InfoBatch(Rule):
    """Skip some of the rows whose loss is below the mean, and weight up the others of them (Qin et al. 2024).

    Its rounds are shorter than the data, and epochs have a fixed length. So its rounds run on across the ends of
    epochs, and rows trained compare directly with those of other rules.

    Args:
        drop: The chance that a row below the mean loss is skipped.
        full_from: The share of a run of known length after which all rows are used.
    """

    drop: float = 0.5
    full_from: float = 0.875

    def __post_init__(self) -> None:
        require(0 <= self.drop < 1, "drop", self.drop, "at least 0 and below 1")

    def parts(self, history: History) -> int:
        return 2 if self._prunes(history) else 1

    def plan(self, history: History, size: int, rng: np.random.Generator) -> Plan:
        if not self._prunes(history):
            return Plan(rng.permutation(size))
        losses = _known(history.last)
        chance = np.where(losses < losses.mean(), 1 - self.drop, 1.0)
        waiting = history.rest  # a round's rows wait there for their turn, so that none is drawn twice within it
        rows, easy = np.empty(0, np.int64), np.empty(0, bool)
        while len(rows) < size:
            if not waiting.any():
                kept = rng.random(len(chance)) < chance
                waiting[kept] = np.where(chance[kept] < 1, EASY, HARD)
            turn = rng.permutation(np.flatnonzero(waiting))[: size - len(rows)]
            rows, easy = np.append(rows, turn), np.append(easy, waiting[turn] == EASY)
            waiting[turn] = 0
        return Plan(rows, np.where(easy, 1 / (1 - self.drop), 1.0))

    def _prunes(self, history: History) -> bool:
        return 0 < history.epoch < self.full_from * (history.epochs or np.inf)


@dataclass
class ClassBalanced(Rule):
    """Draw every class equally often, with replacement, as `WeightedRandomSampler` is used to."""

    def class_mix(self, counts: np.ndarray) -> np.ndarray:
        return (counts > 0).astype(float)

    def plan(self, history: History, size: int, rng: np.random.Generator) -> Plan:
        if history.labels is None:
            raise UsageError("ClassBalanced needs each row's class. Use BSBSSampler(dataset, labels=labels).")
        chance = 1 / np.bincount(history.labels)[history.labels]
        return Plan(rng.choice(len(chance), size, p=chance / chance.sum()))


def _known(losses: np.ndarray) -> np.ndarray:
    """The losses, with the mean of them for a row that has none yet."""
    unseen = np.isnan(losses)
    return np.where(unseen, 0 if unseen.all() else losses[~unseen].mean(), losses)

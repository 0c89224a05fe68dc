"""Spaced repetition: the self-tuning rule."""

from dataclasses import dataclass

import numpy as np

from lightning_bsbs.selection.rule import History, Plan, Rule
from lightning_bsbs.selection.strata import Strata

PARTS = 8
"""The plans in an epoch."""
TOLERANCE = 1.03
"""The variance of a smaller batch's gradient, as a multiple of a full plain one's. At 1.15, fine-tuning suffers."""
SHARES = np.array([3 / 16, 1 / 4, 5 / 16, 3 / 8, 1 / 2, 5 / 8, 3 / 4, 1])
"""The sizes that a batch can shrink to. They are few, since compiled networks and cuDNN prepare for each."""
MOST_VISITS = 2
"""How often a hard row may come in an epoch whose batches cannot shrink. Otherwise once: more would overfit sooner."""


@dataclass
class SpacedRepetition(Rule):
    """Train on hard rows in every epoch, and on easy rows less often, with the inverse of their chance as their weight.

    The run keeps its steps. Each has as few rows as give an unbiased gradient that is about as steady as a plain one.

    Args:
        boost: Save time with smaller batches. Without it, batches keep their size, and hard rows fill the room.
    """

    boost: bool = True

    def parts(self, history: History) -> int:
        return PARTS

    def batch_share(self, history: History) -> float | None:
        return float(SHARES[SHARES.searchsorted(Strata.of(history).share_for(TOLERANCE))]) if self.boost else None

    def plan(self, history: History, size: int, rng: np.random.Generator) -> Plan:
        strata, share = Strata.of(history), history.batch_share
        visits = strata.visits(share or 1, most=1 if share else MOST_VISITS)
        rates = (visits / (strata.sizes @ visits)).astype(np.float32)[history.rest]
        # Each row has a way to go, at its stratum's rate. The first to arrive are taken, and start anew.
        ways = history.smooth
        if history.kept.get("dealt") != history.passes:
            ways[:] = rng.random(len(ways))  # evenly mixed batches would be steadier than plain ones, and overfit
            history.kept["dealt"] = history.passes
        arrivals = ways / rates
        rows = np.argpartition(arrivals, size - 1)[:size]
        rows = rows[np.argsort(arrivals[rows], kind="stable")]
        ways -= arrivals[rows[-1]] * rates
        ways[rows] += 1
        worth = float(1 / strata.variance(visits) / (strata.sizes @ visits))
        return Plan(rows, 1 / rates[rows], figures={"worth": worth, "batch_share": share or 1})

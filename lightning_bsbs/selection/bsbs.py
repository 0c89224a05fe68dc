"""Batch selection with biased sampling (Ioannou et al.), in the paper's terms."""

from dataclasses import dataclass

import numpy as np

from lightning_bsbs.errors import require
from lightning_bsbs.selection.rule import History, Plan, Rule

OPEN_ENDED_EPOCHS = 10
"""The run length that a share in `reenter_after` refers to when the real one is unknown."""


@dataclass
class BSBS(Rule):
    """After each epoch the easiest rows sit out and the hardest are seen twice.

    Args:
        k: The share of rows that sit out, and that are seen twice.
        momentum: The weight of the past in the moving average that ranks hard rows.
        reenter_after: A row comes back once it has been out for more than this many epochs. A value below 1 is a
            share of the run's epochs. None leaves rows out for as long as their stale loss says.
    """

    k: float = 0.2
    momentum: float = 0.7
    reenter_after: int | float | None = 2

    def __post_init__(self) -> None:
        require(0 <= self.k <= 0.5, "k", self.k, "a share of the rows from 0 to 0.5")
        require(0 <= self.momentum < 1, "momentum", self.momentum, "at least 0 and below 1")
        require((self.reenter_after or 0) >= 0, "reenter_after", self.reenter_after, "None, or at least 0")

    def plan(self, history: History, size: int, rng: np.random.Generator) -> Plan:
        bl, ema, st = history.last, history.smooth, history.rest
        seen = ~np.isnan(bl)
        count = int(self.k * np.count_nonzero(seen) + 1e-6)
        order = rng.permutation(size)
        if count == 0:
            return Plan(order, figures={"reentered": 0})

        np.copyto(ema, self.momentum * ema + (1 - self.momentum) * bl, where=seen)

        stale = np.flatnonzero(st > self._patience(history.epochs))
        if len(stale):
            bl[stale] = np.nanmean(bl, dtype=np.float64)
            st[stale] = 0

        ll = lowest(bl, count, rng)
        hl = lowest(np.where(seen, -ema, bl), count, rng)

        out = np.zeros(size, bool)
        out[ll] = True
        extra = out.take(order)
        stand_in = np.empty(size, np.int32)
        stand_in[ll] = hl  # each hard row takes an easy row's place in the shuffle
        places = np.flatnonzero(extra)
        order[places] = stand_in.take(order.take(places))

        out[hl] = False
        st += st < np.iinfo(st.dtype).max
        st *= out
        return Plan(order, extra=extra, figures={"reentered": int(np.count_nonzero(~out[stale]))})

    def _patience(self, epochs: int | None) -> int:
        if self.reenter_after is None:
            return np.iinfo(np.int16).max
        if self.reenter_after < 1:
            return int(self.reenter_after * (epochs or OPEN_ENDED_EPOCHS) + 1e-6)
        return int(self.reenter_after)


def lowest(values: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The places of the `count` lowest values, in linear time, never a NaN's.

    Ties break at random: many losses are exactly 0, and files are often sorted by class.
    """
    cut = np.partition(values, count - 1)[count - 1]
    below = np.flatnonzero(values < cut)
    tied = rng.choice(np.flatnonzero(values == cut), count - len(below), replace=False, shuffle=False)
    return np.concatenate([below, tied])

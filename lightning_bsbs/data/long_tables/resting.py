"""Letting the easy rows of the commonest class rest. The others stand for them, so that nothing is biased."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from lightning_bsbs.data.rows import Rows

FROM_ROWS = 100_000
"""The fewest rows of the commonest class at which some rest. With fewer, there is little time to save."""
FEWEST_KEPT, USUALLY_KEPT, TO_A_RARE_ROW = 30_000, 100_000, 10
PILOT_ROWS = 15_000
FLOOR = 0.3
"""What is added to each row's relative hardness. It caps the weight of a row that is wrongly taken for easy."""


@dataclass(frozen=True)
class Pilot:
    """A cheap model of how hard each row of the `common` class is. It sets chances only, never a feature or a label."""

    common: int
    trees: Any

    @classmethod
    def fit(cls, part: Rows, seed: int) -> Self | None:
        """A pilot fitted on these rows, or None where resting would not pay."""
        rows = np.random.default_rng(seed).permutation(part.order)
        other = part.y[rows] != (common := int(np.bincount(part.y[rows]).argmax()))
        if not (part.in_memory and part.width and _kept(other)):
            return None
        from sklearn.ensemble import HistGradientBoostingClassifier

        rows = np.concatenate([rows[other][:PILOT_ROWS], rows[~other][:PILOT_ROWS]])
        trees = HistGradientBoostingClassifier(
            learning_rate=0.3, max_iter=25, l2_regularization=5, max_bins=63, early_stopping=False, random_state=0
        )
        with threadpool_limits(1):  # so that every machine adds up in the same order
            return cls(common, trees.fit(part.matrix[rows], part.y[rows] != common))

    def stands_for(self, part: Rows, seed: int) -> np.ndarray:
        """For each of the source's rows, how many it now stands for: 0 if it rests, and 1 outside the part."""
        factors, other = np.ones(len(part.y)), part.y[part.order] != self.common
        if not (kept := _kept(other)):
            return factors
        rows, weights = part.order[~other], part.truth().weights[~other]
        batches = np.array_split(rows, 1 + len(rows) * part.matrix.shape[1] // 2**22)
        hardness = np.concatenate([self.trees.predict_proba(part.matrix[batch])[:, 1] for batch in batches])
        chances = _chances((hardness / hardness.mean() + FLOOR) * weights, kept)
        # At even steps along the rows in order of their chance, which is steadier than a coin for each.
        order = np.argsort(chances, kind="stable")
        drawn = np.zeros(len(rows), bool)
        drawn[order] = np.diff(np.floor(chances[order].cumsum() + np.random.default_rng(seed).random()), prepend=0) > 0
        factors[rows] = drawn / chances * weights.sum() / (weights @ (drawn / chances))
        return factors

    def thinned(self, part: Rows, seed: int) -> Rows:
        """The part without its resting rows."""
        factors = self.stands_for(part, seed)
        return replace(part.only(part.order[factors[part.order] > 0]), table=part.table.standing_for(factors))


def _kept(other: np.ndarray) -> int:
    """How many of the common rows to keep, given which rows are `other`. 0 where that would not halve their number."""
    rare, common = int(other.sum()), int((~other).sum())
    kept = int(np.clip(TO_A_RARE_ROW * rare, FEWEST_KEPT, max(USUALLY_KEPT, 3 * rare)))
    return kept if rare and common >= max(FROM_ROWS, 2 * kept) else 0


def _chances(sizes: np.ndarray, total: int) -> np.ndarray:
    """Chances in proportion to the sizes, each at most 1, which add up to about the total."""
    chances = sizes * (total / sizes.sum())
    for _ in range(5):
        sure = chances >= 1
        chances = np.where(sure, 1, chances * (total - sure.sum()) / chances[~sure].sum())
    return chances.clip(max=1)

"""Keeping the families of history columns that help."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from lightning_bsbs.data.long_tables.reservoir import HISTORY_COLUMNS
from lightning_bsbs.data.splitting import Split
from lightning_bsbs.data.trial import balanced_rows, plain_features
from lightning_bsbs.history.plan import HistoryPlan
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.table import Table
from lightning_bsbs.support.processes import on_rank_zero
from lightning_bsbs.target.stratify import hold_out

MOST_ROWS, MOST_CELLS, FEWEST_RARE_ROWS = 40_000, 5_000_000, 20
JUDGING = 0.35
"""The share of the training rows on which the families are judged."""
EVIDENCE = 1.0
"""The standard errors by which a family, and the history as a whole, have to lower the log loss."""


def with_helpful_history(table: Table, split: Split, options: DataOptions, stored: HistoryPlan | None) -> Table:
    """The table with those of its history columns that help on the training rows, or that a `stored` plan has."""
    assert table.history is not None
    y = np.full(len(table), -1)
    y[split.trains] = split.y[split.trains]
    families = list(stored.families) if stored else on_rank_zero(lambda: _helpful(table, y, options))
    tried = len(table.history.plan.families)
    note = f"Of {tried} families of history columns, {len(families)} help on held-out rows and are kept."
    return replace(table, history=table.history.keeping(families), notes=(*table.notes, *[note] * (not stored)))


def _helpful(table: Table, y: np.ndarray, options: DataOptions) -> list[str]:
    """The families without which small boosted trees do worse on later rows, or on other groups. The best come first.

    Args:
        y: Each row's class, or -1 for a row that is not to be looked at.
    """
    assert table.history is not None
    plan = table.history.plan
    rows = balanced_rows(y, min(MOST_ROWS, MOST_CELLS // len(plan.statistics)))
    trial = _Trial.of(table, rows, y[rows] != np.bincount(y[rows]).argmax())
    if np.bincount(2 * trial.judging + trial.rare, minlength=4).min() < FEWEST_RARE_ROWS:
        return _within_limit(list(plan.families), plan)  # too few rows to tell
    own = plain_features(table, rows, options, without=table.no_features)
    x = np.column_stack([table.history.values[:, rows].T, own])
    ends = accumulate(map(len, plan.families.values()), initial=0)
    places = {name: np.arange(start, end) for name, (start, end) in zip(plan.families, pairwise(ends), strict=True)}

    losses, judged, worth = trial.fit(x), x[trial.judging], {}
    intact, others = losses(judged), np.random.default_rng(0).permutation(len(judged))
    for name, columns in places.items():
        shuffled = judged.copy()
        shuffled[:, columns] = judged[others[:, None], columns]
        if trial.is_clear(rise := losses(shuffled) - intact):
            worth[name] = rise.mean()
    kept = _within_limit(sorted(worth, key=lambda name: -worth[name]), plan)
    # Trees lean on columns that mislead them too, so the history also has to beat a model without any.
    return kept if not own.shape[1] or trial.is_clear(trial.fit(own)(own[trial.judging]) - intact) else []


@dataclass(frozen=True)
class _Trial:
    """Some rows, of which the latest, or some of the groups, judge what trees learn from the others."""

    rare: np.ndarray
    judging: np.ndarray
    units: np.ndarray
    """For each judging row its group, within which errors go together."""

    @classmethod
    def of(cls, table: Table, rows: np.ndarray, rare: np.ndarray) -> Self:
        groups = rows if table.groups is None or table.times is not None else table.groups[rows]
        if table.times is None:
            judging = hold_out(rare.astype(int), groups, JUDGING, 0)
        else:
            judging = table.times[rows] >= np.sort(table.times[rows])[int(len(rows) * (1 - JUDGING))]
        return cls(rare, judging, pd.factorize(groups[judging])[0])

    def fit(self, x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Fit the trees, and return what gives the judging rows' log losses from their features."""
        from sklearn.ensemble import HistGradientBoostingClassifier

        trees = HistGradientBoostingClassifier(
            learning_rate=0.15,
            max_iter=50,
            max_leaf_nodes=16,
            max_features=min(1.0, max(0.3, 20 / x.shape[1])),
            max_bins=63,
            l2_regularization=5,
            early_stopping=True,
            n_iter_no_change=3,
            random_state=0,
        )
        learning = x[~self.judging]
        learning[:, np.isnan(learning).all(0)] = 0
        with threadpool_limits(1):  # so that every machine adds up in the same order
            trees.fit(learning, self.rare[~self.judging], X_val=x[self.judging], y_val=self.rare[self.judging])
        classes = self.rare[self.judging].astype(int)
        return lambda x: -np.log(trees.predict_proba(x)[np.arange(len(x)), classes].clip(1e-4))

    def is_clear(self, rise: np.ndarray) -> bool:
        """Whether the judging rows' losses have risen by more than chance would make them."""
        sums = np.bincount(self.units, rise)
        return bool(sums.mean() > EVIDENCE * sums.std() / len(sums) ** 0.5)


def _within_limit(ranked: list[str], plan: HistoryPlan) -> list[str]:
    sizes = accumulate(len(plan.families[name]) for name in ranked)
    return [name for name, columns in zip(ranked, sizes, strict=True) if columns <= HISTORY_COLUMNS]

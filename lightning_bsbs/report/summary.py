"""The scores that end `fit` and `test`, with their intervals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs.model.metrics import HEADLINE, Outcome, of_decisions, ranked_classes, score

FEWEST_RESAMPLES, RESAMPLES = 40, 200
MOST_RANKED = 20_000_000
"""Rows times classes, over all resamples. Where even the fewest exceed this, only the decisions get intervals."""


def summary(outcome: Outcome, names: Sequence[Any]) -> pd.DataFrame:
    """The headline scores and the positive class's: the `model`'s, from `low` to `high`, and the `majority`'s."""
    own = ("precision", "recall") if outcome.positive in outcome.y else ()
    shown = [*HEADLINE, "cost", *(f"{metric}/{names[outcome.positive]}" for metric in own)]
    scores, baseline, spans = score(outcome, names), score(majority(outcome), names), intervals(outcome, names)
    rows = {name: (scores[name], *spans.get(name, [np.nan] * 2), baseline[name]) for name in shown if name in scores}
    return pd.DataFrame.from_dict(rows, "index", columns=["model", "low", "high", "majority"])


def decimals(value: float) -> str:
    """The scores of very rare classes would all read 0.001 with three."""
    return f"{value:.5f}" if 0 < value < 0.01 else f"{value:.3f}"


def majority(outcome: Outcome) -> Outcome:
    """A model that knows the class shares and nothing else."""
    shares = outcome.truth.mix(outcome.log_probs.shape[1])
    log_probs = np.tile(np.log(shares.clip(1e-12)), (len(outcome.y), 1))
    return replace(outcome, log_probs=log_probs, predictions=np.full(len(outcome.y), shares.argmax()))


def intervals(outcome: Outcome, names: Sequence[Any] = ()) -> dict[str, tuple[float, float]]:
    """95% bootstrap intervals, over groups where there are groups.

    On many rows, each resample is smaller than the data, and its deviation is scaled down by the root of the ratio.
    """
    rows = len(outcome.y)
    unit = np.arange(rows) if outcome.truth.groups is None else np.unique(outcome.truth.groups, return_inverse=True)[1]
    order, sizes = np.argsort(unit, kind="stable"), np.bincount(unit)
    starts, counts = np.cumsum(sizes) - sizes, np.bincount(outcome.y)
    share = min(1, max(5000 / rows, 50 / counts[counts > 0].min(), 200 / len(sizes)))
    count, rng = round(share * len(sizes)), np.random.default_rng(0)
    affordable = int(MOST_RANKED / (share * rows * len(ranked_classes(outcome))))
    draws, measure = [], score if affordable >= FEWEST_RESAMPLES else of_decisions
    for _ in range(np.clip(affordable, FEWEST_RESAMPLES, RESAMPLES)):
        picked = rng.integers(len(sizes), size=count)
        lengths = sizes[picked]
        places = np.arange(lengths.sum()) + np.repeat(starts[picked] - np.cumsum(lengths) + lengths, lengths)
        drawn = outcome.take(order[places])
        if outcome.positive in drawn.y or outcome.positive not in outcome.y:  # else its recall would count as 0
            draws.append(measure(drawn, names))
    spans, scores = {}, measure(outcome, names)
    for name, value in scores.items():
        if values := [draw[name] for draw in draws if name in draw]:
            ends = np.percentile(values, [2.5, 97.5], method="weibull")  # the usual method covers less, on few draws
            low, high = (value + (ends - value) * np.sqrt(count / len(sizes))).clip(0)
            spans[name] = float(low), float(high)
    for rate, counted in (("precision", outcome.predictions), ("recall", outcome.y)) if names else ():
        name, count = f"{rate}/{names[outcome.positive]}", int((counted == outcome.positive).sum())
        if count and name in scores:
            limits = [*spans.get(name, ()), *_wilson(scores[name], count)]
            spans[name] = min(limits), max(limits)
    return spans


def _wilson(rate: float, rows: int) -> tuple[float, float]:
    """A 95% interval. A bootstrap of a few rows that all went one way would claim certainty."""
    spread = 1.96 * (rate * (1 - rate) * rows + 0.96) ** 0.5
    return max(0, (rate * rows + 1.92 - spread) / (rows + 3.84)), min(1, (rate * rows + 1.92 + spread) / (rows + 3.84))

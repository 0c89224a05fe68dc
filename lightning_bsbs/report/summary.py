"""The scores that end `fit` and `test`, with their intervals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.metrics import HEADLINE, Outcome, of_decisions, ranked_classes, score

FEWEST_RESAMPLES, RESAMPLES = 40, 200
MOST_RANKED = 20_000_000
"""The most rows times classes to rank in all resamples. If even the fewest exceed it, only decisions get intervals."""


def summary(outcome: Outcome, names: Sequence[Any], tuned_for: Aim | None = None) -> pd.DataFrame:
    """The headline scores and the positive class's: the `model`'s, from `low` to `high`, and the `majority`'s.

    `tuned_for` is the aim, if the decision rule was tuned on these very rows.
    """
    own = ("precision", "recall") if outcome.positive in outcome.y else ()
    shown = [*HEADLINE, "cost", *(f"{metric}/{names[outcome.positive]}" for metric in own)]
    scores, baseline = score(outcome, names), score(majority(outcome), names)
    spans = intervals(outcome, names, tuned_for)
    rows = {name: (scores[name], *spans.get(name, [np.nan] * 2), baseline[name]) for name in shown if name in scores}
    return pd.DataFrame.from_dict(rows, "index", columns=["model", "low", "high", "majority"])


def decimals(value: float) -> str:
    """A score as text, with three decimals, or five for the tiny scores of very rare classes."""
    return f"{value:.5f}" if 0 < value < 0.01 else f"{value:.3f}"


def majority(outcome: Outcome) -> Outcome:
    """The outcome of a model that knows the class shares and nothing else."""
    shares = outcome.truth.mix(outcome.log_probs.shape[1])
    log_probs = np.tile(np.log(shares.clip(1e-12)), (len(outcome.y), 1))
    return replace(outcome, log_probs=log_probs, predictions=np.full(len(outcome.y), shares.argmax()))


def intervals(
    outcome: Outcome, names: Sequence[Any] = (), tuned_for: Aim | None = None
) -> dict[str, tuple[float, float]]:
    """95% bootstrap intervals, over groups where there are groups.

    Where the decision rule was tuned on these rows, for the aim `tuned_for`, the rule is as uncertain as the rows are.
    So it is tuned again in each resample, and an interval spans both those scores and the ones of the given decisions.
    Neither would do alone: a rule that is tuned for a recall of 0.9 gets just that in every resample.
    """
    bootstrap = Bootstrap(outcome)
    affordable = int(MOST_RANKED / (bootstrap.share * len(outcome.y) * len(ranked_classes(outcome))))
    measure = score if affordable >= FEWEST_RESAMPLES else of_decisions
    given, retuned = [], []
    for rows in bootstrap.resamples(int(np.clip(affordable, FEWEST_RESAMPLES, RESAMPLES))):
        given.append(measure(drawn := outcome.take(rows), names))
        if tuned_for and tuned_for.needs_tuning and measure is score:
            rule = tuned_for.tune(drawn.log_probs, drawn.truth, drawn.positive)
            predictions = tuned_for.decide(drawn.log_probs, rule, drawn.positive, drawn.costs)
            retuned.append(of_decisions(replace(drawn, predictions=predictions), names))
    spans, scores = {}, measure(outcome, names)
    for name, value in scores.items():
        kinds = ([draw[name] for draw in draws if name in draw] for draws in (given, retuned))
        if ends := [max(0, end) for values in kinds if values for end in bootstrap.interval(value, values)]:
            spans[name] = min(ends), max(ends)
    for rate, counted in (("precision", outcome.predictions), ("recall", outcome.y)) if names else ():
        name, count = f"{rate}/{names[outcome.positive]}", int((counted == outcome.positive).sum())
        if count and name in scores:
            limits = [*spans.get(name, ()), *wilson(scores[name], count)]
            spans[name] = min(limits), max(limits)
    return spans


def differences(
    one: Outcome, other: Outcome, names: Sequence[Any], measure: Callable[..., dict[str, float]] | None = None
) -> dict[str, tuple[float, float]]:
    """For each metric of the `measure`, the 95% interval of one outcome's less another's, on the same rows.

    By default it measures all metrics.
    """
    measure = measure or type(one).score

    def on(rows: np.ndarray) -> dict[str, float]:
        ours, theirs = (measure(own.take(rows), names) for own in (one, other))
        return {name: value - theirs.get(name, np.nan) for name, value in ours.items()}

    bootstrap = Bootstrap(one)
    resampled = pd.DataFrame(map(on, bootstrap.resamples(RESAMPLES)))
    found = pd.Series(on(np.arange(len(one.y)))).dropna()
    return {name: bootstrap.interval(value, resampled[name].dropna()) for name, value in found.items()}


class Bootstrap:
    """Resamples of an outcome's rows, or of its groups where it has them.

    On many rows, each resample is only a `share` of the data, and its deviation is scaled down by the root of that.
    """

    def __init__(self, outcome: Outcome) -> None:
        rows, groups, counts = len(outcome.y), outcome.truth.groups, np.bincount(outcome.y)
        unit = np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
        self.order, self.sizes = np.argsort(unit, kind="stable"), np.bincount(unit)
        self.share = min(1, max(5000 / rows, 50 / counts[counts > 0].min(), 200 / len(self.sizes)))
        self.positive = outcome.y == outcome.positive

    def resamples(self, count: int) -> Iterator[np.ndarray]:
        """The rows of each resample. One without the class of interest is left out, as its recall would count as 0."""
        sizes, rng, needed = self.sizes, np.random.default_rng(0), self.positive.any()
        starts = np.cumsum(sizes) - sizes
        for _ in range(count):
            picked = rng.integers(len(sizes), size=round(self.share * len(sizes)))
            lengths = sizes[picked]
            places = np.arange(lengths.sum()) + np.repeat(starts[picked] - np.cumsum(lengths) + lengths, lengths)
            rows = self.order[places]
            if not needed or self.positive[rows].any():
                yield rows

    def interval(self, value: float, resampled: Sequence[float]) -> tuple[float, float]:
        """The 95% interval of a score, from its `value` on all rows and those in the resamples."""
        ends = np.percentile(resampled, [2.5, 97.5], method="weibull")  # the usual method covers less, on few draws
        low, high = value + (ends - value) * np.sqrt(self.share)
        return float(low), float(high)


def wilson(rate: float, rows: int) -> tuple[float, float]:
    """Wilson's 95% interval of a rate. A bootstrap of a few rows that all went one way would claim certainty."""
    spread = 1.96 * (rate * (1 - rate) * rows + 0.96) ** 0.5
    return max(0, (rate * rows + 1.92 - spread) / (rows + 3.84)), min(1, (rate * rows + 1.92 + spread) / (rows + 3.84))

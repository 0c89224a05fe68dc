"""The self-tuning rule against tuned plain training: `python -m benchmarks.convergence [TASK ...]`."""

import sys
from itertools import pairwise
from math import log2
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import budgeted, tasks
from benchmarks.store import markdown, verdict

STARTS = {
    "rare_digit": (2, 0.01),
    "long_tail": (4, 0.01),
    "fraud": (4, 0.0025),
    "text": (2, 0.0008),
    "photos": (2, 0.0001),
    "trust": (4, 0.005),
    "reviews": (8, 0.005),
    "solar_cells": (16, 0.005),
}
"""Where the searches start: for the passes at which plain training levels off, and for its rate there."""
OURS, SEEDS, PICKING_SEEDS = "self-tuning", (0, 1, 2, 3, 4), 2
VALIDATION, TEST, LOG_LOSS, ROWS, WORTH = range(5)


class Runs(NamedTuple):
    rate: float
    seeds: np.ndarray

    def mean(self, column=TEST):
        return self.seeds[:, column].mean()

    def __str__(self):
        return f"{self.mean():.2f} ± {self.seeds[:, TEST].std(ddof=1):.2f}"


def at_rate(name, rule, passes, rate, **options):
    return Runs(rate, budgeted.run(name, rule, passes, rate, SEEDS, **options))


def peak(value, start):
    """The nearest integer to `start` at which `value` is no lower than on either side."""
    while (best := max((start, start - 1, start + 1), key=value)) != start:
        start = best
    return start


def tuned(name, rule, passes):
    """The runs at the rate whose validation score beats those of half and of twice that rate."""
    usual, rate = STARTS[name]
    picking = SEEDS if name in tasks.WIDTHS else SEEDS[:PICKING_SEEDS]  # an MLP's other seeds cost next to nothing

    def score(power):
        return budgeted.run(name, rule, passes, rate * 2**power, picking)[:, VALIDATION].mean()

    return at_rate(name, rule, passes, rate * 2 ** peak(score, round(log2(usual / passes) / 2)))


def plateau(scores):
    """The smallest budget past which doubling gains under 0.3 points."""
    return max((high for low, high in pairwise(scores) if scores[high] - scores[low] >= 0.3), default=min(scores))


def levels_off(name):
    """The passes at which plain training does. The budgets double until one gains no more."""
    passes = STARTS[name][0] / 4
    scores = {own: tuned(name, "plain", own).mean() for own in (passes, 2 * passes, 4 * passes, 8 * passes)}
    while (passes := plateau(scores)) == max(scores):
        scores[2 * passes] = tuned(name, "plain", 2 * passes).mean()
    return passes


def saving(name, passes):
    """The rule's shortest run within 0.2 points of plain training, and two rivals that get as few rows."""
    plain = tuned(name, "plain", passes)

    def ours(times):
        return at_rate(name, OURS, times * passes, plain.rate)

    def reaches(times):
        return ours(times).mean() >= plain.mean() - 0.2

    length = next(filter(reaches, (0.75, 1) if reaches(1) else (1.5, 2)), None)
    rows, worth = (ours(length or 1).mean(column) for column in (ROWS, WORTH))
    batch = round(tasks.batch_size(name) * rows / passes / (length or 1))
    return {
        "plain's passes": f"{passes:g}",
        "its score": plain,
        "self-tuning": ours(length or 1),
        "fewer rows": f"{passes / rows:.1f}x" if length else f"not reached, at {passes / rows:.1f}x",
        "its estimate": f"{worth:.1f}",
        "plain, as few rows": at_rate(name, "plain", rows, plain.rate, batch=batch),
        "InfoBatch, as few rows": tuned(name, "InfoBatch", rows),
    }


def differences(name, passes):
    """The rule less plain training with the same steps and rate: in score, and in percent of the log loss."""
    found = {}
    for flip in (0.0, 0.1):
        for times in (0.25, 1, 4):
            rate = tuned(name, "plain", min(times, 2) * passes).rate
            plain, ours = (at_rate(name, rule, times * passes, rate, flip=flip) for rule in ("plain", OURS))
            gaps, loss = pd.Series((ours.seeds - plain.seeds)[:, TEST]), ours.mean(LOG_LOSS) / plain.mean(LOG_LOSS) - 1
            text = f"{gaps.mean():+.1f} ± {gaps.std():.1f}, {loss:+.0%}"
            found[f"{times:g}x{', flips' * bool(flip)}"] = (
                f"**{text}**" if verdict(gaps) == "loss" or loss > 0.05 else text
            )
    return found


if __name__ == "__main__":
    for table in (saving, differences):
        rows = {name: table(name, levels_off(name)) for name in sys.argv[1:] or STARTS}
        print(markdown(pd.DataFrame(rows).T.rename_axis("task")), flush=True)

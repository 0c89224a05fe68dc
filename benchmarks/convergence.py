"""Rows to tuned plain training's score, for each selection rule: `python -m benchmarks.convergence [TASK ...]`."""

import sys
from itertools import pairwise
from math import log2
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks import budgeted
from benchmarks.store import FIGURES, markdown
from lightning_bsbs.report.figures import drawing


class Setting(NamedTuple):
    title: str
    budgets: tuple[float, ...]
    """Plain training's, in passes. The last is the long one."""
    rate: float
    """Where the search for a rate starts, at four passes."""


SETTINGS = {
    "rare_digit": Setting("MNIST, one rare digit", (1, 2, 4, 8, 16), 0.01),
    "long_tail": Setting("long-tailed MNIST", (1, 2, 4, 8, 16), 0.01),
    "fraud": Setting("card fraud", (1, 2, 4, 8, 16), 0.0025),
    "text": Setting("hate speech", (0.5, 1, 2, 4), 0.0004),
    "photos": Setting("trashnet", (2, 4, 8, 16), 0.0001),
}
OURS, RIVALS = "self-tuning", ("InfoBatch", "online batch selection")
SAVINGS = (1, 1.5, 2, 3, 4, 6, 8)
PICKING_SEEDS, OTHER_SEEDS = (0, 1), (2, 3, 4)
VALIDATION, TEST, LOG_LOSS = range(3)


class Tuned(NamedTuple):
    rate: float
    seeds: np.ndarray
    """`[seeds, (validation score, test score, test log loss)]`."""

    @property
    def score(self):
        return self.seeds[:, TEST].mean()

    def __str__(self):
        return f"{self.score:.2f} ± {self.seeds[:, TEST].std(ddof=1):.2f}"


def peak(value, start):
    """The nearest integer to `start` at which `value` is no lower than on either side."""
    while (best := max((start, start - 1, start + 1), key=value)) != start:
        start = best
    return start


def tuned(name, rule, passes, flip=0.0):
    """The runs at the rate whose validation score beats those of half and of twice that rate."""

    def run(power, seeds):
        return budgeted.run(name, rule, passes, SETTINGS[name].rate * 2**power, seeds, flip)

    power = peak(lambda power: run(power, PICKING_SEEDS)[:, VALIDATION].mean(), round(log2(4 / passes) / 2))
    seeds = np.concatenate([run(power, PICKING_SEEDS), run(power, OTHER_SEEDS)])
    return Tuned(SETTINGS[name].rate * 2**power, seeds)


def plateau(scores):
    """The smallest budget past which doubling gains under 0.3 points."""
    return max((high for low, high in pairwise(scores) if scores[high] - scores[low] >= 0.3), default=min(scores))


def plain_runs(name):
    """Plain training at each of its budgets, and the one at which it levels off."""
    runs = {passes: tuned(name, "plain", passes) for passes in SETTINGS[name].budgets}
    return runs, plateau({passes: run.score for passes, run in runs.items()})


def saving(name, rule):
    """How many times smaller a budget brings the rule within 0.2 points of plain's, or None; and the runs tried."""
    (plain, enough), runs = plain_runs(name), {}
    if enough == min(plain):  # plain training was level from the start, so there is nothing to save
        return None, runs

    def reaches(index):
        runs[enough / SAVINGS[index]] = run = tuned(name, rule, enough / SAVINGS[index])
        return run.score >= plain[enough].score - 0.2

    index = SAVINGS.index(3 if rule == OURS else 2)  # only to save runs
    while index >= 0 and not reaches(index):
        index -= 1
    while 0 <= index < len(SAVINGS) - 1 and reaches(index + 1):
        index += 1
    return SAVINGS[index] if index >= 0 else None, runs


def checks(name):
    """Plain training and ours at equal budgets, and their log losses. Returns our runs too."""
    plain, enough = plain_runs(name)
    longest = max(plain)
    cases = {"equal budget": (enough, 0.0), "10% flipped": (enough, 0.1), "long budget": (longest, 0.0)}
    found = {case: [tuned(name, rule, *own) for rule in ("plain", OURS)] for case, own in cases.items()}
    times, ours = saving(name, OURS)
    ours |= {enough: found["equal budget"][1], longest: found["long budget"][1]}
    picked = [max(runs.values(), key=lambda run: run.seeds[:, VALIDATION].mean()) for runs in (plain, ours)]
    losses = {"log loss, as picked": picked, "log loss, at one score": (plain[enough], ours[enough / (times or 1)])}
    found |= {case: [f"{run.seeds[:, LOG_LOSS].mean():.3g}" for run in pair] for case, pair in losses.items()}
    return {case: " / ".join(map(str, pair)) for case, pair in found.items()}, ours


def draw(curves):
    with drawing():
        figure = Figure((13, 3), dpi=110)
        for axes, (name, rules) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
            for (rule, runs), colour in zip(rules.items(), ("grey", "C3", "C1", "C0"), strict=True):
                passes = sorted(runs)
                axes.plot(passes, [runs[own].score for own in passes], "o-", color=colour, label=rule, markersize=3)
            plain, enough = plain_runs(name)
            axes.axhline(plain[enough].score - 0.2, color="grey", linestyle=":")
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set(title=SETTINGS[name].title, xlabel="budget, in passes")
        figure.axes[0].set_ylabel("test score")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
        figure.savefig(FIGURES / "convergence.png")


if __name__ == "__main__":
    savings, checked, curves = {}, {}, {}
    for name in sys.argv[1:] or SETTINGS:
        plain, enough = plain_runs(name)
        savings[name], curves[name] = {"plain's passes": enough, "its score": plain[enough]}, {"plain": plain}
        for rule in (OURS, *RIVALS):
            times, curves[name][rule] = saving(name, rule)
            savings[name][rule] = f"{times}x" if times else "no figure"
        checked[name], curves[name][OURS] = checks(name)
    for table in (savings, checked):
        print(markdown(pd.DataFrame(table).T.rename_axis("task")))
    if len(curves) == len(SETTINGS):
        draw(curves)

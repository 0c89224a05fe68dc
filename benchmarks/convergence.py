"""Held-out score against rows trained, for each selection rule: `python -m benchmarks.convergence [TASK ...]`.

The environment variable `BSBS_SEEDS` sets the seeds: three by default, and ten for the figures in the docs.
"""

import os
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch.nn.functional as F
from lightning.pytorch import Callback, Trainer
from matplotlib.figure import Figure

from benchmarks import tasks
from benchmarks.store import FIGURES, cell, markdown
from lightning_bsbs import BSBSCallback, ImbalancedClassifier, ImbalancedDataModule
from lightning_bsbs.nets import Network
from lightning_bsbs.nets.base import channels_last
from lightning_bsbs.report.figures import drawing
from lightning_bsbs.training.quiet import quietly

SEEDS, LR = int(os.environ.get("BSBS_SEEDS", 3)), 0.001
RULES = {
    "plain": {"k": 0},
    "ours": {},
    "InfoBatch": {"rule": "InfoBatch"},
    "online batch selection": {"rule": "OnlineBatchSelection"},
    **{f"BSBS-R({k})": {"k": k} for k in (0.1, 0.2, 0.3)},
}
RUNS = [
    (["plain", "ours"], LR, 0.0),
    (["InfoBatch", "online batch selection"], LR, 0.0),
    (["BSBS-R(0.1)", "BSBS-R(0.2)", "BSBS-R(0.3)"], LR, 0.0),
    (["plain", "ours"], 0.003, 0.0),
    (["plain"], 0.0003, 0.0),
    (["plain", "ours", "BSBS-R(0.2)"], LR, 0.1),
]


@dataclass
class TaskNet(Network):
    name: str

    def build(self, task):
        return channels_last(tasks.network(self.name))


class Scores(Callback):
    """After each pass, every seed's validation score, test score and uncalibrated test log loss."""

    def __init__(self, name, prior, val, test):
        self.name, self.prior, self.parts, self.curve = name, prior, (val, test), []

    def on_train_epoch_end(self, trainer, model):
        logits = [model.predictor.infer(x.split(500)) for x, _ in self.parts]
        scores = [
            [tasks.score(self.name, own, y, self.prior) for own in part]
            for part, (_, y) in zip(logits, self.parts, strict=True)
        ]
        self.curve.append([*scores, [F.cross_entropy(own, self.parts[1][1]).item() for own in logits[1]]])


def run(name, rules, lr, flip):
    """The rules and seeds are the members of one run."""
    (x, y), val, test = tasks.load(name, flip)
    scores, model = (
        Scores(name, y.bincount() / len(y), val, test),
        ImbalancedClassifier(TaskNet(name), members=SEEDS, lr=lr),
    )
    selection = BSBSCallback.together([BSBSCallback(**RULES[rule]) for rule in rules])
    passes = tasks.TASKS[name] // (2 if flip else 1)  # with wrong labels, every rule peaks early
    with quietly() as options:
        trainer = Trainer(callbacks=[selection, scores], max_epochs=passes, devices=1, **options)
        trainer.fit(model, ImbalancedDataModule.from_arrays(x, y, val_size=0, batch_size=64, seed=0, verbose=False))
    return scores.curve


def curves(name, runs=RUNS):
    """For each rule, learning rate and share of flips: `[passes, (validation, test, log loss), seeds]`."""
    found = {}
    for rules, lr, flip in runs:
        curve = cell(f"convergence/{name}/{'+'.join(rules)}_{lr}_{flip}_{SEEDS}", partial(run, name, rules, lr, flip))
        for rule, own in zip(rules, np.split(np.array(curve), len(rules), 2), strict=True):
            found[rule, lr, flip] = own
    return found


def passes_to(curve, level):
    """The first pass at which the mean test score is within 0.2 points of `level`, and still is at the next."""
    there = curve[:, 1].mean(1) >= level - 0.2
    return next((epoch + 1 for epoch in range(len(there) - 1) if there[epoch] and there[epoch + 1]), None)


def table(found):
    rows = {}
    for (rule, lr, flip), curve in found.items():
        picked = curve[curve[:, 0].argmax(0), :, np.arange(SEEDS)]
        label = rule + (f", lr {lr}" if lr != LR else "") + (", 10% flipped" if flip else "")
        rows[label] = {
            "passes to plain's best": passes_to(curve, found["plain", LR, flip][:, 1].mean(1).max()) or "never",
            "best of the mean curve": f"{curve[:, 1].mean(1).max():.2f}",
            "checkpoint that validation picks": f"{picked[:, 1].mean():.2f} ± {picked[:, 1].std(ddof=1):.2f}",
            "its raw log loss": f"{picked[:, 2].mean():.3g}",
            "lowest raw log loss": f"{curve[:, 2].min(0).mean():.3g}",
        }
    return markdown(pd.DataFrame(rows).T.rename_axis("rule"))


def draw(found):
    titles = {"rare_digit": "MNIST, one rare digit", "long_tail": "long-tailed MNIST", "fraud": "card fraud"}
    colours = {"plain": "grey", "BSBS-R(0.2)": "C0", "InfoBatch": "C1", "ours": "C3"}
    with drawing():
        figure = Figure((10, 3), dpi=110)
        for axes, (name, runs) in zip(figure.subplots(1, 3), found.items(), strict=True):
            for rule, colour in colours.items():
                mean = runs[rule, LR, 0.0][:, 1].mean(1)
                axes.plot(
                    np.arange(len(mean)) + 1, mean, color=colour, label=rule, linewidth=2 if rule == "ours" else 1.2
                )
            best = runs["plain", LR, 0.0][:, 1].mean(1).max()
            axes.axhline(best, color="grey", linestyle=":")
            axes.set(
                title=titles[name], xlabel="rows trained, in passes", ylim=(best - {"long_tail": 8}.get(name, 4), None)
            )
            axes.set_ylabel("average precision" if name == "fraud" else "balanced accuracy")
            axes.locator_params("x", integer=True)
        figure.axes[0].legend(loc="lower right")
        figure.savefig(FIGURES / "convergence.png")


if __name__ == "__main__":
    found = {name: curves(name) for name in sys.argv[1:] or tasks.TASKS}
    for name, runs in found.items():
        print(f"{name}\n\n{table(runs)}")
    if len(found) == len(tasks.TASKS):
        draw(found)

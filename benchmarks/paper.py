"""The paper's experiments beside its published figures: `python -m benchmarks.paper PUBLISHED.csv [PART ...]`.

PUBLISHED.csv holds the paper's Tables 3, 4, 6 and 8, with the columns dataset, resampler, k, reenters, noisy and the
four metrics. The parts are grids, mnist, training and rivals.
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import yaml
from lightning.pytorch import Callback
from matplotlib.figure import Figure

from benchmarks.baseline import contest
from benchmarks.store import FIGURES, FOLDER, cell, markdown
from lightning_bsbs import ImbalancedClassifier, ImbalancedDataModule
from lightning_bsbs.cli.parser import PRESETS
from lightning_bsbs.compare import compare
from lightning_bsbs.compare.grid import BASELINE
from lightning_bsbs.report.figures import drawing
from lightning_bsbs.selection.sampler import Draw

TABLES = ("ozone", "adult", "credit")
METRICS = ["balanced_accuracy", "f1_macro"]
SPELLED = {
    "None": "",
    "Tomek Links": "Tomek",
    "Adasyn": "ADASYN",
    "Borderline-SMOTE": "BorderlineSMOTE",
    "KMeans-SMOTE": "KMeansSMOTE",
}
NOISE = {"multiply": True, "clean": "none"}


def config(name):
    return yaml.safe_load((PRESETS / f"paper/{name}_grid.yaml").read_text())


def nbsbs_r(k):
    return {"k": k, "reenter_after": 0.2, "noise": NOISE}


def grid(name):
    """Each set-up's scores at each metric's best test epoch and at the last epoch, as means over the folds."""
    folder = FOLDER / name
    if not (folder / "curves.csv").exists():
        compare(output=folder, **config(name))
    columns = {f"test/{metric}": metric for metric in (*METRICS, "roc_auc")}
    cells = pd.read_csv(folder / "curves.csv").groupby(["remedy", "fold"])[list(columns)]
    best, last = (100 * own.groupby("remedy").mean().rename(columns=columns) for own in (cells.max(), cells.last()))
    tuned = pd.read_csv(folder / "results.csv").groupby("remedy")[list(columns)].mean().rename(columns=columns)
    return best, last, 100 * tuned.loc[BASELINE]


def pair(scores):
    return "{:.1f} / {:.1f}".format(*scores[METRICS])


def grids(published):
    gains = {}
    for name in TABLES:
        best, last, tuned = grid(name)
        rows = {}
        for _, row in published[published.dataset == name].iterrows():
            selection = f"{'N' * (row.noisy == 'yes')}BSBS{'-R' * (row.reenters == 'yes')}({row.k:g})" if row.k else ""
            remedy = " + ".join(filter(None, [SPELLED.get(row.resampler, row.resampler), selection])) or "plain"
            own = {"paper": pair(row), "best test epoch": pair(best.loc[remedy]), "last epoch": pair(last.loc[remedy])}
            own = {"selection": selection, **{f"{key} ": value for key, value in own.items()}} if row.k else own
            rows.setdefault(row.resampler, {}).update(own)
        print(f"{name}: balanced accuracy / macro F1\n\n{markdown(pd.DataFrame(rows).T.rename_axis('resampler'))}")
        print(f"{BASELINE}: {pair(tuned)}")
        own = published[published.dataset == name]
        gains[name, "paper: best of 12"] = own[own.k > 0][METRICS].mean() - own[own.k == 0][METRICS].mean()
        for label, scores in (("best test epoch", best), ("last epoch", last)):
            scores = scores.drop(BASELINE)
            selected = scores[scores.index.str.contains("BSBS")]
            resampler = selected.index.str.replace(r"( \+ )?N?BSBS.*", "", regex=True).map(lambda text: text or "plain")
            gain = selected - scores.loc[resampler].to_numpy()
            if label == "best test epoch":
                gains[name, "best of 12, best test epoch"] = gain.groupby(resampler).max().mean()
            gains[name, f"mean of 12, {label}"] = gain.mean()
    gains = pd.DataFrame(gains).T
    print(markdown(gains.map("{:+.2f}".format)))
    with drawing():
        figure = Figure((9, 3.2), dpi=110)
        for axes, metric in zip(figure.subplots(1, 2, sharey=True), METRICS, strict=True):
            bars = gains[metric].unstack(sort=False)
            bars.plot.bar(
                ax=axes, rot=0, title=metric, ylabel="mean gain from selection, points", legend=metric == METRICS[1]
            )
            axes.axhline(0, color="black", linewidth=0.6)
        figure.savefig(FIGURES / "paper_gains.png")


def fit(name, selections, *callbacks, precision=32, **data):
    """One run under the paper's settings, with a fifth of the rows as the test part where there is no test file."""
    settings = config(name)
    data = {"test_size": 0 if name.startswith(("adult", "mnist")) else 0.2, "seed": 0, **data}
    model, module = (
        ImbalancedClassifier(**settings["model"]),
        ImbalancedDataModule(**settings["data"] | data, verbose=False),
    )
    options = {"max_epochs": settings["max_epochs"], "precision": precision, "callbacks": list(callbacks)}
    return contest(model, module, selections, **options).curves


def best_and_last(curves):
    frames = [100 * pd.DataFrame(curve).rename(columns=lambda name: name.removeprefix("test/")) for curve in curves]
    return {
        "best test epoch": pair(pd.DataFrame([frame.max() for frame in frames]).mean()),
        "last epoch": pair(pd.DataFrame([frame.iloc[-1] for frame in frames]).mean()),
    }


def mnist(published):
    for label, selection in (("plain", {"k": 0}), ("NBSBS-R(0.1)", nbsbs_r(0.1))):
        print(
            "MNIST",
            label,
            best_and_last(cell(f"paper/mnist_{label}", partial(fit, "mnist", [selection], precision="bf16-mixed"))),
        )


class Accuracy(Callback):
    """After each epoch, each member's accuracy on the rows as it trained them, and on all its rows."""

    def __init__(self):
        self.curve = []

    def on_train_epoch_end(self, trainer, model):
        schedule = trainer.datamodule.sampler.schedule
        x, y = trainer.train_dataloader.dataset[Draw(schedule.members[0].rows)]
        right = (model.predictor.infer([x]).argmax(-1) == y).numpy()
        # Of two classes, a row is right where its loss is below ln 2.
        self.curve.append([(schedule.last[schedule.slots] < np.log(2)).mean(1).tolist(), right.mean(1).tolist()])


def training(published):
    selections = {
        "plain": {"k": 0},
        "BSBS(0.1)": {"k": 0.1, "reenter_after": None},
        "NBSBS-R(0.1)": nbsbs_r(0.1),
        "NBSBS-R(0.2)": nbsbs_r(0.2),
    }

    def curve(resampler):
        fit("adult", list(selections.values()), accuracy := Accuracy(), resampler=resampler)
        return accuracy.curve

    with drawing():
        figure = Figure((9, 5), dpi=110)
        panels = figure.subplots(2, 3, sharex=True, sharey="row")
        for column, resampler in zip(panels.T, ("ROS", "SMOTE", "ADASYN"), strict=True):
            curves = 100 * np.array(cell(f"paper/training_{resampler}", partial(curve, resampler)))
            for axes, own in zip(column, curves.transpose(1, 0, 2), strict=True):
                axes.plot(np.arange(len(own)) + 1, own, ".-", label=list(selections))
            column[0].set_title(f"Adult, {resampler}")
            column[1].set_xlabel("epoch")
        panels[0, 0].set_ylabel("accuracy on the epoch's rows")
        panels[1, 0].set_ylabel("accuracy on all training rows")
        panels[1, 0].legend()
        figure.savefig(FIGURES / "paper_training.png")


def rivals(published):
    def timed(name, selection, seed):
        start = time.process_time()
        return {"curve": fit(name, [selection], seed=seed)[0], "seconds": time.process_time() - start}

    rows = {}
    for name, k in zip(TABLES, (0.1, 0.2, 0.15), strict=True):
        rules = {
            "plain": {"k": 0},
            f"NBSBS-R({k})": nbsbs_r(k),
            "online": {"rule": "OnlineBatchSelection"},
            "submodular": {"rule": "Submodular"},
        }
        for label, selection in rules.items():
            runs = [
                cell(f"paper/rivals_{name}_{label}_{seed}", partial(timed, name, selection, seed)) for seed in range(3)
            ]
            seconds = np.median([run["seconds"] for run in runs])
            rows[f"{name}, {label}"] = best_and_last([run["curve"] for run in runs]) | {"seconds": f"{seconds:.1f}"}
    print(markdown(pd.DataFrame(rows).T.rename_axis("run")))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (grids, mnist, training, rivals)}
    for name in sys.argv[2:] or parts:
        parts[name](pd.read_csv(sys.argv[1], keep_default_na=False))

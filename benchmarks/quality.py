"""The default recipe against tree ensembles on the fourteen tables: `python -m benchmarks.quality [MODEL ...]`."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import torch

from benchmarks import tables, trees
from benchmarks.store import baseline_cell, cell, markdown, verdict
from lightning_bsbs import BSBSClassifier
from lightning_bsbs.target.calibration import fit_calibration, log_softmax
from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.metrics import Outcome, score
from lightning_bsbs.target.truth import Truth


def ours(key, x, y, x_test, effort="normal"):
    model = BSBSClassifier(effort, random_state=0).fit(x, y)
    return model.validation_.log_probs, model.validation_.y, np.log(model.predict_proba(x_test).clip(1e-300))


def baseline(fit, calibrated, key, x, y, x_test):
    """Forests' votes are no probabilities, so they get our calibration."""
    found = baseline_cell(key, lambda: [p.tolist() for p in fit(x, y, x_test, n_jobs=torch.get_num_threads())])
    held, test = (np.log(np.clip(p, 1e-4 if calibrated else 1e-300, None)) for p in found)
    if calibrated:
        scale, bias = fit_calibration(held, Truth.of(y), np.bincount(y) / len(y))
        held, test = (log_softmax(scale * log_probs + bias) for log_probs in (held, test))
    return held, y, test


MODELS = {
    "ours": ours,
    "LightGBM": partial(baseline, trees.lightgbm_five_fits, False),
    "extra_trees": partial(baseline, trees.extra_trees, True),
    "balanced_forest": partial(baseline, trees.balanced_random_forest, True),
    "fast": partial(ours, effort="fast"),
    "best": partial(ours, effort="best"),
}


def run(model, key, x, y, train, test):
    held, held_y, log_probs = MODELS[model](key, x.iloc[train], y[train], x.iloc[test])
    positive, scores = int(np.bincount(y).argmin()), {}
    for aim in map(Aim, ("f1_macro", "balanced_accuracy")):
        predictions = aim.decide(log_probs, aim.tune(held, Truth.of(held_y), positive), positive, None)
        found = score(Outcome(log_probs, predictions, Truth.of(y[test]), positive))
        scores |= {name: 100 * found[name] for name in (aim.name, "average_precision", "roc_auc", "brier")}
    return scores


def main(models):
    rows = []
    for name in tables.TABLES:
        x, labels = tables.load(name)
        y = np.unique(labels, return_inverse=True)[1]
        for fold, split in enumerate(tables.outer_folds(name, y)):
            for model in models:
                key = f"quality/{model}/{name}_{fold}"
                scores = cell(key, partial(run, model, key, x, y, *split))
                rows.append({"table": name, "fold": fold, "model": model, **scores})
    results = pd.DataFrame(rows)
    for metric in results.columns[3:]:
        mean, spread = (results.pivot_table(metric, "table", "model", how, sort=False) for how in ("mean", "std"))
        parts = {
            "ten tuning tables": mean.drop(list(tables.HELD_OUT)),
            "four held out": mean.loc[list(tables.HELD_OUT)],
        }
        means = pd.DataFrame({f"mean, {part}": own.mean() for part, own in (parts | {"all": mean}).items()}).T
        text = pd.concat([mean, means]).map("{:.2f}".format if metric == "brier" else "{:.1f}".format)
        if metric == "average_precision":
            text += spread.reindex(text.index).map(lambda value: f" ± {value:.1f}" if value == value else "")
        print(f"{metric}\n\n{markdown(text.rename_axis('table'))}")
    if len(models) > 1:
        print(markdown(record(results, models[0])))


def record(results, model):
    """The tables on which `model` wins, ties and loses against each rival, by average precision on the same folds."""
    scores = results.pivot_table("average_precision", ["table", "fold"], "model", sort=False)
    verdicts = scores.drop(columns=model).rsub(scores[model], axis=0).groupby("table", sort=False).agg(verdict)
    lists = {
        rival: {word: f"{(own == word).sum()}: {', '.join(own.index[own == word])}" for word in ("win", "tie", "loss")}
        for rival, own in verdicts.items()
    }
    return pd.DataFrame(lists).T.rename_axis(f"{model} against")


if __name__ == "__main__":
    main(sys.argv[1:] or ["ours", "LightGBM", "extra_trees", "balanced_forest"])

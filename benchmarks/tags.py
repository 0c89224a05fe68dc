"""Several labels for a row, against one model for each label: `python -m benchmarks.tags [MODEL ...] [SET ...]`.

`--whole` trains on all of go_emotions, on its own split. `--speed` times 50 labels against one, and `--memory` fits
1,000 labels on 100,000 rows. Times are the CPU seconds of the process. For a time that includes the encoding of the
texts, give `BSBS_CACHE` an empty folder.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, precision_recall_curve
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_union

from benchmarks.store import baseline_cell, cell, markdown

SETS = {"go_emotions": "emotions", "bank_requests": "intents", "gene_functions": 14, "enron_topics": 53}
"""The column of joined labels, or the number of yes/no columns at the end."""
SPLITS, MOST_ROWS, FEWEST_ROWS, INNER_FOLDS = 2, 5000, 5, 3
STRENGTHS = (0.3, 1, 3, 10, 30, 100)


def load(name):
    table = pd.read_csv(Path(os.environ["BSBS_DATA"]) / "tags" / f"{name}.csv.gz")
    if isinstance(target := SETS[name], int):
        return table.iloc[:, :-target], table.iloc[:, -target:].to_numpy()
    return table, table.pop(target).fillna("").str.get_dummies("|").to_numpy()


def split(name, seed):
    """The features and labels of the training rows, and then of the test rows. Exact copies are dropped."""
    x, y = load(name)
    x = x.drop(columns="split", errors="ignore")
    rows = np.flatnonzero(~pd.concat([x, pd.DataFrame(y)], axis=1).duplicated())
    train, test = train_test_split(rows, test_size=0.35, random_state=seed)
    return x.iloc[train[:MOST_ROWS]], y[train[:MOST_ROWS]], x.iloc[test], y[test]


def scored(y, y_test):
    """A mask of the labels with enough rows on both sides."""
    return np.minimum(y.sum(0), y_test.sum(0)) >= FEWEST_ROWS


def regressions(x, y, x_test):
    """The probabilities of the new rows under each of the `STRENGTHS`."""
    return [
        LogisticRegression(C=c, solver="liblinear", dual=True, intercept_scaling=3, random_state=0)
        .fit(x, y)
        .predict_proba(x_test)[:, 1]
        for c in STRENGTHS
    ]


def trees(x, y, x_test):
    from lightgbm import LGBMClassifier

    return [
        LGBMClassifier(n_estimators=200, learning_rate=0.05, n_jobs=1, verbose=-1).fit(x, y).predict_proba(x_test)[:, 1]
    ]


def one_for_each(x, y, x_test, wanted):
    """A model for each `wanted` label. Its setting and its threshold for F1 are chosen on out-of-fold predictions."""
    if "text" in x:
        grams = {"ngram_range": (1, 2)}, {"ngram_range": (2, 5), "analyzer": "char_wb"}
        vectoriser = make_union(*(TfidfVectorizer(sublinear_tf=True, min_df=2, **own) for own in grams))
        model, x, x_test = regressions, vectoriser.fit_transform(x.text), vectoriser.transform(x_test.text)
    else:
        model, x, x_test = trees, x.to_numpy(float), x_test.to_numpy(float)
    chances, thresholds = np.zeros((x_test.shape[0], y.shape[1])), np.ones(y.shape[1])
    for label in np.flatnonzero(wanted):
        own = y[:, label]
        folds = list(StratifiedKFold(INNER_FOLDS, shuffle=True, random_state=0).split(x, own))
        held = np.concatenate([model(x[train], own[train], x[test]) for train, test in folds], axis=1)
        truth = np.concatenate([own[test] for _, test in folds])
        best = np.argmax([average_precision_score(truth, one) for one in held])
        precision, recall, cuts = precision_recall_curve(truth, held[best])
        thresholds[label] = cuts[np.argmax((precision * recall / (precision + recall).clip(1e-12))[:-1])]
        chances[:, label] = model(x, own, x_test)[best]
    return chances, chances >= thresholds


def ours(x, y, x_test, wanted, **options):
    """The default fit. It is not `BSBSClassifier`, which would encode the same texts again for each split."""
    from lightning_bsbs import BSBSCallback, ImbalancedClassifier, ImbalancedDataModule
    from lightning_bsbs.data.new_rows import read_rows
    from lightning_bsbs.training.best import BestEpoch
    from lightning_bsbs.training.fit import fit
    from lightning_bsbs.training.quiet import quietly

    torch.manual_seed(0)
    model, data = ImbalancedClassifier(**options), ImbalancedDataModule.from_arrays(x, y, seed=0, verbose=False)
    with quietly() as quiet:
        fit(model, data, BSBSCallback(), BestEpoch(), **quiet, accelerator="cpu", devices=1)
    outcome = model.predictor.assess(read_rows(x_test, model.predictor.fitted, data, labelled=False))
    return np.exp(outcome.log_probs), outcome.predictions


MODELS = {
    "baseline": one_for_each,
    "ours": ours,
    "fast": partial(ours, effort="fast"),
    "best": partial(ours, effort="best"),
}


def run(model, x, y, x_test, y_test):
    wanted, start = scored(y, y_test), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        chances, chosen = MODELS[model](x, y, x_test, wanted)
    return {
        "average_precision": 100 * average_precision_score(y_test[:, wanted], chances[:, wanted]),
        "f1_macro": 100 * f1_score(y_test[:, wanted], chosen[:, wanted], average="macro"),
        "cpu_seconds": time.process_time() - start,
    }


def result(model, name, seed):
    keep = baseline_cell if model == "baseline" else cell
    found = {"set": name, "split": seed, "model": model}
    found |= keep(f"tags/{model}/{name}_{seed}", lambda: run(model, *split(name, seed)))
    print(found, file=sys.stderr)
    return found


def whole(model):
    """The scores on go_emotions' own test part, after training on its own training part."""
    x, y = load("go_emotions")
    train, test = (x.split == part for part in ("train", "test"))
    return run(model, x.loc[train, ["text"]], y[train], x.loc[test, ["text"]], y[test])


def made_up(rows, labels, file):
    """Write a table of 30 numbers, with labels whose shares fall from about 20% to 0.2%, as a column of lists."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 30)).astype(np.float32)
    hidden, sets = np.tanh(x @ rng.normal(size=(30, 16)) / 4), [[] for _ in range(rows)]
    for label, share in enumerate(0.2 / np.linspace(1, 100, labels)):
        signal = hidden @ rng.normal(size=16) + rng.logistic(size=rows)
        for row in np.flatnonzero(signal > np.quantile(signal, 1 - share)):
            sets[row].append(f"label{label}")
    table = pd.DataFrame(x).add_prefix("x")
    table.assign(tags=sets, one=["label1" in own for own in sets]).to_parquet(file)


def command(folder, target):
    """The CPU seconds of `bsbs fit` on the folder's table, and the most gigabytes that any command has held."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    options = (
        "--data.path",
        "table.parquet",
        "--data.target",
        target,
        "--data.drop",
        {"tags": "one", "one": "tags"}[target],
    )
    subprocess.run(
        [sys.executable, "-m", "lightning_bsbs", "fit", *options], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, after.ru_maxrss * 1024 / 1e9


def speed():
    with tempfile.TemporaryDirectory() as folder:
        made_up(20_000, 50, Path(folder, "table.parquet"))
        pairs = np.array([[command(folder, target)[0] for target in ("tags", "one")] for _ in range(3)])
    many, one = np.median(pairs, 0)
    return f"50 labels: {many:.0f} s. One: {one:.0f} s. Ratios: {np.sort(pairs[:, 0] / pairs[:, 1]).round(2)}"


def memory():
    with tempfile.TemporaryDirectory() as folder:
        made_up(100_000, 1000, Path(folder, "table.parquet"))
        return "{:.0f} s and {:.2f} GB".format(*command(folder, "tags"))


def main(arguments):
    models = [model for model in MODELS if model in arguments]
    if "--whole" in arguments:
        return print({model: cell(f"tags/{model}/whole", partial(whole, model)) for model in models or ["ours"]})
    if "--speed" in arguments or "--memory" in arguments:
        return print(speed() if "--speed" in arguments else memory())
    names, models = [name for name in SETS if name in arguments] or SETS, models or ["baseline", "ours"]
    results = pd.DataFrame([result(model, name, seed) for seed in range(SPLITS) for name in names for model in models])
    for figure in ("average_precision", "f1_macro", "cpu_seconds"):
        table = results.pivot_table(figure, "set", ["model", "split"], sort=False)
        table = pd.concat([table, table.mean().to_frame("mean").T])
        shown = {
            model: table[model].apply(lambda own: f"{own.mean():.1f} ± {own.std():.1f}", axis=1) for model in models
        }
        print(f"{figure}\n\n{markdown(pd.DataFrame(shown))}")
    return None


if __name__ == "__main__":
    main(sys.argv[1:])

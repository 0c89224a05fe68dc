"""The default recipe against boosted trees on business tables: `python -m benchmarks.business [MODEL ...]`.

With `--whole`, the largest table is trained on all of its training part, once.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import average_precision_score
from sklearn.model_selection import train_test_split

from benchmarks import trees
from benchmarks.store import baseline_cell, cell, markdown
from lightning_bsbs import BSBSClassifier

TARGETS = {
    "amazon_access": "ACTION",
    "vehicle_fraud": "FraudFound_P",
    "online_shoppers": "Revenue",
    "diabetes_readmission": "readmitted",
    "hotel_bookings": "reservation_status",
    "polish_bankruptcy_5year": "class",
    "kick": "IsBadBuy",
    "coil2000": "CARAVAN",
    "give_me_some_credit": "SeriousDlqin2yrs",
}
# Kept out of tuning: run these only once a recipe is fixed.
HELD_OUT = ("kick", "coil2000", "give_me_some_credit")
# Identifiers, and columns that are known only after the outcome.
DROPPED = {
    "vehicle_fraud": ["PolicyNumber"],
    "diabetes_readmission": ["encounter_id", "patient_nbr"],
    "hotel_bookings": ["is_canceled", "reservation_status_date", "required_car_parking_spaces"],
    "kick": ["RefId"],
}
LARGEST, NOISE = "give_me_some_credit", "mostly_noise"
SPLITS, TEST_SHARE, MOST_ROWS = 2, 0.35, 20_000


def load(name):
    """A table's features and class numbers, without its leaking columns and exact copies."""
    if name == NOISE:
        return mostly_noise()
    table = pd.read_csv(Path(os.environ["BSBS_DATA"]) / "business" / f"{name}.csv.gz", low_memory=False)
    if name == "diabetes_readmission":
        table = table.drop_duplicates("patient_nbr").assign(readmitted=lambda rows: rows.readmitted == "<30")
    table = table.drop(columns=DROPPED.get(name, [])).drop_duplicates(ignore_index=True)
    return table, np.unique(table.pop(TARGETS[name]), return_inverse=True)[1]


def mostly_noise(rows=8000):
    """Two hundred normal columns. The odds rise with the first, and with the product of the next two."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 200))
    logits = 1.4 * x[:, 0] + 1.6 * x[:, 1] * x[:, 2] - 3.7
    return pd.DataFrame(x).add_prefix("x"), (rng.logistic(size=rows) < logits).astype(int)


def split(y, seed, most=MOST_ROWS):
    """The positions of the training rows and of the test rows."""
    train, test = train_test_split(np.arange(len(y)), test_size=TEST_SHARE, stratify=y, random_state=seed)
    if len(train) > most:
        train = train_test_split(train, train_size=most, stratify=y[train], random_state=seed)[0]
    return train, test


def average_precision(y, probabilities):
    """Of the rare class, or the mean over more than two classes."""
    counts = np.bincount(y)
    scored = [counts.argmin()] if len(counts) == 2 else range(len(counts))
    return 100 * float(np.mean([average_precision_score(y == label, probabilities[:, label]) for label in scored]))


def ours(name, x, y, x_test, effort="normal"):
    return BSBSClassifier(effort, random_state=0).fit(x, y).predict_proba(x_test)


def baseline(fit, name, x, y, x_test):
    """The trees are told that amazon_access's integers are codes. Our model is not."""
    if name == "amazon_access":
        x, x_test = x.astype(str), x_test.astype(str)
    return fit(x, y, x_test, n_jobs=torch.get_num_threads())[1]


BASELINES = {
    "LightGBM": partial(baseline, trees.lightgbm_five_fits),
    "CatBoost": partial(baseline, trees.catboost_five_fits),
}
MODELS = {"ours": ours, **BASELINES, "fast": partial(ours, effort="fast")}


def run(model, name, seed, most):
    """The score, and the time that fitting and predicting took: on the clock, and summed over the cores."""
    x, y = load(name)
    train, test = split(y, seed, most)
    clock, cpu = time.perf_counter(), time.process_time()
    probabilities = MODELS[model](name, x.iloc[train], y[train], x.iloc[test])
    times = {"seconds": time.perf_counter() - clock, "cpu_seconds": time.process_time() - cpu}
    return {"average_precision": average_precision(y[test], probabilities), **times}


def result(model, name, seed, whole=False):
    compute = partial(run, model, name, seed, np.inf if whole else MOST_ROWS)
    scores = (baseline_cell if model in BASELINES else cell)(
        f"business/{model}/{name}_{'whole' if whole else seed}", compute
    )
    return {"table": name, "split": seed, "model": model, **scores}


def report(results):
    scores = results.pivot_table("average_precision", ["table", "split"], "model", sort=False)
    if {"ours", *BASELINES} <= set(scores):
        better = scores[list(BASELINES)].groupby("table").transform("mean").idxmax(axis=1)
        scores["lead over the better trees"] = scores.ours - [scores.at[row, model] for row, model in better.items()]
    mean, spread = (scores.groupby("table", sort=False).agg(how) for how in ("mean", "std"))
    parts = {"six tuning tables": TARGETS.keys() - HELD_OUT, "three held out": HELD_OUT, "all nine": TARGETS}
    means = pd.DataFrame({f"mean, {part}": mean.loc[list(names)].mean() for part, names in parts.items()}).T
    text = pd.concat([mean.map("{:.1f}".format) + spread.map(" ± {:.1f}".format), means.map("{:.1f}".format)])
    print(f"average_precision\n\n{markdown(text.rename_axis('table'))}")
    for unit in ("seconds", "cpu_seconds"):
        print(f"{unit}\n\n{markdown(results.pivot_table(unit, 'table', 'model', sort=False).map('{:.0f}'.format))}")


def main(arguments):
    models = [model for model in arguments if model != "--whole"] or ["ours", *BASELINES]
    if "--whole" in arguments:
        results = pd.DataFrame([result(model, LARGEST, 0, whole=True) for model in models])
        print(markdown(results.drop(columns="split").set_index("table").round(1)))
    else:
        cells = [(model, name, seed) for name in [*TARGETS, NOISE] for seed in range(SPLITS) for model in models]
        report(pd.DataFrame([result(*one) for one in cells]))


if __name__ == "__main__":
    main(sys.argv[1:])

"""Event logs against LightGBM with hand-made history: `python -m benchmarks.history [SET ...]`."""

import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks import handmade
from benchmarks.store import baseline_cell, cell, markdown
from benchmarks.trees import lightgbm_refitted
from lightning_bsbs import BSBSCallback, ImbalancedClassifier, ImbalancedDataModule
from lightning_bsbs.training.best import BestEpoch
from lightning_bsbs.training.fit import fit
from lightning_bsbs.training.quiet import quietly

SEEDS = int(os.environ.get("BSBS_SEEDS", 3))
SETS = {
    "trust": {"target": "distrust", "time": "time", "entity": ["rater", "rated"], "delay": "0h"},
    "flights": {
        "target": "late",
        "time": "scheduled",
        "entity": ["aircraft", "origin", "carrier", "flight", "destination"],
        "delay": "2h",
    },
    "engines": {"target": "fails_soon", "time": "cycle", "entity": ["engine"], "group": "engine"},
    "sepsis": {"target": "SepsisLabel", "time": "ICULOS", "entity": ["patient"], "group": "patient"},
}
SHORT_SPANS = {"trust": 3600, "flights": 3 * 3600}


def load(name, seed):
    """The table, and masks of its training rows, of its test rows, and of the training rows that may stop a fit."""
    options = SETS[name]
    table = pd.read_csv(Path(os.environ["BSBS_DATA"], "events", f"{name}.csv.gz"))
    if "group" in options:
        codes, groups = pd.factorize(table[options["group"]])
        place = np.random.default_rng(seed).permutation(len(groups))[codes] / len(groups)
        return table, place >= 0.35, place < 0.35, place >= 0.87
    times = table[options["time"]] = pd.to_datetime(table[options["time"]])
    test = (times >= times.iloc[int(0.7 * len(table))]).to_numpy()
    train = (times < times[test].min() - pd.Timedelta(options["delay"])).to_numpy()
    return table, train, test, train & (np.arange(len(table)) >= 0.8 * train.sum())


def trees(name, seed):
    options, (table, train, test, held) = SETS[name], load(name, seed)
    y = table.pop(options["target"]).to_numpy()
    if "group" in options:
        x = handmade.own_clocks(table, options["time"], options["group"])
    else:
        delay = pd.Timedelta(options["delay"]).total_seconds()
        x = handmade.shared_clock(table, y, options["time"], options["entity"], delay, SHORT_SPANS[name])
    chances = lightgbm_refitted(x[train], y[train], held[train], x[test], seed)
    return {"later rows get": 100 * average_precision_score(y[test], chances)}


def ours(name, seed, history=True):
    options, (table, train, test, _) = dict(SETS[name]), load(name, seed)
    if not history:
        options = {role: options[role] for role in ("target", "group" if "group" in options else "time")}
    data, model = ImbalancedDataModule(table[train], **options, seed=seed, verbose=False), ImbalancedClassifier()
    start = time.process_time()
    with quietly() as trainer:
        fit(model, data, BSBSCallback(), BestEpoch(), accelerator="cpu", **trainer)
    seconds, held = time.process_time() - start, model.predictor.assess(data.prepared.val)
    with warnings.catch_warnings(action="ignore"):
        chances = model.predictor.predict(table[test], **{"history": table[~test]} if history else {}).p_1
    return {
        "later rows get": 100 * average_precision_score(table[options["target"]][test], chances),
        "fit reports": 100 * average_precision_score(held.y, held.log_probs[:, 1], sample_weight=held.truth.weights),
        "seconds": seconds,
    }


MODELS = {"ours": ours, "ours without history": partial(ours, history=False), "LightGBM": trees}

if __name__ == "__main__":
    results = pd.DataFrame(
        {"set": name, "model": model}
        | (baseline_cell if model == "LightGBM" else cell)(f"history/{name}_{model}_{seed}", partial(run, name, seed))
        for name in sys.argv[1:] or SETS
        for model, run in MODELS.items()
        for seed in range(SEEDS)
    ).groupby(["set", "model"], sort=False)
    print(markdown(results.mean().map("{:.1f}".format) + results.std().map(" ± {:.1f}".format)))

"""The resamplers' times: `OMP_NUM_THREADS=1 python -m benchmarks.resampling [PART ...]`.

Ours and imbalanced-learn's get the same standardised, one-hot float32 table and the same resampler object.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.neighbors import NearestNeighbors

from benchmarks.baseline import alternate, clock, ratio
from lightning_bsbs.resampling import adapter, parse, resample, resample_each

OVERHEAD = {
    "adult": ["ROS", "RUS", "SMOTE", "ADASYN"],
    "fraud": ["ROS", "RUS", "SMOTE"],
    "telco_churn": ["SMOTE", "ClusterCentroids", "SMOTEENN"],
}
CACHED = {"adult": ["ClusterCentroids"], "telco_churn": ["SMOTEENN", "VAE"]}


def load(name):
    root = Path(os.environ["BSBS_DATA"])
    if name == "adult":
        frame = pd.read_csv(root / "adult/adult.data", header=None, skipinitialspace=True, na_values="?")
    elif name == "fraud":
        frame = pd.read_parquet(root / "tables/fraud.parquet")
    else:
        frame = pd.read_csv(root / f"tables/{name}.csv", na_values=" ").drop(columns="customerID", errors="ignore")
    frame = frame.dropna().rename(columns=str)
    y = pd.factorize(frame.pop(frame.columns[-1]))[0]
    numbers = frame.select_dtypes("number").columns
    frame[numbers] = (frame[numbers] - frame[numbers].mean()) / frame[numbers].std()
    return np.ascontiguousarray(pd.get_dummies(frame), np.float32), y


def cases(grid):
    for table, specs in grid.items():
        x, y = load(table)
        for spec in specs:
            yield f"{table:12} {spec:17}", x, y, spec


def report(label, seconds, one, other):
    times = f"{one} {median(seconds[one]):.3f} s, {other} {median(seconds[other]):.3f} s"
    print(f"{label} {times}, {ratio(seconds, one, other):.2f}x", flush=True)


def overhead():
    for label, x, y, spec in cases(OVERHEAD):
        sampler = clone(parse(spec)[0].sampler)
        sampler.set_params(**{key: 0 for key in sampler.get_params() if key.endswith("random_state")})
        jobs = {"own": partial(sampler.fit_resample, x, y), "ours": partial(resample, x, y, spec, seed=0, cache=False)}
        report(label, alternate(jobs), "ours", "own")


def cached():
    for label, x, y, spec in cases(CACHED):
        with tempfile.TemporaryDirectory() as os.environ["BSBS_CACHE"]:
            runs = {
                run: map(lambda seed, args=(x, y, spec): resample(*args, seed=seed), range(3))
                for run in ("first", "repeat")
            }
            report(label, alternate({run: partial(next, own) for run, own in runs.items()}), "first", "repeat")


def cleaner(rows=200_000, checked=5000):
    """One run. imbalanced-learn's time is that of scikit-learn's search for some of the rows, scaled to all."""
    x, y = (part[:rows] for part in load("fraud"))
    start = clock()
    kept = resample(x, y, "ENN", seed=0, interpolate=True, cache=False).kept
    ours, common = clock() - start, np.flatnonzero(y == 0)
    some = np.random.default_rng(0).choice(common, checked, replace=False)
    start = clock()
    near = NearestNeighbors(n_neighbors=4).fit(x).kneighbors(x[some], return_distance=False)
    own, wrong = (clock() - start) * len(common) / checked, np.isin(some, kept) != (y[near[:, 1:]] == 0).all(1)
    print(f"ENN on {x.shape}: {ours:.0f} s, imbalanced-learn {own:.0f} s; {wrong.sum()} of {checked:,} rows differ")


def folds():
    """Only the wall clock of an idle machine can show this. Leave `OMP_NUM_THREADS` unset."""
    for label, x, y, spec in cases({"adult": ["SMOTEENN", "GAN"]}):
        tasks = [(np.flatnonzero(np.arange(len(y)) % 5 != fold), parse(spec), fold) for fold in range(5)]
        found = {}

        def run(worth, args=(x, y, tasks), found=found):
            with patch.object(adapter, "WORTH_PROCESSES", worth):
                found[worth] = [(one.kept.tobytes(), one.x.tobytes()) for one in resample_each(*args, cache=False)]

        report(
            label,
            alternate({"in turn": partial(run, np.inf), "side by side": partial(run, 0)}),
            "in turn",
            "side by side",
        )
        print("the same rows" if found[0] == found[np.inf] else "OTHER ROWS")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overhead, cached, cleaner, folds)}
    for name in sys.argv[1:] or parts:
        parts[name]()

"""Does selection pay in the default table network, on long tables? `python -m benchmarks.rule_in_fit [TABLE ...]`"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import tables
from benchmarks.baseline import contest
from benchmarks.store import cell, markdown
from lightning_bsbs import ImbalancedClassifier, ImbalancedDataModule
from lightning_bsbs.target.metrics import score

RULES = {"plain": {"k": 0}, "self-tuning": {}}


def run(x, y, train, test, rule, seed):
    """The test rows' average precision, and the CPU seconds."""
    start = time.process_time()
    data = ImbalancedDataModule.from_arrays(
        x.iloc[train], y[train], test=(x.iloc[test], y[test]), seed=seed, verbose=False
    )
    results = contest(ImbalancedClassifier(effort="fast"), data, [RULES[rule]]).results
    return 100 * score(results[0][0])["average_precision"], time.process_time() - start


if __name__ == "__main__":
    rows = {}
    for name in sys.argv[1:] or ("adult", "fraud"):
        x, labels = tables.load(name)
        y = np.unique(labels, return_inverse=True)[1]
        folds, rows[name] = tables.outer_folds(name, y), {}
        for seed in range(2):
            for rule in RULES:
                job = partial(run, x, y, *folds[seed % len(folds)], rule, seed)
                rows[name].setdefault(rule, []).append(cell(f"rule_in_fit/{name}_{rule}_{seed}", job))
    text = pd.DataFrame(rows).T.map(
        lambda runs: "; ".join(f"{found:.1f} in {seconds:.0f} s" for found, seconds in runs)
    )
    print(markdown(text.rename_axis("table")))

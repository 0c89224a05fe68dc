"""Does selection ever harm on a table? The paper's network, clean and with wrong labels, stopped by validation.

`python -m benchmarks.rule_on_tables`
"""

from functools import partial

import numpy as np
import pandas as pd
import torch

from benchmarks import tables, tasks
from benchmarks.baseline import contest
from benchmarks.store import cell, markdown
from lightning_bsbs import ImbalancedClassifier, ImbalancedDataModule
from lightning_bsbs.target.metrics import score

RULES = {"plain": {"k": 0}, "ours": {}, "BSBS-R(0.2)": {"k": 0.2}}
SEEDS, MOST_ROWS = 3, 3_000_000


def run(x, y, train, test, flip, seed):
    """Training and validation labels are flipped alike, as a user's would be. Test labels are clean."""
    labels = tasks.flip_labels(torch.from_numpy(y[train]), flip, np.random.default_rng(seed))
    data = ImbalancedDataModule.from_arrays(
        x.iloc[train], labels, test=(x.iloc[test], y[test]), seed=seed, verbose=False
    )
    epochs = min(100, MOST_ROWS // 4 // len(train) + 3)
    results = contest(ImbalancedClassifier("MLP"), data, RULES.values(), patience=10, max_epochs=epochs).results
    return [100 * score(results[index][0])["average_precision"] for index in range(len(RULES))]


if __name__ == "__main__":
    rows = {}
    for name in tables.TABLES:
        x, labels = tables.load(name)
        y = np.unique(labels, return_inverse=True)[1]
        folds, rows[name] = tables.outer_folds(name, y), {}
        for flip, label in ((0.0, ""), (0.1, ", flipped")):
            runs = [partial(run, x, y, *folds[seed % len(folds)], flip, seed) for seed in range(max(SEEDS, len(folds)))]
            scores = np.array([cell(f"rule_on_tables/{name}_{flip}_{seed}", job) for seed, job in enumerate(runs)])
            rows[name][f"plain{label}"] = f"{scores[:, 0].mean():.1f}"
            for rule, gains in zip(list(RULES)[1:], (scores[:, 1:] - scores[:, :1]).T, strict=True):
                rows[name][rule + label] = f"{gains.mean():+.1f} ± {gains.std(ddof=1):.1f}"
    print(markdown(pd.DataFrame(rows).T.rename_axis("table")))

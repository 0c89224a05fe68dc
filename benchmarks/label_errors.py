"""How many of the top-ranked hard rows had their label flipped: `python -m benchmarks.label_errors`."""

import numpy as np
import pandas as pd
import torch

from benchmarks import tables, tasks
from benchmarks.store import cell, markdown
from lightning_bsbs import BSBSCallback, ImbalancedClassifier, ImbalancedDataModule
from lightning_bsbs.report.hard_rows import HardRows, most_suspect
from lightning_bsbs.training.best import BestEpoch
from lightning_bsbs.training.fit import fit
from lightning_bsbs.training.quiet import quietly

TABLES, SEEDS, SHARE = ("mammography", "satimage", "telco_churn"), 3, 0.05


def losses(name, seed):
    x, labels = tables.load(name)
    clean = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    y = tasks.flip_labels(clean, SHARE, np.random.default_rng(seed))
    data, model = ImbalancedDataModule.from_arrays(x, y, seed=seed, verbose=False), ImbalancedClassifier(effort="fast")
    with quietly() as options:
        fit(model, data, BSBSCallback(k=0), BestEpoch(), [hard := HardRows(data)], **options)
    schedule = data.sampler.schedule
    final = np.bincount(schedule.rows, schedule.last) / np.bincount(schedule.rows)
    return {
        "y": y.tolist(),
        "flipped": (y != clean).tolist(),
        "mean": (hard.sums / hard.visits).tolist(),
        "final": final.tolist(),
    }


def found(name, seed):
    rows = pd.DataFrame(cell(f"label_errors/{name}_{seed}", lambda: losses(name, seed)))
    count, y = rows.flipped.sum(), rows.y.to_numpy()
    result = {"table": name, "flipped rows": count}
    for label, order in (
        ("ours", most_suspect(rows["mean"].to_numpy(), y)),
        ("final loss", np.argsort(-rows.final.to_numpy())),
    ):
        result[f"{label}: flipped, %"] = 100 * rows.flipped[order[:count]].mean()
        result[f"{label}: rarest class in the top 100"] = np.sum(y[order[:100]] == np.bincount(y).argmin())
    return result


if __name__ == "__main__":
    results = pd.DataFrame([found(name, seed) for name in TABLES for seed in range(SEEDS)])
    print(markdown(results.groupby("table").mean().map("{:.0f}".format)))

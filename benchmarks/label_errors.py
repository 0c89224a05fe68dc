"""How well `hard_rows.csv` finds flipped labels: `python -m benchmarks.label_errors`."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch

from benchmarks import tables, tasks
from benchmarks.store import cell, markdown
from lightning_bsbs import BSBSCallback, ImbalancedClassifier, ImbalancedDataModule
from lightning_bsbs.report.hard_rows import HardRows
from lightning_bsbs.training.best import BestEpoch
from lightning_bsbs.training.fit import fit
from lightning_bsbs.training.quiet import quietly

TABLES, SEEDS, SHARES = ("mammography", "satimage", "telco_churn"), 3, (0, 0.05)


def found(name, share, seed):
    x, labels = tables.load(name)
    clean = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    y = tasks.flip_labels(clean, share, np.random.default_rng(seed))
    data, model = ImbalancedDataModule.from_arrays(x, y, seed=seed, verbose=False), ImbalancedClassifier(effort="fast")
    with quietly() as options:
        fit(model, data, BSBSCallback(k=0), BestEpoch(), [hard := HardRows(data)], **options)
    listed, flipped = hard.table(model.predictor.assess(data.prepared.val)).row.to_numpy(), (y != clean).numpy()
    if not share:
        return {"rows": len(y), "listed without flips": len(listed)}
    schedule, count = data.sampler.schedule, int(flipped.sum())
    final = np.bincount(schedule.rows, schedule.last) / np.bincount(schedule.rows)
    return {
        "flipped": count,
        "listed": len(listed),
        "found, %": 100 * flipped[listed].sum() / count,
        "found at the top, %": 100 * flipped[listed[:count]].sum() / count,
        "the same by final loss, %": 100 * flipped[np.argsort(-final)[:count]].mean(),
    }


if __name__ == "__main__":
    results = [
        {"table": name} | cell(f"label_errors/{name}_{share}_{seed}", partial(found, name, share, seed))
        for name, share, seed in product(TABLES, SHARES, range(SEEDS))
    ]
    print(markdown(pd.DataFrame(results).groupby("table").mean().map("{:,.0f}".format)))

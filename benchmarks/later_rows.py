"""What `fit` reports on event logs, beside what later rows get: `python -m benchmarks.later_rows [CASE ...]`.

No option names the time. The latest 30% of the rows are the test.
"""

import os
import sys
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks.store import cell, markdown
from lightning_bsbs import BSBSClassifier

SEEDS, NEW_ROWS = int(os.environ.get("BSBS_SEEDS", 3)), 5000
IDS = ["rater", "rated"]


def trust():
    table = pd.read_csv(Path(os.environ["BSBS_DATA"], "events", "trust.csv.gz"), parse_dates=["time"])
    return table, table.pop("distrust")


def with_history(table, y):
    """For each rater and rated member: counts of earlier and of bad ratings, and days since the first and last."""
    days, table = (table.time - table.time[0]).dt.total_seconds() / 86_400, table.copy()
    for name in IDS:
        by = pd.DataFrame({"days": days, "y": y}).groupby(table[name])
        for span in (1, 7, 30, np.inf):
            count, bad = np.zeros((2, len(y)))
            for rows in by.indices.values():
                own, sums = days.to_numpy()[rows], np.append(0, y.to_numpy()[rows].cumsum())
                first, last = np.searchsorted(own, own - span), np.searchsorted(own, own)
                count[rows], bad[rows] = last - first, sums[last] - sums[first]
            table[f"{name}_count_{span}"], table[f"{name}_bad_{span}"] = count, bad
            table[f"{name}_share_{span}"] = bad / np.where(count, count, np.nan)
        table[f"{name}_since_first"], table[f"{name}_since_last"] = days - by.days.transform("min"), by.days.diff()
    return table


CASES = {
    "trust": lambda x, y: (x, 0),
    "trust with history": lambda x, y: (with_history(x, y), 0),
    "the same without the two IDs": lambda x, y: (with_history(x, y).drop(columns=IDS), 0),
    f"the same without its latest {NEW_ROWS:,} rows": lambda x, y: (with_history(x, y).drop(columns=IDS), NEW_ROWS),
}


def run(case, seed):
    table, y = trust()
    x, unknown = CASES[case](table, y)
    end = int(0.7 * len(y))
    train, later = slice(end - unknown), slice(end, None)
    ours = BSBSClassifier(random_state=seed).fit(x[train], y[train])
    held, plain = ours.validation_, x.drop(columns="time")
    trees = lightgbm.LGBMClassifier(
        n_estimators=300, learning_rate=0.03, subsample=0.8, subsample_freq=1, colsample_bytree=0.8, reg_lambda=1
    ).set_params(n_jobs=1, random_state=seed, verbose=-1)
    return {
        "fit reports": average_precision_score(held.y, held.log_probs[:, 1]),
        "later rows get": average_precision_score(y[later], ours.predict_proba(x[later])[:, 1]),
        "LightGBM": average_precision_score(
            y[later], trees.fit(plain[train], y[train]).predict_proba(plain[later])[:, 1]
        ),
    }


if __name__ == "__main__":
    chosen = [list(CASES)[int(number)] for number in sys.argv[1:]] or CASES
    results = pd.DataFrame(
        {"case": case, **cell(f"later_rows/{case}_{seed}", partial(run, case, seed))}
        for case in chosen
        for seed in range(SEEDS)
    ).groupby("case", sort=False)
    print(markdown((100 * results.mean()).map("{:.1f}".format) + (100 * results.std()).map(" ± {:.1f}".format)))

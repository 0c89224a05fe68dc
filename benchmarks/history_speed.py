"""Time and memory of histories on made-up payments: `python -m benchmarks.history_speed [PART ...]`. Linux only."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks.large import show, watched
from benchmarks.store import folder_for
from lightning_bsbs import load
from lightning_bsbs.history.windows import Events, Statistic, history_columns, in_order

DAY, ENTITIES = 86_400, ("card", "terminal")
ROLES = "--data.target", "fraud", "--data.time", "paid", "--data.entity", "[card, terminal]", "--data.delay", "7d"


def payments(rows):
    """Half a year. Fraud is large for its card, comes in a card's bad week, or in a terminal's bad month."""
    rng, cards, terminals = np.random.default_rng(0), rows // 200, rows // 400
    seconds = np.sort(rng.integers(180 * DAY, size=rows))
    card, terminal = (cards * rng.random(rows) ** 1.5).astype(int), rng.integers(terminals, size=rows)
    stolen = (rng.random((cards, 26)) < 0.01)[card, seconds // (7 * DAY)] & (rng.random(rows) < 0.3)
    skimmed = (rng.random((terminals, 6)) < 0.005)[terminal, seconds // (30 * DAY)]
    amount = rng.lognormal(3, 1, cards)[card] * rng.lognormal(0, 0.5, rows) * np.where(stolen, 5, 1)
    columns = {"paid": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"), "card": card, "terminal": terminal}
    channel = pd.Categorical.from_codes(rng.integers(3, size=rows), ["shop", "web", "phone"])
    return pd.DataFrame(columns | {"amount": amount.round(2), "channel": channel, "fraud": (stolen | skimmed) * 1})


def stored(rows, name, part=slice(None)):
    if not (file := folder_for(Path(__file__)) / f"payments_{rows}_{name}.parquet").exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        payments(rows)[part].to_parquet(file)
    return file


def fitted(file, folder):
    """The time and memory of a default fit, and its checkpoint."""
    found = watched("fit", "--data.path", file, *ROLES, "--trainer.default_root_dir", folder)
    return found, Path(folder, "lightning_logs/version_0/checkpoints/best.ckpt")


def fit(rows=10_000_000):
    """A fit, and predictions for the million rows that follow."""
    past, later = stored(rows + 10**6, "past", slice(rows)), stored(rows + 10**6, "later", slice(rows, None))
    with tempfile.TemporaryDirectory() as folder:
        found, best = fitted(past, folder)
        options = "--data.path", later, "--data.history", past, "--output", (output := Path(folder, "new.parquet"))
        found |= {f"predict: {name}": own for name, own in watched("predict", "--ckpt_path", best, *options).items()}
        score = average_precision_score(pd.read_parquet(later).fraud, pd.read_parquet(output).p_1)
    show(f"{rows:,} payments", found | {"average precision": 100 * score})


def columns(rows=10_000_000):
    """Twelve columns: for each entity the count and the mean amount of the last day, week and month."""
    log, spans, start = payments(rows), (DAY, 7 * DAY, 30 * DAY), time.perf_counter()
    for entity in ENTITIES:
        order = np.argsort(log[entity], kind="stable")
        for span in spans:
            window = log.groupby(entity).rolling(f"{span}s", on="paid", closed="left").amount
            theirs = np.empty((2, rows))
            theirs[:, order] = window.count(), window.mean()
    middle = time.perf_counter()
    times, keys = (log.paid - pd.Timestamp(0)).dt.total_seconds(), {name: log[name].to_numpy() + 1 for name in ENTITIES}
    events = Events(times.to_numpy(), keys, {"amount": log.amount.to_numpy(np.float32)}, np.full(rows, -1, np.int16))
    measures = [(measure, span, of) for span in spans for measure, of in (("count", None), ("mean", "amount"))]
    wanted = [Statistic("", measure, [name], [name], span, of) for name in ENTITIES for measure, span, of in measures]
    *_, ours = history_columns(wanted, {"amount": 2**-14}, None, in_order(events), events)
    show(f"12 columns of {rows:,} rows, seconds", {"pandas": middle - start, "ours": time.perf_counter() - middle})
    assert np.isclose(ours, theirs[1], rtol=1e-3, equal_nan=True).mean() > 0.999


def record():
    """One record with the 10,000 rows before it."""
    with tempfile.TemporaryDirectory() as folder:
        model, log, seconds = load(fitted(stored(100_000, "all"), folder)[1]), payments(100_000), []
    for line in range(50_000, 50_200):
        row, history = log.iloc[line].drop("fraud").to_dict(), log[line - 10_000 : line]
        start = time.perf_counter()
        model.predict(row, history=history)
        seconds.append(time.perf_counter() - start)
    show("one record with 10,000 rows of history", {"ms": 1000 * median(seconds)})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fit, columns, record)}
    for name in sys.argv[1:] or parts:
        parts[name]()

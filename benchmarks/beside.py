"""This release beside an earlier one: `python -m benchmarks.beside [PART ...]`.

`BSBS_EARLIER` is the `PYTHONPATH` under which the earlier one is found. Each command starts with an empty cache.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks import events, features, photos, texts, trees
from benchmarks.baseline import alternate
from benchmarks.store import timed_command

PAIRS, BEST = int(os.environ.get("BSBS_PAIRS", 3)), "lightning_logs/version_0/checkpoints/best.ckpt"
SIDES = {"earlier": True, "now": False}
READING = """
import sys, time
from lightning_bsbs import ImbalancedDataModule
data, start = ImbalancedDataModule(sys.argv[1], "event", verbose=False), time.perf_counter()
data.train_dataloader()
print(time.perf_counter() - start)
"""


def show(name, seconds):
    print(f"{name}: {', '.join(f'{side} {median(own):.2f} s' for side, own in seconds.items())}", flush=True)


def fresh_fit(root, *options, earlier):
    """The run is left in a folder of its side."""
    shutil.rmtree(folder := root / str(earlier), ignore_errors=True)
    folder.mkdir()
    timed_command(folder, "fit", *options, earlier=earlier)


def fits(name, root, *options, pairs=PAIRS):
    show(name, alternate({side: partial(fresh_fit, root, *options, earlier=own) for side, own in SIDES.items()}, pairs))
    scores = {
        side: pd.read_json(root / str(own) / BEST.replace("checkpoints/best.ckpt", "metrics.json"), typ="series")
        for side, own in SIDES.items()
    }
    print(
        "  validation average precision:",
        {side: round(100 * own["val/average_precision"], 1) for side, own in scores.items()},
    )


def small(root):
    features.make(2000, root / "data")
    fits(
        "fit on 2,000 rows",
        root,
        "--data.path",
        root / "data/orders.csv",
        "--data.target",
        "returned",
        "--data.drop",
        "fault",
    )


def abstracts(root):
    x, y = texts.load("screening_depression")
    x.assign(label=y).to_csv(root / "papers.csv", index=False)
    fits("first fit on abstracts", root, "--data.path", root / "papers.csv", "--data.target", "label")


def trashnet(root):
    photos.unpack("trashnet", root)
    fits("first fit on trashnet", root, "--data.path", root / "train")


def csv(root):
    """Of the made-up events, with a module of the user's own, which gets all the rows."""
    events.part("0.1%", 0).to_csv(file := root / "events.csv", index=False)

    def reading(earlier):
        env = os.environ | ({"PYTHONPATH": os.environ["BSBS_EARLIER"]} if earlier else {})
        return float(subprocess.check_output([sys.executable, "-c", READING, file], cwd=root, env=env))

    turns = [[*map(reading, SIDES.values()), *alternate({0: partial(pd.read_csv, file)}, 1)[0]] for _ in range(PAIRS)]
    show(
        "reading, splitting and encoding a million rows",
        dict(zip([*SIDES, "read_csv"], np.transpose(turns), strict=True)),
    )


def predict(root):
    """LightGBM is the quick model, of ten common rows for each rare one. Its time includes reading, but no writing."""
    source, test = events.table("0.1%", 10).resolve(), events.table("0.1%", events.TEST_PARTS, test=True).resolve()
    fits("fit on ten million rows", root, "--data.path", source, "--data.target", "event", pairs=1)
    x, y = events.read(source)
    rng = np.random.default_rng(0)
    kept = (y == 1) | (rng.random(len(y)) < 10 * y.mean())
    x, y, held = x[kept], y[kept], rng.random(kept.sum()) < 0.1
    train = lightgbm.Dataset(x[~held], y[~held])
    model = lightgbm.train(trees.lightgbm_params(2), train, 2000, valid_sets=[train.create_valid(x[held], y[held])])

    def ours(earlier, path=source):
        options = "--data.path", path, "--output", "found.parquet", "--overwrite", "true"
        timed_command(root / str(earlier), "predict", "--ckpt_path", BEST, *options, earlier=earlier)

    jobs = {side: partial(ours, own) for side, own in SIDES.items()}
    jobs["LightGBM"] = lambda: model.predict(trees.with_categories(events.read(source)[0], like=x))
    show("predict on ten million rows", alternate(jobs, PAIRS))
    for side, earlier in SIDES.items():
        ours(earlier, test)
        found = pd.read_parquet(root / str(earlier) / "found.parquet").p_1
        print(
            f"  {side}: average precision {100 * average_precision_score(events.read(test)[1], found):.1f} on new rows"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, csv, predict, abstracts, trashnet)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))

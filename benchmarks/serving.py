"""One row through `load`, onnxruntime and LightGBM; and reasons: `python -m benchmarks.serving [TABLE ...]`."""

import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import pandas as pd

from benchmarks import business, trees
from benchmarks.baseline import alternate, command
from lightning_bsbs import load

CALLS, LONG = 100, 100_000


def measure(name, folder):
    x, y = business.load(name)
    x, y = x[:20_000], y[:20_000]
    x.assign(target=y).to_parquet(path := folder / "table.parquet")
    command("fit", "--data.path", path, "--data.target", "target", "--trainer.default_root_dir", folder)
    checkpoint = folder / "lightning_logs/version_0/checkpoints/best.ckpt"
    exporting = command("export", "--ckpt_path", checkpoint, "--output", folder / "model.onnx")
    model, session = load(checkpoint), onnxruntime.InferenceSession(folder / "model.onnx")
    typed = trees.with_categories(x)
    boosters = [booster for booster, _ in trees.lightgbm_models(typed, np.unique(y, return_inverse=True)[1])]
    rows, frames = ([own.iloc[[row]] for row in range(CALLS)] for own in (x, typed))
    feeds = [{own.name: as_input(row[own.name], own.type) for own in session.get_inputs()} for row in rows]
    times = alternate(
        {
            "LightGBM": lambda: [[booster.predict(frame) for booster in boosters] for frame in frames],
            "load": lambda: [model.predict(row) for row in rows],
            "onnxruntime": lambda: [session.run(None, feed) for feed in feeds],
        }
    )
    print(
        name,
        *(f"{who} {1000 * median(own) / CALLS:.2f} ms," for who, own in times.items()),
        f"export {exporting:.0f} s",
    )
    start = time.perf_counter()
    flagged = (model.predict(x.sample(LONG, replace=True, random_state=0), reasons=3).reason_1 != "").sum()
    print(f"  {LONG:,} rows of {x.shape[1]} columns, with reasons for {flagged:,}: {time.perf_counter() - start:.0f} s")


def as_input(column, kind):
    if kind == "tensor(string)":
        return column.astype(object).fillna("").map(str).to_numpy(object)
    return pd.to_numeric(column, errors="coerce").to_numpy(float)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or ("vehicle_fraud", "online_shoppers", "give_me_some_credit"):
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder))

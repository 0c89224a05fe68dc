"""Time, memory and score on long tables of made-up events: `python -m benchmarks.large [PART ...]`. Linux only."""

import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
import pyarrow.csv
import pyarrow.parquet
from sklearn.metrics import average_precision_score

from benchmarks import events
from benchmarks.baseline import alternate, command
from benchmarks.store import cell, cells

lightgbm_cell = cells(Path(events.__file__), Path(events.trees.__file__))


def watched(*args):
    """The seconds of a `bsbs` command, and the most GB that it held beside mapped files, read 50 times a second."""
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen([sys.executable, "-m", "lightning_bsbs", *map(str, args)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        held = re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = max(peak, sum(map(int, held)))
        time.sleep(0.02)
    assert process.returncode == 0
    return {"seconds": time.perf_counter() - start, "GB": peak * 1024 / 1e9}


def ours(source, test, seed=0, predicts=False):
    """A default fit, and its score on new rows. It `predicts` the whole source too, if asked."""
    with tempfile.TemporaryDirectory() as folder:
        options = "--data.target", "event", "--trainer.default_root_dir", folder, "--seed_everything", seed
        found = watched("fit", "--data.path", source, *options)
        predict = "predict", "--ckpt_path", Path(folder, "lightning_logs/version_0/checkpoints/best.ckpt")
        watched(*predict, "--data.path", test, "--output", output := Path(folder, "new.parquet"))
        truth = pd.read_parquet(test, columns=["event"]).event
        found["average precision"] = 100 * average_precision_score(truth, pd.read_parquet(output).p_1)
        if predicts:
            again = watched(*predict, "--data.path", source, "--output", Path(folder, "all.parquet"))
            found |= {f"predict: {name}": value for name, value in again.items()}
    return found


def show(name, found):
    print(f"{name}: {', '.join(f'{value:.2f} {what}' for what, value in found.items())}", flush=True)


def run(rare, millions, seed=0, **options):
    tables = events.table(rare, millions), events.table(rare, events.TEST_PARTS, test=True)
    name = f"{rare} of {millions} million, seed {seed}"
    show(name, cell(f"large/{name} {options}", lambda: ours(*tables, seed, **options)))


def lightgbm():
    for rare in events.OFFSETS:
        events.table(rare, 10)
        for undersampled in (True, False):
            name = f"LightGBM on {rare} of 10 million, {'undersampled' if undersampled else 'all rows'}"
            show(name, lightgbm_cell(name, lambda own=(rare, 10, 0.03, undersampled): events.lightgbm_on(*own)))


def fit():
    for rare in events.OFFSETS:
        for seed in range(3):
            run(rare, 10, seed)


def growth():
    for millions in (3, 10, 30):
        run("0.1%", millions, predicts=True)


def resting():
    """The real fraud table, with and without resting rows."""
    fraud = Path(os.environ["BSBS_DATA"], "tables/fraud.parquet")
    with tempfile.TemporaryDirectory() as folder:
        data = "--data.path", fraud, "--data.target", pyarrow.parquet.read_schema(fraud).names[-1]
        default = partial(command, "fit", *data, "--trainer.default_root_dir", folder)
        seconds = alternate({"default": default, "all rows": partial(default, "--bsbs.k", 0)})
    show("fraud, seconds", {name: median(own) for name, own in seconds.items()})


def csv():
    """One file of ten million lines."""
    with tempfile.TemporaryDirectory(dir=os.environ.get("BSBS_RESULTS")) as folder:
        pyarrow.csv.write_csv(pyarrow.parquet.read_table(events.table("0.1%", 10)), file := Path(folder, "events.csv"))
        test = events.table("0.1%", events.TEST_PARTS, test=True)
        show(f"a CSV file of {file.stat().st_size / 1e9:.1f} GB", cell("large/csv", lambda: ours(file, test)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (lightgbm, fit, growth, resting, csv)}
    for name in sys.argv[1:] or parts:
        parts[name]()

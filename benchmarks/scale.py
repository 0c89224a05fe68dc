"""Time and memory on large tables, through Python and the command line: `python -m benchmarks.scale`."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from benchmarks.baseline import alternate, command, ratio
from benchmarks.store import FOLDER, cell
from lightning_bsbs import ImbalancedClassifier, predict, tables

COLUMNS = 30


def table(rows):
    """22 numbers, 7 small categories, one with up to 100,000, and a label that 3% of the rows have."""
    path = FOLDER / f"made_up_{rows}.csv"
    if not path.exists():
        rng = np.random.default_rng(0)
        frame = pd.DataFrame(rng.normal(size=(rows, 22)).round(4)).add_prefix("x")
        for index, count in enumerate([2, 3, 5, 8, 12, 20, 50, rows // 10]):
            frame[f"c{index}"] = pd.Series(rng.integers(count, size=rows)).astype(str).radd("k")
        frame["y"] = np.where(frame.x0 + frame.x1 * frame.x2 + rng.normal(size=rows) > 3.3, "yes", "no")
        FOLDER.mkdir(parents=True, exist_ok=True)
        tables.write_table(frame, path)
    return path


def encode(path):
    frame = tables.read_table(path, expect=["y"], text=["y"])
    labels = frame.pop("y")
    return tables.Encoder.fit(frame).transform(frame), tables.Labels.fit(labels).encode(labels)


def peak(script):
    """The peak memory, in bytes, of a process that runs the script."""
    script += "; print(next(line for line in open('/proc/self/status') if 'VmHWM' in line))"
    return 1024 * int(subprocess.check_output([sys.executable, "-c", script]).split()[-2])


def fit(rows):
    """Fit once, and keep the run for its checkpoint."""
    shutil.rmtree(FOLDER / f"scale_{rows}", ignore_errors=True)  # a stopped run would keep the name version_0
    args = [
        "fit",
        "--data.path",
        str(table(rows)),
        "--data.target",
        "y",
        "--trainer.default_root_dir",
        str(FOLDER / f"scale_{rows}"),
    ]
    start = time.perf_counter()
    used = peak(f"from lightning_bsbs.__main__ import main; main({args})")
    seconds = time.perf_counter() - start
    imports = peak("import lightning_bsbs.cli.run, lightning_bsbs.report.figures, torch.utils.tensorboard")
    return f"{rows:,} rows: fit {seconds:.0f} s, peak {(used - imports) / (4 * rows * COLUMNS):.1f}x the matrix"


def measure(rows, folder):
    print(cell(f"scale_{rows}/fit", lambda: fit(rows)))
    path, checkpoint = table(rows), FOLDER / f"scale_{rows}/lightning_logs/version_0/checkpoints/best.ckpt"
    predicting = command("predict", "--ckpt_path", checkpoint, "--data.path", path, "--output", folder / "out.csv")
    model = ImbalancedClassifier.load_from_checkpoint(checkpoint)
    times = alternate(
        {
            "read_csv": lambda: pd.read_csv(path),
            "encode": lambda: encode(path),
            "predict": lambda: predict(model, path),
        }
    )
    print(
        "  " + ", ".join(f"{name} {median(own):.2f} s" for name, own in times.items()),
        f"; bsbs predict {predicting:.1f} s",
    )
    print(
        f"  encode {ratio(times, 'encode', 'read_csv'):.1f}x read_csv",
        f"predict {ratio(times, 'predict', 'encode'):.1f}x encode",
    )


if __name__ == "__main__":
    for rows in map(int, sys.argv[1:] or (100_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as folder:
            measure(rows, Path(folder))

"""Stores what a user of this release would keep: `python -m tests.releases.store VERSION`. Never change an old one."""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from lightning_bsbs import predict
from tests.kit import bsbs, fit, table

RUNS = {
    "table": "--data.path data.csv --data.target churn --model.net TableNet --model.net.hidden [4] --model.members 5 "
    "--model.net.bins 2 --data.resampler SMOTE --bsbs.rule SpacedRepetition --model.aim recall:0.8",
    "boosted": "--data.path data.csv --data.target churn --model.net MLP --model.net.hidden [4] "
    "--model.ensemble RUSBoost --model.ensemble.rounds 2 --bsbs.k 0.2 --bsbs.noise 0.1",
    "images": "--data.path images --model.net SmallCNN --model.net.width 2",
    "counts": "--data.path data.csv --data.target churn --model.net TableNet --model.net.hidden [4] --model.members 5 "
    "--model.net.crosses 2 --model.net.screening true --data.text note --model.encoder none --data.drop c",
}
GRID = """\
data: {path: data.csv, target: churn}
model: {net: MLP}
grid: {resampler: [ROS]}
folds: 2
max_epochs: 2
jobs: 1
"""


def draw_images():
    for index in range(20):
        Path("images", name := "light" if index % 4 == 0 else "dark").mkdir(parents=True, exist_ok=True)
        pixels = np.arange(64).reshape(8, 8) * (index + 1) % 100 + 150 * (name == "light")
        # A checkpoint knows its files by their bytes, and Pillow's differ between versions.
        Path(f"images/{name}/{index}.pgm").write_bytes(b"P5 8 8 255\n" + pixels.astype(np.uint8).tobytes())


if __name__ == "__main__":
    (release := Path(__file__).parent / sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        frame = table(120)
        frame["shop"] = [f"s{row % 10 + 10 * (label == 'leave')}" for row, label in enumerate(frame.churn)]
        frame["note"] = np.resize(["ok", "no", "on"], len(frame))
        frame.to_csv("data.csv", index=False)
        draw_images()
        for name, args in RUNS.items():
            run = fit(".", *args.split(), "--trainer.max_epochs", 2, "--trainer.accelerator", "cpu")
            (release / name).mkdir()
            for file in ("config.yaml", "checkpoints/last.ckpt"):
                shutil.copy(run / file, release / name)
            predicted = predict(run / "checkpoints/last.ckpt", args.split()[1])
            predicted.round(6).to_csv(release / name / "predictions.csv", index=False)
        Path("grid.yaml").write_text(GRID)
        assert bsbs("compare", "--config", "grid.yaml", "--output", "comparison") == 0
        shutil.copytree("comparison/cells", release / "comparison/cells", ignore=shutil.ignore_patterns("*.lock"))
        for file in ("data.csv", "grid.yaml", "comparison/results.csv"):
            shutil.copy(file, release / file)

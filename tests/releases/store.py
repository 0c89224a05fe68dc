"""Stores what a user of this release would keep: `python -m tests.releases.store VERSION`.

It adds what that version's folder lacks, and changes nothing in it. Run it with that version's code.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from lightning_bsbs import load, predict
from lightning_bsbs.nets.tuned import Tuned
from lightning_bsbs.training.best import BestEpoch
from tests import encoders
from tests.history.logs import payments
from tests.kit import bsbs, fit, latest_run, table
from tests.tagged import tickets

SMALL = "--model.net TableNet --model.net.hidden [4] --model.net.bins 2 --model.members 5"
RUNS = {
    "table": "--data.path data.csv --data.target churn --model.net TableNet --model.net.hidden [4] --model.members 5 "
    "--model.net.bins 2 --data.resampler SMOTE --bsbs.rule SpacedRepetition --model.aim recall:0.8",
    "boosted": "--data.path data.csv --data.target churn --model.net MLP --model.net.hidden [4] "
    "--model.ensemble RUSBoost --model.ensemble.rounds 2 --bsbs.k 0.2 --bsbs.noise 0.1",
    "images": "--data.path images --model.net SmallCNN --model.net.width 2",
    "counts": "--data.path data.csv --data.target churn --model.net TableNet --model.net.hidden [4] --model.members 5 "
    "--model.net.crosses 2 --model.net.screening true --data.text note --model.encoder none --data.drop c",
    "text": f"--data.path messages.csv --data.target label --model.encoder text {SMALL}",
    "frozen_photos": f"--data.path photos --model.encoder vision --data.image_size 56 {SMALL}",
    "tuned": f"--data.path orders.csv --data.target label --model.encoder text --model.effort best {SMALL}",
    "tuned_photos": f"--data.path photos --model.encoder vision --data.image_size 56 --model.effort best {SMALL}",
    "long": f"--data.path long.csv --data.target churn --data.test_size 0.1 {SMALL}",
    "columns": "--data.path columns.csv --data.target churn --data.time paid --data.group household "
    f"--data.weight share --data.id customer --data.batch_size 16 {SMALL}",
    "listings": "--data.path listings.csv --data.target label --data.image file --model.encoder vision "
    f"--data.image_size 56 {SMALL}",
    "varied_photos": f"--data.path photos --model.encoder vision --data.image_size 56 {SMALL}",
    "history": "--data.path payments.csv --data.target fraud --data.time paid --data.entity card --data.delay 2d "
    f"{SMALL}",
    "labels": f"--data.path tickets.csv --data.target tags --data.label_separator | {SMALL}",
}
GRID = """\
data: {path: data.csv, target: churn}
model: {net: MLP}
grid: {resampler: [ROS]}
folds: 2
max_epochs: 2
jobs: 1
"""
LONG_FROM = {
    "reservoir.MOST_ROWS": 1000,
    "resting.FROM_ROWS": 400,
    "resting.FEWEST_KEPT": 200,
    "resting.USUALLY_KEPT": 200,
    "resting.TO_A_RARE_ROW": 1,
}
"""The sizes at which a table counts as long, lowered so that a small one is sampled and has resting rows."""


@contextlib.contextmanager
def as_stored():
    """Small tables count as long, and encoders compute in float32, as on any CPU, into a cache that starts empty."""
    with contextlib.ExitStack() as stack:
        for name, value in LONG_FROM.items():
            stack.enter_context(mock.patch(f"lightning_bsbs.data.long_tables.{name}", value))
        stack.enter_context(mock.patch("torch.cpu._is_avx512_bf16_supported", lambda: False))
        stack.enter_context(mock.patch.dict(os.environ, BSBS_CACHE=str(Path("cache").resolve())))
        yield


def draw_images():
    """A checkpoint knows its files by their bytes, so they come from whole numbers and from no library."""
    for index in range(20):
        Path("images", name := "light" if index % 4 == 0 else "dark").mkdir(parents=True, exist_ok=True)
        pixels = np.arange(64).reshape(8, 8) * (index + 1) % 100 + 150 * (name == "light")
        Path(f"images/{name}/{index}.pgm").write_bytes(b"P5 8 8 255\n" + pixels.astype(np.uint8).tobytes())
    for index, file in enumerate(photo_files()):
        height, width = [(90, 70), (70, 90), (80, 80)][index % 3]
        down, across, colour = np.indices((height, width, 3))
        blotches = ((down // 10 * 9 + across // 10) * 3 + colour + 250 * index) ** 3 % 10007 % 200
        pixels = blotches + 25 * (colour == (0 if file.parent.name == "red" else 2))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(f"P6 {width} {height} 255\n".encode() + pixels.astype(np.uint8).tobytes())


def photo_files():
    return [Path("photos", "red" if index % 4 == 0 else "blue", f"{index}.ppm") for index in range(48)]


def customers():
    frame = table(120)
    frame["shop"] = [f"s{row % 10 + 10 * (label == 'leave')}" for row, label in enumerate(frame.churn)]
    return frame.assign(note=np.resize(["ok", "no", "on"], len(frame)))


def messages():
    """Some are empty, and some take several of the encoder's windows."""
    frame = encoders.messages(60)
    frame["message"] = [" ".join([text] * {0: 0, 1: 3, 2: 20}.get(row % 20, 1)) for row, text in frame.message.items()]
    return frame.assign(size=np.arange(60) % 7)


def orders():
    """Only the order of two words decides, which the frozen model hardly sees."""
    rng = np.random.default_rng(0)
    y, between = rng.random(200) < 0.3, [" ".join(rng.choice(list("abcd"), 3)) for _ in range(200)]
    texts = [f"x good {own} bad x" if yes else f"x bad {own} good x" for yes, own in zip(y, between, strict=True)]
    return pd.DataFrame({"text": texts, "label": np.where(y, "up", "down")})


def every_column():
    frame, rng = table(400), np.random.default_rng(1)
    rows, leaves = np.arange(400), (frame.churn == "leave").to_numpy()
    moments = pd.Timestamp("2021-01-01") + pd.to_timedelta(rows * 2 + rng.random(400), "D")
    return frame.assign(
        a=[f"{value:,.2f}".translate(str.maketrans(",.", ".,")) for value in frame.a * 1000],
        b=[f"{value:.1f} kg" for value in frame.b + 20],
        c=np.where(rows % 15 == 0, np.nan, np.where(rows == 7, 1e6, frame.c)),
        paid=moments.strftime("%Y-%m-%d %H:%M"),
        joined=(moments - pd.to_timedelta(rng.integers(900, size=400), "D")).strftime("%d.%m.%Y %H:%M"),
        call=[
            f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}" for seconds in rng.integers(9000, size=400)
        ],
        town=[f"Town {code}" for code in np.where(rows % 50 == 0, 100 + rows, rows % 80 + 5 * leaves)],
        device=10**11 * rng.integers(1, 3, 400) + rng.integers(6, size=400),
        member=np.where(rng.random(400) < 0.3 + 0.3 * leaves, "yes", "no"),
        country="DE",
        household=[f"H{row // 2}" for row in rows],
        share=1 + rows % 3,
    )


def listings():
    files, rng = photo_files(), np.random.default_rng(0)
    red = np.array([file.parent.name == "red" for file in files])
    return pd.DataFrame(
        {
            "file": [file.as_posix() for file in files],
            "price": (rng.normal(10, 2, len(files)) + 3 * red).round(2),
            "seller": rng.choice(["shop", "private", "outlet"], len(files)),
            "label": np.where(red, "red", "blue"),
        }
    )


TABLES = {
    "data.csv": customers,
    "messages.csv": messages,
    "orders.csv": orders,
    "long.csv": lambda: table(1500, shares=(0.96, 0.04)).drop(columns=["customer", "c"]),
    "columns.csv": every_column,
    "listings.csv": listings,
    "payments.csv": lambda: payments(800, cards=40),
    "tickets.csv": lambda: tickets(200)[0],
}


def predicted(checkpoint, source):
    return predict(checkpoint, source, **({"history": "none"} if source == "payments.csv" else {}))


def store_run(args, folder):
    source, tuned = args.split()[1], folder.name.startswith("tuned")
    epochs = 1 if folder.name == "tuned" else 2  # fine-tuning has two in all, and one is left to resume
    start_from = BestEpoch.start_from
    with (  # to a tiny encoder all photos look alike, and whether its fine-tuning is kept is a matter of chance
        mock.patch("lightning_bsbs.columns.kinds.inspection.ALIKE", 2 if folder.name == "varied_photos" else 0),
        mock.patch.object(BestEpoch, "start_from", lambda best, loss: start_from(best, 9.0)),
    ):
        run = fit(".", *args.split(), "--trainer.max_epochs", epochs, "--trainer.accelerator", "cpu")
    assert isinstance(load(run / "checkpoints/best.ckpt").network, Tuned) == tuned
    folder.mkdir()
    for file in ("config.yaml", "checkpoints/last.ckpt"):
        shutil.copy(run / file, folder)
    assert bsbs("validate", "--ckpt_path", folder / "last.ckpt", "--config", folder / "config.yaml") == 0
    shutil.copy(latest_run(".") / "metrics.json", folder)
    predicted(run / "checkpoints/last.ckpt", source).round(6).to_csv(folder / "predictions.csv", index=False)


def store_comparison(release):
    Path("grid.yaml").write_text(GRID)
    assert bsbs("compare", "--config", "grid.yaml", "--output", "comparison") == 0
    shutil.copytree("comparison/cells", release / "comparison/cells", ignore=shutil.ignore_patterns("*.lock"))
    for file in ("grid.yaml", "comparison/results.csv"):
        shutil.copy(file, release / file)


if __name__ == "__main__":
    (release := Path(__file__).parent / sys.argv[1]).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), as_stored():
        draw_images()
        with mock.patch.dict(encoders.SIZES, hidden_size=8):
            for tower in ("text", "vision"):
                encoders.tiny(".", tower)
        for name, make in TABLES.items():
            if not (release / name).exists():
                make().to_csv(release / name, index=False, sep=";" if name == "columns.csv" else ",")
            shutil.copy(release / name, name)
        for name, args in RUNS.items():
            if not (release / name).exists():
                store_run(args, release / name)
        if not (release / "comparison").exists():
            store_comparison(release)

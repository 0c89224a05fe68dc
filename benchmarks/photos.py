"""Long-tailed photos against a linear probe on DINOv2-small: `python -m benchmarks.photos [MODEL ...] [SET ...]`.

Each side is timed as whole programs, from the files to the test images' probabilities, with an empty cache.
"""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.business import average_precision
from benchmarks.store import cell, markdown, timed_command

SETS, DRAWS = ("trashnet", "flowers"), 3
"""flowers is kept out of tuning."""
TESTED, MOST, FEWEST = 50, 250, 12


def unpack(name, root, seed=None):
    """Folders `train` and `test`. The training sizes fall geometrically, or without a seed all images train."""
    with zipfile.ZipFile(Path(os.environ["BSBS_DATA"], "photos", f"{name}.zip")) as archive:
        files = pd.Series(sorted(file for file in archive.namelist() if file.endswith(".jpg")))
        classes = sorted(files.groupby(files.str.split("/").str[-2]), key=lambda pair: -len(pair[1]))
        for (label, own), size in zip(classes, np.geomspace(MOST, FEWEST, len(classes)).round(), strict=True):
            drawn = own if seed is None else own.sample(TESTED + int(size), random_state=seed)
            for number, file in enumerate(drawn):
                folder = Path(root, "test" if seed is not None and number < TESTED else "train", label)
                folder.mkdir(parents=True, exist_ok=True)
                (folder / Path(file).name).write_bytes(archive.read(file))


def probe(root):
    """The baseline, as a program of its own."""
    import torch
    from PIL import Image
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from transformers import AutoImageProcessor, AutoModel

    from benchmarks.texts import tuned_logistic_regression

    processor, net = (kind.from_pretrained("facebook/dinov2-small") for kind in (AutoImageProcessor, AutoModel))

    @torch.no_grad()
    def encode(files):
        states = net(**processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt"))[0]
        return torch.cat([states[:, 0], states[:, 1:].mean(1)], 1).numpy()

    train, test = (sorted(Path(root, split).rglob("*.jpg")) for split in ("train", "test"))
    x, x_test = (np.concatenate([encode(own[at : at + 8]) for at in range(0, len(own), 8)]) for own in (train, test))
    labels, y = np.unique([file.parent.name for file in train], return_inverse=True)
    model = make_pipeline(StandardScaler(), tuned_logistic_regression(np.logspace(-4, 1, 6), class_weight="balanced"))
    found = pd.DataFrame(model.fit(x, y).predict_proba(x_test), columns=[f"p_{label}" for label in labels])
    found.assign(file=test).to_csv(Path(root, "predictions.csv"))


def baseline(root):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"from benchmarks.photos import probe; probe({root!r})"], check=True)
    return time.perf_counter() - start


def ours(root, *options, earlier=False):
    command = partial(timed_command, root, earlier=earlier)
    checkpoint = "lightning_logs/version_0/checkpoints/best.ckpt"
    seconds = command("fit", "--data.path", "train", *options)
    return seconds + command("predict", "--ckpt_path", checkpoint, "--data.path", "test")


MODELS = {
    "probe": baseline,
    "ours": ours,
    "earlier": partial(ours, earlier=True),
    "fast": lambda root: ours(root, "--model.effort", "fast"),
    "best": lambda root: ours(root, "--model.effort", "best"),
    "scratch": lambda root: ours(root, "--model.encoder", "none"),
}


def run(model, name, seed):
    with tempfile.TemporaryDirectory() as root:
        unpack(name, root, seed)
        seconds, found = MODELS[model](root), pd.read_csv(Path(root, "predictions.csv"))
    labels, y = np.unique([Path(file).parent.name for file in found.file], return_inverse=True)
    scores = {"average_precision": average_precision(y, found[[f"p_{label}" for label in labels]].to_numpy())}
    print(model, name, seed, scores, seconds, file=sys.stderr)
    return {"set": name, "model": model, "seconds": seconds, **scores}


def main(arguments):
    models = [model for model in MODELS if model in arguments] or ["probe", "ours"]
    names = [name for name in SETS if name in arguments] or SETS
    cells = [(model, name, seed) for seed in range(DRAWS) for name in names for model in models]
    results = pd.DataFrame([cell("photos/{}/{}_{}".format(*one), partial(run, *one)) for one in cells])
    table = results.groupby(["set", "model"], sort=False).agg(lambda own: f"{own.mean():.1f} ± {own.std():.1f}")
    print(markdown(table))


if __name__ == "__main__":
    main(sys.argv[1:])

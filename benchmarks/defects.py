"""Small defects, beside the earlier release: `python -m benchmarks.defects [MODEL ...] [SET ...]`.

Half of the images are the test. Of the commutators, only five cracked ones train.
"""

import os
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.metrics import average_precision_score
from sklearn.model_selection import train_test_split

from benchmarks.photos import DRAWS, MODELS
from benchmarks.store import FOLDER, cell, markdown

SETS = {"commutators": ("cracked", 5), "solar_cells": ("defective", None)}
"""The class of interest, and the most of its images that train."""


def run(model, name, seed):
    rare, most = SETS[name]
    with (
        tempfile.TemporaryDirectory() as root,
        zipfile.ZipFile(Path(os.environ["BSBS_DATA"], "photos", f"{name}.zip")) as archive,
    ):
        files = pd.Series(sorted(file for file in archive.namelist() if file.endswith((".jpg", ".png"))))
        train, test = train_test_split(files, test_size=0.5, stratify=files.str.startswith(rare), random_state=seed)
        defects = train.str.startswith(rare)
        archive.extractall(Path(root, "train"), [*train[~defects], *train[defects][:most]])
        archive.extractall(Path(root, "test"), test)
        (cache := FOLDER.resolve() / "defects" / "cache").mkdir(parents=True, exist_ok=True)
        Path(root, "cache").symlink_to(cache)  # the draws share their images
        MODELS[model](root)
        found = pd.read_csv(Path(root, "predictions.csv"))
    score = 100 * average_precision_score(found.file.str.contains(rare), found[f"p_{rare}"])
    print(model, name, seed, score, file=sys.stderr)
    return {"set": name, "model": model, "average precision": score}


if __name__ == "__main__":
    models = [model for model in MODELS if model in sys.argv] or ["ours", "earlier"]
    names = [name for name in SETS if name in sys.argv] or SETS
    cells = [(model, name, seed) for name in names for model in models for seed in range(DRAWS)]
    results = pd.DataFrame([cell("defects/{}/{}_{}".format(*one), partial(run, *one)) for one in cells])
    print(
        markdown(results.groupby(["set", "model"], sort=False).agg(lambda own: f"{own.mean():.1f} ± {own.std():.1f}"))
    )

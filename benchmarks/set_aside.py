"""Three convergence tasks that had no part in developing the self-tuning rule: events, texts and photos."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks import handmade

EVENT_COLUMNS, WORDS = 53, 1000


def _trust(folder):
    """Hand-made history columns. The rows stay in order of time."""
    table = pd.read_csv(folder / "events" / "trust.csv.gz", parse_dates=["time"])
    y = table.pop("distrust").to_numpy()
    x = np.log1p(handmade.shared_clock(table, y, "time", ["rater", "rated"], 0, 3600).astype(float))
    return ((x - x.mean()) / x.std()).fillna(0).to_numpy(), y


def _reviews(folder):
    table = pd.read_csv(folder / "text" / "clothing_reviews.csv.gz").dropna(subset="Review Text")
    words = TfidfVectorizer(max_features=WORDS, sublinear_tf=True).fit_transform(table["Review Text"])
    return words.toarray(), 1 - table["Recommended IND"].to_numpy()


def _solar_cells(folder):
    with zipfile.ZipFile(folder / "photos" / "solar_cells.zip") as archive:
        files = sorted(name for name in archive.namelist() if name.endswith((".jpg", ".png")))
        x = np.stack([Image.open(archive.open(name)).convert("L").resize((28, 28)) for name in files])[:, None]
    _, classes, counts = np.unique([Path(name).parent.name for name in files], return_inverse=True, return_counts=True)
    return (x - x.mean()) / x.std(), classes == counts.argmin()


TASKS = {"trust": _trust, "reviews": _reviews, "solar_cells": _solar_cells}


def load(name, folder, rng):
    """The training, validation and test rows: a half and two quarters."""
    x, y = TASKS[name](folder)
    order = np.arange(len(y)) if name == "trust" else rng.permutation(len(y))
    parts = np.split(order, [len(y) // 2, len(y) * 3 // 4])
    return tuple((torch.tensor(x[rows], dtype=torch.float32), torch.tensor(y[rows]).long()) for rows in parts)

"""The convergence tasks: their data, networks and scores.

The data is read from the folder that the environment variable ``BSBS_DATA`` names.
"""

import os
from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from torch import Tensor, nn

from benchmarks import activations, finetuning, set_aside

Split = tuple[Tensor, Tensor]

LAYERS = {"text": finetuning.TextLayer, "photos": finetuning.PhotoLayer}
"""The tasks that fine-tune, and their layers."""
MNIST = ("rare_digit", "long_tail")
TASKS = (*MNIST, "fraud", *LAYERS, *set_aside.TASKS)

WIDTHS = {"fraud": 29, "trust": set_aside.EVENT_COLUMNS, "reviews": set_aside.WORDS}
RARE_DIGIT = 8
TEXT_ROWS = 10_000
VALIDATION_ROWS_PER_DIGIT = 500


def load(name: str, flip: float = 0.0, seed: int = 0) -> tuple[Split, Split, Split]:
    """Return the training, validation and test ``(x, y)`` of a task.

    A share ``flip`` of the training labels is replaced by another class, chosen at random. Validation and test labels
    stay clean. ``seed`` fixes the split and the flips.
    """
    if name not in TASKS:
        raise ValueError(f"Unknown task {name!r}: choose one of {', '.join(TASKS)}.")
    folder = Path(os.environ["BSBS_DATA"])
    rng = np.random.default_rng(seed)
    if name in LAYERS:
        (x, y), val, test = _activations(name, rng)
    elif name in set_aside.TASKS:
        (x, y), val, test = set_aside.load(name, folder, rng)
    else:
        (x, y), val, test = _fraud(folder, rng) if name == "fraud" else _mnist(folder, name, rng)
    return (x, flip_labels(y, flip, rng)), val, test


def flip_labels(y: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    """Return a copy of ``y`` in which a share of the labels is moved to another class."""
    classes = int(y.max()) + 1
    rows = torch.from_numpy(rng.permutation(len(y))[: round(share * len(y))])
    flipped = y.clone()
    flipped[rows] = (y[rows] + torch.from_numpy(rng.integers(1, classes, len(rows)))) % classes
    return flipped


def batch_size(name: str) -> int:
    return 32 if name in LAYERS else 64


def network(name: str, flip: float = 0.0) -> nn.Module:
    """Return a task's network before training: fresh, or a linear probe. It gives one logit for each class."""
    if name in LAYERS:
        return deepcopy(_probe(name, flip))
    if name in WIDTHS:
        return nn.Sequential(nn.Linear(WIDTHS[name], 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 2))
    return nn.Sequential(
        nn.Conv2d(1, 8, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(400, 64),
        nn.ReLU(),
        nn.Linear(64, 10 if name in MNIST else 2),
    )


def score(name: str, logits: Tensor, y: Tensor, prior: Tensor) -> float:
    """Return average precision (of the rare class, or the mean over classes) or balanced accuracy (MNIST), in points.

    ``prior`` holds each class's share of the training labels. Balanced accuracy takes its log off the logits.
    """
    if name in MNIST:
        return 100 * float(balanced_accuracy_score(y, (logits - prior.log()).argmax(1)))
    chances = logits.double().softmax(1)
    return 100 * float(average_precision_score(y, chances[:, 1] if len(prior) == 2 else chances))


@cache
def _probe(name: str, flip: float) -> nn.Module:
    return finetuning.FineTuned(LAYERS[name](activations.cached(name)["layer"]), *load(name, flip)[0])


def _activations(name: str, rng: np.random.Generator) -> tuple[Split, ...]:
    """Train on 10,000 texts, or on half of the photos. The rest is halved."""
    x, y = (activations.cached(name)[key] for key in ("tokens", "y"))
    share = TEXT_ROWS / len(y) if name == "text" else 0.5
    by_class = [
        np.split(rows, [round(len(rows) * share), round(len(rows) * (1 + share) / 2)])
        for rows in _shuffled_classes(y, rng)
    ]
    return tuple((x[rows], y[rows]) for rows in (_join(list(part)) for part in zip(*by_class, strict=True)))


def _fraud(folder: Path, rng: np.random.Generator) -> tuple[Split, Split, Split]:
    """Split 60/20/20 within each class, and standardise by the training rows."""
    table = pd.read_parquet(folder / "tables" / "fraud.parquet")
    table["Amount"] = np.log1p(table["Amount"])
    x = torch.tensor(table.drop(columns=["Class", "Time"], errors="ignore").to_numpy(np.float32))
    y = torch.tensor(table["Class"].to_numpy(np.int64))
    by_class = [np.split(rows, [len(rows) * 3 // 5, len(rows) * 4 // 5]) for rows in _shuffled_classes(y, rng)]
    train, val, test = (_join(list(part)) for part in zip(*by_class, strict=True))
    x = ((x - x[train].mean(0)) / x[train].std(0)).contiguous()
    return (x[train], y[train]), (x[val], y[val]), (x[test], y[test])


def _mnist(folder: Path, name: str, rng: np.random.Generator) -> tuple[Split, Split, Split]:
    """Hold out a balanced validation set, then cut the classes of what is left. The test set is MNIST's own."""
    x, y = _read_mnist(folder, "train")
    digits = _shuffled_classes(y, rng)
    val = _join([rows[:VALIDATION_ROWS_PER_DIGIT] for rows in digits])
    digits = [rows[VALIDATION_ROWS_PER_DIGIT:] for rows in digits]
    if name == "rare_digit":
        sizes = [len(rows) // 10 if digit == RARE_DIGIT else len(rows) for digit, rows in enumerate(digits)]
    else:
        sizes = [round(len(digits[0]) * 0.01 ** (digit / 9)) for digit in range(10)]
    train = _join([rows[:size] for rows, size in zip(digits, sizes, strict=True)])
    return (x[train], y[train]), (x[val], y[val]), _read_mnist(folder, "t10k")


def _read_mnist(folder: Path, part: str) -> Split:
    raw = folder / "MNIST" / "raw"
    images = np.fromfile(raw / f"{part}-images-idx3-ubyte", np.uint8, offset=16)
    labels = np.fromfile(raw / f"{part}-labels-idx1-ubyte", np.uint8, offset=8)
    return torch.from_numpy(images).view(-1, 1, 28, 28) / 255, torch.from_numpy(labels).long()


def _shuffled_classes(y: Tensor, rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.permutation(np.flatnonzero(y.numpy() == label)) for label in range(int(y.max()) + 1)]


def _join(groups: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.sort(np.concatenate(groups)))

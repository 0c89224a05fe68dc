"""The default for tiny grey images, on long-tailed MNIST saved as PNG files: `python -m benchmarks.images [SEEDS]`."""

import io
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from torchvision.transforms.v2.functional import to_pil_image

from benchmarks import tasks
from benchmarks.store import FOLDER, cell, markdown, verdict
from lightning_bsbs import predict
from lightning_bsbs.__main__ import main

SET_UPS = {
    "the default": "",
    "cross-entropy": "--model.loss CrossEntropy --bsbs.k 0",
    "logit adjustment": "--model.loss LogitAdjusted --bsbs.k 0",
    "logit adjustment, self-tuning rule": "--model.loss LogitAdjusted --bsbs.rule SpacedRepetition",
    "LDAM": "--model.loss LDAM --bsbs.k 0",
    "effective-number weights": "--model.loss EffectiveNumber --bsbs.k 0",
}


def folder():
    """A third of the long-tailed training images, and balanced validation and test images that `fit` never sees."""
    root = FOLDER / "long_tail_images"
    if not root.exists():
        train, val, test = (list(zip(*part, strict=True)) for part in tasks.load("long_tail"))
        for split, pairs in {"train": train[::3], "validation": val, "test": test[:3000]}.items():
            for index, (image, label) in enumerate(pairs):
                (own := FOLDER / "draft" / split / str(int(label))).mkdir(parents=True, exist_ok=True)
                to_pil_image(image).save(own / f"{index}.png")
        (FOLDER / "draft").rename(root)
    return root


def run(options, seed):
    scores = {}
    with tempfile.TemporaryDirectory() as root, redirect_stdout(io.StringIO()):
        args = "--data.path", folder() / "train", "--trainer.default_root_dir", root, "--seed_everything", seed
        options += " --model.aim balanced_accuracy --trainer.enable_progress_bar false"
        assert main(["fit", *map(str, args), *options.split()]) == 0
        for split in ("validation", "test"):
            found = predict(Path(root, "lightning_logs/version_0/checkpoints/best.ckpt"), folder() / split)
            y = [int(Path(file).parent.name) for file in found.file]
            scores[f"{split}: balanced accuracy"] = 100 * balanced_accuracy_score(y, found.prediction.astype(int))
            probabilities = found[[f"p_{digit}" for digit in range(10)]]
            scores[f"{split}: average precision"] = 100 * average_precision_score(y, probabilities)
    return scores


def table(results):
    """Each set-up's scores, and on the validation images alone its verdict against the default."""
    text = results.groupby(level=0, sort=False).agg(lambda own: f"{own.mean():.1f} ± {own.std():.1f}")
    validation = results.filter(like="validation")
    gaps = validation.drop("the default", level=0).sub(validation.loc["the default"], level=1)
    verdicts = gaps.groupby(level=0).agg(lambda own: f", {verdict(own)}")
    return markdown(
        (text + verdicts.reindex(index=text.index, columns=text.columns, fill_value="")).rename_axis("set-up")
    )


if __name__ == "__main__":
    cells = {
        (name, seed): cell(f"images/{name}_{seed}", partial(run, options, seed))
        for seed in range(int(sys.argv[1]) if sys.argv[1:] else 5)
        for name, options in SET_UPS.items()
    }
    print(table(pd.DataFrame(cells).T))

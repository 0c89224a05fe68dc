"""Every feature's seconds, from the command line and from Python: `python -m benchmarks.features [ROWS ...]`.

The data is made up, and nothing was tuned to it. Training lasts five epochs, so that the sizes can be compared.
"""

import io
import json
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.baseline import clock, command, default_trainer
from benchmarks.store import FOLDER, cell, markdown
from lightning_bsbs import BSBSCallback, BSBSClassifier, ImbalancedClassifier, ImbalancedDataModule, predict
from lightning_bsbs.compare import compare
from lightning_bsbs.training.best import BestEpoch
from lightning_bsbs.training.fit import FollowRecipe

EPOCHS = 5
MOST_WITH_IMAGES = 20_000
FITS = {
    "CSV": {},
    "Excel": {"data": {"path": "orders.xlsx"}},
    "groups and a test part": {"data": {"group": "customer", "test_size": 0.2}},
    "30 classes": {"data": {"target": "fault", "drop": "returned"}},
    "1,000 columns, a tenth of the rows": {"data": {"path": "wide.parquet", "drop": None}},
    "SMOTE": {"data": {"resampler": "SMOTE"}},
    "SMOTEENN": {"data": {"resampler": "SMOTEENN"}},
    "VAE": {"data": {"resampler": "VAE"}},
    "GAN": {"data": {"resampler": "GAN"}},
    "LDAM, NBSBS-R": {"model": {"loss": "LDAM"}, "bsbs": {"k": 0.2, "noise": 0.2}},
    "submodular selection": {"bsbs": {"rule": "Submodular"}},
    "EasyEnsemble": {"model": {"ensemble": "EasyEnsemble"}},
    "RUSBoost": {"model": {"ensemble": {"class_path": "RUSBoost", "init_args": {"rounds": EPOCHS}}}},
    "images, a tenth as many": {"data": {"path": "photos", "target": None, "drop": None}},
}
GRID = {"resampler": [None, "RUS"], "bsbs": [{"k": 0}, {"k": 0.2}, {}]}


def make(rows, folder):
    """Orders with prices, dates and categories, of which 5% are returned; a wide table; and JPEG files."""
    rng = np.random.default_rng(15)
    x = rng.normal(size=(rows, 12))
    frame = pd.DataFrame(np.exp(x).round(2)).add_prefix("amount")
    frame["placed"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**6, size=rows), "min")
    for name, count in {"shop": 6, "country": 40, "product": 500, "customer": rows // 8}.items():
        frame[name] = [f"{name}-{code}" for code in (count * rng.random(rows) ** 2).astype(int)]
    frame["returned"] = x[:, 0] - x[:, 1] * x[:, 2] + rng.normal(size=rows) > 2.8
    frame["fault"] = [f"F{code}" for code in (x @ rng.normal(size=(12, 30)) - np.arange(30) / 6).argmax(1)]
    frame.loc[rng.random(rows) < 0.03, "amount3"] = np.nan
    folder.mkdir(parents=True)
    frame.to_csv(folder / "orders.csv", index=False)
    frame.to_excel(folder / "orders.xlsx", index=False)
    wide = pd.DataFrame(rng.normal(size=(rows // 10, 1000)).astype(np.float32)).add_prefix("gene")
    wide.assign(returned=wide.gene0 + wide.gene1 > 1.8).to_parquet(folder / "wide.parquet")
    for index in range(rows // 10 if rows <= MOST_WITH_IMAGES else 0):
        (own := folder / "photos" / ("flawed" if index % 10 == 0 else "sound")).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 220 if index % 10 == 0 else 200, (6, 8, 3), np.uint8)
        Image.fromarray(pixels).resize((320, 240), Image.Resampling.BICUBIC).save(own / f"{index}.jpg")


def data_options(folder, own):
    data = {"path": "orders.csv", "target": "returned", "drop": "fault", "cache": False} | own
    return data | {"path": str(folder / data["path"])}


def seconds(job):
    start = clock()
    with redirect_stdout(io.StringIO()):
        job()
    return clock() - start


def python_fit(data, model=None, bsbs=None):
    model, data, selection = (
        ImbalancedClassifier(**model or {}),
        ImbalancedDataModule(**data),
        BSBSCallback(**bsbs or {}),
    )
    with default_trainer(
        max_epochs=EPOCHS, callbacks=[selection, FollowRecipe(data, selection, BestEpoch(), False)]
    ) as trainer:
        trainer.fit(model, data)


def configured(subcommand, config, scratch, *args):
    (path := Path(scratch, "config.yaml")).write_text(json.dumps(config))
    return command(subcommand, "--config", path, *args)


def jobs(folder, scratch):
    """For each feature, its command and its call from Python."""
    for name, options in FITS.items():
        options = options | {"data": data_options(folder, options.get("data", {}))}
        trainer = {"max_epochs": EPOCHS, "default_root_dir": str(folder / "runs" / name)}
        yield (
            f"fit: {name}",
            partial(configured, "fit", options | {"trainer": trainer}, scratch),
            partial(python_fit, **options),
        )
    table, frame = data_options(folder, {}), pd.read_csv(folder / "orders.csv").drop(columns="fault")
    yield (
        "the default fit, or `BSBSClassifier`",
        partial(configured, "fit", {"data": table, "trainer": {"default_root_dir": scratch}}, scratch),
        partial(BSBSClassifier().fit, frame.drop(columns="returned"), frame.returned),
    )
    for name, path in (("CSV", "orders.csv"), ("images, a tenth as many", "photos")):
        checkpoint = max((folder / "runs" / name).glob("*/*/checkpoints/best.ckpt"), default=None)
        args = "--ckpt_path", checkpoint, "--data.path", folder / path, "--output", Path(scratch, f"{path}.csv")
        yield f"predict: {name}", partial(command, "predict", *args), partial(predict, checkpoint, folder / path)
    grid = {"data": table, "grid": GRID, "max_epochs": EPOCHS}
    yield (
        "compare: six set-ups",
        partial(configured, "compare", grid, scratch, "--output", Path(scratch, "one")),
        partial(compare, output=Path(scratch, "two"), **grid),
    )


if __name__ == "__main__":
    found = {}
    for rows in map(int, sys.argv[1:] or (2000, 20_000, 200_000)):
        if not (folder := FOLDER / f"orders_{rows}").exists():
            make(rows, folder)
        with tempfile.TemporaryDirectory() as scratch:
            for name, shell, call in jobs(folder, scratch):
                if "images" in name and rows > MOST_WITH_IMAGES:
                    continue
                pair = cell(f"features/{rows}/{name}", lambda shell=shell, call=call: [shell(), seconds(call)])
                found.setdefault(name, {})[f"{rows:,} rows"] = "{:.0f} / {:.1f}".format(*pair)
                print(rows, name, found[name][f"{rows:,} rows"], file=sys.stderr, flush=True)
    print(markdown(pd.DataFrame(found).T.fillna("").rename_axis("seconds: command / Python")))

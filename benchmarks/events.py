"""Made-up events of 25 columns, with interactions and a category of 5,000 levels; and LightGBM on them."""

import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from sklearn.metrics import average_precision_score

from benchmarks import trees
from benchmarks.store import folder_for

PART, TEST_PARTS = 1_000_000, 2
LEVELS = {"merchant": 5000, "city": 300, "country": 40, "device": 8, "channel": 4}
OFFSETS = {"0.1%": -10.09, "1%": -7.49}
FOLDER = folder_for(Path(__file__))


def part(rare, seed, rows=PART):
    world, rng = np.random.default_rng(17), np.random.default_rng(seed)
    x = rng.normal(size=(rows, 20)).astype(np.float32)
    x[:, 12:16] += x[:, :4]
    codes = {name: (count * rng.random(rows) ** 2).astype(np.int32) for name, count in LEVELS.items()}
    effects = {name: world.normal(size=count)[codes[name]] for name, count in LEVELS.items()}
    odds = 0.7 * x[:, 0] + 0.6 * np.tanh(x[:, 1]) * x[:, 2] + 1.5 * ((x[:, 3] > 1) & (x[:, 4] < 0))
    odds += 0.5 * abs(x[:, 5]) + 0.4 * np.sin(2 * x[:, 6]) + 0.3 * x[:, 7] + 0.6 * x[:, 8] * (codes["device"] < 2)
    odds += 0.9 * effects["merchant"] + 0.4 * effects["country"] + 0.3 * effects["channel"]
    frame = pd.DataFrame(x).add_prefix("x").assign(x0=np.exp(x[:, 0] + 3).round(2))
    frame.loc[rng.random(rows) < 0.05, "x7"] = np.nan
    for name, count in LEVELS.items():
        frame[name] = pd.Categorical.from_codes(codes[name], [f"{name}-{code}" for code in range(count)])
    return frame.assign(event=(rng.logistic(size=rows) < 1.5 * odds + OFFSETS[rare]).astype(np.int8))


def table(rare, millions, test=False):
    """A folder of Parquet files, a million rows each. Their categories are plain strings, as most writers' are."""
    folder = FOLDER / f"events_{rare}_{'test' if test else millions}"
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(millions):
        if not (file := folder / f"part-{number}.parquet").exists():
            frame = part(rare, 1000 * test + number).astype(dict.fromkeys(LEVELS, str))
            pa.parquet.write_table(pa.Table.from_pandas(frame, preserve_index=False), file)
    return folder


def read(folder):
    frame = pa.parquet.read_table(folder, read_dictionary=list(LEVELS)).to_pandas()
    return frame, frame.pop("event").to_numpy()


def lightgbm_on(rare, millions, rate, undersampled):
    """The seconds, reading included, and the average precision of one model that stops on a tenth of its rows."""
    start = time.perf_counter()
    x, y = read(table(rare, millions))
    rng = np.random.default_rng(0)
    if undersampled:  # ten common rows to a rare one
        kept = (y == 1) | (rng.random(len(y)) < 10 * y.mean())
        x, y = x[kept], y[kept]
    held = rng.random(len(y)) < 0.1
    train = lightgbm.Dataset(x[~held], y[~held])
    params = trees.lightgbm_params(2) | {"learning_rate": rate}
    model = lightgbm.train(params, train, 2000, valid_sets=[train.create_valid(x[held], y[held])])
    seconds = time.perf_counter() - start
    new, truth = read(table(rare, TEST_PARTS, test=True))
    score = average_precision_score(truth, model.predict(trees.with_categories(new, like=x)))
    return {"seconds": seconds, "average precision": 100 * score}

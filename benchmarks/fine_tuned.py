"""What fine-tuning gains and costs, in `predict` and in `model.py`: `python -m benchmarks.fine_tuned [SET ...]`.

It uses the first split of `benchmarks.texts`. Predictions are timed on texts that no cache holds.
"""

import runpy
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from benchmarks import texts
from benchmarks.business import average_precision, split
from lightning_bsbs import BSBSClassifier
from lightning_bsbs.export import export

TURNS, CALLS = 5, 100


def timed(job, *args):
    start = time.perf_counter()
    return job(*args), time.perf_counter() - start


def measure(name, folder):
    x, y = texts.load(name)
    train, test = split(y, 0, texts.SIZES[0])
    models = {own: BSBSClassifier(own, random_state=0).fit(x.iloc[train], y[train]) for own in ("normal", "best")}
    parts = [x.iloc[rows] for rows in np.array_split(test, TURNS)]
    turns = [{effort: timed(model.predict_proba, part) for effort, model in models.items()} for part in parts]
    print(f"{name}: best predicts {median(turn['best'][1] / turn['normal'][1] for turn in turns):.2f}x as slowly")
    for effort, model in models.items():
        found = np.concatenate([turn[effort][0] for turn in turns])
        export(model.model_, folder / f"{effort}.onnx")
        predict = runpy.run_path(folder / f"{effort}.py")["predict"]
        answers, seconds = zip(*(timed(predict, [one]) for one in parts[0][:CALLS].to_dict("records")), strict=True)
        apart = abs(pd.DataFrame([one for (one,) in answers]).drop(columns="prediction") - found[:CALLS]).max(axis=None)
        score = average_precision(y[test], found)
        print(
            f"  {effort}, {type(model.model_.network).__name__}: average precision {score:.1f};"
            f" model.py takes {1000 * median(seconds):.1f} ms for one text, within {apart:.0e} of `predict`"
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("banking77", "hate_speech"):
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder))

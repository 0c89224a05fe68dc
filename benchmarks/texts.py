"""Tables with free text against tuned TF-IDF: `python -m benchmarks.texts [MODEL ...] [SET ...] [ROWS]`.

Each set is trained on 3,000 rows and on 200.
With `--whole`, the largest set is trained on all of its training part, once. `--many` times 100,000 short texts.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.business import average_precision, split
from benchmarks.store import baseline_cell, cell, markdown, timed_command

SETS = {  # the target, the texts, and the columns that give the target away or name the row
    "sms_spam": ("label", ["text"], []),
    "hate_speech": ("class", ["tweet"], ["count", "hate_speech", "offensive_language", "neither"]),
    "banking77": ("category", ["text"], ["split"]),
    "screening_depression": ("label_included", ["title", "abstract", "authors"], ["record_id"]),
    "clothing_reviews": ("Recommended IND", ["Title", "Review Text"], ["Rating", "Positive Feedback Count"]),
}
"""clothing_reviews is kept out of tuning."""
LARGEST, SPLITS, SIZES = "hate_speech", 2, (3000, 200)


def load(name):
    target, _, dropped = SETS[name]
    table = pd.read_csv(Path(os.environ["BSBS_DATA"]) / "text" / f"{name}.csv.gz")
    table = table.drop(columns=dropped).drop_duplicates(ignore_index=True)
    return table, np.unique(table.pop(target), return_inverse=True)[1]


def tuned_logistic_regression(strengths, **options):
    def scoring(model, x, y):
        return average_precision(y, model.predict_proba(x))

    plain = {"l1_ratios": (0,), "use_legacy_attributes": False, "max_iter": 300}
    return LogisticRegressionCV(Cs=strengths, cv=3, scoring=scoring, **plain, **options)


def tf_idf(name, x, y, x_test):
    texts = SETS[name][1]
    grams = {"ngram_range": (1, 2)}, {"ngram_range": (2, 5), "analyzer": "char_wb"}
    numbers = x.select_dtypes("number").columns
    columns = make_column_transformer(
        *((TfidfVectorizer(sublinear_tf=True, min_df=2, **own), text) for text in texts for own in grams),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), x.columns.difference([*texts, *numbers])),
    )
    x, x_test = (own.fillna(dict.fromkeys(texts, "")) for own in (x, x_test))
    return make_pipeline(columns, tuned_logistic_regression([0.3, 1, 3, 10, 30, 100])).fit(x, y).predict_proba(x_test)


def ours(name, x, y, x_test, **options):
    from lightning_bsbs import BSBSClassifier

    return BSBSClassifier(random_state=0, **options).fit(x, y).predict_proba(x_test)


MODELS = {"TF-IDF": tf_idf, "ours": ours, "fast": partial(ours, effort="fast"), "best": partial(ours, effort="best")}


def run(model, name, seed, most):
    x, y = load(name)
    train, test = split(y, seed, most)
    start = time.process_time()
    score = average_precision(y[test], MODELS[model](name, x.iloc[train], y[train], x.iloc[test]))
    return {"average_precision": score, "cpu_seconds": time.process_time() - start}


def result(model, name, seed, most):
    compute, key = partial(run, model, name, seed, most), f"texts/{model}/{name}_{seed}_{most}"
    found = {
        "set": name,
        "rows": most,
        "split": seed,
        "model": model,
        **(baseline_cell if model == "TF-IDF" else cell)(key, compute),
    }
    print(found, file=sys.stderr)
    return found


def many(rows=100_000):
    """The seconds of `bsbs fit` at effort fast, on texts that are each the halves of two tweets."""
    x, y = load(LARGEST)
    words = x.tweet.str.split().tolist()
    pairs = np.random.default_rng(0).integers(len(y), size=(rows, 2))
    texts = [" ".join(words[a][: len(words[a]) // 2 + 1] + words[b][len(words[b]) // 2 :]) for a, b in pairs]
    with tempfile.TemporaryDirectory() as root:
        pd.DataFrame({"text": texts, "label": y[pairs].min(1)}).to_csv(file := Path(root, "many.csv"), index=False)
        return timed_command(root, "fit", "--data.path", file, "--data.target", "label", "--model.effort", "fast")


def main(arguments):
    if "--many" in arguments:
        return print(f"{np.median([many() for _ in range(3)]):.0f} s")
    models = [model for model in MODELS if model in arguments] or ["TF-IDF", "ours", "fast"]
    names = [name for name in SETS if name in arguments] or SETS
    sizes = [rows for rows in SIZES if str(rows) in arguments] or SIZES
    cells = [(name, seed, most) for name in names for seed in range(SPLITS) for most in sizes]
    cells = [(LARGEST, 0, np.inf)] if "--whole" in arguments else cells
    results = pd.DataFrame([result(model, *one) for one in cells for model in models])
    for figure in ("average_precision", "cpu_seconds"):
        table = results.pivot_table(figure, "set", ["rows", "model"], sort=False)
        table.columns = [f"{model}, {rows} rows" for rows, model in table.columns]
        print(f"{figure}\n\n{markdown(pd.concat([table, table.mean().to_frame('mean').T]).round(1))}")
    return None


if __name__ == "__main__":
    main(sys.argv[1:])

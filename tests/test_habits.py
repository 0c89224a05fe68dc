"""Whatever habits a user's files have, alone or together, what `fit` reports is what fresh rows get."""

import json
import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, norm
from sklearn import metrics

from lightning_bsbs import BSBSClassifier, predict
from tests.kit import bsbs, fit, latest_run

SHARE = 0.09


def rows(count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(count, 8)).round(4)).add_prefix("x")
    risk = -3 + frame.x0 + 0.8 * frame.x1 - 0.6 * frame.x2
    return frame.assign(y=(rng.random(count) < 1 / (1 + np.exp(-risk))).astype(int))


def categories(count, seed, columns=3):
    rng = np.random.default_rng(seed)
    codes = rng.integers(4, size=(count, columns))
    risk = -4.4 + 1.1 * codes[:, 0] + 1.2 * (codes[:, 1] == codes[:, 2])
    frame = pd.DataFrame(np.array(list("abcd"))[codes]).add_prefix("c")
    return frame.assign(y=(rng.random(count) < 1 / (1 + np.exp(-risk))).astype(int))


FRESH = rows(40_000, seed=1)


@dataclass
class Files:
    train: pd.DataFrame
    val: pd.DataFrame | None = None
    args: list = field(default_factory=list)


def clean(files):
    pass


def doubled(files):
    files.train = pd.concat([files.train] * 2)


def rare_tripled(files):
    files.train = pd.concat([files.train, *[files.train.query("y == 1")] * 2])


def oversampled(files):
    files.train = pd.concat([files.train, files.train.query("y == 1").sample(1500, replace=True, random_state=0)])


def some_copies(files):
    files.train = pd.concat([files.train, files.train.sample(frac=0.2, random_state=0)])


def row_ids(files):
    files.train = files.train.sample(frac=1, random_state=0).assign(ref=[f"R{row}" for row in range(len(files.train))])


def downsampled(files):
    many = rows(8000, seed=2)
    common = many.query("y == 0").sample(frac=0.1, random_state=0)
    files.train = pd.concat([many.query("y == 1").assign(w=1), common.assign(w=10)])
    files.args += ["--data.weight", "w"]


def balanced(seed):
    many = rows(8000, seed)
    return many.groupby("y").head(many.y.sum())


def balanced_validation(files):
    files.val = balanced(seed=3)


def balanced_training(files):
    files.train = balanced(seed=4)
    files.args += ["--mix", SHARE]


def natural_validation(files):
    files.train, files.val = balanced(seed=4), rows(4000, seed=5)


def training_rows_in_validation(files):
    held = rows(3000, seed=6) if files.val is None else files.val
    files.val = pd.concat([held, files.train.query("y == 1")[held.columns]])


def visits_under_one_name(files):
    """Each patient comes three times, and is named on the first row only."""
    visits = files.train.reset_index(drop=True).loc[np.repeat(np.arange(len(files.train)), 3)]
    visits.iloc[:, :8] += np.random.default_rng(0).normal(size=(len(visits), 8)).round(3) / 50
    files.train = visits.assign(patient=np.where(visits.index.duplicated(), None, 2**60 + visits.index))
    files.args += ["--data.group", "patient"]


def placeholder(files):
    files.train = files.train.reset_index(drop=True)
    files.train.loc[5, "x0"] = 9_999_999_999


def trained(habits, *args, start=None):
    files = Files(rows(3000, seed=0) if start is None else start)
    for habit in habits:
        habit(files)
    files.train.to_csv("train.csv", index=False)
    if files.val is not None:
        files.val.to_csv("val.csv", index=False)
        files.args += ["--data.val_path", "val.csv"]
    return fit(".", "--data.path", "train.csv", "--data.target", "y", "--model.effort", "fast", *files.args, *args)


METRICS = {
    "roc_auc": lambda y, got: metrics.roc_auc_score(y, got.p_1),
    "average_precision": lambda y, got: metrics.average_precision_score(y, got.p_1),
    "f1_macro": lambda y, got: metrics.f1_score(y, got.prediction, average="macro"),
    "precision/1": lambda y, got: metrics.precision_score(y, got.prediction),
    "recall/1": lambda y, got: metrics.recall_score(y, got.prediction),
}
HABITS = [
    [clean],
    [doubled],
    [rare_tripled],
    [oversampled, row_ids],
    [downsampled],
    [balanced_validation],
    [balanced_training],
    [natural_validation],
    [training_rows_in_validation],
    [visits_under_one_name],
    [placeholder],
    [placeholder, some_copies, rare_tripled, row_ids, doubled],
    [downsampled, rare_tripled, balanced_validation, training_rows_in_validation, placeholder, row_ids],
    [balanced_training, visits_under_one_name, placeholder],
]
REPEATING = [(3, clean), (6, clean), (3, rare_tripled), (7, oversampled)]
"""Tables of so many categories, whose rows repeat by nature."""


def reported(habits, start, fresh, capsys):
    """What `fit` says, and for each metric its printed score and interval beside what the fresh rows get."""
    run, said = trained(habits, start=start), capsys.readouterr().out
    got = predict(run / "checkpoints/best.ckpt", fresh)
    assert got.p_1.mean() == pytest.approx(fresh.y.mean(), rel=0.15), habits
    figures = {
        name: [*map(float, re.search(rf"{name} +([\d.]+) +([\d.]+) to ([\d.]+)", said).groups()), oracle(fresh.y, got)]
        for name, oracle in METRICS.items()
    }
    return said, pd.DataFrame(figures, ["score", "low", "high", "fresh"]).T


def test_the_printed_intervals_and_the_probabilities_hold_on_fresh_rows(capsys):
    cases = {}
    for habits in HABITS:
        cases["+".join(habit.__name__ for habit in habits)] = scores = reported(habits, None, FRESH, capsys)[1]
        assert scores.fresh.roc_auc > 0.79, habits
    for columns, habit in REPEATING:
        said, scores = reported([habit], categories(3000, 0, columns), categories(40_000, 1, columns), capsys)
        cases[f"{columns} categories, {habit.__name__}"] = scores
        assert scores.fresh.roc_auc > 0.77 and ("are copies" in said) == (habit is not clean), (columns, habit)
    found = pd.concat(cases)
    missed = found[~found.fresh.between(found.low, found.high)]
    # One in twenty may miss. A fit's metrics miss together, so each metric has its own count, at a risk of 1% in all.
    assert missed.groupby(level=1).size().le(binom.isf(0.01 / len(METRICS), len(cases), 0.05)).all(), missed
    # A fault in one habit would hide in that count. But none of these scores may be off by more than chance allows.
    reach = np.where(found.fresh > found.score, found.high - found.score, found.score - found.low)
    far = abs(found.fresh - found.score) > reach * norm.isf(0.05 / 2 / len(found)) / norm.isf(0.05 / 2)
    assert not far.any(), found[far]


@pytest.mark.parametrize("aim", ["precision:0.5", "recall:0.9", "specificity:0.95", "top:0.1", "f1_macro"])
def test_an_aim_is_delivered_under_weights_and_at_another_mix(aim):
    def level(got):
        return {
            "precision": metrics.precision_score(FRESH.y, got.prediction),
            "recall": metrics.recall_score(FRESH.y, got.prediction),
            "specificity": metrics.recall_score(FRESH.y, got.prediction, pos_label=0),
            "top": got.prediction.mean(),
            "f1_macro": metrics.f1_score(FRESH.y, got.prediction, average="macro"),
        }[aim.partition(":")[0]]

    weighted = predict(trained([downsampled], "--model.aim", aim) / "checkpoints/best.ckpt", FRESH)
    even = trained([], "--model.aim", aim, start=balanced(seed=4))
    wanted = float(aim.partition(":")[2] or 0.66)  # the last is the best macro F1 that these rows allow
    for got in (weighted, predict(even / "checkpoints/best.ckpt", FRESH, mix=SHARE)):
        # Few majority rows lie above a precision's threshold, which gives it a standard deviation of 0.06.
        assert level(got) == pytest.approx(wanted, abs=0.15 if "precision" in aim else 0.04)


def test_an_aim_out_of_reach_is_announced_or_refused_before_training(capsys):
    run = trained([], "--model.aim", "precision:0.95")
    assert "precision:0.95 is out of reach" in capsys.readouterr().out
    assert bsbs("predict", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "train.csv") == 0
    assert "out of reach" in capsys.readouterr().out
    for lately, message in ((0, "all of the class 0"), (2, "recall:0.9 is out of reach")):
        dated = rows(1000, seed=0).assign(day=range(1000))
        dated.loc[500:, "y"] = [0] * (500 - lately) + [1] * lately
        dated.to_csv("dated.csv", index=False)
        args = "--data.path", "dated.csv", "--data.target", "y", "--data.time", "day", "--model.aim", "recall:0.9"
        assert bsbs("fit", *args) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize("leaked", [1, 400])
def test_training_rows_in_a_test_file_are_counted_and_kept_out_of_its_scores(leaked, capsys):
    costs, fresh = "{1: {0: 5}}", FRESH[:600]
    best = trained([], "--model.costs", costs, "--trainer.max_epochs", 5) / "checkpoints/best.ckpt"
    pd.concat([fresh, rows(3000, seed=0)[:leaked]]).to_csv("test.csv", index=False)
    assert bsbs("test", "--ckpt_path", best, "--data.path", "test.csv") == 0
    assert f"{leaked} of {600 + leaked:,} validation or test rows are training rows" in capsys.readouterr().out
    scores, got = json.loads((latest_run(".") / "metrics.json").read_text()), predict(best, fresh)
    assert scores["test/roc_auc"] == pytest.approx(metrics.roc_auc_score(fresh.y, got.p_1))
    assert scores["test/cost"] == pytest.approx(((got.prediction != fresh.y) * (1 + 4 * fresh.y)).mean())


def test_known_and_new_groups_of_a_test_file_are_scored_side_by_side(capsys):
    FRESH[:300].assign(patient=range(950, 1250)).to_csv("test.csv", index=False)
    start = rows(1000, seed=0).assign(patient=range(1000))
    trained([], "--data.group", "patient", "--data.test_path", "test.csv", "--trainer.max_epochs", 1, start=start)
    assert re.search(r"(?s)300 test rows.*known patient +new patient.*rows +50 +250 ", capsys.readouterr().out)


def test_the_estimator_counts_copies_once_and_weights_as_rows():
    files = Files(None)
    downsampled(files)
    rare_tripled(files)
    x = files.train.filter(like="x").to_numpy()
    model = BSBSClassifier("fast", random_state=0).fit(x, files.train.y, files.train.w)
    assert model.predict_proba(FRESH.filter(like="x").to_numpy())[:, 1].mean() == pytest.approx(SHARE, rel=0.15)


def test_rows_that_the_threshold_was_tuned_on_stay_out_of_the_test_scores(capsys):
    FRESH[:500].to_csv("val.csv", index=False)
    FRESH[400:900].to_csv("test.csv", index=False)
    trained([], "--data.val_path", "val.csv", "--data.test_path", "test.csv", "--trainer.max_epochs", 1)
    assert re.search(r"(?s)500 validation rows.*400 test rows", capsys.readouterr().out)

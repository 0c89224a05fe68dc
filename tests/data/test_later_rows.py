"""What `fit` reports holds for later rows, whether or not the user names the time."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from lightning_bsbs import BSBSClassifier, ImbalancedClassifier, ImbalancedDataModule, load
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.compare import compare
from lightning_bsbs.nets import TableNet
from tests.kit import fit, trainer

START = pd.Timestamp("2023-01-01")
WEEKLY_RISK = np.random.default_rng(5).normal(size=105)


def waves(rows, first_day=0, strength=2.0):
    """A year of events, whose risk comes in weekly waves."""
    rng = np.random.default_rng(first_day)
    day, signal = np.sort(rng.integers(first_day, first_day + 365, rows)), rng.normal(size=rows)
    rare = 0.8 * signal + strength * WEEKLY_RISK[day // 7] + rng.logistic(size=rows) > 1.5 + strength
    return pd.DataFrame({"day": START + pd.to_timedelta(day, "D"), "signal": signal, "y": rare.astype(int)})


def prepared(frame, **options):
    return ImbalancedDataModule(frame, "y", verbose=False, **options).prepare(Needs(TableNet(), folds=5))


def run_on(frame, *args):
    frame.to_csv("train.csv", index=False)
    return fit(".", "--data.path", "train.csv", "--data.target", "y", "--model.effort", "fast", *args)


def test_an_undeclared_time_is_used_and_the_reported_score_holds_next_year(capsys):
    run, later = run_on(waves(5000)), waves(20_000, 365)
    assert "'day' is taken as --data.time" in capsys.readouterr().out
    real = roc_auc_score(later.y, load(run / "checkpoints/best.ckpt").predict(later).p_1)
    assert json.loads((run / "metrics.json").read_text())["val/roc_auc"] == pytest.approx(real, abs=0.07)
    periods = pd.read_csv(run / "val_periods.csv")
    assert len(periods) == 3 and all(period in (run / "report.html").read_text() for period in periods.value)


def as_unix(frame):
    return frame.assign(day=(frame.day - pd.Timestamp(0)).dt.total_seconds()).rename(columns={"day": "at"})


@pytest.mark.parametrize(
    ("frame", "options", "found"),
    [
        (waves(4000).sample(frac=1, random_state=0), {}, "day"),
        (as_unix(waves(4000)), {}, "at"),
        (waves(4000), {"time": "none"}, None),
        (waves(4000), {"drop": "day"}, None),
        (waves(4000, strength=0), {}, None),
        (waves(4000).rename(columns={"day": "date_of_birth"}), {}, None),
        (waves(4000).drop(columns="day").sort_values("signal"), {}, None),
    ],
    ids=["shuffled file", "Unix seconds", "overruled", "dropped", "no drift", "births", "sorted by a measurement"],
)
def test_only_a_column_that_dates_drifting_rows_becomes_the_time(frame, options, found):
    assert prepared(frame, **options).fitted.roles.get("time") == found


def test_each_period_is_scored_from_earlier_rows_and_the_saved_members_train_on_all_but_the_test_rows():
    frame = waves(3000)
    data = prepared(frame, time="day", gap=5, test_size=0.1)
    *scoring, saved = data.training[: len(data.training) - data.fitted.record.refits + 1]
    assert len(scoring) == 3
    for trained, scored in zip(scoring, data.val.layout, strict=False):
        assert frame.day[trained].max() + pd.Timedelta(days=5) < frame.day[scored[scored >= 0]].min()
    first_test = frame.day[data.test.order].min()
    assert saved.tolist() == np.flatnonzero(frame.day < first_test - pd.Timedelta(days=5)).tolist()


def test_the_saved_model_knows_what_began_in_the_latest_rows():
    rng = np.random.default_rng(1)
    shop, signal = rng.choice(["north", "south", "east"], 4000), rng.normal(size=4000)
    shop[3300:][rng.random(700) < 0.3] = "web"
    y = np.where(shop == "web", rng.random(4000) < 0.7, signal + rng.logistic(size=4000) > 3).astype(int)
    frame = pd.DataFrame({"day": pd.date_range(START, periods=4000, freq="3h"), "shop": shop, "x": signal, "y": y})
    model = load(run_on(frame, "--data.time", "day") / "checkpoints/best.ckpt")
    web, north = model.predict([{"shop": "web", "x": 0}, {"shop": "north", "x": 0}]).p_1
    assert web > 0.4 and north < 0.12


def appointments(rows, first_day):
    """People miss those that they booked long ago, and those on a Monday."""
    rng = np.random.default_rng(first_day)
    due, wait = START + pd.to_timedelta(first_day + rng.integers(90, size=rows), "D"), rng.integers(40, size=rows)
    missed = wait / 8 + 1.5 * (due.dayofweek == 0) + rng.logistic(size=rows) > 5
    return pd.DataFrame({"booked": due - pd.to_timedelta(wait, "D"), "due": due}), missed


@pytest.mark.parametrize("time", [None, "due"])
def test_the_wait_and_the_weekday_count_however_far_ahead_the_dates_lie(time):
    x, y = appointments(4000, 0)
    model = ImbalancedClassifier(effort="fast", aim="recall:0.5")
    trainer(max_epochs=10).fit(model, ImbalancedDataModule(x.assign(y=y), "y", time=time, seed=0, verbose=False))
    for first_day in (100, 3000):
        later, missed = appointments(5000, first_day)
        got, best = (
            model.predictor.predict(later),
            (later.due - later.booked).dt.days + 12 * (later.due.dt.dayofweek == 0),
        )
        assert roc_auc_score(missed, got.p_True) > roc_auc_score(missed, best) - 0.02
        assert recall_score(missed, got.prediction) == pytest.approx(0.5, abs=0.1)


def test_the_estimator_finds_the_time_too():
    frame = waves(4000)
    model = BSBSClassifier("fast", random_state=0).fit(frame.drop(columns="y"), frame.y)
    assert len(model.validation_.y) == pytest.approx(2000, rel=0.05)


def test_a_comparison_tests_on_later_rows_too(capsys):
    ranking = compare({"path": waves(4000), "target": "y"}, "out", grid={}, folds=2, metric="roc_auc", jobs=1)
    assert "'day' is taken as --data.time" in capsys.readouterr().out
    assert ranking.score.iloc[0] < 0.72  # shuffled folds give 0.8


def test_events_that_repeat_at_other_times_are_no_copies():
    rng = np.random.default_rng(0)
    y = rng.random(3000) < 0.1
    codes = np.where(
        y[:, None], rng.integers(30, size=(20, 3))[rng.integers(20, size=3000)], rng.integers(30, size=(3000, 3))
    )
    frame = (
        pd.DataFrame(codes.astype(str)).add_prefix("c").assign(when=pd.date_range(START, periods=3000, freq="h"), y=y)
    )
    assert prepared(frame, time="when").train.order.size == 3000
    assert prepared(pd.concat([frame, frame[y], frame[y]]), time="when").train.order.size == 3000

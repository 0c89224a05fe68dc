"""A model that learns from the past of each card or machine, through every way in."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score

from lightning_bsbs import BSBSClassifier, ImbalancedDataModule, UsageError, load
from lightning_bsbs.columns.kinds.history import History
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.compare import compare
from lightning_bsbs.export.script import script_for
from lightning_bsbs.nets import TableNet
from tests.encoders import messages
from tests.history.logs import ARGS, OPTIONS, machines, payments
from tests.kit import bsbs, fit, latest_run

pytestmark = pytest.mark.xdist_group("history")
LOG = payments()
PAST, TODAY = LOG[:4500], LOG[4500:]
FAST = "--model.effort", "fast"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("payments")
    PAST.to_csv(root / "past.csv", index=False)
    return fit(root, "--data.path", root / "past.csv", *ARGS, *FAST)


@pytest.fixture(scope="module")
def model(run):
    return load(run / "checkpoints/best.ckpt")


@pytest.fixture(scope="module")
def right(model):
    return model.predict(TODAY, history=PAST).p_yes


def prepared(frame, **options):
    return ImbalancedDataModule(frame, seed=0, **options).prepare(Needs(TableNet(), folds=5))


def test_it_finds_what_shows_only_in_the_history_and_names_it(run, model, right):
    assert average_precision_score(TODAY.fraud == "yes", right) > 0.6  # a row alone gives 0.15
    assert {"card: amount", "terminal: earlier labels"} <= set(pd.read_csv(run / "importance.csv").column[:3])
    reasons = model.predict(TODAY[:200], history=PAST, reasons=1).query("prediction == 'yes'").reason_1
    assert reasons.str.match(r"card: amount over its mean .* is [\d.]+, usually [\d.]+ \(odds").any()
    assert reasons.str.match(r"terminal: .*yes.*, usually ").any()


def test_a_record_with_its_history_gets_what_it_gets_in_a_file_of_any_order(model, right):
    for line in TODAY.index[::400]:
        record = TODAY.loc[line].drop("fraud").to_dict()
        for history in (LOG[:line], LOG):
            assert model.predict(record, history=history).p_yes[0] == pytest.approx(right[line], abs=1e-5)
    shuffled = LOG.sample(frac=1, random_state=0).astype({"paid": str}).assign(card=lambda rows: rows.card.str.lower())
    np.testing.assert_allclose(model.predict(shuffled, history="none").p_yes[TODAY.index], right, atol=1e-5)


def test_later_rows_and_young_labels_change_no_prediction_but_old_labels_do(model, right):
    now = TODAY.paid.iloc[700]
    changed = TODAY.assign(fraud=TODAY.fraud.mask(TODAY.paid > now - pd.Timedelta("2D"), "yes"))
    changed["amount"] = changed.amount.mask(changed.paid > now, 1.0)
    got = model.predict(changed, history=PAST).p_yes
    np.testing.assert_allclose(got[:701], right[:701], atol=1e-6)
    assert (got[900:] - right[900:]).abs().mean() > 0.05


def test_predict_and_test_take_a_history_and_refuse_to_go_without(run, right, capsys):
    best = "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "today.csv"
    TODAY.to_csv("today.csv", index=False, sep=";", decimal=",")
    PAST.to_parquet("past.parquet")
    for command in ("predict", "test"):
        assert bsbs(command, *best) == 2 and "--data.history" in capsys.readouterr().err
        assert bsbs(command, *best, "--data.history", "past.parquet") == 0
    np.testing.assert_allclose(pd.read_csv("predictions.csv").p_yes, right, atol=1e-4)
    scores = json.loads((latest_run(".") / "metrics.json").read_text())
    assert scores["test/average_precision"] == pytest.approx(
        average_precision_score(TODAY.fraud == "yes", right), abs=1e-4
    )


def test_validate_finds_the_fits_own_score_from_its_config(run):
    args = "--config", run / "config.yaml", "--trainer.default_root_dir", "."
    assert bsbs("validate", *args, "--ckpt_path", run / "checkpoints/best.ckpt") == 0
    then, now = (json.loads((folder / "metrics.json").read_text()) for folder in (run, latest_run(".")))
    assert now["val/brier"] == pytest.approx(then["val/brier"], abs=1e-5)


def test_a_test_file_of_the_fit_goes_on_from_the_training_rows():
    PAST.to_csv("past.csv", index=False)
    TODAY.to_csv("today.csv", index=False)
    run = fit(".", "--data.path", "past.csv", "--data.test_path", "today.csv", *ARGS, *FAST, "--trainer.max_epochs", 3)
    got = load(run / "checkpoints/best.ckpt").predict(TODAY, history=PAST).p_yes
    expected = pytest.approx(average_precision_score(TODAY.fraud == "yes", got), abs=1e-4)
    assert json.loads((run / "metrics.json").read_text())["test/average_precision"] == expected
    assert bsbs("test", "--config", run / "config.yaml", "--ckpt_path", run / "checkpoints/best.ckpt") == 0
    assert json.loads((latest_run(".") / "metrics.json").read_text())["test/average_precision"] == expected


def test_odd_histories_get_the_right_treatment_or_a_message(model, right):
    row = TODAY[:1]
    with pytest.warns(UserWarning, match=r"history ends \d+ days before"):
        model.predict(row, history=PAST[:2000])
    with pytest.warns(UserWarning, match="1 row without a value in 'card'"):
        blank = model.predict(row.assign(card=None), history=PAST.assign(card=PAST.card.where(PAST.index % 2 > 0)))
    assert 0 < blank.p_yes.iloc[0] < 1
    with pytest.raises(UsageError, match="Line 1 has no time in column 'paid'"):
        model.predict(row.assign(paid=None), history=PAST)
    with pytest.raises(UsageError, match="lacks the column 'fraud'"):
        model.predict(row, history=PAST.drop(columns="fraud"))
    with pytest.raises(UsageError, match="'terminal'"):
        model.predict(row, history=PAST.drop(columns="terminal"))
    waiting = PAST.assign(fraud=PAST.fraud.mask(PAST.paid > row.paid.iloc[0] - pd.Timedelta("2D")))
    assert model.predict(row, history=waiting).p_yes.iloc[0] == pytest.approx(right.iloc[0], abs=1e-5)


def test_an_empty_history_is_the_start_of_the_log(model):
    PAST[:0].to_csv("empty.csv", index=False)
    alone = model.predict(TODAY[:50], history="none")
    for empty in ([], PAST[:0], "empty.csv"):
        with pytest.warns(UserWarning, match="start of the log"):
            pd.testing.assert_frame_equal(model.predict(TODAY[:50], history=empty), alone)


def test_a_fault_names_the_table_that_has_it(model):
    with pytest.raises(UsageError, match=r"^In the history: Line 8 has no time"):
        model.predict(TODAY, history=PAST.assign(paid=PAST.paid.mask(PAST.index == 7)))
    with pytest.raises(UsageError, match=r"^The table lacks the column 'card'"):
        model.predict(TODAY.drop(columns="card"), history=PAST)
    for several in (["one.csv", "two.csv"], [PAST, TODAY]):
        with pytest.raises(UsageError, match="must be one table"):
            model.predict(TODAY, history=several)


def test_labels_that_are_long_overdue_get_a_note(model, recwarn):
    unlabelled, due = TODAY.drop(columns="fraud"), (TODAY.paid <= TODAY.paid.max() - pd.Timedelta("2D")).sum()
    model.predict(unlabelled[:100], history=PAST)
    model.predict(TODAY, history=PAST)
    assert not any("counts on each label" in str(one.message) for one in recwarn)
    with pytest.warns(UserWarning, match=f"delay of 2 days, but the latest {due:,} rows"):
        model.predict(unlabelled, history=PAST)
    with pytest.warns(UserWarning, match="counts on each label"):
        model.predict(TODAY[:1], history=PAST.assign(fraud=None))


def test_a_number_named_like_a_family_takes_nothing_from_it():
    table = ImbalancedDataModule(PAST.rename(columns={"amount": "activity"}), **OPTIONS).read(Needs())[0]
    assert {"card: rows so far", "card: last known activity"} <= {one.name for one in table.history.plan.statistics}


def test_a_reason_keeps_a_label_with_a_colon_whole():
    column = History.fit("card: earlier labels", ["card: labels P1: urgent so far"], ["count"], np.zeros((5, 1)))
    assert column.reason([3]) == "card: 3 labels P1: urgent so far, usually 0"


def test_a_checkpoint_holds_no_history(run):
    plan = torch.load(run / "checkpoints/best.ckpt")["state_dict"]["_extra_state"]["fitted"]["history"]
    assert len(json.dumps(plan)) < 20_000 and "C17" not in json.dumps(plan)


def test_without_a_delay_no_label_is_read():
    plan = prepared(PAST, **OPTIONS | {"delay": None}).fitted.history
    assert "card: amount" in plan.families and not plan.reads_labels


def test_training_ends_a_delay_before_each_period():
    data = prepared(PAST, **OPTIONS)
    for trained, scored in zip(data.training[:3], data.val.layout, strict=False):
        assert PAST.paid[trained].max() + pd.Timedelta("2D") < PAST.paid[scored[scored >= 0]].min()


def test_a_history_that_tells_nothing_is_dropped_and_then_not_asked_for():
    noise = PAST.assign(
        fraud=np.where(PAST.channel.eq("web") & (np.random.default_rng(0).random(4500) < 0.3), "yes", "no")
    )
    noise.to_csv("noise.csv", index=False)
    model = load(
        fit(".", "--data.path", "noise.csv", *ARGS, *FAST, "--trainer.max_epochs", 1) / "checkpoints/best.ckpt"
    )
    assert not model.fitted.history.families and len(model.predict(TODAY)) == len(TODAY)


def test_beside_a_group_each_machine_has_its_own_clock(capsys):
    train, new = machines(60, 0), machines(40, 1)
    train.to_csv("machines.csv", index=False)
    roles = "--data.time", "cycle", "--data.entity", "machine", "--data.group", "machine"
    model = load(
        fit(".", "--data.path", "machines.csv", "--data.target", "fails", *roles, *FAST) / "checkpoints/best.ckpt"
    )
    said = capsys.readouterr().out
    assert "--data.path NEW --data.history" in said and "--data.drop" not in said
    assert pd.Series(model.fitted.record.split).groupby(train.machine).nunique().max() == 1
    assert "machine" not in model.fitted.encoder.sources and "cycle" in model.fitted.encoder.sources
    got = model.predict(new, history="none").p_True
    assert average_precision_score(new.fails, got) > 0.9  # a row alone gives 0.4
    one = new[new.machine == 1003]
    np.testing.assert_allclose(model.predict(one, history="none").p_True, got[one.index], atol=1e-5)


def test_a_long_table_gets_its_history_from_all_rows(monkeypatch):
    for name, value in {
        "data.long_tables.reservoir.MOST_ROWS": 2000,
        "read.reading.CHUNK_CELLS": 6000,
        "read.reading.FEWEST_CHUNK_ROWS": 1000,
        "read.chunks.FEWEST_CHUNK_ROWS": 1000,
        "read.delimited.CHUNK_CHARACTERS": 8000,
        "history.plan.HELD_CELLS": 1000,
    }.items():
        monkeypatch.setattr(f"lightning_bsbs.{name}", value)
    LOG.to_csv("log.csv", index=False)
    table = ImbalancedDataModule("log.csv", **OPTIONS).read(Needs(all_rows_for=None))[0]
    counts = table.history.frame(["card: rows so far"])[0]
    assert len(table) < 3000 and counts.tolist() == LOG.groupby("card").cumcount()[table.places].tolist()
    model = load(fit(".", "--data.path", "log.csv", *ARGS, *FAST, "--trainer.max_epochs", 2) / "checkpoints/best.ckpt")
    np.testing.assert_allclose(
        model.predict("log.csv", history="none").p_yes, model.predict(LOG, history="none").p_yes, atol=1e-5
    )


@pytest.mark.parametrize(
    "remedy",
    ["--data.resampler SMOTE", "--model.ensemble RUSBoost", "--model.loss Focal --bsbs.k 0.2", "--model.net MLP"],
)
def test_remedies_and_text_work_with_it(remedy):
    PAST[:3000].assign(note=messages(3000).message).to_csv("log.csv", index=False)
    quick = "--model.encoder", "none", "--trainer.max_epochs", 10
    run = fit(
        ".",
        "--data.path",
        "log.csv",
        *ARGS,
        *quick,
        *remedy.split(),
        *["--data.drop", "note"] * ("Focal" not in remedy),
    )
    assert json.loads((run / "metrics.json").read_text())["val/roc_auc"] > 0.7


def test_compare_ranks_remedies_on_later_rows_with_their_history():
    ranking = compare({"path": PAST, **OPTIONS}, "out", grid={"resampler": ["RUS"]}, folds=2, metric="roc_auc", jobs=1)
    assert len(ranking) == 2 and ranking.score.min() > 0.75


def test_the_estimator_remembers_its_rows_or_takes_a_history():
    (x, y), (later, truth) = ((rows.drop(columns="fraud"), rows.fraud) for rows in (PAST, TODAY))
    model = BSBSClassifier("fast", time="paid", entity=["card", "terminal"], delay="2d", random_state=0).fit(x, y)
    np.testing.assert_allclose(model.predict_proba(later), model.predict_proba(later, history=(x, y)), atol=1e-6)
    told = model.predict_proba(later, history=(LOG.drop(columns="fraud"), LOG.fraud))[:, 1]
    assert average_precision_score(truth == "yes", told) > 0.6
    np.testing.assert_allclose(model.predict_proba(later, (x, y.str.upper())), model.predict_proba(later), atol=1e-6)
    for history, message in ((PAST, "a pair"), ((x, y.replace("yes", "fraud")), "not one of the classes")):
        with pytest.raises(UsageError, match=message):
            model.predict_proba(later, history=history)


def test_an_entity_that_came_as_an_array_of_groups_is_no_feature():
    log = machines(20, 0)
    model = BSBSClassifier("fast", time="cycle", entity="machine", max_epochs=1, random_state=0)
    model.fit(log.drop(columns="fails"), log.fails, groups=log.machine)
    assert "machine" not in model.model_.fitted.encoder.sources


def test_the_exported_script_gives_the_same_without_torch(run, right):
    assert bsbs("export", "--ckpt_path", run / "checkpoints/best.ckpt") == 0
    LOG.assign(paid=(LOG.paid - pd.Timestamp(0)).dt.total_seconds()).to_json("log.json", orient="records")
    program = """
import json, sys, model
rows = json.load(open("log.json"))
json.dump([one["p_yes"] for one in model.predict(rows[4500:], rows[:4500])], open("got.json", "w"))
assert not {"torch", "pandas", "lightning_bsbs"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    np.testing.assert_allclose(json.loads(Path("got.json").read_text()), right, atol=1e-4)


def test_export_never_replaces_a_script_of_the_users(run, capsys):
    Path("model.py").write_text("mine = True")
    args = "export", "--ckpt_path", run / "checkpoints/best.ckpt", "--overwrite", "true"
    assert bsbs(*args) == 2 and "Name another --output" in capsys.readouterr().err
    assert bsbs(*args, "--output", "other.ONNX") == 2
    assert Path("model.py").read_text() == "mine = True" and not Path("model.onnx").exists()


def test_the_exported_script_reads_records_as_predict_does():
    PAST.to_csv("past.csv", index=False)
    shouted = [arg.upper() if arg == "fraud" else arg for arg in ARGS]
    best = fit(".", "--data.path", "past.csv", *shouted, *FAST, "--trainer.max_epochs", 2) / "checkpoints/best.ckpt"
    Path("served.py").write_text(script_for([], history=True))  # as an earlier export has left it
    assert bsbs("export", "--ckpt_path", best, "--output", "served.onnx", "--overwrite", "true") == 0
    predict = runpy.run_path("served.py")["predict"]
    earlier = PAST.assign(terminal=PAST.terminal.map("{:03}".format), fraud=PAST.fraud.mask(PAST.index % 9 == 0, "NA"))
    rows, history = (
        part.assign(paid=(part.paid - pd.Timestamp(0)).dt.total_seconds()).to_dict("records")
        for part in (TODAY, earlier)
    )
    expected = load(best).predict(TODAY, history=earlier).p_yes
    np.testing.assert_allclose([one["p_yes"] for one in predict(rows, history)], expected, atol=1e-4)
    with pytest.raises(ValueError, match="'pending' in 'fraud' is none of the classes"):
        predict(rows, [history[0] | {"fraud": "pending"}])
    del history[0]["fraud"]
    with pytest.raises(ValueError, match="The history lacks"):
        predict(rows, history[:1])


def test_a_log_without_options_gets_a_hint_and_a_plain_table_none():
    assert "--data.time paid --data.entity '[card, terminal]'" in "\n".join(prepared(PAST, target="fraud").notes)
    plain = PAST.drop(columns=["card", "terminal"]).assign(amount=PAST.amount.round())
    assert "--data.entity" not in "\n".join(prepared(plain, target="fraud").notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": None}, "--data.time must be"),
        ({"entity": None}, "--data.delay has no effect"),
        ({"entity": "crad"}, "Did you mean 'card'"),
        ({"entity": "Fraud"}, "other than the target"),
        ({"delay": "80d"}, "the gap is --data.delay"),
        ({"delay": "soon"}, "--data.delay must be"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        prepared(PAST, **OPTIONS | options)


def test_a_retrained_model_is_compared_with_the_old_one_on_rows_that_neither_saw(run, capsys):
    LOG[:5200].to_csv("grown.csv", index=False)
    LOG[5000:].to_csv("later.csv", index=False)
    new = fit(".", "--config", run / "config.yaml", "--data.path", "grown.csv", "--trainer.default_root_dir", ".")
    flat = fit(".", "--data.path", "grown.csv", *ARGS[:4], *FAST)
    best, rows = (
        (lambda folder: folder / "checkpoints/best.ckpt"),
        ("--data.path", "later.csv", "--data.history", "grown.csv"),
    )
    for one, other, verdict in ((new, flat, "The new model is better"), (flat, run, "The old model is better")):
        capsys.readouterr()
        assert bsbs("test", "--ckpt_path", best(one), "--against", best(other), *rows) == 0
        said = capsys.readouterr().out
        assert "800 rows that neither" in said and verdict in said and verdict in (one / "against.html").read_text()
    truth, found = LOG.fraud[5200:] == "yes", pd.read_csv(new / "against.csv", index_col=0).loc["average_precision"]
    ours, theirs = load(best(new)).predict(LOG[5200:], history=LOG[:5200]), load(best(flat)).predict(LOG[5200:])
    difference = average_precision_score(truth, ours.p_yes) - average_precision_score(truth, theirs.p_yes)
    assert found.low < found["difference"] == pytest.approx(difference, abs=1e-4) and found.high > difference
    assert bsbs("test", "--ckpt_path", best(new), "--against", best(new), *rows) == 0
    assert "Neither model" in (new / "against_2.html").read_text()
    assert bsbs("test", "--ckpt_path", best(new), "--against", best(run), "--data.path", "grown.csv") == 2


def test_against_outlasts_a_config_and_refuses_another_target(run, capsys):
    both = LOG.assign(large=np.where(LOG.amount > 200, "yes", "no"))
    both[:1000].drop(columns="fraud").to_csv("large.csv", index=False)
    both[4500:].to_csv("later.csv", index=False)
    other = fit(".", "--data.path", "large.csv", "--data.target", "large", *FAST, "--trainer.max_epochs", 1)
    other, best = other / "checkpoints/best.ckpt", run / "checkpoints/best.ckpt"
    history, later = ("--data.history", run.parents[1] / "past.csv"), ("--data.path", "later.csv")
    assert bsbs("test", "--ckpt_path", best, "--against", other, *history, *later) == 2
    assert "different targets, 'fraud' and 'large'" in capsys.readouterr().err
    assert bsbs("test", "--ckpt_path", best, "--against", best, *history, "--config", run / "config.yaml", *later) == 0
    assert "Neither model" in capsys.readouterr().out

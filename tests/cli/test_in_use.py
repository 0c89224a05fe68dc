import json
import re
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, precision_score, recall_score

from lightning_bsbs import BSBSClassifier, ImbalancedDataModule, UsageError, load
from lightning_bsbs.cli.results import Results
from lightning_bsbs.data.new_rows import read_rows
from lightning_bsbs.model.explaining import Explainer
from lightning_bsbs.target.target import Target
from tests.encoders import messages, pictures
from tests.kit import bsbs, fit, latest_run, predicted, trainer

pytestmark = pytest.mark.xdist_group("in use")
MARKUP = "<b>[/red]"


def claims(rows=1500, seed=0):
    """A high amount or the channel `web` makes fraud likely. The rest is noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"amount": rng.lognormal(4, 1, rows).round(2), "age": rng.integers(18, 80, rows)})
    frame["channel"], frame["region"] = (
        rng.choice(["shop", "phone", "web"], rows, p=[0.5, 0.4, 0.1]),
        rng.choice(["north", MARKUP], rows),
    )
    frame["day"] = pd.Timestamp(2020 + seed, 1, 1) + pd.to_timedelta(rng.integers(300, size=rows), "D")
    odds = 2.5 * (np.log(frame.amount) - 4) + 3 * (frame.channel == "web") - 4
    return frame.assign(label=np.where(rng.logistic(size=rows) < odds, "fraud", "fine"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("run")
    claims().to_csv(root / "claims.csv", index=False)
    slices = "--data.slices", "[region, age]", "--data.drop", "region", "--model.effort", "fast"
    return fit(root, "--data.path", root / "claims.csv", "--data.target", "label", *slices)


@pytest.fixture(scope="module")
def model(run):
    return load(run / "checkpoints/best.ckpt")


def test_the_planted_columns_are_the_important_ones(run):
    worth = pd.read_csv(run / "importance.csv")
    assert worth.column.tolist()[:2] == ["amount", "channel"] and set(worth.column[2:]) == {"age", "day"}
    assert worth.importance[2:].abs().max() < worth.importance[1] / 5


def test_the_validation_file_gives_the_reported_scores_and_those_of_each_subgroup(run):
    held, frame = pd.read_csv(run / "validation.csv"), claims()
    assert held.line.tolist() == list(range(2, 1502)) and held.label.equals(frame.label)
    reported = json.loads((run / "metrics.json").read_text())["val/average_precision"]
    assert average_precision_score(held.label == "fraud", held.p_fraud) == pytest.approx(reported)
    slices = pd.read_csv(run / "val_slices.csv").set_index("value")
    assert slices.groupby("column").rows.agg(["size", "sum"]).to_numpy().tolist() == [[4, 1500], [2, 1500]]
    for region, own in held.groupby(frame.region):
        for name, oracle in (("precision", precision_score), ("recall", recall_score)):
            low, value, high = slices.loc[region, [f"{name}_low", name, f"{name}_high"]]
            assert low < value == pytest.approx(oracle(own.label, own.prediction, pos_label="fraud")) and value < high


@pytest.mark.parametrize("aim", ["f1_macro", "balanced_accuracy", "recall:0.8", "costs"])
def test_the_threshold_that_is_shown_is_the_one_that_decides(model, aim):
    aimed = model.aiming(aim, {"fraud": {"fine": 7}})
    found = aimed.predict(claims(seed=1))
    assert ((found.p_fraud > aimed.calibrator.threshold) == (found.prediction == "fraud")).all()


def test_a_share_is_exactly_that_of_each_file_and_a_single_row_goes_by_the_threshold(run, capsys):
    quiet = claims(1000, 1).assign(amount=lambda rows: rows.amount / 5)
    found = predicted(run, quiet, "--model.aim", "top:0.03")
    assert set(found.index[found.prediction == "fraud"]) == set(found.p_fraud.nlargest(30).index)
    assert re.search(r"30 of them \(3%\) are fraud, against [23][.\d]*% in validation", capsys.readouterr().out)
    for amount, label in ((1, "fine"), (5000, "fraud")):
        assert predicted(run, quiet[:1].assign(amount=amount), "--model.aim", "top:0.03").prediction[0] == label


@pytest.mark.parametrize("options", [[], ["--trainer.devices", 1]])
def test_reasons_name_the_planted_cause(run, options):
    frame = claims(2, 1).assign(amount=[900, 60], channel=["shop", "web"])
    found = predicted(run, frame, "--reasons", 2, "--model.aim", "top:2", *options)
    assert list(found)[-2:] == ["reason_1", "reason_2"]
    assert found.reason_1[0].startswith("amount = 900 (odds x") and found.reason_1[1].startswith(
        "channel = web (odds x"
    )


def test_effects_are_close_to_exact_shapley_values(model):
    rng, encoder = np.random.default_rng(0), model.fitted.encoder
    sources, usual = list(encoder.sources.values()), model.fitted.usual
    x = usual[rng.choice(len(usual), 5)]
    amount, age, channel = (places[0] for places in sources[:2] + sources[-1:])

    def odds(rows):
        return np.tanh(rows[:, amount]) * (1 + 2 * (rows[:, channel] == 1)) + rows[:, age] ** 2 / 2

    def worth(row, columns):
        mixed = usual.copy()
        for column in columns:
            mixed[:, sources[column]] = row[sources[column]]
        return odds(mixed).mean()

    exact, orders = np.zeros((len(x), 4)), list(permutations(range(4)))
    for row, own in zip(x, exact, strict=True):
        for order in orders:
            own[list(order)] += np.diff([worth(row, order[:known]) for known in range(5)]) / len(orders)
    explainer = Explainer(
        lambda rows: -np.logaddexp(0, np.outer(odds(rows), [1, -1])), encoder, usual, Target.numbered(2, 1)
    )
    np.testing.assert_allclose(explainer.effects(x, np.ones(len(x), int)), exact, atol=0.1)


@pytest.mark.parametrize("language", ["english", "chinese"])
def test_a_texts_reason_names_the_telling_word(language):
    frame, new = messages(language=language), messages(30, 1, language).query("label == 'complaint'")
    trained = BSBSClassifier(encoder="none", random_state=0).fit(frame[["message"]], frame.label).model_
    flagged = trained.predict(new, reasons=1).query("prediction == 0").reason_1
    assert len(flagged) >= 4 and flagged.str.match("message has '(refund|broken|退款|坏了)'").all()


def test_a_long_file_has_reasons_for_its_flagged_rows(model, monkeypatch):
    monkeypatch.setattr("lightning_bsbs.model.explaining.ALL_ROWS", 50)
    found = model.predict(claims(60, 1), reasons=9)
    assert ((found.reason_4 != "") == (found.prediction == "fraud")).all() and "reason_5" not in found
    with pytest.raises(UsageError, match="--reasons"):
        model.predict(claims(5), reasons=-1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [1, 20, 60, 3000])
def test_fresh_rows_raise_no_alarm(model, rows):
    for seed in range(1, 6):
        frame = claims(rows, seed)
        assert len(model.predict(frame)) == rows


def test_columns_that_moved_are_named_those_that_matter_first(run, tmp_path, capsys):
    frame = claims(300, 1)
    frame = frame.assign(age=frame.age.where(frame.index % 2 == 0), amount=100 * frame.amount)
    frame.assign(channel=frame.channel.replace("shop", "store")).to_csv("moved.csv", index=False)
    for command in ("predict", "test"):
        assert bsbs(command, "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "moved.csv") == 0
        notes = [line for line in capsys.readouterr().out.splitlines() if "in training" in line]
        assert len(notes) == 3 and notes[0].startswith("Column 'amount' has higher values")
        assert any("'age' is empty" in note for note in notes) and any("are new" in note for note in notes)
    assert "has higher values" in (latest_run(tmp_path) / "report.html").read_text()


def test_a_column_that_rules_a_class_out_is_pointed_out(tmp_path, capsys):
    frame = claims()
    frame.assign(audited=(frame.label == "fraud") | (frame.age > 45)).to_csv("claims.csv", index=False)
    fit(tmp_path, "--data.path", "claims.csv", "--data.target", "label", "--trainer.max_epochs", 1)
    assert re.findall(r"Column '(\w+)' (?:rules|all but|carries)", capsys.readouterr().out) == ["audited"]


def test_the_report_has_every_part_and_keeps_users_text_as_text(run):
    page = (run / "report.html").read_text()
    heads = ["Scores on out-of-fold rows", "Subgroups", "When to predict fraud", "The columns", "Likely label errors"]
    assert [head for head in heads if f"<h2>{head}" in page] == heads
    assert "&lt;b&gt;[/red]" in page and MARKUP not in page and set(re.findall('src="(.{5})', page)) == {"data:"}
    linear, ours = map(
        float, re.search(r"regression [^:.]+: f1_macro (0\.\d+), against \D+\d+;s (0\.\d+)", page).groups()
    )
    assert 0.7 < linear < ours + 0.1 and "baseline of boosted trees" in page
    assert ours == pytest.approx(json.loads((run / "metrics.json").read_text())["val/f1_macro"], abs=1e-3)
    assert "<title>Finding label = fraud in claims.csv</title>" in page


def test_scores_far_below_validation_are_pointed_out(run, tmp_path, capsys):
    fresh = claims(1500, 1)
    for frame, falls in ((fresh, False), (fresh.assign(label=claims(1500, 2).label), True)):
        frame.to_csv("later.csv", index=False)
        assert bsbs("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "later.csv") == 0
        page = (latest_run(tmp_path) / "report.html").read_text()
        for said in (capsys.readouterr().out, page):
            assert ("far worse than the validation rows: f1_macro from" in said) == falls
        assert "in later.csv</title>" in page


def test_periods_and_known_and_new_groups_are_scored_as_scikit_learn_does(model, tmp_path, capsys):
    later = claims(600, 1).assign(patient=np.arange(600) % 400)
    later.loc[later.patient >= 200, "label"] = claims(600, 2).label
    got = later.join(model.predict(later).p_fraud).assign(fraud=later.label == "fraud")
    data = ImbalancedDataModule("later.csv", verbose=False)
    part = read_rows(later, model.fitted, data)
    part = replace(part, table=replace(part.table, times=later.day.to_numpy()))
    outcome = model.assess(part)
    outcome = replace(outcome, truth=outcome.truth._replace(new=later.patient.to_numpy() >= 200))
    record = replace(model.fitted.record, group_column="patient")
    results, grouped = Results(tmp_path, data), replace(model, fitted=replace(model.fitted, record=record))
    results.report(trainer(), grouped, "test", part, outcome)
    results.close(trainer(), grouped, pd.DataFrame())
    said, page = capsys.readouterr().out, Path("report.html").read_text()
    for words in ("a new patient scores unlike a known patient", "mean probability", "2021-01-0"):
        assert words in said and words in page
    scores, periods = json.loads(Path("metrics.json").read_text()), pd.read_csv("test_periods.csv")
    both = pd.read_csv("test_known_and_new.csv")
    parts = [got[got.day.between(*value.split(" to "))] for value in periods.value]
    parts += [got[got.patient < 200], got[got.patient >= 200]]
    assert len(periods) == 5 and periods.rows.sum() == 600 and periods.rows.between(110, 130).all()
    for own, row in zip(parts, pd.concat([periods, both]).itertuples(), strict=True):
        expected = len(own), own.fraud.mean(), own.p_fraud.mean(), average_precision_score(own.fraud, own.p_fraud)
        assert (row.rows, row.share, row.mean_probability, row.average_precision) == pytest.approx(expected, abs=1e-4)
    assert [scores[f"test/{kind}/average_precision"] for kind in ("known", "new")] == pytest.approx(
        both.average_precision.tolist()
    )


@pytest.mark.plots
def test_the_report_shows_suspect_images(tmp_path):
    files = sorted(Path(pictures("photos")).glob("*/*"))
    wrong = files[0].rename(files[-1].with_name(f"wrong{files[0].suffix}"))
    run = fit(tmp_path, "--data.path", "photos", "--model.effort", "fast")
    listed, page = pd.read_csv(run / "hard_rows.csv"), (run / "report.html").read_text()
    assert Path(listed.file[0]).samefile(wrong) and page.count("<figure><img") == len(listed) < 10
    assert "Pretrained encoders: " in page

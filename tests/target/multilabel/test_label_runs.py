import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lightning_bsbs import (
    BSBSCallback,
    BSBSClassifier,
    ImbalancedClassifier,
    ImbalancedDataModule,
    UsageError,
    load,
    predict,
    specs,
)
from lightning_bsbs.compare.run import compare
from lightning_bsbs.selection import Rule
from lightning_bsbs.training.fine_tuning import tunable
from tests.encoders import pictures
from tests.kit import bsbs, fit, predicted, trainer
from tests.tagged import NAMES, tagged, ticket_log, tickets

pytestmark = pytest.mark.xdist_group("several labels")
JOINED = "--data.target", "tags", "--data.label_separator", "|"
FAST = "--model.effort", "fast", "--trainer.max_epochs", 12
P = [f"p_{name}" for name in NAMES]


def indicators(cells):
    return cells.fillna("").str.get_dummies("|").reindex(columns=NAMES, fill_value=0).to_numpy()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("tickets"), tickets(1200)[0]
    frame.loc[frame.a.idxmax(), "tags"] = ""  # billing is missing
    frame.loc[frame.b.idxmin(), "tags"] = "login"  # and that is wrong
    frame.to_csv(folder / "tickets.csv", index=False)
    tickets(600, seed=1)[0].to_csv(folder / "later.csv", index=False)
    files = "--data.path", folder / "tickets.csv", "--data.test_path", folder / "later.csv"
    return fit(folder, *files, *JOINED, *FAST, "--data.slices", "desk")


def test_the_reported_scores_are_scikit_learns_on_what_predict_gives(run):
    (later, y), reported = tickets(600, seed=1), json.loads((run / "metrics.json").read_text())
    found = predicted(run, later.drop(columns="tags"))
    chosen, logged = indicators(found.prediction), EventAccumulator(str(run)).Reload()
    expected = {
        "f1_macro": metrics.f1_score(y, chosen, average="macro"),
        "f1_micro": metrics.f1_score(y, chosen, average="micro"),
        "average_precision": metrics.average_precision_score(y, found[P]),
        "roc_auc": metrics.roc_auc_score(y, found[P]),
        "balanced_accuracy": np.mean(list(map(metrics.balanced_accuracy_score, y.T, chosen.T, strict=True))),
    }
    assert list(found) == ["prediction", *P]
    assert expected["average_precision"] > metrics.average_precision_score(y, tagged(600, 1)[2]) - 0.04
    for name, value in expected.items():
        assert reported[f"test/{name}"] == pytest.approx(value, abs=1e-4)
        assert logged.Scalars(f"test/{name}")[-1].value == pytest.approx(value, abs=1e-4) and logged.Scalars(
            f"val/{name}"
        )
    labels = pd.read_csv(run / "test_labels.csv").set_index("label").loc[NAMES]
    np.testing.assert_allclose(labels.recall, metrics.recall_score(y, chosen, average=None), atol=1e-4)
    assert (labels.rows == y.sum(0)).all() and labels.recall.between(labels.recall_low, labels.recall_high).all()
    assert ((found[P] > labels.threshold.to_numpy()) == chosen).all(axis=None)
    south, own = pd.read_csv(run / "test_slices.csv").set_index("value").loc["south"], later.desk == "south"
    assert south.recall == pytest.approx(metrics.recall_score(y[own], chosen[own], average="macro"), abs=1e-4)


def test_the_report_has_each_label_and_the_likely_errors(run):
    page, frame, hard = (run / "report.html").read_text(), tickets(1200)[0], pd.read_csv(run / "hard_rows.csv")
    assert page.count('id="labels"') == 2 and all(f">{name}<" in page for name in NAMES)
    planted = {(frame.a.idxmax() + 2, "billing", "missing"), (frame.b.idxmin() + 2, "login", "wrong")}
    assert planted <= set(hard[["line", "suspect", "likely"]][:5].itertuples(index=False))
    held = pd.read_csv(run / "validation.csv")
    cross_fitted = metrics.f1_score(indicators(held.label), indicators(held.prediction), average="macro")
    assert json.loads((run / "metrics.json").read_text())["val/f1_macro"] == pytest.approx(cross_fitted)


def test_each_chosen_label_has_its_own_reason(run):
    rows = pd.DataFrame({"a": [2.5, -2], "b": -2.0, "c": [3, -2], "d": -2.0, "desk": "north"})
    found = load(run / "checkpoints/best.ckpt").predict(rows, reasons=1)
    assert found.prediction.tolist() == ["billing|refund", ""] and found.reason_1[1] == ""
    assert [reason.split()[:2] for reason in found.reason_1[0].split(" | ")] == [["billing:", "a"], ["refund:", "c"]]


def test_load_and_the_onnx_file_give_what_predict_does_for_another_aim(run):
    later, checkpoint, aim = tickets(600, seed=1)[0].drop(columns="tags"), run / "checkpoints/best.ckpt", "recall:0.95"
    found = predicted(run, later, "--model.aim", aim)
    assert bsbs("export", "--ckpt_path", checkpoint, "--output", "model.onnx", "--model.aim", aim) == 0
    inputs = {name: column.to_numpy(object if name == "desk" else float) for name, column in later.items()}
    chosen, chances = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    assert chosen.dtype == bool and (chosen == indicators(found.prediction)).all()
    assert metrics.recall_score(tickets(600, seed=1)[1], chosen, average="macro") > 0.9
    np.testing.assert_allclose(chances, found[P], atol=1e-5)
    np.testing.assert_allclose(load(checkpoint).predict(later.iloc[3])[P], chances[3:4], atol=1e-5)


def test_validate_and_test_find_the_fits_scores(run, capsys):
    checkpoint, reported = (
        ("--ckpt_path", run / "checkpoints/best.ckpt"),
        json.loads((run / "metrics.json").read_text()),
    )
    for command, split, file in (("validate", "val", "tickets.csv"), ("test", "test", "later.csv")):
        root = "--trainer.default_root_dir", command
        assert bsbs(command, *checkpoint, "--data.path", run.parents[1] / file, *root) == 0
        again = json.loads(next(Path(command).rglob("metrics.json")).read_text())
        assert again[f"{split}/f1_macro"] == pytest.approx(reported[f"{split}/f1_macro"])
    assert bsbs("test", *checkpoint, "--against", checkpoint[1], "--data.path", run.parents[1] / "later.csv") == 0
    assert "Neither model is clearly better" in capsys.readouterr().out


def test_blanks_neither_train_nor_are_scored_and_weights_and_groups_count(tmp_path):
    (frame, y), rng = tickets(1500), np.random.default_rng(5)
    answers = pd.DataFrame(y, columns=NAMES).astype("Int8")
    answers.loc[rng.random(1500) < 0.7, "billing"] = None
    frame = frame.drop(columns="tags").join(answers).assign(w=1 + 4 * y[:, 1], site=np.arange(1500) // 10)
    frame.to_csv("assays.csv", index=False)
    roles = "--data.target", f"[{', '.join(NAMES)}]", "--data.weight", "w", "--data.group", "site"
    run = fit(tmp_path, "--data.path", "assays.csv", *roles, *FAST)
    held, known = pd.read_csv(run / "validation.csv"), answers.billing.notna()
    weights = answers.notna().to_numpy() * frame.w.to_numpy()[:, None]
    np.testing.assert_allclose(np.average(held[P], 0, weights), np.average(y, 0, weights), atol=0.005)
    expected = metrics.average_precision_score(y[known, 0], held.p_billing[known], sample_weight=frame.w[known])
    assert json.loads((run / "metrics.json").read_text())["val/average_precision/billing"] == pytest.approx(
        expected, abs=1e-4
    )


REMEDIES = [
    *({"rule": name} for name in specs.names(Rule) if name != "Rule"),
    *({"loss": name} for name in ("InverseFrequency", "EffectiveNumber", "Focal", "LogitAdjusted", "Asymmetric")),
    *({"resampler": name} for name in ("ROS", "RUS", "RUS:0.2+ROS:0.5")),
    {"ensemble": "EasyEnsemble"},
]


@pytest.mark.parametrize("remedy", REMEDIES, ids=str)
def test_under_every_remedy_the_probabilities_are_those_of_real_rows(remedy):
    (x, y, _), (new, _, odds) = tagged(1000), tagged(2000, seed=1)
    model = ImbalancedClassifier("MLP", lr=0.01, members=5, loss=remedy.get("loss"), ensemble=remedy.get("ensemble"))
    data = ImbalancedDataModule.from_arrays(
        x, y, resampler=remedy.get("resampler"), batch_size=128, seed=0, verbose=False
    )
    trainer(BSBSCallback(rule=remedy.get("rule", "Shuffle")), max_epochs=6).fit(model, data)
    found = predict(model, new).iloc[:, 1:].to_numpy()
    assert np.abs(found - expit(odds)).mean() < 0.04
    np.testing.assert_allclose(found.mean(0), expit(odds).mean(0), atol=0.03)


@pytest.mark.parametrize(
    "remedy", [{"resampler": "ROS"}, {"loss": "InverseFrequency"}, {"rule": "ClassBalanced"}], ids=str
)
def test_without_validation_the_remedys_shift_is_undone(remedy):
    x, y, _ = tagged(1000, strength=0, biases=(-0.5, -2, -3))
    model = ImbalancedClassifier("MLP", lr=0.003, loss=remedy.get("loss"), aim="argmax")
    data = ImbalancedDataModule.from_arrays(x, y, resampler=remedy.get("resampler"), val_size=0, seed=0, verbose=False)
    trainer(BSBSCallback(rule=remedy.get("rule", "Shuffle")), max_epochs=3).fit(model, data)
    np.testing.assert_allclose(predict(model, x).iloc[:, 1:].mean(), y.mean(0), rtol=0.25)


@pytest.mark.parametrize(("resampler", "pick"), [("ROS", np.maximum), ("RUS", np.minimum)])
def test_random_resampling_takes_each_rarest_label_to_the_mean_size(resampler, pick):
    x, y, _ = tagged(1000)
    data = ImbalancedDataModule.from_arrays(x, y, resampler=resampler, val_size=0, seed=0, verbose=False)
    rarest = (y * [1, 2, 3, 4]).max(1)
    assert (np.bincount(rarest[data.pools.rounds[0][0].rows]) == pick(np.bincount(rarest), 200)).all()


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ("--data.resampler", "SMOTE"),
        ("--data.resampler", "Tomek"),
        ("--model.ensemble", "RUSBoost"),
        ("--model.ensemble", "SMOTEBagging"),
        ("--model.loss", "CostSensitive"),
        ("--model.loss", "LDAM"),
        ("--model.aim", "top:10"),
    ],
)
def test_a_remedy_without_meaning_is_refused_by_name(option, name, capsys):
    tickets(100)[0].to_csv("t.csv", index=False)
    assert bsbs("fit", "--data.path", "t.csv", *JOINED, option, name) != 0
    assert f"{name} has no meaning with several labels" in capsys.readouterr().err


def test_compare_ranks_the_remedies_that_have_a_meaning():
    data, quick = (
        {"path": tickets(300)[0], "target": "tags", "label_separator": "|"},
        {"folds": 2, "max_epochs": 1, "jobs": 1},
    )
    ranking = compare(data, "all", metric="f1_micro", **quick)
    assert {"ROS", "RUS", "Asymmetric", "ClassBalanced"} <= set(ranking.index) and ranking.score.between(0, 1).all()
    assert pd.read_csv("all/results.csv").error.isna().all()
    with pytest.raises(UsageError, match="ADASYN has no meaning"):
        compare(data, "other", grid={"resampler": ["ROS", "ADASYN"]}, **quick)


def test_the_estimator_takes_and_gives_indicators():
    (x, y, _), (new, later, _) = tagged(600), tagged(600, seed=1)
    unknown = np.where(np.random.default_rng(0).random(y.shape) < 0.2, np.nan, y)
    model = pickle.loads(pickle.dumps(BSBSClassifier(effort="fast", max_epochs=15, random_state=0).fit(x, unknown)))
    assert (model.predict(new) == (model.predict_proba(new) > 0.5)).all()
    assert metrics.get_scorer("roc_auc")(model, new, later) > 0.9


@pytest.mark.parametrize("columns", [False, True])
def test_earlier_labels_count_in_the_history_also_in_the_exported_script(tmp_path, columns):
    log, y = ticket_log()
    log = log.drop(columns="tags").join(pd.DataFrame(y, columns=NAMES)) if columns else log
    past, today = log[:1400], log[1400:]
    past.to_csv("log.csv", index=False)
    target = ("--data.target", f"[{', '.join(NAMES)}]") if columns else JOINED
    roles = "--data.time", "day", "--data.entity", "customer", "--data.delay", 1
    checkpoint = fit(tmp_path, "--data.path", "log.csv", *target, *roles, *FAST) / "checkpoints/best.ckpt"
    found = load(checkpoint).predict(today, history=past)
    assert metrics.roc_auc_score(y[1400:], found[P], average=None).min() > 0.85
    if not columns:
        assert bsbs("export", "--ckpt_path", checkpoint, "--output", "model.onnx") == 0
        script = runpy.run_path("model.py")["predict"]
        served = pd.DataFrame(script(today.to_dict("records"), past.to_dict("records")))
        np.testing.assert_allclose(served[P], found[P], atol=1e-4)
        assert served.prediction.tolist() == found.prediction.tolist()


def test_texts_are_learnt_and_fine_tuning_starts_from_their_probabilities():
    y, rng = tagged(300)[1], np.random.default_rng(0)
    words = [[*np.compress(own, NAMES), *rng.choice(["please", "help", "me", "with", "my", "order"], 6)] for own in y]
    x = pd.DataFrame({"text": [" ".join(rng.permutation(own)) for own in words]})
    frozen = BSBSClassifier(loss="InverseFrequency", random_state=0, text="text").fit(x, y)
    assert metrics.average_precision_score(frozen.validation_.truth.labels, frozen.validation_.log_probs) > 0.98
    np.testing.assert_allclose(
        tunable(frozen.model_, on_gpu=False).predict(x).iloc[:, 1:], frozen.predict_proba(x), atol=0.02
    )
    assert BSBSClassifier(effort="best", max_epochs=1, text="text").fit(x[:100], y[:100]).predict(x).shape == y.shape


@pytest.mark.parametrize("net", [(), ("--model.net", "ConvNet", "--data.image_size", 8)])
def test_photos_are_learnt_with_an_encoder_and_from_their_pixels(tmp_path, net):
    pictures(Path("photos"))
    files = sorted(Path("photos").rglob("*.*"))
    frame = pd.DataFrame(
        {"file": files, "tags": ["red|warm" if file.parent.name == "red" else "blue" for file in files]}
    )
    frame.to_csv("photos.csv", index=False)
    run = fit(tmp_path, "--data.path", "photos.csv", "--data.image", "file", *JOINED, "--trainer.max_epochs", 10, *net)
    assert (predicted(run, frame[["file"]]).prediction == frame.tags).mean() > 0.9

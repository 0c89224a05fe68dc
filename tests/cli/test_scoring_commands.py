"""`validate`, `test` and `predict`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from lightning_bsbs import predict
from tests.kit import QUICK, bsbs, fit, latest_run, predicted, table


def test_test_scores_what_predict_writes(run, tmp_path):
    later = table(300, seed=1)
    frame = predicted(run, later)
    assert list(frame) == ["prediction", "p_leave", "p_stay"]
    assert bsbs("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "new.csv") == 0
    scores = json.loads((latest_run(tmp_path) / "metrics.json").read_text())
    assert scores["test/f1_macro"] == pytest.approx(metrics.f1_score(later.churn, frame.prediction, average="macro"))
    truth = later.churn == "leave"
    assert scores["test/average_precision"] == pytest.approx(metrics.average_precision_score(truth, frame.p_leave))


def test_a_sorted_and_edited_copy_of_the_training_file_is_not_passed_off_as_test_rows(run, capsys):
    table(600).sort_values("a")[5:].to_csv("copy.csv", index=False)
    assert bsbs("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "copy.csv") == 0
    assert "595 training rows" in capsys.readouterr().out


def test_predict_points_out_a_column_that_tells_it_nothing(run, capsys):
    predicted(run, table(50).assign(plan="recoded", b=None))
    assert [line.split("'")[1] for line in capsys.readouterr().out.splitlines() if "is empty, or" in line] == [
        "b",
        "plan",
    ]


def test_validate_repeats_the_fits_own_figures(run, tmp_path):
    args = "--config", run / "config.yaml", "--trainer.default_root_dir", tmp_path
    assert bsbs("validate", *args, "--ckpt_path", run / "checkpoints/best.ckpt") == 0
    again, first = (json.loads((folder / "metrics.json").read_text()) for folder in (latest_run(tmp_path), run))
    assert again == pytest.approx(first, abs=1e-5)


def test_predict_takes_any_column_order_gaps_new_categories_and_one_row(run):
    later = table(50, seed=1).assign(customer=[f"{row:04}" for row in range(50)])
    whole = predicted(run, later, "--data.id", "customer")
    assert whole.customer.tolist() == later.customer.tolist()
    shuffled = later.drop(columns="churn").iloc[::-1, ::-1].assign(extra="x")
    np.testing.assert_allclose(predicted(run, shuffled).p_leave[::-1], whole.p_leave, atol=1e-6)
    np.testing.assert_allclose(predicted(run, later[:1]).p_leave, whole.p_leave[:1], atol=1e-6)
    odd = predicted(run, later.assign(plan="unheard of", a=np.nan))
    assert len(odd) == 50 and np.allclose(odd.p_leave + odd.p_stay, 1)


def test_python_gives_the_same_predictions_and_keeps_the_index(run):
    later = table(50, seed=1).set_axis(range(100, 50, -1))
    frame = predict(run / "checkpoints/best.ckpt", later)
    pd.testing.assert_frame_equal(frame, predicted(run, later).set_axis(later.index), atol=1e-6)


def test_probabilities_follow_the_mix_expected_in_use(run):
    later = table(4000, seed=1, shares=(0.5, 0.5))
    assert predicted(run, later, "--mix", "0.5").p_leave.mean() == pytest.approx(0.5, abs=0.03)
    assert predicted(run, later, "--mix", "{stay: 0.5}").p_leave.mean() == pytest.approx(0.5, abs=0.03)
    assert predicted(run, later).p_leave.mean() < 0.45


@pytest.mark.parametrize(
    ("labels", "header", "cells"),
    [
        ((1, -1), "prediction,p_-1,p_1", {"1", "-1"}),
        ((False, True), "prediction,p_False,p_True", {"False", "True"}),
        (("ok", "=1+1"), "prediction,p_=1+1,p_ok", {"ok", "'=1+1"}),
    ],
)
def test_labels_come_back_as_spelled_and_formulas_stay_text(tmp_path, labels, header, cells):
    table(labels=labels).to_csv("data.csv", index=False)
    predicted(fit(tmp_path, "--data.path", "data.csv", "--data.target", "churn", *QUICK), table(seed=1))
    lines = Path("out.csv").read_text().splitlines()
    assert lines[0] == header and {line.split(",")[0] for line in lines[1:]} == cells


def test_costs_at_prediction_are_used(tmp_path):
    table().to_csv("data.csv", index=False)
    args = "--data.path", "data.csv", "--data.target", "churn", *QUICK
    plain, costly = (fit(tmp_path, *args, *own) for own in ([], ["--model.costs", "{leave: {stay: 2}}"]))
    again = "--data.path", "data.csv", "--model.costs", "{leave: {stay: 9}}", "--ckpt_path"
    for run in (plain, costly):
        assert bsbs("predict", *again, run / "checkpoints/best.ckpt", "--overwrite", "true") == 0
        frame = pd.read_csv("predictions.csv")
        assert ((frame.prediction == "leave") == (frame.p_leave > 0.1)).all()


def test_a_test_file_cut_from_the_training_rows_is_pointed_out(tmp_path, capsys):
    table(1000).to_csv("data.csv", index=False)
    table(1000).sample(200, random_state=0).to_csv("part.csv", index=False)
    run = fit(tmp_path, "--data.path", "data.csv", "--data.target", "churn", "--data.test_path", "part.csv", *QUICK)
    assert "200 training rows" in capsys.readouterr().out
    table(200, seed=1).query("churn == 'stay'").to_csv("new.csv", index=False)
    assert bsbs("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "new.csv") == 0
    said = capsys.readouterr().out
    assert "training rows" not in said and "No row is of the class leave" in said

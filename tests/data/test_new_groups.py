"""Known and new customers both get a fair answer, and are scored side by side."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from lightning_bsbs import ImbalancedDataModule, load
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.nets import TableNet
from tests.kit import bsbs, fit, latest_run


def visits(first_id, patients=300):
    """About ten for each patient, who is sick in all of them or in none."""
    rng = np.random.default_rng(first_id)
    patient, sick = rng.integers(patients, size=10 * patients), rng.random(patients) < 0.15
    ids = [f"P{first_id + number:05}" for number in patient]
    return pd.DataFrame({"patient_id": ids, "marker": rng.normal(0.8 * sick[patient]), "y": sick[patient].astype(int)})


def run_on(frame, *args):
    frame.to_csv("train.csv", index=False)
    return fit(".", "--data.path", "train.csv", "--data.target", "y", "--model.effort", "fast", *args)


def test_a_new_id_gets_what_a_model_without_the_column_gives_and_both_kinds_are_reported(capsys):
    known, new = visits(0), visits(10_000, 2000)
    run = run_on(known)
    model, scores = load(run / "checkpoints/best.ckpt"), json.loads((run / "metrics.json").read_text())
    with pytest.warns(UserWarning, match="patient_id"):
        got = model.predict(new).p_1
    without = LogisticRegression().fit(known[["marker"]], known.y).predict_proba(new[["marker"]])[:, 1]
    assert np.abs(got - without).mean() < 0.05 and roc_auc_score(new.y, got) > roc_auc_score(new.y, without) - 0.02
    assert scores["val/new/roc_auc"] == pytest.approx(roc_auc_score(new.y, got), abs=0.08)
    assert scores["val/known/roc_auc"] > 0.99
    assert "new patient_id" in capsys.readouterr().out and "new patient_id" in (run / "report.html").read_text()


@pytest.mark.parametrize("name", ["number_inpatient", "age"])
def test_a_count_or_a_measurement_is_no_id(name):
    rng = np.random.default_rng(0)
    values = rng.integers(120, size=5000)
    frame = pd.DataFrame({name: values, "x": rng.normal(size=5000), "y": values / 20 + rng.logistic(size=5000) > 6})
    assert not ImbalancedDataModule(frame, "y", verbose=False).prepare(Needs(TableNet(), folds=5)).fitted.id_columns


def test_with_a_group_and_a_time_all_later_rows_validate_and_test_keeps_returning_groups(capsys):
    frame = visits(0).assign(day=np.arange(3000) // 10)
    run = run_on(frame, "--data.group", "patient_id", "--data.time", "day")
    assert len(pd.read_csv(run / "validation.csv")) == 1500
    returning = frame[:400].assign(marker=frame.marker[:400] + 0.01)
    later = pd.concat([returning, visits(10_000, 50)]).assign(day=400)
    pd.concat([later, frame[:30]]).to_csv("test.csv", index=False)
    capsys.readouterr()
    assert bsbs("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "test.csv") == 0
    assert "30 of 930 validation or test rows are training rows" in capsys.readouterr().out
    got, scores = (
        load(run / "checkpoints/best.ckpt").predict(later),
        json.loads((latest_run(".") / "metrics.json").read_text()),
    )
    for kind, rows in (("known", slice(400)), ("new", slice(400, None))):
        assert scores[f"test/{kind}/roc_auc"] == pytest.approx(roc_auc_score(later.y[rows], got.p_1[rows]))

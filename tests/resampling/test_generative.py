import logging
import os
import random

import numpy as np
import pandas as pd
import pytest
import torch
from imblearn.pipeline import make_pipeline
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin_min

from lightning_bsbs.errors import UsageError
from lightning_bsbs.resampling import GANOverSampler, VAEOverSampler
from tests.resampling.test_contract import table

pytestmark = pytest.mark.parametrize("cls", [VAEOverSampler, GANOverSampler])


def test_training_learns_each_classs_shape_without_copying_it(cls):
    # Neither a ring nor a cross can be had from covariances and marginals.
    rng = np.random.default_rng(0)
    angle, along = rng.uniform(0, 2 * np.pi, 300), rng.uniform(-1, 1, 300)
    shapes = [np.c_[np.cos(angle), np.sin(angle)], np.c_[along, along * rng.choice([-1, 1], 300)]]
    x, y = np.concatenate([rng.normal(size=(600, 2)), *shapes]), np.repeat([0, 1, 2], [600, 300, 300])

    def gaps(steps):
        new, labels = (part[len(y) :] for part in cls(random_state=0, steps=steps).fit_resample(x, y))
        return np.array([pairwise_distances_argmin_min(new[labels == c], x[y == c])[1] for c in (1, 2)])

    trained = gaps(600 if cls is VAEOverSampler else 400)
    assert (trained.mean(axis=1) < 0.85 * gaps(1).mean(axis=1)).all()
    assert (trained < 1e-5).mean() < 0.02


def test_a_frame_keeps_its_columns_types_and_real_rows(cls):
    x, y = table([60, 20])
    frame = pd.DataFrame({"size": x[:, 0], "age": (x[:, 1] * 9).astype(int), "flag": x[:, 2] > 0}, index=range(5, 85))
    frame["town"] = np.resize(["Bath", None, "York"], 80)
    frame["plan"] = pd.Categorical(np.resize(["a", "b"], 80))
    rows, labels = cls(steps=2, random_state=0).fit_resample(frame, pd.Series(np.array(["no", "yes"])[y], name="churn"))
    pd.testing.assert_frame_equal(rows[:80], frame.reset_index(drop=True))
    assert labels.name == "churn" and list(labels[80:]) == ["yes"] * 40
    assert set(rows["town"].dropna()) == {"Bath", "York"} and rows["size"].nunique() > 110


def test_it_works_in_a_pipeline(cls):
    x, y = table([60, 20], gap=4)
    assert make_pipeline(cls(sampling_strategy=0.5, steps=2), LogisticRegression()).fit(x, y).score(x, y) == 1


def test_it_trains_where_the_caller_has_turned_gradients_off(cls):
    x, y = table([60, 20])
    with torch.no_grad():
        rows = cls(steps=3, random_state=0).fit_resample(x, y)[0]
    np.testing.assert_array_equal(rows, cls(steps=3, random_state=0).fit_resample(x, y)[0])


def test_a_gap_is_refused(cls):
    x, y = table([60, 20])
    x[3, 1] = np.nan
    with pytest.raises(UsageError, match="row 3, column 1"):
        cls().fit_resample(x, y)


@pytest.mark.filterwarnings("error")
def test_it_leaves_no_trace_on_the_job_that_calls_it(cls, tmp_path, monkeypatch, capfd, caplog):
    x, y = table([60, 20])
    alone = cls(steps=3, random_state=0).fit_resample(x, y)[0]
    job = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 2, "TORCHELASTIC_RUN_ID": 1, "PL_GLOBAL_SEED": 5}
    for name, value in job.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    for name in ("barrier", "broadcast", "all_reduce", "init_process_group", "destroy_process_group"):
        monkeypatch.delattr(torch.distributed, name)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)

    def state():
        return dict(os.environ), random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()

    before = state()
    with torch.inference_mode(), torch.autocast("cpu"):
        np.testing.assert_array_equal(cls(steps=3, random_state=0).fit_resample(x, y)[0], alone)
        cls(steps=1).fit_resample(x, y)
    np.testing.assert_equal(state(), before)
    assert capfd.readouterr() == ("", "") and not caplog.records and not list(tmp_path.iterdir())

import copy
import pickle
import random
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from lightning_bsbs import BSBSClassifier, UsageError
from tests.kit import skewed, table

CANNOT_PASS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "Repeating a row changes folds and batches; a weight does not."
    for kind in ("dense", "sparse")
}


def quick(**options):
    return BSBSClassifier(**{"effort": "fast", "max_epochs": 10, "random_state": 0, **options})


@parametrize_with_checks([quick()], expected_failed_checks=lambda estimator: CANNOT_PASS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_mixed_dataframe_fits_quietly_and_survives_pickling(capfd):
    x, new = table(), table(seed=1)
    states = random.getstate(), np.random.get_state()[1].copy(), torch.get_rng_state()
    model = BSBSClassifier(effort="fast").fit(x.drop(columns="churn"), x.churn)
    assert states[0] == random.getstate() and (states[1] == np.random.get_state()[1]).all()
    assert torch.equal(states[2], torch.get_rng_state())
    assert capfd.readouterr() == ("", "") and not list(Path().iterdir())
    again = pickle.loads(pickle.dumps(model))
    assert again.score(new.drop(columns="churn"), new.churn) > 0.9 and again.classes_.tolist() == ["leave", "stay"]
    assert torch.equal(states[2], torch.get_rng_state())


def test_it_takes_arrays_once_its_feature_names_are_cleared_as_shap_does():
    x = table().drop(columns="customer")
    y = x.pop("churn")
    model = quick().fit(x, y)
    cleared = copy.deepcopy(model)
    cleared.feature_names_in_ = None
    np.testing.assert_allclose(cleared.predict_proba(x.to_numpy()), model.predict_proba(x))


def test_a_lazy_frame_is_refused_with_the_way_to_convert_it():
    import dask.dataframe
    import polars

    x, y = table()[["a", "b"]], table().churn
    model = quick(max_epochs=1).fit(x, y)
    for lazy, method in ((dask.dataframe.from_pandas(x, 2), "compute"), (polars.from_pandas(x).lazy(), "collect")):
        for call in (partial(quick().fit, y=y), model.predict_proba, model.model_.predict):
            with pytest.raises(UsageError, match=rf"is lazy.*\.{method}\(\)"):
                call(lazy)
        np.testing.assert_allclose(model.predict_proba(getattr(lazy, method)()), model.predict_proba(x))


def test_text_columns_need_no_names():
    x = table().drop(columns="customer").set_axis(range(5), axis=1)
    y = x.pop(4)
    assert quick().fit(x, y).score(x, y) > 0.85


def test_it_works_in_pipelines_cross_validation_and_searches():
    x, y = skewed()
    assert cross_val_score(make_pipeline(StandardScaler(), quick()), x, y, cv=2, scoring="roc_auc").min() > 0.9
    search = GridSearchCV(quick(), {"aim": ["argmax", "recall:0.99"]}, scoring="recall", cv=2).fit(x, y)
    assert search.best_params_ == {"aim": "recall:0.99"}


def test_rows_of_weight_zero_have_no_say():
    x, y = skewed()
    weights = np.arange(400) % 2
    first, second = (quick().fit(x, labels, weights).predict_proba(x) for labels in (y, np.where(weights, y, 1 - y)))
    assert first == pytest.approx(second)


def test_a_missing_label_is_named():
    with pytest.raises(ValueError, match="no label in row 2"):
        BSBSClassifier().fit(np.eye(4), ["a", "b", None, "a"])

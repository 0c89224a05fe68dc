import subprocess
import sys
import threading

import joblib
import numpy as np
import pytest
from imblearn import FunctionSampler, combine
from imblearn import over_sampling as over
from imblearn import under_sampling as under
from imblearn.pipeline import make_pipeline
from sklearn.base import BaseEstimator, clone
from sklearn.preprocessing import StandardScaler

from lightning_bsbs.errors import UsageError
from lightning_bsbs.resampling import BaggedSMOTE, adapter, describe, parse, planning, resample, tracing
from lightning_bsbs.resampling.specs import names
from tests.resampling.test_contract import check, table


def counts(y, result):
    return np.bincount(np.r_[y[result.kept], result.y]).tolist()


def as_set(x, y):
    return sorted(map(tuple, np.c_[x, y]))


@pytest.mark.parametrize(
    "sampler",
    [
        over.RandomOverSampler(random_state=1),
        over.SMOTE(sampling_strategy=0.5, k_neighbors=3, random_state=1),
        over.BorderlineSMOTE(kind="borderline-2", random_state=1),
        over.SVMSMOTE(random_state=1),
        over.SMOTE(sampling_strategy={1: 77}, random_state=1),
        under.RandomUnderSampler(random_state=1),
        *(under.NearMiss(version=version) for version in (1, 2, 3)),
        under.ClusterCentroids(random_state=1),
        under.ClusterCentroids(voting="hard", random_state=1),
        under.EditedNearestNeighbours(sampling_strategy="all"),
        under.RepeatedEditedNearestNeighbours(),
        under.AllKNN(),
        under.CondensedNearestNeighbour(random_state=1),
        under.TomekLinks(),
        combine.SMOTEENN(random_state=1),
        combine.SMOTETomek(random_state=1),
        make_pipeline(over.SMOTE(sampling_strategy=0.5, random_state=1), under.NearMiss()),
    ],
    ids=describe,
)
def test_the_papers_mode_gives_the_rows_of_imbalanced_learn(sampler):
    x, y = table([150, 40])
    result = resample(x, y, sampler, seed=0, interpolate=True)
    ours = as_set(np.r_[x[result.kept], result.x], np.r_[y[result.kept], result.y])
    assert ours == as_set(*clone(sampler).fit_resample(x, y))


@pytest.mark.parametrize("name", ["SMOTE", "BorderlineSMOTE", "SVMSMOTE", "KMeansSMOTE", "ADASYN"])
def test_a_synthetic_row_lies_on_a_line_from_its_source_which_took_no_search(name, monkeypatch):
    monkeypatch.delattr(tracing, "nearest")
    x, y = table([150, 40])
    result = resample(x, y, name, seed=0)
    moved, edges = result.x - x[result.source], x[y == 1] - x[result.source, None]
    lengths = np.linalg.norm(edges, axis=2)
    off_line = np.linalg.norm(np.cross(moved[:, None], edges), axis=2) / np.maximum(lengths, 1e-9)
    assert np.where(lengths > 0, off_line, 1).min(axis=1).max() < 1e-5


@pytest.mark.parametrize("name", ["SMOTE", "ENN", "NearMiss1", "ClusterCentroids"])
def test_a_columns_units_do_not_matter(name):
    x, y = table([150, 40])
    units = np.array([1e6, 1, 1e-6])
    plain, scaled = resample(x, y, name, seed=0), resample((x + 7) * units, y, name, seed=0)
    np.testing.assert_array_equal(plain.kept, scaled.kept)
    np.testing.assert_allclose(plain.x, scaled.x / units - 7, atol=1e-4)


@pytest.mark.parametrize("cardinalities", [3, 100_000])
def test_categories_count_in_distances(cardinalities):
    y = np.repeat([0, 1], [80, 20])
    x = np.c_[
        np.r_[np.random.default_rng(0).normal(size=80) * 1e3, np.arange(20)], np.arange(100) % 2 * (cardinalities - 1)
    ]
    result = resample(x, y, over.SMOTE(k_neighbors=1), seed=0, cardinalities=[0, cardinalities])
    assert np.abs(result.x[:, 0] - x[result.source, 0]).max() > 1.1  # past the next row, which has another category


def test_only_the_papers_mode_interpolates_one_hot_columns():
    x, y = table([9000, 40])
    x = np.c_[x * 9, np.eye(3)[np.arange(len(y)) % 2]]
    x[np.flatnonzero(y)[[1, 2]], 3:] = [0, 0, 1]  # too rare for a sample of the rows to notice
    assert set(resample(x, y, "SMOTE", seed=0).x[:, 3:].ravel()) == {0, 1}
    assert len(set(resample(x, y, "SMOTE", seed=0, interpolate=True).x[:, 3:].ravel())) > 2


def test_whole_numbers_are_not_truncated():
    x, y = table([60, 20])
    assert (resample((x * 10).astype(int), y, "SMOTE", seed=0).x % 1).any()


@pytest.mark.parametrize("sampler", [over.SMOTENC([0]), over.SMOTEN(k_neighbors=3)], ids=describe)
def test_samplers_that_know_their_categories_get_the_columns_as_they_are(sampler):
    x, y = table([60, 20])
    result = resample((x + 5).round(), y, sampler, seed=0)
    assert len(result.x) == 40 and not (result.x[:, 0] % 1).any() and not result.notes


@pytest.mark.parametrize(
    ("before", "spec", "after", "note"),
    [
        ([1433, 45], "RUS", [45, 45], None),
        ([500, 200, 4], "RUS", [200, 200, 4], "class 'c' has only 4 rows"),
        ([500, 4], "RUS", [50, 4], "class 'b' has only 4 rows"),
        ([500, 4], "RUS:1", [4, 4], None),
        ([60, 1], "NearestToCentroids:1", [1, 1], None),
        ([1000, 20], "RUS:0.1+SMOTE:0.5", [200, 100], None),
        ([1000, 20], ["SMOTE:0.1", "RUS:0.5"], [200, 100], None),
        ([100, 60], "SMOTE:0.5", [100, 60], "nothing changed"),
        ([100, 4], "SMOTE", [100, 100], "k_neighbors is 3, not 5, since class 'b' has 4 rows"),
        ([100, 1], "SMOTE", [100, 100], "99 repeats of real rows"),
        ([100, 30, 20], over.SMOTE(sampling_strategy={"c": 70}), [100, 30, 70], None),
        ([100, 30, 20], over.SMOTE(sampling_strategy=0.5), [100, 50, 50], None),
        ([100, 30], under.RandomUnderSampler(sampling_strategy={0: 0}), [1, 30], None),
        ([100], "SMOTE", [100], "only one class"),
    ],
)
def test_class_counts_and_their_reasons(before, spec, after, note):
    x, y = table(before)
    result = resample(x, y, spec, seed=0, names="abc")
    assert counts(y, result) == after
    assert note in " ".join(result.notes) if note else not result.notes


def test_kmeans_smote_lowers_its_threshold_where_imbalanced_learn_fails():
    x, y = table([400, 40], gap=0.3)
    with pytest.raises(RuntimeError):
        over.KMeansSMOTE(random_state=0).fit_resample(x, y)
    assert "cluster_balance_threshold became" in resample(x, y, "KMeansSMOTE", seed=0).notes[0]


def test_a_cleaner_cannot_erase_a_class():
    x, y = table([200, 3], gap=0)
    result = resample(x, y, under.EditedNearestNeighbours(sampling_strategy="all"), seed=0)
    assert counts(y, result)[1] == 3 and "keeps all its rows" in result.notes[0]


def test_a_bag_mixes_bootstrap_and_smote_at_its_rate():
    x, y = table([100, 30, 10])
    result = resample(x, y, BaggedSMOTE(0.2), seed=0)
    assert np.bincount(y[result.kept]).tolist() == [100, 20, 20] and np.bincount(result.y).tolist() == [0, 80, 80]
    assert len(set(result.kept[y[result.kept] == 0])) < 80
    with pytest.raises(UsageError, match="rate of BaggedSMOTE"):
        BaggedSMOTE(0)


def test_lazy_data_is_resampled_by_index_or_refused():
    _, y = table([300, 30])
    assert counts(y, resample(None, y, "RUS:0.2+ROS", seed=0)) == [150, 150]
    assert counts(y, resample(None, y, BaggedSMOTE(1), seed=0)) == [300, 300]
    with pytest.raises(UsageError, match=r"SMOTE needs every row in memory.*ROS or RUS"):
        resample(None, y, "RUS+SMOTE", seed=0)


@pytest.mark.parametrize(
    ("spec", "reason"), [("NearMiss2", "GiB"), ("ROS+KMeansSMOTE+CNN", "hours"), ("ClusterCentroids", "hours")]
)
def test_a_job_that_is_too_big_is_refused_before_any_step_runs(spec, reason, monkeypatch):
    monkeypatch.setattr(planning, "free_memory", lambda: 8 * 2**30)
    monkeypatch.delattr("lightning_bsbs.resampling.job.Job")
    y = np.repeat([0, 1], [2_000_000, 500_000])
    with pytest.raises(UsageError, match=f"{reason}.*Use RUS"):
        resample(np.zeros((len(y), 1), np.float32), y, spec, seed=0)


class Jitter:
    def __init__(self):
        self.lock, self.calls = threading.Lock(), 0

    def fit_resample(self, x, y):
        self.calls += 1
        return np.r_[x[::-1], x[y == 1] + 1e-3].tolist(), np.r_[y[::-1], y[y == 1]]


def test_a_users_own_object_is_called_itself_and_its_rows_are_traced():
    x, y = table([60, 20])
    x[y == 0] = x[y == 0][0]
    own = Jitter()
    result = [resample(x, y, own, seed=0) for _ in range(2)][-1]
    check(x, y, result)
    assert own.calls == 2
    assert list(result.kept) == list(range(80)) and list(result.source) == list(np.flatnonzero(y))


def test_a_users_own_estimator_may_hold_what_cannot_be_copied():
    class Own(BaseEstimator):
        def __init__(self, lock, random_state=None):
            self.lock, self.random_state = lock, random_state

        def fit_resample(self, x, y):
            return x[self.random_state :], y[self.random_state :]

    own = Own(threading.Lock())
    assert resample(*table([60, 20]), own, seed=7).kept[0] == 7 and own.random_state is None


def test_an_estimator_is_seeded_but_never_changed():
    x, y = table([60, 4])
    sampler = over.SMOTE()
    first, again, other = (resample(x, y, sampler, seed=seed).x for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any()
    assert vars(sampler) == vars(over.SMOTE())


@pytest.mark.parametrize(
    ("spec", "label"),
    [
        (None, "none"),
        (" rus:0.1 + smote:.5", "RUS:0.1+SMOTE:0.5"),
        ("borderline-smote-2", "BorderlineSMOTE2"),
        ("imblearn.over_sampling.ADASYN:0.3", "ADASYN:0.3"),
        ({"class_path": "smote", "init_args": {"k_neighbors": 3}, "ratio": 0.5}, "SMOTE(k_neighbors=3):0.5"),
        (make_pipeline(over.SMOTE(k_neighbors=2), under.TomekLinks()), "SMOTE(k_neighbors=2)+TomekLinks"),
        *((name, name) for name in names()),
    ],
)
def test_parsing_is_idempotent_and_gives_a_label(spec, label):
    assert parse(parse(spec)) == parse(spec) and describe(spec) == label


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("SMOT", "Did you mean 'SMOTE'"),
        ("SMOTE+", "no resampler ''"),
        ("SMOTE:2", "at most 1. Found '2'"),
        ("SMOTE:half", "at most 1. Found 'half'"),
        ("ENN:0.5", "takes no ratio"),
        ("imblearn.SMOTE", "cannot be imported"),
        ("os.getcwd", "not a resampler"),
        (3, "fit_resample"),
        ({"class_path": "SMOTE", "ration": 1}, "Did you mean 'ratio'"),
        ({"class_path": "SMOTE", "init_args": {"k_neighbours": 1}}, "Did you mean 'k_neighbors'"),
        ({"class_path": "SMOTE", "init_args": {"k_neighbors": -1}}, "'k_neighbors' parameter"),
        ({"class_path": "VAE", "init_args": {"steps": 0}}, "steps must be"),
        (make_pipeline(StandardScaler(), over.SMOTE()), "StandardScaler, which is not a resampler"),
        (over.SMOTE(sampling_strategy={5: 100}), "does not fit the data"),
        (under.TomekLinks(sampling_strategy=[5]), "does not fit the data"),
        (FunctionSampler(func=lambda x, y: (x[:, :1], y)), "must return rows of 3 columns"),
    ],
)
def test_a_mistake_gets_a_clear_message(spec, message):
    with pytest.raises(UsageError, match=message):
        resample(*table([60, 20]), spec, seed=0)


def test_a_gap_is_located():
    x, y = table([60, 20])
    x[5, 2] = np.nan
    with pytest.raises(UsageError, match="row 5, column 2 is nan"):
        resample(x, y, "SMOTE", seed=0)


def test_a_library_is_imported_only_once_a_resampler_needs_it():
    code = """
import sys
from lightning_bsbs.resampling import parse
for spec, unneeded in ((None, "sklearn"), ("SMOTE", "torch"), ("VAE", "lightning")):
    parse(spec)
    assert unneeded not in sys.modules, spec
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_folds_side_by_side_give_the_rows_of_one_after_another(monkeypatch):
    x, y = table([300, 60])
    steps = parse(["ADASYN:0.5", "ENN", "ClusterCentroids"])
    requests = [(np.flatnonzero(np.arange(len(y)) % 3 != fold), steps, fold) for fold in range(3)]
    chains = [(steps, np.bincount(y))] * 3
    assert adapter._jobs(chains, 3, None) == 1
    monkeypatch.setattr(adapter, "WORTH_PROCESSES", 0)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(adapter.planning, "free_memory", lambda: 2**40)
    assert adapter._jobs(chains, 3, None) == 2
    for (rows, _, seed), found in zip(requests, adapter.resample_each(x, y, requests, cache=False), strict=True):
        np.testing.assert_equal(vars(found), vars(resample(x[rows], y[rows], steps, seed=seed, cache=False)))

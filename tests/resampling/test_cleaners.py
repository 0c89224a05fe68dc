"""The cleaners for large tables keep the rows that imbalanced-learn keeps."""

import numpy as np
import pytest
from imblearn import under_sampling as under
from sklearn.base import clone

from lightning_bsbs.resampling import job, neighbours, planning, resample
from lightning_bsbs.resampling.cleaners import clean

SAMPLERS = [
    under.TomekLinks(),
    under.TomekLinks(sampling_strategy="all"),
    under.EditedNearestNeighbours(),
    under.EditedNearestNeighbours(n_neighbors=4, kind_sel="mode", sampling_strategy="all"),
    under.RepeatedEditedNearestNeighbours(),
    under.RepeatedEditedNearestNeighbours(max_iter=2, sampling_strategy="majority"),
    under.AllKNN(),
    under.AllKNN(n_neighbors=5, allow_minority=True, sampling_strategy=[0, 2]),
    under.NeighbourhoodCleaningRule(),
    under.NeighbourhoodCleaningRule(n_neighbors=2, threshold_cleaning=2.5),
]


def table(kind):
    rng = np.random.default_rng(0)
    y = rng.choice(3, 700, p=[0.7, 0.2, 0.1])
    x = rng.normal(size=(len(y), 12 if kind == "ties in a tree" else 20)) + 0.6 * y[:, None]
    if "ties" in kind:
        x = (x > 0.5)[rng.integers(500, size=len(y))]
    elif kind == "far from the mean":
        x[::2] += 3000
    return x.astype(np.float32), y


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(neighbours, "TILE", 100)
    monkeypatch.setattr(neighbours, "ROWS_A_THREAD", 0)
    monkeypatch.setattr(planning, "MANY_ROWS", 100)


@pytest.mark.parametrize("kind", ["plain", "far from the mean", "ties", "ties in a tree"])
@pytest.mark.parametrize("sampler", SAMPLERS, ids=repr)
def test_it_keeps_the_rows_that_imbalanced_learn_keeps(sampler, kind, monkeypatch):
    x, y = table(kind)
    if kind == "ties":
        monkeypatch.setattr(neighbours, "ROWS_A_THREAD", 1024)
    (oracle := clone(sampler)).fit_resample(x, y)
    assert sorted(clean(sampler, x, y)) == sorted(oracle.sample_indices_)


def test_few_rows_are_left_to_scikit_learn(monkeypatch):
    x, _ = table("plain")
    asked, rows, ask = [], np.arange(len(x)), neighbours.NearestNeighbors.kneighbors
    monkeypatch.setattr(
        neighbours.NearestNeighbors, "kneighbors", lambda self, z, **how: asked.extend(z) or ask(self, z, **how)
    )
    neighbours.Neighbours(x, 5).of(rows, rows, 4)
    assert len(asked) < 10


def test_a_chain_takes_the_quick_way_to_the_same_rows(monkeypatch):
    x, y = table("plain")
    calls = []
    monkeypatch.setattr(job, "clean", lambda *args: calls.append(args) or clean(*args))
    quick = resample(x, y, "SMOTEENN", seed=0, cache=False)
    monkeypatch.setattr(planning, "MANY_ROWS", 10**9)
    slow = resample(x, y, "SMOTEENN", seed=0, cache=False)
    assert len(calls) == 1 and np.array_equal(quick.kept, slow.kept) and np.array_equal(quick.x, slow.x)

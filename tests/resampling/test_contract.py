"""What every resampler promises, on every awkward table."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_bsbs.resampling import BaggedSMOTE, describe, resample

OVER = ["ROS", "SMOTE", "BorderlineSMOTE1", "BorderlineSMOTE2", "SVMSMOTE", "KMeansSMOTE", "ADASYN"]
UNDER = ["RUS", "NearMiss1", "NearMiss2", "NearMiss3", "ClusterCentroids", "NearestToCentroids"]
OTHERS = ["ENN", "RepeatedENN", "AllKNN", "CNN", "Tomek", "OneSidedSelection", "NeighbourhoodCleaningRule"]
OTHERS += ["SMOTEENN", "SMOTETomek", "RUS:0.5+SMOTE", "SMOTE:0.5+ClusterCentroids"]
BALANCING = [
    *OVER,
    BaggedSMOTE(0.3),
    {"class_path": "ROS", "init_args": {"shrinkage": 1.0}},
    *({"class_path": name, "init_args": {"steps": 2}} for name in ("VAE", "GAN")),
]


def table(counts, gap=1.0, seed=0):
    random = np.random.default_rng(seed)
    y = random.permutation(np.repeat(np.arange(len(counts)), counts))
    return (random.normal(size=(len(y), 3)) + gap * y[:, None]).astype(np.float32), y


def awkward(name):
    counts = {"several classes": [70, 0, 25, 4], "one row": [60, 1], "three rows in all": [2, 1]}.get(name, [60, 22])
    x, y = table(counts, gap=100 if name == "far apart" else 1)
    random, cardinalities = np.random.default_rng(1), None
    if name == "identical minority":
        x[y == 1] = x[y == 1][0]
    elif name == "all constant":
        x[:] = 3
    elif name == "mixed":
        x, cardinalities = (
            np.c_[random.integers(3, size=len(y)), x, random.integers(900, size=len(y))],
            [3, 0, 0, 0, 900],
        )
    elif name == "only categories":
        x, cardinalities = random.integers(3, size=x.shape).astype(np.float32), [3, 3, 3]
    elif name == "one-hot and constant":
        x = np.c_[np.eye(4)[random.integers(4, size=len(y))], x * 1e4, np.full(len(y), 0.1)]
    elif name == "images":
        x = random.integers(256, size=(len(y), 1, 3, 2), dtype=np.uint8)
    return x, y, cardinalities


TABLES = ["several classes", "one row", "three rows in all", "far apart", "identical minority", "all constant"]
TABLES += ["mixed", "only categories", "one-hot and constant", "images"]


def check(x, y, result):
    """Assert what holds for any result, and return its class counts."""
    assert result.kept.dtype == result.y.dtype == result.source.dtype == np.int64
    assert result.x.dtype == np.float32 and result.x.shape == (len(result.y), *x.shape[1:])
    assert np.isfinite(result.x).all()
    assert (result.kept >= 0).all() and (result.source >= 0).all()
    np.testing.assert_array_equal(y[result.source], result.y)
    counts = np.bincount(np.r_[y[result.kept], result.y])
    np.testing.assert_array_equal(counts > 0, np.bincount(y) > 0)
    assert result.notes or len(result.y) or sorted(result.kept) != list(range(len(y)))
    return counts[counts > 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("spec", BALANCING + UNDER + OTHERS, ids=describe)
def test_every_resampler_keeps_the_contract(spec, name):
    x, y, cardinalities = awkward(name)
    original = x.copy()
    result = resample(x, y, spec, seed=3, cardinalities=cardinalities, cache=False)
    counts = check(x, y, result)
    np.testing.assert_array_equal(x, original)
    if spec in BALANCING:
        assert set(counts) == {np.bincount(y).max()}
    if spec in UNDER:
        assert len(set(counts)) == 1 or result.notes
    categories = [0, 1, 2, 3, 7] if name == "one-hot and constant" else np.flatnonzero(cardinalities or [])
    np.testing.assert_array_equal(result.x[:, categories], x[result.source][:, categories].astype(np.float32))
    if name == "mixed":
        np.testing.assert_equal(
            vars(resample(x, y, spec, seed=3, cardinalities=cardinalities, cache=False)), vars(result)
        )


@settings(max_examples=25)
@given(
    counts=st.lists(st.integers(1, 40), min_size=2, max_size=4),
    name=st.sampled_from(OVER),
    percent=st.integers(1, 100),
)
def test_oversampling_reaches_any_ratio_and_keeps_every_real_row(counts, name, percent):
    x, y = table(counts)
    result = resample(x, y, f"{name}:{percent / 100}", seed=0)
    assert list(check(x, y, result)) == [max(count, max(counts) * percent // 100) for count in counts]
    assert set(result.kept) == set(range(len(y)))


@settings(max_examples=25)
@given(
    counts=st.lists(st.integers(1, 40), min_size=2, max_size=4),
    name=st.sampled_from([name for name in UNDER if name != "NearMiss3"]),
    percent=st.integers(1, 100),
)
def test_undersampling_obeys_an_explicit_ratio(counts, name, percent):
    x, y = table(counts)
    result = resample(x, y, f"{name}:{percent / 100}", seed=0)
    assert list(check(x, y, result)) == [min(count, min(counts) * 100 // percent) for count in counts]


@settings(max_examples=25)
@given(chain=st.lists(st.sampled_from([*OVER, *UNDER, "ENN", "SMOTETomek", "ROS:0.6"]), min_size=2, max_size=3))
def test_any_chain_traces_its_rows_to_the_input(chain):
    x, y, cardinalities = awkward("mixed")
    result = resample(x, y, chain, seed=0, cardinalities=cardinalities)
    check(x, y, result)
    np.testing.assert_array_equal(result.x[:, [0, 4]], x[result.source][:, [0, 4]])

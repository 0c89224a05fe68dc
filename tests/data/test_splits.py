import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_bsbs import UsageError
from lightning_bsbs.data.splits import TRAIN, hold_out_future
from lightning_bsbs.target.stratify import deal, hold_out

SIZES = st.lists(st.integers(1, 60), min_size=2, max_size=5)


def labels(sizes, seed):
    return np.random.default_rng(seed).permutation(np.repeat(range(len(sizes)), sizes))


@given(SIZES, st.integers(2, 7), st.integers(0, 99))
def test_folds_share_each_class_evenly_and_a_lone_row_always_trains(sizes, folds, seed):
    y = labels(sizes, seed)
    fold = deal(y, None, folds, seed)
    for label, size in enumerate(sizes):
        own = fold[y == label]
        assert own.tolist() == [TRAIN] if size == 1 else np.ptp(np.bincount(own, minlength=folds)) <= 1


@given(SIZES, st.floats(0.05, 0.9), st.integers(0, 99))
def test_a_holdout_is_stratified_and_leaves_every_class_on_both_sides(sizes, share, seed):
    y = labels(sizes, seed)
    held = np.bincount(y, hold_out(y, None, share, seed))
    for count, size in zip(held, sizes, strict=True):
        assert count == 0 if size == 1 else 0 < count < size and abs(count - share * size) <= 1


@given(SIZES, st.integers(2, 30), st.integers(0, 99))
def test_a_group_stays_on_one_side(sizes, count, seed):
    y = labels(sizes, seed)
    groups = np.random.default_rng(seed).integers(count, size=len(y)) * 7
    for side in (deal(y, groups, 5, seed), hold_out(y, groups, 0.3, seed)):
        assert pd.Series(side).groupby(groups).nunique().max() == 1


def test_groups_with_the_rare_class_reach_every_fold():
    groups = np.arange(1000) // 10
    y = (np.arange(1000) % 200 == 0).astype(int)
    assert sorted(deal(y, groups, 5, 0)[y == 1]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("gap", "last_trained"), [(None, 79), (5, 74), ("5", 74), ("48h", 77)])
def test_the_future_validates_after_a_gap(gap, last_trained):
    days = np.random.default_rng(0).permutation(np.repeat(np.arange(100), 3))
    past, future = hold_out_future(np.datetime64("2024-01-01", "us") + days * np.timedelta64(1, "D"), 0.2, gap)
    assert (future == (days >= 80)).all() and (past == (days <= last_trained)).all()


def test_rows_of_one_moment_have_no_future():
    with pytest.raises(UsageError, match="no future"):
        hold_out_future(np.zeros(10), 0.3, None)

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_bsbs.read.repeats import find_copies, overlap


def copies(x, y):
    return find_copies(list(x.T), y)


@given(st.integers(0, 99), st.integers(1, 300))
def test_among_measurements_every_repeat_is_a_copy(seed, count):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(300, 3)), (rng.random(300) < 0.2).astype(int)
    x[::7, 1] = np.nan
    rows = rng.permutation(np.append(np.arange(300), rng.integers(300, size=count)))
    assert (copies(x[rows], y[rows]) == pd.Series(rows).duplicated()).all()


@given(st.integers(0, 99), st.integers(1, 6), st.booleans())
def test_categories_that_repeat_by_nature_are_no_copies_even_where_they_depend_on_each_other(seed, columns, depend):
    rng = np.random.default_rng(seed)
    x = rng.integers(4, size=(2000, columns))
    y = (rng.random(2000) < 0.05 + 0.1 * x[:, 0]).astype(int)
    assert not copies(np.tile(x, 5) if depend else x, y).any()


def test_a_crowd_of_empty_rows_is_real_beside_copies():
    rng = np.random.default_rng(0)
    x, y = np.vstack([rng.normal(size=(500, 9)), np.zeros((300, 9))]), np.repeat([1, 0], [50, 750])
    assert np.flatnonzero(copies(np.vstack([x, x[:3]]), np.append(y, y[:3]))).tolist() == [800, 801, 802]


@pytest.mark.parametrize(("values", "leaked", "found"), [(2**60, 1, 1), (2**60, 0, 0), (30, 0, 0), (9000, 0, 0)])
def test_new_rows_are_training_rows_only_where_chance_does_not_explain_them(values, leaked, found):
    trained, new = np.random.default_rng(0).integers(values, size=(2, 3000))
    assert overlap(trained, np.append(new, trained[:leaked])).sum() == found
    assert overlap(trained, trained).all() == (values > 30)

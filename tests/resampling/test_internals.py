"""The private parts of imbalanced-learn and scikit-learn still do what the package relies on."""

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import NearMiss, TomekLinks

from lightning_bsbs.resampling.internals import check_settings, kind, watch_starts
from tests.resampling.test_contract import table


def test_a_sampler_tells_its_kind():
    kinds = [kind(sampler) for sampler in (SMOTE(), NearMiss(), TomekLinks(), object())]
    assert kinds == ["over-sampling", "under-sampling", "clean-sampling", "own"]


def test_a_bad_setting_is_found_without_a_fit():
    with pytest.raises(ValueError, match="k_neighbors"):
        check_settings(SMOTE(k_neighbors=-1))


def test_smote_shows_the_row_that_each_new_one_starts_from():
    x, y = table([60, 20])
    x[y == 1, 0] = 2.0 ** np.arange(20)  # each row's nearest is the one before it
    sampler = SMOTE(k_neighbors=1, random_state=0)
    starts = watch_starts(sampler)
    new = sampler.fit_resample(x, y)[0][80:, 0]
    [(pool, rows)] = starts
    assert np.ceil(np.log2(new))[rows > 4].tolist() == np.log2(pool[rows[rows > 4], 0]).tolist()

import numpy as np

from lightning_bsbs.report.hard_rows import suspects


def listed(chances, y):
    return suspects(chances, (np.bincount(y, chances) / np.bincount(y))[y], y)


def test_doubted_rows_of_the_common_class_get_every_fifth_place_and_no_others_do():
    y = np.repeat([0, 1], [900, 100])
    order = listed(np.concatenate([[0.1, 0.15, 0.2], np.full(897, 0.95), np.linspace(0.001, 0.01, 50), [0.9] * 50]), y)
    assert sorted(order) == [0, 1, 2, *range(900, 950)]
    assert np.flatnonzero(y[order] == 0).tolist() == [4, 9, 14] and order[[0, 4, 9]].tolist() == [900, 0, 1]


def test_no_row_is_listed_where_the_model_knows_only_the_class_shares_or_makes_no_errors():
    y, noise = np.repeat([0, 1], [190, 10]), np.random.default_rng(0).uniform(0.8, 1, 200)
    assert len(listed(np.where(y, 0.05, 0.95) * noise, y)) == len(listed(noise, y)) == 0

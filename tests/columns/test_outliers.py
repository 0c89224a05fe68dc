import numpy as np
import pandas as pd
import pytest

from tests.frames import FrameEncoder

CLEAN = pd.DataFrame({"n": 0.05 + 0.01 * np.random.default_rng(0).normal(size=2000)})


@pytest.mark.parametrize(
    "wild", [[9_999_999_999], [-9999, 9999], [99, 1e5, 1e10, -1e300], [-999] * 600, list(np.arange(1, 40) * 1e8)]
)
def test_wild_cells_are_named_and_leave_the_rest_of_the_column_its_spread(wild):
    frame = CLEAN.copy()
    frame.iloc[5 : 5 + len(wild), 0] = wild
    encoder = FrameEncoder.fit(frame)
    x = encoder.transform(frame)
    rest = slice(5 + len(wild), None)
    assert x[rest].std() > 0.2 and abs(x).max() < 15
    assert np.corrcoef(x[rest, 0], CLEAN["n"][rest])[0, 1] > 0.999_999
    assert (np.diff(x[frame["n"].argsort(), 0]) >= 0).all()
    (note,) = encoder.odd_cells(frame, encoder.transform(frame))
    assert note.startswith(f"Line 5 has '{float(wild[0])}' in column 'n'")


def test_a_wild_cell_that_training_never_saw_is_drawn_in_and_named():
    encoder, later = FrameEncoder.fit(CLEAN), pd.DataFrame({"n": [0.05, 0.1, 1e10]})
    x = encoder.transform(later)
    assert x[0] < x[1] < x[2] < 15
    assert encoder.odd_cells(later, encoder.transform(later))[0].startswith("Line 2 ")
    assert encoder.odd_cells(CLEAN, encoder.transform(CLEAN)) == []


@pytest.mark.parametrize(
    "cells", [[0, 1] * 50 + [9_999_999_999], [f"2024-01-{day:02}" for day in range(1, 29)] + ["1700-01-01"]]
)
def test_a_placeholder_is_found_among_flags_and_dates(cells):
    frame = pd.DataFrame({"n": cells})
    assert FrameEncoder.fit(frame).transform(frame)[:-1, 0].std() > 0.5


@pytest.mark.parametrize("cells", [[0, 1e9], [0.1 + 0.2, 0.3, 1], [*range(60), *range(10**6, 10**6 + 40)]])
def test_values_that_are_merely_far_apart_are_only_standardised(cells):
    frame = pd.DataFrame({"n": np.tile(cells, 2)})
    expected = (frame - frame.mean()) / frame.std(ddof=0)
    np.testing.assert_allclose(FrameEncoder.fit(frame).transform(frame), expected, rtol=1e-5)

import numpy as np
import pandas as pd
import pytest

from lightning_bsbs import ImbalancedDataModule
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.nets import MLP, TableNet
from lightning_bsbs.read.options import ArraySource
from lightning_bsbs.read.reading import Reading
from tests.kit import read, skewed


def test_totals_wild_cells_and_filled_groups_are_said_aloud(capsys):
    x, y = skewed(100)
    frame = pd.DataFrame(x).add_prefix("x").astype(float).assign(y=y)
    frame.loc[3, "x1"] = 9_999_999_999
    frame = pd.concat([frame, frame.agg(["sum"])], ignore_index=True)
    frame["patient"] = pd.Series(range(50), index=range(0, 100, 2))
    ImbalancedDataModule(frame, "y", group="patient").prepare()
    said = capsys.readouterr().out
    assert all(part in said for part in ("2 classes", "left out: line 101", "50 groups", "Line 4 has '9999999999"))


@pytest.mark.parametrize("wrap", [list, lambda ids: pd.Series([None, *ids[1:]], dtype="Int64")])
def test_long_groups_with_a_gap_stay_apart_beside_arrays(wrap):
    groups = wrap([np.nan, 2**60, 2**60 + 1])
    assert len(set(read(ArraySource(np.eye(3), groups=groups), Reading(), {}).groups)) == 3


def test_the_default_network_sees_small_differences_between_large_numbers():
    small = np.random.default_rng(0).normal(size=(200, 2))
    x = small + np.array([1e12, 0])
    x[0, 0] = 9e15
    data = ImbalancedDataModule.from_arrays(x, np.arange(200) % 2)
    prepared = data.prepare(Needs(TableNet()))
    np.testing.assert_allclose(np.diff(prepared.train.matrix[1:], axis=0), np.diff(small[1:], axis=0), atol=1e-3)
    assert (
        "row 0, column 0" in prepared.notes[0] and data.prepare(Needs(MLP())).fitted.encoder.standalone.centre is None
    )

import numpy as np
import pandas as pd

from lightning_bsbs.data.rows import Rows
from lightning_bsbs.read.table import Table
from lightning_bsbs.report.slices import periods


def named(times, layout):
    samples = Table(pd.DataFrame(), pd.Series(range(len(times))), times=np.array(times))
    part = Rows(None, samples, np.zeros(len(times), int), np.array(layout), None)
    return {value: part.order[rows].tolist() for _, value, rows in periods(part)}


def test_each_fold_with_rows_is_a_period():
    times = np.datetime64("2024-01-01T08:00") + np.arange(6) * np.timedelta64(1, "h")
    assert named(times, [[1, 2, 3], [4, 5, -1], [-1, -1, -1]]) == {
        "2024-01-01 09:00 to 2024-01-01 11:00": [1, 2, 3],
        "2024-01-01 12:00 to 2024-01-01 13:00": [4, 5],
    }


def test_one_moment_stays_in_one_period():
    assert named([7.0] * 9 + [3.0], [range(10)]) == {"3": [9], "7": list(range(9))}
    assert named([7.0] * 4, [range(4)]) == {}

import datetime

import numpy as np
import pandas as pd
import pytest

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.values import as_numbers, as_times


def column(*cells):
    return pd.Series(cells, range(2, len(cells) + 2), name="c")


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1'234", 1234),
        ("12,34,567", 1234567),
        ("1.234", 1.234),
        ("0,125", 0.125),
        ("+1E3", 1000),
        ("\N{MINUS SIGN}3 €", -3),
        ("12.5%", 0.125),
        ("1.5-", -1.5),
        ("(2)", -2),
        ("\N{FULLWIDTH DIGIT SIX}\N{FULLWIDTH FULL STOP}\N{FULLWIDTH DIGIT FIVE}", 6.5),
        ("#DIV/0!", np.nan),
        (None, np.nan),
    ],
)
def test_a_number_is_read_however_it_is_spelled(cell, value):
    np.testing.assert_equal(as_numbers(column(cell, "7"), Reading()), [value, 7])


def test_the_decimal_option_leaves_real_numbers_alone():
    assert as_numbers(column(1.234, "1.234"), Reading(decimal=",")).tolist() == [1.234, 1234]


@pytest.mark.parametrize(
    "cell", ["heavy", "1,2,3", "2,5", "-3-", "10\N{SUPERSCRIPT TWO}", "\N{ARABIC-INDIC DIGIT SIX}"]
)
def test_a_stray_among_numbers_is_named_with_its_line(cell):
    with pytest.raises(UsageError, match=f"Line 4 has '{cell}' in column 'c'"):
        as_numbers(column("1.5", "2.5", cell), Reading())


@pytest.mark.parametrize(
    "cell",
    [
        "2024-02-13",
        "2024/2/13",
        "13.02.2024",
        "2/13/2024",
        "13/02/24",
        "13 Feb 2024",
        "13-Feb-24",
        "February 13, 2024",
        "2/13/2024 12:00 AM",
        "2024-02-13T01:00:00+01:00",
        datetime.date(2024, 2, 13),
        pd.Timestamp("2024-02-13 01:00", tz="Etc/GMT-1"),
    ],
)
def test_a_date_is_read_however_it_is_spelled(cell):
    np.testing.assert_equal(as_times(column(cell, None), Reading()), np.array(["2024-02-13", "NaT"], "datetime64[us]"))


def test_an_ambiguous_date_is_refused_until_the_option_or_the_column_settles_it():
    with pytest.raises(UsageError, match=r"Line 3 has '01/02/2024'.*--data\.dayfirst"):
        as_times(column("01/01/2024", "01/02/2024"), Reading())
    assert as_times(column("01/02/2024"), Reading(dayfirst=False))[0] == np.datetime64("2024-01-02")
    assert as_times(column("01/02/2024", "13/02/2024"), Reading())[0] == np.datetime64("2024-02-01")


@pytest.mark.parametrize("cell", ["02/13/2024", "31/02/2024", "soon"])
def test_a_cell_that_breaks_the_columns_order_is_named(cell):
    with pytest.raises(UsageError, match=f"Line 11 has '{cell}'.*not a date"):
        as_times(column(*[f"{day}/02/2024" for day in range(13, 22)], cell), Reading())


def test_times_may_be_numbers():
    assert as_times(column("2020", "2021,5"), Reading()).tolist() == [2020, 2021.5]

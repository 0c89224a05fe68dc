import datetime
import json

import numpy as np
import pandas as pd
import pytest

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.durations import parse_durations
from lightning_bsbs.target.target import Target
from tests.frames import FrameEncoder
from tests.kit import read_table

VALUES = np.random.default_rng(0).integers(100, 86_400, 200)
CLOCKS = pd.Series(pd.to_datetime(VALUES, unit="s"))
SPANS = pd.Series(pd.to_timedelta(VALUES * 20, unit="s"))


def fitted(cells):
    """The table, and its encoder after a trip through its state."""
    frame = read_table({"c": cells})
    return frame, FrameEncoder.from_state(json.loads(json.dumps(FrameEncoder.fit(frame).state_dict())))


def standardised(values):
    return (values - values.mean()) / values.std()


NUMBERS = {
    "unit": [f"{value / 100:.2f} EUR" for value in VALUES],
    "currency first": [f"CHF {value:,}.00" for value in VALUES],
    "unit without a space": [f"{value}kg" for value in VALUES],
    "one letter for a unit": [f"{value}V" for value in VALUES],
    "unit with a slash": [f"{value / 10} mg/dL".replace(".", ",") for value in VALUES],
    "unit on some cells": [f"{value} {['days', 'Day', ''][value % 3]}" for value in VALUES],
    "dollars": [f"US${value}" for value in VALUES],
    "degrees": [f"{value} °C" for value in VALUES],
    "metres": [f"{value} m" for value in VALUES],
    "bounds": [f"{['', '>', '< ', '>=', '≤'][value % 5]}{value}" for value in VALUES],
    "bounds and a unit": [f"{'' if value % 9 else '<'}{value} ng/ml" for value in VALUES],
    "time of day": CLOCKS.dt.strftime("%H:%M:%S"),
    "twelve hours": CLOCKS.dt.strftime("%I:%M:%S %p"),
    "typed time": CLOCKS.dt.time,
    "typed duration": SPANS,
    "duration as pandas writes it": SPANS.astype(str),
    "duration as Python writes it": [str(span.to_pytimedelta()) for span in SPANS],
    "ISO duration": [span.isoformat() for span in SPANS],
    "hours and minutes": [f"{value // 60}h {value % 60}min" for value in VALUES],
    "mixed units of time": [f"{value} h" if value % 2 else f"{value * 60} min" for value in VALUES],
}


@pytest.mark.parametrize("form", NUMBERS)
@pytest.mark.parametrize("suffix", [None, "csv", "parquet", "xlsx"])
def test_a_measurement_is_its_number_in_any_form_and_file(form, suffix, tmp_path):
    frame, encoder = fitted(NUMBERS[form])
    if suffix == "xlsx" and form == "typed duration":
        frame = frame.astype(str)  # pandas would write a plain number of days
    if suffix:
        path = tmp_path / f"t.{suffix}"
        getattr(frame, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path)
        frame = read_table(path, expect=["c"], text=encoder.verbatim)
    assert encoder.cardinalities == [0] and encoder.describe()[0][1].startswith("number")
    np.testing.assert_allclose(encoder.transform(frame).ravel(), standardised(VALUES), atol=1e-5)
    np.testing.assert_allclose(encoder.transform(frame[:1]).ravel(), standardised(VALUES)[:1], atol=1e-5)
    assert encoder.odd_cells(frame, encoder.transform(frame)) == []


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("9:30", 34_200),
        ("12:05 a.m.", 300),
        ("12:05PM", 43_500),
        ("125:00:01.5", 450_001.5),
        ("1:02.5", 62.5),
        ("-0:30", -1800),
        ("-2 h", -7200),
        ("-1 days +23:00:00", -3600),
        ("1,5 h", 5400),
        ("250 ms", 0.25),
        ("P1W", 604_800),
        (datetime.timedelta(days=1, seconds=5), 86_405),
        ("9:75", np.nan),
        ("12", np.nan),
    ],
)
def test_a_duration_is_its_seconds(cell, seconds):
    np.testing.assert_equal(parse_durations(pd.Series([cell], dtype=object)).values, [seconds])


def test_race_times_under_an_hour_are_minutes_and_seconds():
    frame, encoder = fitted(["12:30", "45:10", "1:02:03"])
    np.testing.assert_allclose(encoder.transform(frame).ravel(), standardised(np.array([750, 2710, 3723])), atol=1e-6)


CATEGORIES = {
    "diagnoses": [f"{250 + code / 10:g}" for code in range(100)] + ["V57", "E909"],
    "one lettered code": [*map(str, range(400, 440)), "V57"],
    "postcodes": [f"{code:05}" for code in range(1000, 91_000, 1000)] + ["2A004", "2B033"],
    "seats": [f"{row}{seat}" for row in range(1, 20) for seat in "ABC"],
    "house numbers": [f"{number}{letter}" for number in range(1, 30) for letter in ("", "a", "b")],
    "named by a number": [f"Store {number}" for number in range(30)],
    "streets": [f"{number} {street}" for number in range(1, 20) for street in ("Oak", "Elm")],
    "hashes": [f"{code * 977:06x}" for code in range(1, 200) if "e" not in f"{code * 977:x}"],
    "dimensions": ["1D", "2D", "3D"],
    "a few with a bound": ["0", "1", "2", "3+"],
    "ranges": ["[0-10)", "[10-20)", ">200", "None"],
    "genotypes": ["AA", "Aa", "aa"],
    "two genes": ["AABB", "AaBb", "aabb", "Aabb"],
    "generated codes": [first + second for first in "aAbB" for second in "cCdD"],
    "long IDs": [1_234_567_890_123_456_789 + step for step in range(30)],
}


@pytest.mark.parametrize("form", CATEGORIES)
@pytest.mark.parametrize("saved", [False, True])
def test_each_code_is_a_category_of_its_own(form, saved, tmp_path):
    cells = CATEGORIES[form]
    frame = read_table({"c": cells * 5, "other": 5 * list(range(len(cells)))})
    if saved:
        frame.to_csv(tmp_path / "t.csv", index=False)
        frame = read_table(tmp_path / "t.csv")
    encoder = FrameEncoder.from_state(FrameEncoder.fit(frame[["c"]]).state_dict())
    assert encoder.cardinalities == [len(cells) + 1]
    assert sorted(encoder.transform(frame[: len(cells)]).ravel()) == list(range(1, len(cells) + 1))


@pytest.mark.parametrize(
    "cells", [["Yes", "yes", "YES", "no"], ["M", "m", "F", "f"], ["PayPal", "paypal", "Card", "CARD"]]
)
def test_careless_case_still_merges(cells):
    assert fitted(cells * 20)[1].cardinalities == [3]


def test_classes_may_differ_in_case_alone_too():
    values = pd.Series(["AA", "Aa", "aa", "Aa"])
    labels = Target.fit(values, "aa")
    assert (labels.names, labels.positive, labels.encode(values).tolist()) == (["AA", "Aa", "aa"], 2, [0, 1, 2, 1])


@pytest.mark.parametrize("dtype", ["int64", "Int64", "float64", "str"])
def test_distinct_long_ids_are_no_measurement(dtype):
    ids = pd.Series(np.random.default_rng(0).integers(10**18, 9 * 10**18, 200)).astype(dtype)
    assert FrameEncoder.fit(pd.DataFrame({"account": ids, "x": VALUES})).inputs == ["x"]


@pytest.mark.parametrize("form", ["plain", "unit", "time of day", "date"])
def test_a_few_stray_words_become_gaps_and_are_listed_with_their_lines(form):
    others = {"plain": VALUES / 7, "date": pd.date_range("2024-01-01", periods=200).astype(str)}
    clean = list(others[form] if form in others else NUMBERS[form])
    spoilt, empty = clean.copy(), clean.copy()
    spoilt[6], spoilt[70], empty[6], empty[70] = "pending", "approx 3", None, None
    frame, encoder = fitted(spoilt)
    gaps, reference = fitted(empty)
    np.testing.assert_array_equal(encoder.transform(frame), reference.transform(gaps))
    for knows in (encoder, fitted(clean)[1]):
        (note,) = knows.odd_cells(frame, knows.transform(frame))
        assert "2 cells" in note and note.endswith("line 7 ('pending'), line 71 ('approx 3').")


def test_a_measurement_that_was_seldom_taken_is_still_one():
    assert fitted([value / 7 if value % 7 == 0 else "not done" for value in VALUES])[1].cardinalities == [0, 2]


def test_one_cell_with_a_unit_is_a_stray():
    frame, encoder = fitted([*VALUES, "12 lb"])
    assert encoder.odd_cells(frame, encoder.transform(frame))[0].endswith("line 201 ('12 lb').")


def test_every_ambiguous_column_is_named_at_once():
    frame = read_table(
        {
            "weight": [f"{value} {'kg' if value % 3 else 'lb'}" for value in VALUES],
            "fine": VALUES,
            "day": ["01/02/2024", "03/04/2024"] * 100,
            "size": ["1,234", "2,345"] * 100,
        }
    )
    with pytest.raises(UsageError, match=r"lb' in column 'weight'.* in kg .*\n.*'day'.*\n.*'size'"):
        FrameEncoder.fit(frame)


def test_another_unit_than_in_training_is_refused():
    with pytest.raises(UsageError, match=r"Line 1 has '5 USD' in column 'c', which is not a number in eur"):
        fitted(NUMBERS["unit"])[1].transform(read_table({"c": "5 USD"}))


@pytest.mark.parametrize(
    ("name", "left_out", "categories"),
    [
        ("amazon_access", [], []),
        ("coil2000", [], ["MGODRK"]),
        ("diabetes_readmission", ["encounter_id", "examide", "citoglipton"], ["diag_1", "diag_2", "diag_3", "age"]),
        ("give_me_some_credit", [], []),
        ("hotel_bookings", [], ["country"]),
        ("kick", ["RefId"], ["Model", "Trim", "SubModel"]),
        ("online_shoppers", [], ["Month"]),
        ("polish_bankruptcy_5year", [], []),
        ("vehicle_fraud", ["PolicyNumber"], ["AgeOfVehicle", "VehiclePrice"]),
    ],
)
def test_business_tables_are_read_with_no_option(real_data, name, left_out, categories):
    frame = read_table(real_data / "business" / f"{name}.csv.gz")
    encoder = FrameEncoder.fit(frame)
    assert [column for column in frame if column not in encoder.inputs] == left_out
    assert all(dict(encoder.describe())[column].startswith("category") for column in categories)
    assert not any("has gaps" in note for note in encoder.odd_cells(frame, encoder.transform(frame)))


@pytest.mark.parametrize(("unit", "last"), [(" EUR", "?"), ("", "offen")])
def test_a_file_settles_the_decimal_mark_of_columns_with_units_or_strays(unit, last, tmp_path):
    def read(other):
        cells = [*(f"{value:,}{unit}".replace(",", ".") for value in VALUES), last]
        (tmp_path / "t.csv").write_text("c;other\n" + "".join(f"{cell};{other}\n" for cell in cells))
        return read_table(tmp_path / "t.csv").drop(columns="other").iloc[::-1]

    x = FrameEncoder.fit(read("0,5")).transform(read("0,5"))
    assert np.corrcoef(x[:0:-1, 0], VALUES)[0, 1] > 0.999_999
    with pytest.raises(UsageError, match=r"--data\.decimal"):
        FrameEncoder.fit(read("x"))


@pytest.mark.parametrize("unit", ["min", "days", "ms", "years"])
@pytest.mark.parametrize("form", [int, float, str])
def test_a_bare_number_has_the_one_unit_of_time_that_training_had(unit, form):
    bare = pd.DataFrame({"wait": np.arange(5, 65) % 41})
    named = bare.astype(str) + f" {unit}"
    encoder = FrameEncoder.fit(named)
    np.testing.assert_allclose(encoder.transform(bare.astype(form)), encoder.transform(named), atol=1e-6)


@pytest.mark.parametrize("cell", ["{}h 30min", "{}:30"])
def test_a_bare_number_is_refused_where_it_could_be_in_several_units(cell):
    encoder = FrameEncoder.fit(pd.DataFrame({"wait": [cell.format(hour) for hour in range(24)]}))
    with pytest.raises(UsageError, match="not a duration"):
        encoder.transform(pd.DataFrame({"wait": range(24)}))


def test_years_months_and_bounds_lie_on_one_scale():
    days = parse_durations(pd.Series(["2 years", "24 months", "3 weeks", "10+ years", "< 1 year"])).values / 86_400
    np.testing.assert_allclose(days, [730.5, 730.5, 21, 3652.5, 365.25])


@pytest.mark.parametrize("prefixes", [[100, 900], [412, 455, 601, 733, 980], [1] * 19 + [900]])
def test_serial_numbers_after_a_prefix_stay_apart(prefixes):
    serial = np.arange(2000) % 200
    frame = pd.DataFrame({"merchant": np.take(prefixes, serial % len(prefixes)) * 10**6 + serial})
    x = FrameEncoder.from_state(FrameEncoder.fit(frame).state_dict()).transform(frame)
    assert len(np.unique(x, axis=0)) == 200

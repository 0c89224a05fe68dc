"""How a column is written is settled in training, and holds for a row wherever it comes."""

import json
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.zones import changes_of
from lightning_bsbs.target.target import Target
from tests.frames import FrameEncoder
from tests.kit import read, read_table

AMOUNTS = np.random.default_rng(0).uniform(1, 5000, 100).round(1)
GERMAN = [f"{value:,.1f}".translate(str.maketrans(",.", ".,")) for value in AMOUNTS]
ENGLISH = [f"{value:,.1f}" for value in AMOUNTS]
NEW_YORK = pd.Series(pd.date_range("2023-01-01 09:00", periods=400, freq="25h", tz="America/New_York"))


def fitted(columns, separator=";", **options):
    """The encoder of a text file, or with no separator of the table itself, after a trip through its state."""
    source = pd.DataFrame(columns)
    if separator:
        source.to_csv(source := "train.csv", sep=separator, index=False)
    return FrameEncoder.from_state(json.loads(json.dumps(FrameEncoder.fit(read_table(source), **options).state_dict())))


def encoded(encoder, source):
    if isinstance(source, str):
        Path("new.csv").write_text(source)
        source = "new.csv"
    return encoder.transform(read(source, Reading(), {}, {}, encoder.inputs, encoder.verbatim).frame).tolist()


@pytest.mark.parametrize("unit", ["", " kg", " €"])
@pytest.mark.parametrize(
    ("cells", "cell", "value"),
    [(GERMAN, "4.800", 4800), (GERMAN, "4,800", 4.8), (ENGLISH, "4.800", 4.8), (ENGLISH, "4,800", 4800)],
)
def test_a_cell_in_doubt_is_read_as_in_training(cells, cell, value, unit):
    encoder, cell = fitted({"a": [own + unit for own in cells], "constant": 1}), cell + unit
    files = f'a\n"{cell}"\n', f'a,b\n"{cell}",0.5\n', f"a;b\n{cell};0,5\n", f"b\ta\n1.234\t{cell}\n"
    for source in ({"a": cell}, pd.DataFrame({"a": [cell]}), *files):
        assert encoded(encoder, source) == encoded(encoder, {"a": value})


def test_a_file_that_shows_the_other_marks_is_read_by_those():
    encoder = fitted({"a": GERMAN, "b": GERMAN})
    right = encoded(encoder, {"a": [4.8, 1234.5], "b": [0.5, 2]})
    assert encoded(encoder, 'a,b\n4.800,0.5\n"1,234.5",2\n') == right
    for source in ("a,b\n4.800,0.5\n", {"a": "4.800", "b": "0.5"}):
        assert encoded(encoder, source) == right[:1]


def test_columns_of_one_file_keep_their_own_marks():
    encoder = fitted({"a": GERMAN, "b": AMOUNTS})
    assert encoded(encoder, "a;b\n4.800;4.800\n") == encoded(encoder, {"a": 4800, "b": 4.8})


def test_numbers_that_were_never_text_settle_the_point_alone():
    encoder = fitted({"a": AMOUNTS}, None)
    assert encoded(encoder, "a;b\n4.800;x\n") == encoded(encoder, {"a": 4.8})
    with pytest.raises(UsageError, match=r"--data\.decimal"):
        encoded(encoder, {"a": "4,800"})


@pytest.mark.parametrize("separator", [";", None])
def test_a_sign_means_what_it_did_in_training(separator):
    shares = [f"{value / 50:.1f}%" for value in AMOUNTS]
    encoder = fitted({"share": shares, "price": [f"${cell}" for cell in ENGLISH], "plain": AMOUNTS}, separator)
    row = {"share": "12%", "price": "$5", "plain": 7}
    assert encoded(encoder, row) == encoded(encoder, {"share": 0.12, "price": 5, "plain": "7"})
    for name, cell, cause in (("share", 12, "percentages"), ("price", "€5", r"had \$"), ("plain", "7%", "no percent")):
        for source in (row | {name: cell}, pd.DataFrame([row | {name: cell}]).to_csv(index=False)):
            with pytest.raises(UsageError, match=f"'{name}'.*{cause}"):
                encoded(encoder, source)


def test_a_date_in_doubt_follows_training_unless_its_table_shows_the_other_order():
    days = NEW_YORK.dt.strftime("%d/%m/%Y")
    encoder = fitted({"on": days, "due": days[::-1].array}, time="on")
    assert encoded(encoder, "on,due\n01/02/2023,03/04/2023\n") == encoded(
        encoder, {"on": "2023-02-01", "due": "2023-04-03"}
    )
    assert encoded(encoder, "on,due\n01/02/2023,03/24/2023\n") == encoded(
        encoder, {"on": "2023-01-02", "due": "2023-03-24"}
    )


@pytest.mark.parametrize("written", [lambda times: times, lambda times: times.astype(str)], ids=["typed", "text"])
def test_dates_are_read_on_the_local_clock(written):
    clock = NEW_YORK.dt.tz_localize(None)
    encoder, right = fitted({"at": written(NEW_YORK)}, None), encoded(fitted({"at": clock}, None), clock.to_frame("at"))
    for times in (clock, NEW_YORK, NEW_YORK.dt.tz_convert("UTC"), NEW_YORK.dt.tz_convert("Asia/Tokyo")):
        assert encoded(encoder, times.to_frame("at")) == encoded(encoder, {"at": times.astype(str)}) == right


def test_times_from_many_places_or_after_a_change_of_clocks_keep_their_own_hour():
    clock = NEW_YORK.dt.strftime("%Y-%m-%dT%H:%M")
    for offsets in (["+09:00", "-05:00"] * 200, "-05:00"):
        encoder = fitted({"at": clock + offsets})
        assert encoded(encoder, {"at": clock + "-04:00"}) == encoded(encoder, {"at": clock})


@pytest.mark.parametrize("years", [(1935, 2005), (1995, 2030), (2020, 2024)])
def test_years_of_two_digits_keep_their_order(years):
    born = pd.Series(pd.date_range(*map(str, years), freq="100D"))
    encoder, short = fitted({"born": born.dt.strftime("%d/%m/%y")}), born.dt.strftime("%d/%m/%y")
    assert encoded(encoder, {"born": short}) == encoded(encoder, {"born": born})
    assert encoded(encoder, {"born": short[0]}) == encoded(encoder, {"born": born[0]})


def test_the_changes_of_a_zone_give_its_offset_at_any_second():
    starts, offsets = changes_of("Australia/Lord_Howe")
    for second in np.concatenate([starts[1:], starts[1:] - 1]):
        local = pd.Timestamp(second, unit="s", tz="UTC").to_pydatetime().astimezone(ZoneInfo("Australia/Lord_Howe"))
        assert offsets[np.searchsorted(starts, second, "right") - 1] == local.utcoffset().total_seconds()


@pytest.mark.parametrize("separator", [",", ";", None])
@pytest.mark.parametrize("options", [{}, {"categorical": ["v"]}])
@pytest.mark.parametrize(
    "cells",
    [["3.1", "3.10", "3.2"], ["007", "7", "8"], [f"{major}.{minor}" for major in range(9) for minor in range(14)]],
)
def test_spellings_of_one_number_stay_apart_where_training_has_both(cells, options, separator):
    encoder = fitted({"v": cells * 5, "other": 1}, separator, **options)
    codes = encoded(encoder, "v,other\n" + "".join(f"{cell},1\n" for cell in cells))
    assert sorted(codes) == [[code + 1] for code in range(len(cells))]
    assert [encoded(encoder, {"v": cell})[0] for cell in cells[:3]] == codes[:3]


def test_floats_of_integers_and_prices_in_two_forms_are_no_versions():
    assert fitted({"v": ["1", "1.0", "2", "2.00"] * 5}, None, categorical=["v"]).cardinalities == [3]
    prices = np.arange(100, 400) / 100
    assert fitted({"price": [*map(str, prices), *(f"{price:.2f}" for price in prices)] * 3}).cardinalities == [0]


def test_classes_may_differ_in_their_zeros():
    cells = pd.Series(["3.1", "3.10", "3.9", "3.1"] * 2)
    labels = Target.from_state(Target.fit(cells, "3.10").state_dict())
    assert (labels.names, labels.positive) == (["3.1", "3.10", "3.9"], 1)
    assert labels.encode(cells).tolist() == [0, 1, 2, 0] * 2 and labels.encode(cells[1:2]).tolist() == [1]

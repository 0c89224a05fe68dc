import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_bsbs.data.leaks import giveaways
from lightning_bsbs.errors import UsageError
from lightning_bsbs.migrations import checkpoints
from tests.frames import FrameEncoder
from tests.kit import read_table


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "town": rng.choice(["Oslo", "Rome", "None", None], 60),
            "size": np.where(np.arange(60) % 7, rng.normal(size=60).round(2), np.nan),
            "member": rng.random(60) < 0.3,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 60), "D"),
            "floor": rng.choice([1, 2, 3, np.nan], 60),
        }
    )


def test_numbers_come_first_standardised_and_categories_follow_by_frequency():
    frame = pd.DataFrame({"c": ["b", "C ", "c", "a"] * 2, "n": [1e9, 1e9 + 2, None, 1e9 + 10] * 2})
    encoder = FrameEncoder.fit(frame)
    x, filled = encoder.transform(frame), np.array([0, 2, 2, 10] * 2)
    assert (encoder.cardinalities, encoder.sources) == ([0, 4, 2], ["n", "c", "n"])
    assert x.dtype == np.float32 and x.flags.c_contiguous
    np.testing.assert_allclose(x[:, 0], (filled - filled.mean()) / filled.std(), rtol=1e-5)
    assert x[:4, 1:].T.tolist() == [[3, 1, 1, 2], [0, 0, 1, 0]]


@pytest.mark.parametrize(
    "save",
    [
        lambda table, path: table.to_csv(path / "t.csv", index=False),
        lambda table, path: table.to_csv(path / "t.csv", sep=";", decimal=",", date_format="%d.%m.%Y", na_rep="?"),
        lambda table, path: table.to_excel(path / "t.xlsx", index=False),
        lambda table, path: table.convert_dtypes().to_parquet(path / "t.parquet"),
    ],
)
def test_every_file_type_gives_the_same_matrix_in_fit_and_in_prediction(table, tmp_path, save):
    encoder = FrameEncoder.from_state(
        json.loads(json.dumps(FrameEncoder.fit(table, categorical=["floor"]).state_dict()))
    )
    save(table, tmp_path)
    (path,) = tmp_path.iterdir()
    later = read_table(path, expect=encoder.inputs, text=encoder.verbatim)
    np.testing.assert_array_equal(encoder.transform(later), encoder.transform(table))
    again = read_table(path)
    np.testing.assert_array_equal(
        FrameEncoder.fit(again, categorical=["floor"]).transform(again), encoder.transform(table)
    )


def test_one_row_with_other_order_case_and_extra_columns_is_encoded_alike(table):
    encoder = FrameEncoder.fit(table)
    row = table.iloc[[5], ::-1].rename(columns=str.upper).assign(extra="x")
    np.testing.assert_array_equal(encoder.transform(row), encoder.transform(table)[[5]])


def test_columns_of_gaps_and_new_categories_are_encoded(table):
    encoder = FrameEncoder.fit(table)
    x = encoder.transform(pd.DataFrame(dict.fromkeys(table, (None, np.nan))).assign(town="Lima"))
    assert np.isfinite(x).all() and not x[:, encoder.sources.index("town")].any()


def test_booleans_match_however_they_are_spelled():
    encoder = FrameEncoder.fit(pd.DataFrame({"b": [True, True, False]}))
    assert encoder.transform(pd.DataFrame({"b": ["TRUE", "yes", 0, "f"]})).ravel().tolist() == [1, 1, 2, 2]


def test_a_missing_feature_is_named_with_the_near_column(table):
    with pytest.raises(UsageError, match=r"'size'.*Did you mean 'sizes'"):
        FrameEncoder.fit(table).transform(table.rename(columns={"size": "sizes"}))


def test_a_column_does_not_stand_in_for_one_that_differs_in_case():
    frame = pd.DataFrame({"v": [1, 2], "V": [4, 3]})
    with pytest.raises(UsageError, match="'V'"):
        FrameEncoder.fit(frame).transform(frame[["v"]])


def test_a_column_may_be_dropped_or_made_a_category():
    frame = pd.DataFrame({"n": np.arange(40) / 2, "other": [1, 2] * 20})
    assert FrameEncoder.fit(frame, categorical=["n"]).cardinalities == [0, 41]
    assert FrameEncoder.fit(frame, drop=["N"]).inputs == ["other"]


def test_a_word_among_few_numbers_makes_a_category_and_says_why():
    ((_, note),) = FrameEncoder.fit(pd.DataFrame({"children": ["0", "1", "2", "3+"] * 5})).describe()
    assert note.startswith("category, 4 values") and "'3+'" in note


def test_the_state_of_the_first_release_encodes_as_it_did():
    unused = {"note": "", "scales": [], "flagged": False, "cycles": [], "dayfirst": None, "categories": []}
    features = [
        unused | {"name": "id", "kind": None},
        unused | {"name": "c", "kind": "category", "categories": ["aa", "b"]},
        unused | {"name": "n", "kind": "number", "scales": [[3, 1, 2]], "flagged": True},
        unused | {"name": "on", "kind": "date", "scales": [[0, 0, 1]], "dayfirst": True},
    ]
    frame = pd.DataFrame({"c": ["Aa", "B"], "n": [None, 2001], "on": ["02/01/1970", "01/02/1970"]})
    state = checkpoints._encoder("table", {"encoder": {"features": features}, "codes": True, "vectors": []})
    assert FrameEncoder.from_state(state).transform(frame).tolist() == [[1, 1, 1, 1], [1000, 31, 2, 0]]


def test_columns_that_teach_nothing_are_left_out_with_the_reason():
    rng = np.random.default_rng(0)
    columns = {
        "counter": (rng.permutation(130)[:100], "row ID"),
        "customerID": (rng.permutation(10**5)[:100], "row ID"),
        "name": ([f"x{row}" for row in range(100)], "row ID"),
        "comment": ([f"called us about order {row % 70}" for row in range(100)], "free text"),
        "same": (["a", "A"] * 50, "constant"),
        "one": (1.5, "constant"),
        "nothing": (None, "empty"),
        "tags": ([["a"]] * 100, "lists"),
        "address": ([{"town": "Oslo"}, {"town": "Lima"}] * 50, "records"),
    }
    frame = pd.DataFrame({name: cells for name, (cells, _) in columns.items()})
    with pytest.raises(UsageError, match="No column is left"):
        FrameEncoder.fit(frame, finds_text=False).require_features()
    assert FrameEncoder.fit(frame).inputs == ["comment"]
    frame = frame.assign(paid=rng.permutation(10**5)[:100], wait=pd.to_timedelta(range(100), "h"))
    encoder = FrameEncoder.fit(frame, finds_text=False)
    assert encoder.inputs == ["paid", "wait"]
    assert all(reason in dict(encoder.describe())[name] for name, (_, reason) in columns.items())


def test_many_categories_stay_one_column_and_rare_ones_share_code_zero():
    frame = pd.DataFrame({"shop": [f"s{row}" for row in range(100_000)] * 3 + ["once"]})
    encoder = FrameEncoder.fit(frame)
    assert encoder.cardinalities == [100_001]
    assert encoder.transform(frame.tail(2)).ravel().tolist() == [100_000, 0]


def test_dates_get_only_the_cycles_that_vary_and_fit_remembers_their_order():
    mondays = pd.DataFrame({"on": pd.date_range("2020-01-06", periods=120, freq="7D")})
    encoder = FrameEncoder.fit(mondays.assign(on=mondays["on"].dt.strftime("%d/%m/%Y")))
    assert encoder.describe() == [("on", "date, day first: time, time of year")]
    first = pd.DataFrame({"on": ["06/01/2020"]})
    np.testing.assert_array_equal(encoder.transform(first), encoder.transform(mondays[:1]))
    with pytest.raises(UsageError, match=r"--data\.dayfirst"):
        FrameEncoder.fit(mondays).transform(first)


@given(st.lists(st.floats(), max_size=8), st.lists(st.floats(), min_size=1, max_size=8))
def test_the_matrix_is_finite_whatever_the_numbers(seen, later):
    encoder = FrameEncoder.fit(pd.DataFrame({"n": [0.0, 1.0, *seen]}))
    assert np.isfinite(encoder.transform(pd.DataFrame({"n": later}))).all()


@pytest.mark.parametrize("shares", [[0.998, 0.002], [0.5, 0.5], [0.9, 0.07, 0.03]])
def test_only_columns_that_give_the_target_away_are_pointed_out(shares):
    rng = np.random.default_rng(0)
    y = rng.choice(len(shares), 20_000, p=shares)
    noise = rng.normal(size=len(y))
    frame = pd.DataFrame(
        {
            "noise": noise,
            "useful": 2 * y + noise,
            "shop": [f"s{code}" for code in rng.integers(0, 5000, len(y))],
            "refund": 100 * y + noise,
            "status": np.array(["open", "closed", "void"])[y],
        }
    )
    encoder = FrameEncoder.fit(frame)
    assert giveaways(encoder.transform(frame), y, encoder.cardinalities, encoder.sources) == ["refund", "status"]


def test_a_long_table_is_encoded_as_its_parts_are():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=70_000), "kind": rng.choice(["a", "b", "c"], 70_000)})
    frame.loc[::9, "x"] = np.nan
    encoder = FrameEncoder.fit(frame)
    parts = [encoder.transform(frame[low : low + 10_000]) for low in range(0, 70_000, 10_000)]
    np.testing.assert_array_equal(encoder.transform(frame), np.concatenate(parts))

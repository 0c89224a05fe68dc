"""The sizes at which tables count as long are scaled down, so that a few thousand rows take every step."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, brier_score_loss

from lightning_bsbs import ImbalancedDataModule, UsageError, load
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.data import splits
from lightning_bsbs.data.long_tables import reservoir
from lightning_bsbs.nets import TableNet
from lightning_bsbs.read.groups import as_groups
from lightning_bsbs.target.decision import highest
from tests.kit import bsbs, fit, latest_run, read_table, same_weights, table

pytestmark = pytest.mark.xdist_group("long tables")
ROWS, HELD = 30_000, 10_000
SMALL = {
    "read.reading.CHUNK_CELLS": 20_000,
    "read.reading.FEWEST_CHUNK_ROWS": 500,
    "read.chunks.FEWEST_CHUNK_ROWS": 500,
    "read.delimited.CHUNK_CHARACTERS": 8000,
    "data.long_tables.reservoir.MOST_ROWS": HELD,
    "data.long_tables.reservoir.HEAD_ROWS": 200,
    "data.long_tables.resting.FROM_ROWS": 3000,
    "data.long_tables.resting.FEWEST_KEPT": 2000,
    "data.long_tables.resting.USUALLY_KEPT": 2000,
}
FIT = "--data.target", "churn", "--trainer.max_epochs", 8, "--model.members", 5


@pytest.fixture(scope="module", autouse=True)
def small_sizes():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SMALL.items():
            patch.setattr(f"lightning_bsbs.{name}", value)
        yield


def events(rows=ROWS, seed=0):
    return table(rows, seed, shares=(0.98, 0.02))


def prepared(source, rests=True, **options):
    data = ImbalancedDataModule(source, "churn", seed=0, verbose=False, **options)
    return data.prepare(Needs(TableNet(), folds=5, all_rows_for=None, rests=rests))


def in_parts(frame, folder, count=7):
    Path(folder).mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), count)):
        frame.iloc[rows].to_parquet(Path(folder, f"part-{number}.parquet"))
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("long")
    return fit(root, "--data.path", in_parts(events(), root / "parts"), *FIT, "--data.test_size", 0.2)


def test_the_sample_keeps_every_rare_row_and_the_class_counts_in_any_format_and_order_of_classes():
    frame = events().sort_values("churn", ascending=False, ignore_index=True)
    frame.to_csv("events.csv", index=False)
    found = [prepared(source) for source in (frame, "events.csv", in_parts(frame, "parts"))]
    for one in found:
        truth = one.val.truth()
        assert np.bincount(truth.y).tolist() == pytest.approx([600, 2000], abs=5)
        assert np.bincount(truth.y, truth.weights) == pytest.approx([600, ROWS - 600])
        assert np.array_equal(one.fitted.record.subsample.places, found[0].fitted.record.subsample.places)
    assert np.array_equal(found[1].train.table.origin, found[1].fitted.record.subsample.places + 2)


def test_hard_rows_are_kept_and_their_weights_give_the_means_of_all_rows():
    frame, part = events(), prepared(events()).train
    common = frame.iloc[part.table.places].assign(weight=part.table.weights).query("churn == 'stay'")
    truth = frame.query("churn == 'stay'").b.mean()
    assert common.b.mean() > truth + 0.3 and np.average(common.b, weights=common.weight) == pytest.approx(
        truth, abs=0.07
    )


def test_what_fit_reports_is_what_new_rows_get_and_test_scores_all_of_them(run, tmp_path, capsys):
    (fresh := events(40_000, 1)).to_csv("fresh.csv", index=False)
    assert bsbs("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "fresh.csv") == 0
    assert "40,000 test rows" in capsys.readouterr().out
    rare, chances = fresh.churn == "leave", load(run / "checkpoints/best.ckpt").predict(fresh).p_leave
    reported, tested = (json.loads((own / "metrics.json").read_text()) for own in (run, latest_run(tmp_path)))
    assert tested["test/average_precision"] == pytest.approx(average_precision_score(rare, chances), abs=1e-4)
    assert tested["test/brier"] == pytest.approx(brier_score_loss(rare, chances), abs=1e-6)
    assert reported["val/average_precision"] == pytest.approx(tested["test/average_precision"], abs=0.06)
    assert chances.mean() == pytest.approx(0.02, rel=0.12)
    held = pd.read_csv(run / "validation.csv")
    oracle = average_precision_score(held.label == "leave", held.p_leave, sample_weight=held.weight)
    assert reported["val/average_precision"] == pytest.approx(oracle)


@pytest.mark.parametrize(("command", "split"), [("validate", "val"), ("test", "test")])
def test_the_runs_own_table_gives_its_scores_again(run, tmp_path, command, split):
    assert (
        bsbs(
            command,
            "--config",
            run / "config.yaml",
            "--ckpt_path",
            run / "checkpoints/best.ckpt",
            "--trainer.default_root_dir",
            tmp_path,
        )
        == 0
    )
    then, now = (json.loads((own / "metrics.json").read_text()) for own in (run, latest_run(tmp_path)))
    assert now[f"{split}/average_precision"] == pytest.approx(then[f"{split}/average_precision"], abs=1e-5)


def test_a_file_with_many_training_rows_is_not_taken_for_a_test(run, capsys):
    pd.concat([events(3000, 1), events()[:3000]]).to_csv("mixed.csv", index=False)
    assert bsbs("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "mixed.csv") == 0
    assert "6,000 training rows" in capsys.readouterr().out


def test_a_stopped_run_ends_as_if_it_had_not_been(run, tmp_path):
    options = "--config", run / "config.yaml", "--trainer.default_root_dir", tmp_path
    stopped = fit(tmp_path, *options, "--trainer.max_epochs", 3)
    resumed = fit(tmp_path, *options, "--ckpt_path", stopped / "checkpoints/last.ckpt")
    assert same_weights(*(torch.load(own / "checkpoints/last.ckpt")["state_dict"] for own in (run, resumed)))


@pytest.mark.parametrize("times", [2, 10])
def test_copies_of_common_and_of_rare_rows_count_once(times):
    frame = events(ROWS // times).assign(d=lambda rows: rows.a * rows.b, e=lambda rows: rows.a * rows.c)
    pasted = pd.concat([frame.assign(customer=f"{time}" + frame.customer) for time in range(times)], ignore_index=True)
    truth = prepared(pasted).val.truth()
    assert np.bincount(truth.y, truth.weights) * times == pytest.approx([600, ROWS - 600], rel=0.01)


def test_heavy_rows_stay_and_a_block_may_have_no_weight():
    frame = events().assign(w=np.where(np.arange(ROWS) < 6000, 0.0, 1.0))
    heavy = frame.index[frame.churn == "stay"][-3:]
    frame.loc[heavy, "w"] = 20_000
    found = prepared(in_parts(frame, "parts"), weight="w")
    assert found.fitted.target.mix[0] == pytest.approx(np.average(frame.churn == "leave", weights=frame.w))
    assert found.train.table.weights[np.isin(found.fitted.record.subsample.places, heavy)] == pytest.approx(
        [20_000] * 3, rel=0.02
    )


@pytest.mark.parametrize("spelt", ["device-{}".format, lambda number: 10**12 * (number % 3 + 1) + number])
def test_how_often_a_value_was_drawn_does_not_give_its_class_away(tmp_path, spelt):
    def customers(seed):
        rng, number = np.random.default_rng(seed), np.arange(ROWS) // 5
        rare = (rng.random(ROWS // 5) < 0.02)[number]
        frame = pd.DataFrame({"a": rng.normal(size=ROWS) + rare, "b": rng.normal(size=ROWS), "customer": number})
        return frame.assign(device=list(map(spelt, (number + seed * ROWS).tolist())), churn=rare)

    customers(0).to_parquet("customers.parquet")
    run, new = fit(tmp_path, "--data.path", "customers.parquet", "--data.group", "customer", *FIT), customers(1)
    chances = load(run / "checkpoints/best.ckpt").predict(new).p_True
    reported = json.loads((run / "metrics.json").read_text())["val/average_precision"]
    assert reported == pytest.approx(average_precision_score(new.churn, chances), abs=0.035)
    assert chances.mean() == pytest.approx(0.02, rel=0.3)


def test_values_that_the_sample_missed_are_no_drift(tmp_path):
    def visits(seed):
        return events(seed=seed).assign(page=[f"p{page}" for page in np.random.default_rng(seed).zipf(1.15, ROWS)])

    visits(0).to_parquet("visits.parquet")
    model = load(fit(tmp_path, "--data.path", "visits.parquet", *FIT) / "checkpoints/best.ckpt")
    with warnings.catch_warnings(action="error", category=UserWarning):
        model.predict(visits(1))
    with pytest.warns(UserWarning, match="'page' has values that are new"):
        model.predict(visits(1).assign(page=lambda rows: "x" + rows.page))


def test_a_counter_is_still_a_row_id():
    assert "seq" not in prepared(events().assign(seq=np.arange(ROWS))).fitted.encoder.inputs


def test_a_group_is_read_alike_in_every_block():
    rows = np.arange(ROWS)
    names = np.where((rows < 5000) | (rows % 40 == 0), [f"aB{row % 500}x" for row in rows], rows.astype(str))
    found = prepared(in_parts(events().assign(card=names), "parts"), rests=False, group="card")
    assert (
        pd.Series(found.fitted.record.split).groupby(names[found.fitted.record.subsample.places]).nunique().max() == 1
    )


def test_counts_subgroups_and_a_top_list_are_those_of_the_whole_table(tmp_path, capsys):
    frame = events(40_000)
    frame.loc[::4, "churn"] = None
    options = "--data.slices", "b", "--model.aim", "top:600", "--data.test_size", 0.2
    run = fit(tmp_path, "--data.path", in_parts(frame, "parts"), *FIT, *options)
    said, held, slices = (
        capsys.readouterr().out,
        pd.read_csv(run / "validation.csv"),
        pd.read_csv(run / "val_slices.csv"),
    )
    assert "10,000 rows have no label" in said and "Of 30,000 rows" in said and "than in training" not in said
    assert held.weight[held.prediction == "leave"].sum() == pytest.approx(600, abs=5)
    assert slices.rows.tolist() == pytest.approx([6000] * 4, rel=0.02)
    assert bsbs("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "parts") == 0
    assert "10,000 rows have no label" in capsys.readouterr().out


def test_a_crowd_of_equal_rows_keeps_its_share():
    frame = events()
    frame.loc[(frame.index > 20_000) & (frame.churn == "stay"), ["a", "b", "c", "plan"]] = [0, 0, 0, "none"]
    part = prepared(frame, rests=False).train
    crowd = (frame.plan == "none").to_numpy()
    assert np.average(crowd[part.table.places], weights=part.table.weights) == pytest.approx(crowd.mean(), abs=0.02)


def test_groups_and_time_hold_among_all_rows():
    frame = events().assign(
        day=np.arange(ROWS), card=np.where(np.arange(ROWS) % 2, np.arange(ROWS) % 9000, -np.arange(ROWS))
    )
    fitted = prepared(frame, group="card", time="day").fitted
    future, past = (
        frame.iloc[fitted.record.subsample.places[fitted.record.split == part]] for part in (0, splits.TRAIN)
    )
    assert past.day.max() < future.day.min() == pytest.approx(ROWS / 2, rel=0.02)
    assert future.day.max() == pytest.approx(2 / 3 * ROWS, rel=0.02)
    assert np.isin(as_groups(frame.card)[0], fitted.record.groups).all()


@pytest.mark.parametrize("telling", [True, False])
def test_a_column_of_too_many_categories_to_embed_is_still_learnt(tmp_path, telling):
    def shops(seed):
        rng = np.random.default_rng(seed)
        shop = rng.integers(300, size=ROWS)
        rare = rng.random(ROWS) < np.where(shop % 10 == 0, 0.2, 0.002)
        frame = pd.DataFrame({"shop": shop, "till": rng.integers(300, size=ROWS)}).map("s{}".format)
        return frame.assign(churn=rare if telling else rng.permutation(rare))

    shops(0).to_parquet("shops.parquet")
    model, new = load(fit(tmp_path, "--data.path", "shops.parquet", *FIT) / "checkpoints/best.ckpt"), shops(1)
    assert model.network.embedded < 300
    score = average_precision_score(new.churn, model.predict(new).p_True)
    assert score == pytest.approx(0.185 if telling else new.churn.mean(), abs=0.03)


def test_a_long_validation_file_is_thinned_too():
    events(8000, 1).to_parquet("val.parquet")
    truth = prepared(events(), val_path="val.parquet").val.truth()
    assert len(truth.y) < 2200 and np.bincount(truth.y, truth.weights) == pytest.approx([160, 7840], abs=1)


def test_a_resampler_gets_all_rows_and_says_so_first(tmp_path, capsys):
    fit(
        tmp_path,
        "--data.path",
        in_parts(events(), "parts"),
        *FIT[:3],
        1,
        "--data.resampler",
        "RUS",
        "--model.net",
        "MLP",
    )
    said = capsys.readouterr().out
    assert said.index("A resampler needs all") < said.index("Columns:") and "rest" not in said.replace("interest", "")


@pytest.mark.parametrize(("output", "aim"), [("out.csv", "top:0.01"), ("out.parquet", "recall:0.5")])
def test_predict_gives_block_by_block_what_it_gives_at_once(run, output, aim):
    (frame := events(9000, 2)).to_csv("new.csv", index=False)
    options = "--data.path", "new.csv", "--output", output, "--data.carry", "customer,plan", "--model.aim", aim
    assert bsbs("predict", "--ckpt_path", run / "checkpoints/best.ckpt", *options) == 0
    written = pd.read_csv(output) if output == "out.csv" else pd.read_parquet(output).astype({"plan": str})
    whole = load(run / "checkpoints/best.ckpt").aiming(aim, None).predict(frame, carry=["customer", "plan"])
    pd.testing.assert_frame_equal(written, whole, atol=1e-5, check_dtype=False)


def test_a_top_list_has_its_length_at_any_mix(run):
    model = load(run / "checkpoints/best.ckpt").aiming("top:100", None)
    assert (model.predict(events(2000, 1), mix=0.3).prediction == "leave").sum() == 100


def test_dates_are_never_read_in_two_orders(tmp_path, capsys):
    days = pd.date_range("2024-03-01", "2024-03-20", periods=ROWS)
    events(600).assign(day=days[::50].strftime("%d/%m/%Y")).to_csv("old.csv", index=False)
    events().assign(day=days.strftime("%m/%d/%Y")).to_csv("new.csv", index=False)
    args = "predict", "--ckpt_path", fit(tmp_path, "--data.path", "old.csv", *FIT) / "checkpoints/best.ckpt"
    assert bsbs(*args, "--data.path", "new.csv") == 2 and "--data.dayfirst" in capsys.readouterr().err
    assert bsbs(*args, "--data.path", "new.csv", "--data.dayfirst", "false") == 0
    expected = load(args[2]).predict(events().assign(day=days.normalize())).p_leave
    assert pd.read_csv("predictions.csv").p_leave.tolist() == pytest.approx(expected.tolist(), abs=1e-6)


def test_a_fault_in_a_late_block_leaves_no_output(run, capsys):
    Path("new.csv").write_text(events(9000, 2).to_csv(index=False) + "1,2\n")
    assert bsbs("predict", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "new.csv") == 2
    assert "Line 9002" in capsys.readouterr().err and [file.name for file in Path().iterdir()] == ["new.csv"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("command", ["predict", "test"])
def test_a_full_disk_is_one_message(run, monkeypatch, capsys, command):
    events(9000, 2).to_csv("new.csv", index=False)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: Path("/dev/full").open("w+b"))  # noqa: SIM115
    assert bsbs(command, "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "new.csv") == 2
    assert re.fullmatch(r"error: Cannot .*No space left on device.*\n", capsys.readouterr().err)


@given(st.integers(0, 2**32), st.sampled_from(["\n", "\r\n"]))
def test_cells_with_line_breaks_and_quotes_survive_any_cut(tmp_path_factory, seed, ending):
    rng = np.random.default_rng(seed)
    notes = rng.choice(["plain", 'a "b"', "two\nlines", "x,\n\n" * 40 + "y"], 3000, p=[0.9, 0.04, 0.04, 0.02])
    frame = pd.DataFrame({"number": rng.integers(1000, size=3000), "note": notes})
    frame.to_csv(file := tmp_path_factory.mktemp("cut") / "notes.csv", index=False, lineterminator=ending)
    found, breaks = read_table(file), frame.note.str.count("\n")
    assert found.astype(object).to_numpy().tolist() == frame.to_numpy().tolist()
    assert found.index.tolist() == (2 + frame.index + breaks.cumsum() - breaks).tolist()


def test_a_column_that_is_no_target_is_refused_before_all_is_read(monkeypatch):
    monkeypatch.setattr(reservoir, "MAX_CLASSES", 500)
    with pytest.raises(UsageError, match="continuous"):
        ImbalancedDataModule(in_parts(events(), "parts"), "a").prepare(Needs(TableNet(), all_rows_for=None))


@given(st.lists(st.integers(0, 5), min_size=1), st.integers(0, 30))
def test_the_highest_rows_are_those_of_a_stable_sort(odds, count):
    expected = np.argsort(-np.array(odds), kind="stable")[:count]
    assert set(np.flatnonzero(highest(np.array(odds, float), count))) == set(expected)

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import yaml
from filelock import FileLock
from scipy import stats

from lightning_bsbs import UsageError
from lightning_bsbs.compare import cells, compare, outputs
from lightning_bsbs.compare.folds import outer_folds
from lightning_bsbs.compare.grid import BASELINE, remedies_of
from lightning_bsbs.compare.ranking import rank, verdict
from lightning_bsbs.compare.workers import local_worker_index
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.target.target import Target
from tests.columns.test_images import draw
from tests.kit import DEVICE, ROOT, bsbs, fit, read, table

MARKUP = "<img src=x onerror=document.title='sprung'><b>"
GRID = {"resampler": [None, "SMOTE"], "bsbs": [{"k": 0}, {"k": 0.2, "noise": 0.2}, {"rule": "InfoBatch"}]}
QUICK = {"model": {"net": "MLP", "lr": 0.01}, "folds": 3, "max_epochs": 3, "jobs": 1, "accelerator": DEVICE}


def run(output="out", frame=None, **options):
    data = {"path": table(300) if frame is None else frame, "target": "churn"}
    compare(data, output, **{"grid": GRID, **QUICK, **options})
    return pd.read_csv(Path(output, "results.csv"))


def scores(results):
    return results.set_index(["remedy", "fold", "seed"]).filter(like="test/")


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    """The default grid, from the command line, in two worker processes."""
    folder = tmp_path_factory.mktemp("compare")
    table(240, labels=("stay", MARKUP)).to_csv(folder / "data.csv", index=False)
    args = (
        "--data.path",
        folder / "data.csv",
        "--data.target",
        "churn",
        "--folds",
        "2",
        "--jobs",
        "2",
        "--max_epochs",
        "5",
    )
    assert bsbs("compare", *args, "--output", folder / "out") == 0
    return folder / "out"


@pytest.mark.xdist_group("compare")
def test_the_default_grid_has_every_family_with_and_without_bsbs_and_no_failure(default):
    results = pd.read_csv(default / "results.csv")
    assert results.error.isna().all() and (results.groupby("remedy").size() == 2).all()
    for name in ("SMOTE", "RUS", "ENN", "VAE", "Focal", "RUSBoost"):
        assert {name, f"{name} + BSBS-R(0.2)"} <= set(results.remedy)
    assert BASELINE in set(results.remedy) and len(list((default / "tensorboard").iterdir())) == len(results) / 2


@pytest.mark.xdist_group("compare")
def test_where_nothing_clearly_wins_the_advice_is_the_plain_fit(default, tmp_path):
    plain = "--data.path", default.parent / "data.csv", "--data.target", "churn", "--trainer.max_epochs", 5
    runs = [fit(tmp_path, *args) for args in (plain, ("--config", default / "winner.yaml"))]
    assert (runs[0] / "metrics.json").read_text() == (runs[1] / "metrics.json").read_text()
    assert "Run plain <code>bsbs fit" in (default / "report.html").read_text()


@pytest.mark.parametrize(("remedy", "members"), [({"loss": "Focal"}, None), ({"ensemble": "EasyEnsemble"}, 20)])
def test_a_clear_winner_is_handed_on_at_full_strength(monkeypatch, remedy, members):
    monkeypatch.setattr(outputs, "rank", lambda *args: rank(*args).eval("clear = index != against"))
    run(grid=remedy, model=None, folds=2, max_epochs=1)
    model = yaml.safe_load(Path("out/winner.yaml").read_text())["model"]
    assert remedy.items() <= model.items() and "net" not in model and model.get("members") == members


def test_a_bag_has_to_beat_plain_training_with_as_many_members():
    ranking = compare({"path": table(300), "target": "churn"}, "out", **QUICK, grid={"ensemble": "Bagging"})
    assert ranking.gain["Bagging"] == pytest.approx(ranking.score["Bagging"] - ranking.score["plain, 10 members"])
    assert ranking.gain["plain, 10 members"] == 0


def test_copies_change_no_score_of_a_comparison(capsys):
    frame = table(300)
    tripled = pd.concat([frame, *[frame.query("churn == 'leave'")] * 2]).assign(customer=range(390))
    pd.testing.assert_frame_equal(scores(run("tripled", tripled, grid={})), scores(run(grid={})))
    assert "90 rows are copies" in capsys.readouterr().out


def test_a_class_that_a_fold_lacks_has_no_recall_there_and_still_counts_in_the_mean():
    frame = table(300)
    frame.loc[:1, "churn"] = "odd"
    results = run(frame=frame, grid={})
    recalls = results[["test/recall/leave", "test/recall/odd", "test/recall/stay"]]
    assert recalls["test/recall/odd"].isna().sum() == 1
    assert results["test/balanced_accuracy"].mean() == pytest.approx(recalls.mean().mean())
    assert results["test/f1_macro"].max() < 2 / 3


@pytest.mark.xdist_group("compare")
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_browser_shows_the_verdict_first_and_markup_as_text(default, tmp_path):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *flags, "--dump-dom", (default / "report.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>Remedies for data.csv" in page and "<img src=x" not in page and "&lt;b&gt;</span>" in page
    assert page.index("clearly beats") < page.index("Ranking") < page.index("<img")
    assert page.count("<img") == page.count('<img src="data:image/png') == 5


def test_a_remedy_scores_the_same_in_a_stack_as_alone_and_as_fit_does(tmp_path):
    stacked = scores(run())
    alone = scores(run("alone", grid={"resampler": "SMOTE", "bsbs": GRID["bsbs"][1]}))
    pd.testing.assert_frame_equal(alone, stacked.loc[alone.index], atol=2e-3)

    table(300).to_csv("train.csv", index=False)
    table(200, seed=1).to_csv("test.csv", index=False)
    data = {"path": "train.csv", "test_path": "test.csv", "target": "churn"}
    compare(data, "given", **QUICK | {"folds": 1, "max_epochs": None}, grid={"bsbs": [{"k": 0.2}]})
    fitted = json.loads((fit(tmp_path, "--config", "given/baseline.yaml") / "metrics.json").read_text())
    compared = scores(pd.read_csv("given/results.csv")).loc[BASELINE].iloc[0].drop("test/loss")
    assert compared.to_dict() == pytest.approx({name: fitted[name] for name in compared.index}, abs=2e-3)


def test_each_worker_keeps_to_a_gpu_of_its_own():
    def choice():
        time.sleep(0.05)
        return os.getpid(), local_worker_index() % 2

    chosen = set()
    while len({worker for worker, _ in chosen}) < 2:
        chosen |= set(joblib.Parallel(2, batch_size=1)(joblib.delayed(choice)() for _ in range(8)))
    assert sorted(gpu for _, gpu in chosen) == [0, 1]


def test_a_folder_of_the_users_is_not_taken_for_an_earlier_comparison():
    Path("mine/cells").mkdir(parents=True)
    Path("mine/results.csv").write_text("mine")
    with pytest.raises(UsageError, match="overwritten"):
        run("mine")


def test_a_set_up_names_its_rule_so_that_fit_trains_the_same():
    assert remedies_of({"bsbs": [{"noise": 0.2}]}, {}, {})[1].bsbs == {"noise": 0.2, "rule": "SpacedRepetition"}


def test_random_labels_give_chance_scores(capsys):
    frame = table(900).assign(churn=lambda frame: np.random.default_rng(1).permutation(frame.churn.tolist()))
    results = run(frame=frame, grid={"resampler": ["ROS", "SMOTE", "SMOTEENN"]}, folds=5, max_epochs=8)
    assert results.groupby("remedy")[["test/roc_auc", "test/balanced_accuracy"]].mean().to_numpy() == pytest.approx(
        0.5, abs=0.07
    )
    assert "Nothing clearly beats" in capsys.readouterr().out


def test_an_interrupted_run_continues_and_a_damaged_cell_is_trained_again(monkeypatch):
    whole, train, trained = run("whole"), cells._train, []

    def counting(stack, *args, **kwargs):
        trained.append(stack)
        if len(trained) == 4:
            raise KeyboardInterrupt
        return train(stack, *args, **kwargs)

    monkeypatch.setattr(cells, "_train", counting)
    with pytest.raises(KeyboardInterrupt):
        run()
    trained[0].files(Path("out/cells"))[0].write_text('{"remedy": ')
    pd.testing.assert_frame_equal(scores(run()), scores(whole))
    assert len(trained) == 4 + 3 + 1


def test_a_changed_file_or_config_and_a_second_run_at_once_are_refused():
    before = run(grid={})
    with pytest.raises(UsageError, match="the data changed"):
        run(grid={}, frame=table(300).assign(a=lambda frame: frame.a.shift()))
    with pytest.raises(UsageError, match="the config changed"):
        run(grid={}, max_epochs=4)
    with FileLock("out/cells/run.lock"), pytest.raises(UsageError, match="Another comparison"):
        run(grid={})
    pd.testing.assert_frame_equal(pd.read_csv("out/results.csv"), before)


def test_a_failing_cell_is_recorded_and_the_rest_go_on():
    results = run(grid={"loss": ["CostSensitive", "Focal"]}).set_index("remedy")
    assert results.error["CostSensitive"].str.contains("cost matrix").all()
    assert (results["test/roc_auc"]["Focal"] > 0.8).all() and "3 cells failed" in Path("out/report.html").read_text()


def test_images_are_compared_one_model_at_a_time():
    options = QUICK | {"model": None, "folds": 2, "max_epochs": 2}
    ranking = compare(
        {"path": draw("photos")}, "out", grid={"resampler": "ROS", "bsbs": [{"k": 0}, {"k": 0.2}]}, **options
    )
    assert set(ranking.index) == {BASELINE, "ROS", "ROS + BSBS-R(0.2)"}


def test_with_times_each_fold_tests_on_a_later_period_than_it_trains_on():
    samples = read(table(120).assign(day=range(120)), Reading(), {"target": "churn", "time": "day"})
    for end, split in zip(
        (120, 90, 60), outer_folds(samples, Target.numbered(2), np.arange(120) % 2, 3, 2, 0), strict=True
    ):
        assert np.flatnonzero(split == -2).tolist() == list(range(end - 30, end))
        assert np.flatnonzero(split == -1).tolist() == list(range(end - 32))


def test_the_interval_is_the_corrected_paired_one():
    plain, gains = np.array([0.6, 0.7, 0.5, 0.65, 0.55]), np.array([0.02, 0.03, 0.01, 0.025, 0.015])
    table = {BASELINE: plain, "steady": plain + gains + 0.05, "lucky": plain + gains * [9, -3, 9, -3, 9]}
    results = pd.DataFrame([(name, *pair, "", 1) for name, own in table.items() for pair in enumerate(own)])
    ranking = rank(
        results.set_axis(["remedy", "fold", "test/f1_macro", "error", "seconds"], axis=1),
        "f1_macro",
        dict.fromkeys(table, BASELINE),
    )
    half = stats.t.ppf(0.975, 4) * np.sqrt((1 / 5 + 1 / 4) * gains.var(ddof=1))
    assert ranking.loc["steady", ["low", "high"]].tolist() == pytest.approx([0.07 - half, 0.07 + half])
    assert ranking.index[ranking.clear].tolist() == ["steady"]
    assert verdict(ranking, "f1_macro")[0].startswith("steady clearly beats")


@pytest.mark.parametrize(
    ("name", "count"), [*((f"paper/{name}", 156) for name in ("ozone", "adult", "credit", "mnist")), ("hybrid", 432)]
)
def test_the_shipped_grids_hold_their_set_ups_and_the_baseline(name, count):
    config = yaml.safe_load((ROOT / f"configs/{name}_grid.yaml").read_text())
    assert len(remedies_of(config["grid"], config.get("data", {}), config["model"])) == count + 1


def test_a_bag_keeps_its_size_where_other_set_ups_have_one_member():
    plain, bag = remedies_of({"ensemble": ["EasyEnsemble"]}, {}, {"members": 1})
    assert plain.model["members"] == 1 and "members" not in bag.model


def test_the_papers_grid_runs_from_its_config(real_data):
    assert (
        bsbs(
            "compare",
            "--config",
            "paper/ozone_grid",
            "--output",
            "out",
            "--folds",
            "2",
            "--max_epochs",
            "2",
            "--jobs",
            "1",
        )
        == 0
    )
    results = pd.read_csv("out/results.csv")
    assert len(results) == 2 * 157 and results.error.isna().all()

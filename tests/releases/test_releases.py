"""What users stored with each release opens whole."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

from lightning_bsbs import predict
from lightning_bsbs.compare import cells, compare
from lightning_bsbs.nets import TableNet
from tests.kit import bsbs, latest_run
from tests.releases.store import RUNS, as_stored, draw_images, predicted

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/grid.yaml"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name, autouse=True)
def release(request, tmp_path, clean_slate):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    draw_images()
    with as_stored():
        yield


def stored_with(*runs):
    """Each of these runs with each release that had such a model."""
    pairs = [pytest.param(own, run, id=f"{own.name}-{run}") for own in RELEASES for run in runs if (own / run).exists()]
    return pytest.mark.parametrize(("release", "run"), pairs, indirect=["release"])


@stored_with(*RUNS)
def test_a_checkpoint_predicts_what_it_did(release, run):
    source = yaml.safe_load(Path(run, "config.yaml").read_text())["data"]["path"]
    then = pd.read_csv(f"{run}/predictions.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(predicted(f"{run}/last.ckpt", source), then, atol=1e-4, check_dtype=False)


@stored_with(*(run for run in RUNS if run not in ("boosted", "tuned_photos")))  # those have no epoch left
def test_a_run_goes_on_from_its_config_and_checkpoint(release, run, tmp_path):
    epochs = yaml.safe_load(Path(run, "config.yaml").read_text())["trainer"]["max_epochs"]
    args = "--config", f"{run}/config.yaml", "--ckpt_path", f"{run}/last.ckpt", "--trainer.max_epochs", epochs + 1
    assert bsbs("fit", *args) == 0
    then, now = (torch.load(folder / "last.ckpt") for folder in (Path(run), latest_run(tmp_path) / "checkpoints"))
    assert now["global_step"] == then["global_step"] * (epochs + 1) / epochs


@stored_with("long", "columns", "text", "frozen_photos", "listings", "varied_photos", "history", "labels")
def test_a_checkpoint_finds_the_rows_that_validated_it(release, run, tmp_path):
    assert bsbs("validate", "--ckpt_path", f"{run}/last.ckpt", "--config", f"{run}/config.yaml") == 0
    then, now = (json.loads((folder / "metrics.json").read_text()) for folder in (Path(run), latest_run(tmp_path)))
    assert now["val/brier"] == pytest.approx(then["val/brier"], abs=1e-4)


@pytest.mark.parametrize("release", RELEASES[:1], indirect=True)
def test_an_option_that_a_stored_config_had_in_vain_is_passed_over(capsys, release):
    config = yaml.safe_load(Path("images/config.yaml").read_text())
    config["model"]["effort"], config["bsbs"]["momentum"] = "fast", 0.5
    Path("idle.yaml").write_text(yaml.safe_dump(config))
    assert bsbs("fit", "--config", "idle.yaml", "--ckpt_path", "images/last.ckpt", "--trainer.max_epochs", 3) == 0
    assert capsys.readouterr().out.count("is passed over") == 2


@pytest.mark.parametrize("run", ["table", "boosted"])
def test_a_checkpoint_predicts_at_another_mix_and_knows_its_training_rows(run, capsys):
    plain, moved = (predict(f"{run}/last.ckpt", "data.csv", mix=mix) for mix in (None, 0.03))
    assert (moved.p_leave < plain.p_leave).all()
    assert moved.prediction.nunique() == 2 or run == "boosted"  # a weak model, which rightly calls no row at 3%
    pd.read_csv("data.csv")[::-2].to_csv("part.csv", index=False)
    assert bsbs("test", "--ckpt_path", f"{run}/last.ckpt", "--data.path", "part.csv") == 0
    assert "60 training rows" in capsys.readouterr().out


def test_a_comparison_gives_its_results_again_without_training(monkeypatch):
    then = pd.read_csv("comparison/results.csv")
    monkeypatch.delattr(cells, "_train")
    for _ in ("as it was stored", "as that left it"):
        assert bsbs("compare", "--config", "grid.yaml", "--output", "comparison") == 0
        pd.testing.assert_frame_equal(pd.read_csv("comparison/results.csv")[then.columns], then)
    assert len(list(Path("comparison/cells").glob("*_0.json"))) == len(then)


@pytest.mark.parametrize(("file", "old", "new"), [("data.csv", "monthly", "yearly"), ("grid.yaml", "ROS", "RUS")])
def test_a_comparison_of_other_data_or_options_is_refused_and_left_as_it_was(file, old, new, capsys):
    def stored():
        return {file: file.read_bytes() for file in Path("comparison/cells").glob("*.json")}

    then = stored()
    Path(file).write_text(Path(file).read_text().replace(old, new, 1))
    assert bsbs("compare", "--config", "grid.yaml", "--output", "comparison") == 2
    assert f"comparison, and the {'data' if file == 'data.csv' else 'config'} changed" in capsys.readouterr().err
    assert stored() == then


def test_an_unfinished_comparison_goes_on_with_the_network_that_it_began_with(monkeypatch):
    options = {"path": "data.csv", "target": "churn"}, "own"
    settings = {"grid": {"resampler": ["ROS"]}, "folds": 2, "max_epochs": 1, "jobs": 1}
    compare(*options, **settings)
    missing, *done = Path("own/cells").glob("*_0.json")
    missing.unlink()
    for file in done:
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 1}))
    stacks, train = [], cells._train
    monkeypatch.setattr(cells, "_train", lambda stack, *rest, **run: stacks.append(stack) or train(stack, *rest, **run))
    compare(*options, **settings)
    assert [stack.remedies[0].model["net"] for stack in stacks] == [TableNet("fast", crosses=0, screening=False)]

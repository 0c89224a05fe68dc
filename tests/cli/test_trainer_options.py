"""Lightning's own options and surroundings, through the command line."""

import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from lightning_bsbs import BSBSClassifier, load, predict
from lightning_bsbs.__main__ import COMMANDS
from tests.kit import QUICK, bsbs, finish, fit, latest_run, predicted, start, table

ARGS = "--data.path", "data.csv", "--data.target", "churn"


@pytest.fixture(autouse=True)
def file(clean_slate):
    table().to_csv("data.csv", index=False)


def last(run):
    return torch.load(run / "checkpoints/last.ckpt")


def test_the_command_line_and_the_estimator_train_the_same_model():
    x = table()
    estimator = BSBSClassifier("fast", resampler="ROS", random_state=3).fit(x.drop(columns="churn"), x.churn)
    run = fit(".", *ARGS, "--model.effort", "fast", "--data.resampler", "ROS", "--seed_everything", 3)
    probabilities = predict(run / "checkpoints/best.ckpt", x).iloc[:, 1:]
    np.testing.assert_allclose(estimator.predict_proba(x.drop(columns="churn")), probabilities, atol=1e-6)


def test_an_optimizer_and_a_scheduler_are_used_and_resume():
    options = "--optimizer SGD --optimizer.lr 0.2 --lr_scheduler ExponentialLR --lr_scheduler.gamma 0.5"
    run = fit(".", *ARGS, "--model.net", "MLP", *options.split(), "--trainer.max_epochs", 2)
    resume = "--config", run / "config.yaml", "--ckpt_path", run / "checkpoints/last.ckpt"
    (group,) = last(fit(".", *resume, "--trainer.max_epochs", 3))["optimizer_states"][0]["param_groups"]
    assert "nesterov" in group and group["lr"] == pytest.approx(0.2 / 8)


def test_a_root_with_a_tilde_gets_a_folder_for_each_run_and_a_url_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for root, status in (("~/runs", 0), ("~/runs", 0), ("memory://runs", 2)):
        assert bsbs("fit", *ARGS, *QUICK, "--trainer.default_root_dir", root) == status
    assert len(list(tmp_path.glob("home/runs/*/*/checkpoints/best.ckpt"))) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "home"]


@pytest.mark.parametrize(
    "mistake",
    ["--data.target chrun", "--model.loss CostSensitive", "--output x.csv", "--patience 2 --data.val_size 0"],
)
def test_a_refused_fit_leaves_no_folder(tmp_path, mistake):
    assert bsbs("fit", *ARGS, "--trainer.default_root_dir", "runs/mine", *mistake.split()) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


def test_patience_counts_validations_also_where_they_are_not_after_every_epoch():
    run = fit(".", *ARGS, "--model.net", "MLP", "--model.lr", 0.3, "--data.resampler", "RUS", "--patience", 1)
    assert last(run)["epoch"] < 50


class Terminate(Callback):
    """SIGTERM in the third epoch, the first time only."""

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.current_epoch == 2 and not trainer.ckpt_path:
            signal.raise_signal(signal.SIGTERM)


def test_sigterm_is_a_failure_and_only_the_requeued_job_goes_on(monkeypatch):
    args = *ARGS, "--model.net", "MLP", "--model.lr", 0.3, "--trainer.max_epochs", 6
    whole, args = fit("whole", *args), (*args, "--trainer.callbacks", f"{__name__}.Terminate")
    for name, value in {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job", "SLURM_JOB_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    for name in ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"):
        monkeypatch.setenv(name, "0")
    Path("hpc_ckpt_1.ckpt").write_text("another run's")
    with pytest.raises(SystemExit, match="143"):
        fit(".", *args)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert (fit(".", *args) / "metrics.json").read_text() == (whole / "metrics.json").read_text()
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    with pytest.raises(SystemExit, match="143"):  # it started anew
        fit(".", *args)


class Strict(Logger):
    """Like MLflow's, it allows few signs in a name, and uploads the best checkpoint."""

    name, version = "strict", 0

    def log_metrics(self, metrics, step=None):
        assert all(re.fullmatch(r"[\w/ -]+", name, re.ASCII) for name in metrics)
        Path("names.txt").open("a").writelines(f"{name}\n" for name in metrics)  # noqa: SIM115

    def log_hyperparams(self, *args, **kwargs):
        pass

    def after_save_checkpoint(self, callback):
        Path("uploaded.ckpt").write_bytes(Path(callback.best_model_path).read_bytes())


def test_another_logger_gets_distinct_plain_names_and_the_best_checkpoint():
    table(labels=("<5", ">5")).to_csv("data.csv", index=False)
    run = fit(".", *ARGS, *QUICK, "--data.test_size", 0.2, "--trainer.logger", f"{__name__}.Strict")
    names = set(Path("names.txt").read_text().split())
    assert all(
        sum(name.startswith(kind) for name in names) == 2 for kind in ("val/recall", "test/recall", "bsbs/share")
    )
    assert Path("uploaded.ckpt").read_bytes() == (run / "checkpoints/best.ckpt").read_bytes()
    assert "val/recall/>5" in json.loads((run / "metrics.json").read_text())


def test_weight_averaging_gives_the_scores_that_its_checkpoint_has():
    run = fit(".", *ARGS, *QUICK, "--trainer.callbacks", "EMAWeightAveraging", "--trainer.callbacks.decay", 0.9)
    held = load(run / "checkpoints/best.ckpt").calibrator.held
    brier = np.mean((np.exp(held.log_probs[:, 1]) - held.y) ** 2)
    assert json.loads((run / "metrics.json").read_text())["val/brier"] == pytest.approx(brier, abs=1e-6)
    swa = "--trainer.callbacks", "StochasticWeightAveraging", "--trainer.callbacks.swa_lrs", 0.01
    assert bsbs("fit", *ARGS, *QUICK, *swa) == 2


def test_loading_and_predicting_import_no_lightning(run):
    best = str(run / "checkpoints/best.ckpt")
    script = (
        "import sys; from lightning_bsbs import load; from lightning_bsbs.__main__ import main\n"
        f"print(len(load({best!r}).predict(dict(a=1, b=2, c=3, plan='trial'))))\n"
        f"main(['predict', '--ckpt_path', {best!r}, '--data.path', 'data.csv', '--mix', '0.3'])\n"
        "print([name for name in ('lightning', 'sklearn', 'scipy', 'torchvision') if name in sys.modules])"
    )
    single, wrote, _, imported = finish(start("-c", script)).splitlines()
    assert (single, wrote, imported) == ("1", "Wrote 400 predictions to predictions.csv", "[]")


@pytest.mark.parametrize("heavy", [[], ["--trainer.devices", 1]])
def test_predict_takes_another_aim_with_or_without_a_trainer(run, heavy):
    later = table(2000, seed=1)
    called = predicted(run, later, "--model.aim", "recall:0.95", *heavy).prediction == "leave"
    assert called[later.churn == "leave"].mean() == pytest.approx(0.95, abs=0.04)
    assert bsbs("predict", "--ckpt_path", run / "checkpoints/best.ckpt", *ARGS[:2], "--model.lr", 0.1) == 2


@pytest.mark.plots
def test_validate_leaves_its_own_folder(run):
    assert bsbs("validate", "--ckpt_path", run / "checkpoints/best.ckpt", *ARGS[:2]) == 0
    assert (latest_run(".") / "val_roc.png").is_file()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_screen_and_names_real_options(command, capsys):
    assert bsbs(command, "--help") == 0
    short = capsys.readouterr().out
    with pytest.raises(SystemExit):
        bsbs(command, "--help", "all")
    every = capsys.readouterr().out
    assert len(short.splitlines()) <= 42 and all(name in every for name in re.findall(r"--\w+(?:\.\w+)?", short))

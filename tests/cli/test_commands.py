import json
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lightning_bsbs import ImbalancedClassifier
from tests.kit import QUICK, ROOT, bsbs, fit, latest_run, predicted, same_weights, table


def test_fit_leaves_its_run_folder(run):
    plots = [f"val_{name}.png" for name in ("confusion_matrix", "precision_recall", "roc", "calibration")]
    for name in ("config.yaml", "checkpoints/best.ckpt", "checkpoints/last.ckpt", "hard_rows.csv", *plots):
        assert (run / name).stat().st_size > 0
    scores = json.loads((run / "metrics.json").read_text())
    assert scores["val/roc_auc"] > 0.9 and scores["val/recall/leave"] > 0.5 and min(scores.values()) >= 0
    torch.load(run / "checkpoints/best.ckpt", weights_only=True)


@pytest.mark.plots
def test_tensorboard_shows_the_curves_the_plan_and_the_plots(tmp_path):
    table(200).to_csv("churn.csv", index=False)
    args = "--data.path", "churn.csv", "--data.target", "churn", "--bsbs.k", "0.25", "--bsbs.reenter_after", "0"
    events = EventAccumulator(str(fit(tmp_path, *args, *QUICK)), {"histograms": 0}).Reload()

    def values(tag):
        return [event.value for event in events.Scalars(tag)]

    assert values("bsbs/dropped") == values("bsbs/repeated") and values("bsbs/dropped")[:2] == [0, 40]
    assert values("bsbs/reentered")[:3] == [0, 0, 40]
    assert values("bsbs/share/leave")[0] == pytest.approx(0.15) and values("bsbs/share/leave")[1] > 0.2
    assert len(values("val/f1_macro")) == len(values("train/loss")) == len(events.Histograms("bsbs/row_losses")) == 4
    assert len(events.Tags()["images"]) == 4


def test_fit_says_how_it_read_the_table(tmp_path, capsys):
    frame = table().assign(refund=lambda frame: (frame.churn == "leave") * 10 + frame.a / 100, country="GR")
    frame.loc[:6, "churn"] = None
    frame.to_csv("data.csv", index=False)
    fit(tmp_path, "--data.path", "data.csv", "--data.target", "churn", "--data.resampler", "SMOTE", *QUICK)
    output = capsys.readouterr().out
    assert all(
        any("left out" in line and name in line for line in output.splitlines()) for name in ("customer", "country")
    )
    for said in (
        "'refund' all but gives away",
        "7 rows have no label",
        "SMOTE",
        "->",
        "always majority",
        "bsbs predict",
    ):
        assert said in output


def test_the_hardest_rows_are_the_flipped_ones_by_their_line_with_selection_off(tmp_path):
    frame = table(600).assign(a=lambda frame: frame.a + 3 * (frame.churn == "stay"))
    flipped = [*frame.index[frame.churn == "stay"][:5], *frame.index[frame.churn == "leave"][:5]]
    frame.loc[flipped, "churn"] = frame.churn[flipped].map({"stay": "leave", "leave": "stay"})
    frame = frame.assign(plan=frame.plan.where(frame.index % 3 > 0, "=<i>" + "x" * 300), line=frame.c).drop(columns="c")
    Path("data.csv").write_text("A title\n\n" + frame.to_csv(index=False))
    run = fit(
        tmp_path, "--data.path", "data.csv", "--data.target", "churn", "--bsbs.k", "0", "--model.members", "5", *QUICK
    )
    listed, page = pd.read_csv(run / "hard_rows.csv"), (run / "report.html").read_text()
    own = frame.loc[listed.line - 4]
    assert len(set(own.index) & set(flipped)) >= 9 and len(listed) <= 12 and listed.label.nunique() == 2
    assert listed[["a", "line (column)"]].to_numpy().tolist() == own[["a", "line"]].to_numpy().tolist()
    assert "'=<i>" + "x" * 196 + "…" in set(listed.plan) and "=&lt;i&gt;x" in page and "<i>" not in page


def test_a_resumed_fit_ends_like_an_unbroken_one_and_leaves_the_first_folder_alone(tmp_path):
    table().to_csv("data.csv", index=False)
    args = "--data.path", "data.csv", "--data.target", "churn", "--bsbs.k", "0.2", "--bsbs.noise", "0.2", *QUICK
    whole, cut = fit(tmp_path, *args), fit(tmp_path, *args, "--trainer.max_epochs", "2")
    before = (cut / "checkpoints/last.ckpt").read_bytes()
    resumed = fit(
        tmp_path,
        "--config",
        cut / "config.yaml",
        "--trainer.max_epochs",
        "4",
        "--ckpt_path",
        cut / "checkpoints/last.ckpt",
    )
    assert before == (cut / "checkpoints/last.ckpt").read_bytes()
    for name in ("metrics.json", "hard_rows.csv"):
        assert (resumed / name).read_text() == (whole / name).read_text()
    assert same_weights(
        *(ImbalancedClassifier.load_from_checkpoint(one / "checkpoints/last.ckpt") for one in (whole, resumed))
    )


def test_resuming_a_finished_run_trains_no_further(run, tmp_path):
    again = fit(
        tmp_path,
        "--config",
        run / "config.yaml",
        "--trainer.default_root_dir",
        tmp_path,
        "--ckpt_path",
        run / "checkpoints/last.ckpt",
    )
    assert (again / "metrics.json").read_text() == (run / "metrics.json").read_text()
    assert len({torch.load(one / "checkpoints/last.ckpt")["global_step"] for one in (run, again)}) == 1


def test_separate_validation_and_test_files_are_used_whole(tmp_path, capsys):
    for name, rows in (("train", 300), ("val", 111), ("test", 222)):
        table(rows, seed=rows).to_csv(f"{name}.csv", index=False)
    files = "--data.path", "train.csv", "--data.val_path", "val.csv", "--data.test_path", "test.csv"
    run = fit(tmp_path, *files, "--data.target", "churn", *QUICK)
    output = capsys.readouterr().out
    assert "111 validation rows" in output and "222 test rows" in output
    assert bsbs("test", "--config", run / "config.yaml", "--ckpt_path", run / "checkpoints/best.ckpt") == 0
    first, again = (json.loads((one / "metrics.json").read_text()) for one in (run, latest_run(tmp_path)))
    assert again["test/roc_auc"] == pytest.approx(first["test/roc_auc"])
    table(99, seed=9).to_csv("later.csv", index=False)
    assert (
        bsbs(
            "test",
            "--config",
            run / "config.yaml",
            "--ckpt_path",
            run / "checkpoints/best.ckpt",
            "--data.path",
            "later.csv",
        )
        == 0
    )
    assert "99 test rows" in capsys.readouterr().out


@pytest.mark.parametrize("drop", ["--data.drop a --data.drop=b", "--data.drop a,b", "--data.drop [a] --data.drop b"])
def test_every_column_named_to_be_dropped_is_dropped(tmp_path, drop):
    table(100).to_csv("data.csv", index=False)
    run = fit(
        tmp_path, "--data.path", "data.csv", "--data.target", "churn", "--data.id", "customer", *drop.split(), *QUICK
    )
    assert list(predicted(run, table(5)[["customer", "c", "plan"]])) == ["customer", "prediction", "p_leave", "p_stay"]


def test_columns_in_a_list_are_named_as_typed(tmp_path):
    table(100).rename(columns={"a": "2020", "b": "no"}).to_csv("data.csv", index=False)
    run = fit(tmp_path, "--data.path", "data.csv", "--data.target", "churn", "--data.drop", "[2020, no]", *QUICK)
    assert len(predicted(run, table(5)[["c", "plan"]])) == 5


def test_a_run_that_ends_before_any_validation_still_saves_a_tuned_model(tmp_path):
    table().to_csv("data.csv", index=False)
    run = fit(
        tmp_path,
        "--data.path",
        "data.csv",
        "--data.target",
        "churn",
        "--trainer.max_steps",
        "1",
        "--model.aim",
        "recall:0.95",
        *QUICK,
    )
    later = table(seed=1)
    assert (predicted(run, later).prediction[later.churn == "leave"] == "leave").mean() > 0.75


def test_a_class_path_of_the_users_must_be_named_again(tmp_path, capsys):
    table().to_csv("data.csv", index=False)
    net = "--model.net", '{"class_path": "torch.nn.LazyLinear", "init_args": {"out_features": 2}}'
    run = fit(tmp_path, "--data.path", "data.csv", "--data.target", "churn", *net, "--trainer.max_epochs", "1")
    assert bsbs("predict", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "data.csv") == 2
    assert "Name the network again" in capsys.readouterr().err
    assert len(predicted(run, table(7), *net)) == 7


def test_print_config_gives_a_config_that_runs(tmp_path, capsys):
    with pytest.raises(SystemExit):
        bsbs("fit", "--config", "quickstart", "--model.loss", "Focal", "--model.loss.gamma", "1", "--print_config")
    Path("printed.yaml").write_text(capsys.readouterr().out)
    saved = yaml.safe_load(
        (fit(tmp_path, "--config", "printed.yaml", "--trainer.max_epochs", "1") / "config.yaml").read_text()
    )
    assert saved["model"]["loss"]["init_args"] == {"gamma": 1} and saved["bsbs"]["k"] == 0.2


def test_the_quickstart_learns(tmp_path):
    run = fit(tmp_path, "--config", ROOT / "configs/quickstart.yaml")
    assert json.loads((run / "metrics.json").read_text())["test/balanced_accuracy"] > 0.85


@pytest.mark.parametrize("name", ["ozone", "credit", "mnist"])
def test_the_papers_presets_run_and_say_that_they_are_not_the_default(real_data, tmp_path, capsys, name):
    small = ["--model.net.channels", "[2, 2]"] if name == "mnist" else []
    fit(
        tmp_path,
        "--config",
        ROOT / f"configs/paper/{name}.yaml",
        "--trainer.max_epochs",
        "2",
        "--trainer.limit_train_batches",
        "5",
        *small,
    )
    output = capsys.readouterr().out
    assert "no validation part" in output and "raw argmax" in output


def test_the_adult_preset_reaches_the_papers_roc_auc(real_data, tmp_path):
    run = fit(tmp_path, "--config", ROOT / "configs/paper/adult.yaml")
    assert json.loads((run / "metrics.json").read_text())["test/roc_auc"] >= 0.885


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit", "--data.path"),
        ("fit --data.path none.csv --data.target churn", "none.csv"),
        ("fit --data.path empty.csv --data.target churn", "empty"),
        ("fit --data.path data.csv", "--data.target"),
        ("fit --data.path data.csv --data.target chrun", "Did you mean 'churn'"),
        ("fit --data.path data.csv --data.target a", "continuous"),
        ("fit --data.path one.csv --data.target churn", "only one class"),
        ("fit --data.path data.csv --data.target churn --data.group custmer", "Did you mean 'customer'"),
        ("fit --data.path data.csv --data.target churn --bsbs.k 0.7", "0 to 0.5"),
        ("fit --data.path data.csv --data.target churn --bsbs.rule InfoBach", "Did you mean 'InfoBatch'"),
        ("fit --data.path data.csv --data.target churn --data.resampler SMOT", "'SMOTE'"),
        ("fit --data.path data.csv --data.target churn --model.loss Focl", "Did you mean 'Focal'"),
        ("fit --data.path data.csv --data.target churn --model.ensemble RUSBost", "'RUSBoost'"),
        ("fit --data.path data.csv --data.target churn --model.net resnet18", "must be images"),
        ("fit --data.path data.csv --data.target churn --model.aim recall", "recall:0.9"),
        ("fit --data.path data.csv --data.target churn --model.loss CostSensitive", "--model.costs"),
        ("fit --data.path data.csv --data.targte churn", "targte"),
        ("fit --config quikstart", "Did you mean 'quickstart'"),
        ("fit --data.path data.csv --data.target churn --model.effort fast --ckpt_path CKPT", "other data"),
        ("fti", "Did you mean 'fit'"),
        ("test --data.path data.csv", "--ckpt_path"),
        ("predict --data.path data.csv", "--ckpt_path"),
        ("predict --ckpt_path none.ckpt --data.path data.csv", "no checkpoint file"),
        ("predict --ckpt_path CKPT --data.path narrow.csv", "'plan'"),
        ("predict --ckpt_path CKPT --data.path data.csv --output ./data.csv --overwrite true", "overwrite an input"),
        ("predict --ckpt_path CKPT --data.path data.csv --output one.csv", "exists already"),
        ("predict --ckpt_path CKPT --data.path data.csv --mix 1.5", "--mix"),
        ("test --ckpt_path CKPT --config CONFIG", "trained on"),
        ("fit --config CONFIG --ckpt_path CKPT --model.aim recall:0.9", "another aim"),
        ("predict --ckpt_path CKPT --data.path data.csv --output out.xlsx", ".csv or a .parquet"),
        ("fit --data.path data.csv --data.target churn --data.val_path blank.csv", "validation rows with a label"),
    ],
)
def test_a_mistake_gets_one_message_and_loses_nothing(run, capsys, command, message):
    frame = table(100, seed=3)
    for name, content in (("data", frame), ("one", frame.assign(churn="stay")), ("narrow", frame.drop(columns="plan"))):
        content.to_csv(f"{name}.csv", index=False)
    Path("empty.csv").touch()
    frame.assign(churn=None).to_csv("blank.csv", index=False)
    before = {path: path.read_bytes() for path in Path().glob("*.csv")}
    places = {"CKPT": run / "checkpoints/best.ckpt", "CONFIG": run / "config.yaml"}
    assert bsbs(*(places.get(word, word) for word in command.split())) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("error:") == 1 and len(error) < 700
    assert before == {path: path.read_bytes() for path in Path().glob("*.csv")}


def test_a_threshold_is_not_promised_without_validation_rows(capsys):
    table().to_csv("data.csv", index=False)
    args = "--data.path", "data.csv", "--data.target", "churn", "--data.val_size", 0, "--model.aim", "recall:0.9"
    assert bsbs("fit", *args) == 2 and "to tune for recall:0.9" in capsys.readouterr().err


def test_a_logger_with_one_folder_for_all_runs_overwrites_no_earlier_one(tmp_path):
    table(100).to_csv("data.csv", index=False)
    logger = "--trainer.logger", "{class_path: CSVLogger, init_args: {save_dir: mine, version: same}}"
    for seed in (1, 2):
        args = "--data.path", "data.csv", "--data.target", "churn", "--seed_everything", seed
        assert bsbs("fit", *args, *logger, *QUICK) == 0
    assert len(list(tmp_path.rglob("best.ckpt"))) == 2

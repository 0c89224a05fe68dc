import errno
import os
import pickle
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

from lightning_bsbs import ImbalancedClassifier, UsageError
from lightning_bsbs.cli.run_folder import run_folder
from tests.kit import bsbs, finish, fit, latest_run, same_weights, start, table

ARGS = "--data.path", "data.csv", "--data.target", "churn", "--model.net", "MLP", "--trainer.max_epochs", "4"


class Interrupt(Callback):
    """Ctrl-C in the third epoch, the first time only."""

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if (trainer.current_epoch, batch_idx) == (2, 1) and not trainer.ckpt_path:
            raise KeyboardInterrupt


@pytest.fixture
def whole(tmp_path):
    table().to_csv("data.csv", index=False)
    return fit(tmp_path / "whole", *ARGS)


def same_run(one, other):
    weights = [torch.load(run / "checkpoints/last.ckpt")["state_dict"] for run in (one, other)]
    return same_weights(*weights) and (one / "metrics.json").read_text() == (other / "metrics.json").read_text()


def resumed(run):
    assert bsbs("fit", "--config", run / "config.yaml", "--ckpt_path", run / "checkpoints/last.ckpt") == 0
    return latest_run(run.parents[1])


def test_after_ctrl_c_the_printed_command_continues_the_run(whole, tmp_path, capsys):
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(SystemExit):
        bsbs("fit", *ARGS, "--trainer.callbacks", "tests.cli.test_faults.Interrupt")
    signal.signal(signal.SIGINT, handler)  # Lightning leaves it ignored
    (command,) = (line for line in capsys.readouterr().err.splitlines() if "bsbs fit" in line)
    assert bsbs(*shlex.split(command)[1:]) == 0
    assert same_run(latest_run(tmp_path), whole)


def test_a_kill_in_the_middle_of_a_checkpoint_write_leaves_the_one_before(whole, tmp_path):
    script = (
        "import os, pathlib, sys; from lightning_bsbs.__main__ import main\n"
        "write = pathlib.Path.write_bytes\n"
        "def dying(path, content):\n"
        "    if 'last.ckpt' in path.name and path.with_name('last.ckpt').exists():\n"
        "        write(path, content[:999]); os.kill(os.getpid(), 9)\n"
        "    write(path, content)\n"
        "pathlib.Path.write_bytes = dying; main(sys.argv[1:])"
    )
    finish(start("-c", script, "fit", *ARGS), status=-9)
    assert same_run(resumed(latest_run(tmp_path)), whole)


def test_a_full_disk_gets_a_message_and_the_run_goes_on_once_there_is_room(whole, tmp_path, monkeypatch, capsys):
    write = Path.write_bytes

    def full(path, content):
        if path.with_name("last.ckpt").exists():
            write(path, content[:999])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        assert bsbs("fit", *ARGS) == 1
    assert ".ckpt: No space left on device" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.part.*")) and same_run(resumed(latest_run(tmp_path)), whole)


def test_a_folder_that_cannot_be_written_is_named(whole, monkeypatch, capsys):
    def read_only(path, *args, **kwargs):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    monkeypatch.setattr(os, "mkdir", read_only)  # permissions do not bind root
    assert bsbs("fit", *ARGS, "--trainer.default_root_dir", "locked") == 1
    assert bsbs("predict", "--ckpt_path", whole / "checkpoints/best.ckpt", *ARGS[:2], "--output", "locked/out.csv") == 2
    assert capsys.readouterr().err.count("Read-only file system") == 2


def test_runs_that_start_at_once_get_a_folder_each():
    def claim(_):
        with run_folder(".", "") as folder:
            return folder.name

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(claim, range(40))) == {f"version_{number}" for number in range(40)}


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda good: Path("bad.ckpt").write_bytes(Path("good.ckpt").read_bytes()[:5000]), "cut off"),
        (lambda good: Path("bad.ckpt").write_text("a,b\n1,2\n"), "not a checkpoint"),
        (lambda good: Path("bad.ckpt").write_bytes(pickle.dumps(Trap(), 2)), "not a checkpoint"),
        (lambda good: torch.save(good | {"trap": Trap()}, "bad.ckpt"), "not a checkpoint"),
        (lambda good: torch.save({"state_dict": {"weight": torch.ones(1)}}, "bad.ckpt"), "not a checkpoint of an Imb"),
        (lambda good: good["state_dict"]["_extra_state"].update(format=99), "Upgrade"),
        (
            lambda good: good["state_dict"]["_extra_state"]["architecture"].update(
                network={"class_path": "os.mkdir", "init_args": {"path": "sprung"}}
            ),
            "not a built-in network",
        ),
    ],
)
def test_a_damaged_or_foreign_checkpoint_is_refused_and_runs_no_code(whole, capsys, damage, message):
    good = torch.load(whole / "checkpoints/best.ckpt")
    torch.save(good, "good.ckpt")
    damage(good)
    if not Path("bad.ckpt").exists():
        torch.save(good, "bad.ckpt")
    assert bsbs("predict", "--ckpt_path", "bad.ckpt", *ARGS[:2]) == 2 and message in capsys.readouterr().err
    with suppress(UsageError):
        ImbalancedClassifier.load_from_checkpoint("bad.ckpt")
    assert not Path("sprung").exists()


def test_help_imports_nothing_heavy():
    script = "import sys; from lightning_bsbs.__main__ import main; main(['--help']); print('numpy' in sys.modules)"
    output = finish(start("-c", script))
    assert "bsbs compare" in output and output.endswith("False\n")


def test_an_ordinary_run_prints_no_warning():
    table().to_csv("data.csv", index=False)
    script = (
        "from lightning_bsbs.__main__ import main\n"
        "main('fit --data.path data.csv --data.target churn --model.effort fast'.split())\n"
        "for command in ('validate', 'predict'):\n"
        "    main(f'{command} --data.path data.csv --ckpt_path lightning_logs/version_0/checkpoints/best.ckpt'.split())"
    )
    output = finish(start("-c", script))
    assert "Wrote 400 predictions" in output and not any(
        word in output for word in (".py:", "Warning", "Tip", "leaked")
    )


def test_class_paths_among_a_checkpoints_hyperparameters_are_never_called(whole):
    trap = {"net": {"class_path": "os.mkdir", "init_args": {"path": "sprung"}}}
    torch.save(torch.load(whole / "checkpoints/best.ckpt") | {"hyper_parameters": trap}, "odd.ckpt")
    assert bsbs("validate", "--ckpt_path", "odd.ckpt", *ARGS[:2]) == 0 and not Path("sprung").exists()

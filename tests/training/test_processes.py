import contextlib
import json
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import torch

from lightning_bsbs import predict
from tests import two_processes as script
from tests.kit import ROOT, finish, free_port, latest_run, start, table

pytestmark = pytest.mark.xdist_group("processes")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """What two torchrun nodes on loopback saw, their folder, and the rows of the one process that began a run."""
    folder = tmp_path_factory.mktemp("job")
    with contextlib.chdir(folder):
        alone = script.own_loader(script.every_step("one"))
        meeting = "--nnodes=2", "--nproc-per-node=1", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
        nodes = [
            start(
                "-m",
                "torch.distributed.run",
                *meeting,
                f"--node-rank={rank}",
                script.__file__,
                env={"GLOO_SOCKET_IFNAME": "lo"},
            )
            for rank in (0, 1)
        ]
        for node in nodes:
            finish(node)
    return [torch.load(folder / f"seen{rank}.pt") for rank in (0, 1)], folder, alone


def in_order(seen, name, epoch):
    return [row for pair in zip(*(own[name][epoch] for own in seen), strict=True) for row in pair]


def test_each_planned_row_is_trained_once_across_the_processes(job):
    first, second = (in_order(job[0], "own loader", epoch)[:51] for epoch in (0, 1))
    assert sorted(first) == list(range(51))
    assert Counter(second) == Counter([*range(10, 51), *range(41, 51)])


@pytest.mark.parametrize("name", script.SET_UPS)
def test_two_processes_give_the_model_and_metrics_of_one_with_twice_the_batch(job, name):
    probabilities, metrics = script.set_up(name, 16)
    for own in job[0]:
        assert own[name][0] == pytest.approx(probabilities, abs=1e-5)
        assert own[name][1] == pytest.approx(metrics, abs=1e-5)


def test_lightnings_padding_of_a_users_loader_stays_out_of_the_metrics(job):
    assert job[0][0]["plain loaders"] == pytest.approx(script.plain_loaders(), abs=1e-6)
    assert job[0][0]["one test row"] == pytest.approx(script.one_test_row(), abs=1e-6)


def test_two_processes_resume_bit_for_bit_from_every_step(job):
    assert [own["resumed"] for own in job[0]] == [[True] * 15] * 2


def test_another_number_of_processes_loses_and_repeats_no_row(job):
    seen, folder, alone = job
    assert in_order(seen, "from one", 0)[:15] == alone[0][36:] and in_order(seen, "from one", 1)[:51] == alone[1]
    from_two = script.own_loader(ckpt_path=folder / "two/step=3.ckpt")
    assert from_two == {0: in_order(seen, "own loader", 0)[24:51], 1: in_order(seen, "own loader", 1)[:51]}


def test_the_processes_take_turns_with_the_batches_of_a_batch_sampler(job):
    (first, losses), (second, others) = (own["bucketed"] for own in job[0])
    alone, _ = script.bucketed()
    for epoch, batches in alone.items():
        idle = batches[-1:] if len(batches) % 2 else []
        assert first[epoch] == batches[::2] and second[epoch] == batches[1::2] + idle
    assert any(len(batches) % 2 for batches in alone.values()) and losses == others == list(range(51))
    assert script.bucketed(ckpt_path=job[1] / "two bucketed/step=3.ckpt")[0] == {0: alone[0][6:], 1: alone[1]}
    assert all(set(own["bucketed and resumed"]) == {True} for own in job[0])


def test_the_command_line_fits_on_two_devices_and_predicts_one_whole_file(tmp_path):
    table(301).to_csv("data.csv", index=False)
    two = "--trainer.accelerator", "cpu", "--trainer.devices", "2", "--data.path", "data.csv"
    options = (
        "--data.target",
        "churn",
        "--model.effort",
        "fast",
        "--trainer.max_epochs",
        "10",
        "--data.batch_size",
        "16",
    )
    output = finish(start(ROOT / "train.py", "fit", *two, *options))
    run = latest_run(tmp_path)
    assert run.name == "version_0" and output.count("always majority") == 1
    assert json.loads((run / "metrics.json").read_text())["val/roc_auc"] > 0.85
    finish(start("-m", "lightning_bsbs", "predict", *two, "--ckpt_path", run / "checkpoints/best.ckpt"))
    pd.testing.assert_frame_equal(
        pd.read_csv("predictions.csv"), predict(run / "checkpoints/best.ckpt", "data.csv"), atol=1e-5
    )


def test_the_job_ends_with_an_error_when_one_process_dies():
    Path("dying.py").write_text(
        "import os, lightning\n"
        "class Dying(lightning.Callback):\n"
        "    def on_train_epoch_start(self, trainer, module):\n"
        "        if trainer.current_epoch == 1 and trainer.global_rank == 1:\n"
        "            os._exit(9)\n"
    )
    two = "--trainer.accelerator", "cpu", "--trainer.devices", "2", "--trainer.callbacks", "dying.Dying"
    process = start("-m", "lightning_bsbs", "fit", "--config", "quickstart", *two)
    finish(process, status=None)
    assert process.returncode != 0
    assert torch.load("lightning_logs/version_0/checkpoints/last.ckpt")["epoch"] == 0

import warnings
from itertools import cycle
from types import SimpleNamespace

import pytest
import torch

from lightning_bsbs.cli import check
from tests.kit import bsbs


@pytest.fixture
def checks():
    return check.Checks("cpu", 500)


def tamper(checks, change):
    """Each fit trains on the CPU, with what `change` makes of its options."""
    fit = checks._fit
    checks._fit = lambda *args, **options: fit(*args, **change(options) | {"accelerator": "cpu"})


def verdicts(capsys):
    return [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]]


def test_the_cpu_passes_what_applies_to_it_and_skips_the_rest(capsys, monkeypatch):
    monkeypatch.setattr(check, "_seconds", lambda job, *args: (job(*args), 1)[1])
    assert bsbs("check", "--device", "cpu", "--rows", "600") == 0
    assert verdicts(capsys) == ["skipped", "ok", "ok", "skipped", "ok"]


@pytest.mark.parametrize("seconds", [(1, 3, 3), (1, 1, 13)])
def test_a_slow_model_or_slow_members_fail_the_command(seconds, capsys, monkeypatch):
    turns = cycle(seconds)
    monkeypatch.setattr(check, "_seconds", lambda *_: next(turns))
    for part in ("mixed_precision", "resume"):
        monkeypatch.setattr(check.Checks, part, lambda _: (True, ""))
    assert bsbs("check", "--device", "cpu") == 1 and verdicts(capsys)[-1] == "FAILED"


@pytest.mark.parametrize("epochs", [1, 2])
def test_parity_fails_if_the_device_trains_otherwise(checks, epochs):
    checks.device = "cuda"
    tamper(checks, lambda options: options | {"max_epochs": epochs if options["accelerator"] == "cuda" else 1})
    assert checks.parity_with_the_cpu()[0] == (epochs == 1)


@pytest.mark.parametrize("areas", [(0.95, 0.9), (0.5, 0.5), (0.95, float("nan"))])
def test_mixed_precision_fails_if_a_precision_learns_less_or_none_learns(checks, areas):
    trainers = (SimpleNamespace(callback_metrics={"val/roc_auc": area}) for area in areas)
    checks._fit = lambda *_, **__: (None, next(trainers))
    assert not checks.mixed_precision()[0]


@pytest.mark.parametrize(("fault", "found"), [({"resume": None}, "did not go on"), ({"max_epochs": 2}, "not the same")])
def test_resume_fails_if_the_run_starts_again_or_ends_elsewhere(checks, fault, found):
    tamper(checks, lambda options: options | fault if "resume" in options else options)
    passed, words = checks.resume()
    assert not passed and found in words


@pytest.mark.parametrize("waits", [False, True])
def test_steps_that_wait_for_the_device_fail(checks, waits, monkeypatch):
    def watch(mode):
        if waits and mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", watch)
    checks.device = "cuda"
    tamper(checks, lambda options: options | {"max_epochs": 1})
    assert checks.no_synchronisation()[0] != waits

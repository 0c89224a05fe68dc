"""What runs on the stand-in accelerator. To run some alone: `pytest tests/standin/cases.py -k NAME`."""

import json
import linecache
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback, seed_everything
from scipy import sparse
from torch.utils.data import TensorDataset

from lightning_bsbs import BSBSCallback, ImbalancedClassifier, ImbalancedDataModule, load, specs
from lightning_bsbs.ensembles import Ensemble
from lightning_bsbs.losses import Loss
from lightning_bsbs.selection import Rule
from tests.encoders import messages, pictures
from tests.kit import bsbs, fit, same_weights, skewed, table, trainer
from tests.standin.device import DEVICE, TRAINER, operations

ON_DEVICE = [part for name, value in TRAINER.items() for part in (f"--trainer.{name}", value)]
SMALL = "--model.net TableNet --model.net.hidden [4] --model.members 5"


class Stop(Callback):
    """Breaks off a run after the first epoch of this stage, and leaves `stopped.ckpt`. Fine-tuning is stage 2."""

    def __init__(self, stage: int = 1):
        self.stages_left = stage

    def on_train_epoch_end(self, trainer, module):
        trainer.save_checkpoint("stopped.ckpt")

    def on_train_epoch_start(self, trainer, module):
        self.stages_left -= trainer.current_epoch == 1
        if not self.stages_left:
            raise InterruptedError


def probabilities(frame):
    return frame.filter(regex="^p_").to_numpy()


def weights(checkpoint):
    return torch.load(checkpoint)["state_dict"]


def assert_it_exports(checkpoint):
    """The command writes the file only if onnxruntime gives the probabilities that `predict` does."""
    assert bsbs("export", "--ckpt_path", checkpoint) == 0 and Path("model.onnx").is_file()


# The device itself


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x.numpy(), "can't convert"),
        (np.asarray, "can't convert"),
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: x.sum() * torch.ones(3), "same device"),
        (lambda x: torch.cat([x, torch.ones(3)]), "same device"),
        (lambda x: torch.ones(3)[x.long()], "same device"),
        (lambda x: x.gather(0, torch.tensor([0])), "same device"),
        (lambda x: torch.nn.Linear(3, 1)(x), "same device"),
        (lambda x: x.normal_(generator=torch.Generator()), "generator"),
    ],
)
def test_the_device_refuses_what_cuda_does(mistake, message):
    with pytest.raises((TypeError, RuntimeError), match=message):
        mistake(torch.ones(3, device=DEVICE))


def test_the_device_takes_scalars_and_indices_from_the_cpu_and_has_its_own_random_stream():
    x = torch.arange(3, device=DEVICE)
    assert (x * torch.tensor(2))[torch.tensor([2, 1])].cpu().numpy().tolist() == [4, 2]
    torch.manual_seed(0)
    on_device, on_cpu = torch.rand(3, device=DEVICE), torch.rand(3)
    assert on_device.device == DEVICE and on_device.tolist() == on_cpu.tolist() != torch.rand_like(on_device).tolist()


# Each kind of input


def table_input():
    frame = table(500, shares=(0.7, 0.3)).assign(town=[f"t{row % 70}" for row in range(500)])
    frame.to_csv("data.csv", index=False)
    return f"data.csv --data.target churn {SMALL} --model.net.crosses 2 --data.resampler SMOTE --bsbs.noise 0.1"


def text_input():
    messages(60).assign(size=np.arange(60) % 7).to_csv("data.csv", index=False)
    return f"data.csv --data.target label {SMALL}"


def photo_input():
    return f"{pictures('photos', [('blue', 20), ('red', 10)])} --data.image_size 56 {SMALL}"


def pixel_input():
    folder = pictures("photos", [("blue", 20), ("red", 10)])
    return f"{folder} --data.image_size 16 --model.net SmallCNN --model.net.width 2 --model.members 2 --bsbs.k 0.2"


@pytest.mark.parametrize(
    ("make", "tuned"),
    [
        pytest.param(table_input, False, id="table"),
        pytest.param(pixel_input, False, id="pixels"),
        pytest.param(photo_input, False, id="photos"),
        pytest.param(text_input, False, id="text"),
        pytest.param(text_input, True, id="tuned text"),
        pytest.param(photo_input, True, id="tuned photos"),
    ],
)
def test_files_fit_resume_predict_and_export(make, tuned, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)  # the CPU's encoders are the oracle
    monkeypatch.setenv("BSBS_CACHE", "")  # so that each device encodes for itself
    path, *options = make().split()
    args = "--data.path", path, *options, *ON_DEVICE, "--trainer.max_epochs", 2, *["--model.effort", "best"] * tuned
    operations.clear()
    whole = fit(tmp_path, *args) / "checkpoints/last.ckpt"
    assert operations["_fused_adamw_"] and ("Fine-tuning" in capsys.readouterr().out) == tuned

    stop = json.dumps([{"class_path": f"{__name__}.Stop", "init_args": {"stage": 1 + tuned}}])
    assert bsbs("fit", *args, "--trainer.callbacks", stop, "--trainer.enable_progress_bar", "false") == 1
    resumed = fit(tmp_path, *args, "--ckpt_path", "stopped.ckpt")
    assert same_weights(weights(whole), weights(resumed / "checkpoints/last.ckpt"))

    operations.clear()
    new = "--data.path", path, "--reasons", int(make is not pixel_input)
    assert bsbs("predict", "--ckpt_path", whole, *new, *ON_DEVICE) == 0 and operations
    on_cpu = load(whole).predict(path)
    np.testing.assert_allclose(probabilities(pd.read_csv("predictions.csv")), probabilities(on_cpu), atol=1e-3)
    assert_it_exports(whole)


def fitted(data, model=None, selection=None, callbacks=(), resume=None, **options):
    """A module after a fit under a plain Trainer, and that Trainer."""
    seed_everything(0, verbose=False)
    model = ImbalancedClassifier(**model or {})
    own = trainer(BSBSCallback(**selection or {}), *callbacks, max_epochs=2, **options)
    own.fit(model, datamodule=data(), ckpt_path=resume)
    return model, own


def assert_it_resumes_and_predicts(data, new, model=None, selection=None):
    """Returns the probabilities for `new`. The model stays in `whole.ckpt`."""
    operations.clear()
    whole, own = fitted(data, model, selection, **TRAINER)
    own.save_checkpoint("whole.ckpt")
    assert operations["_fused_adamw_"]

    with pytest.raises(InterruptedError):
        fitted(data, model, selection, [Stop()], **TRAINER)
    assert same_weights(whole, fitted(data, model, selection, resume="stopped.ckpt", **TRAINER)[0])

    operations.clear()
    on_device = probabilities(whole.to(DEVICE).predictor.predict(new))
    assert operations
    np.testing.assert_allclose(on_device, probabilities(load("whole.ckpt").predict(new)), atol=1e-5)
    return on_device


X, Y = skewed(80, (0.75, 0.25))
WIDE = sparse.hstack([X, sparse.random(80, 1100, 0.01, rng=0)], "csr")
DATASET = TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))


def arrays(x=X):
    return ImbalancedDataModule.from_arrays(x, Y, verbose=False)


@pytest.mark.parametrize(
    ("data", "new", "exports"),
    [
        pytest.param(arrays, X, True, id="array"),
        pytest.param(lambda: arrays(WIDE), WIDE, False, id="sparse"),
        pytest.param(lambda: ImbalancedDataModule.from_datasets(DATASET, verbose=False), DATASET, False, id="dataset"),
    ],
)
def test_data_in_memory_fits_resumes_predicts_and_exports(data, new, exports):
    assert_it_resumes_and_predicts(data, new, {"members": 5})
    if exports:
        assert_it_exports("whole.ckpt")


# Each rule, loss and ensemble

PLAIN = {"net": {"class_path": "MLP", "init_args": {"hidden": [4], "dropout": 0.0}}, "lr": 0.01}
"""It draws nothing at random, so the device has to give the numbers that the CPU does."""


def ensemble(name):
    short = {"size": 2} if specs.names(Ensemble)[name].size else {"rounds": 2, "epochs": 1}
    return {"ensemble": {"class_path": name, "init_args": short}}


REMEDIES = {
    **{name: ({"members": 2}, {"rule": name}) for name in specs.names(Rule)},
    **{name: ({"loss": name, "costs": [[0, 1], [3, 0]]}, {}) for name in specs.names(Loss)},
    **{name: (ensemble(name), {}) for name in specs.names(Ensemble)},
}


@pytest.mark.parametrize("name", REMEDIES)
def test_a_remedy_fits_resumes_and_predicts_as_on_the_cpu(name):
    model, selection = PLAIN | REMEDIES[name][0], REMEDIES[name][1]
    on_cpu = fitted(arrays, model, selection, accelerator="cpu")[0].predictor.predict(X)
    np.testing.assert_allclose(
        assert_it_resumes_and_predicts(arrays, X, model, selection), probabilities(on_cpu), atol=1e-4
    )
    if name in ("Bagging", "Boosting"):  # a rule or a loss leaves no trace in the graph, nor does a resampler
        assert_it_exports("whole.ckpt")


# What the device is for


def test_a_fit_fails_on_the_device_alone_once_any_of_its_copies_to_the_cpu_is_removed(monkeypatch):
    """Each line of the package that a fit takes through `.cpu().numpy()` loses its `.cpu()` in turn."""
    cpu, lines, removed = torch.Tensor.cpu, set(), None

    def unless_removed(tensor):
        caller = sys._getframe(1)
        line = caller.f_code.co_filename, caller.f_lineno
        if caller.f_globals["__name__"].startswith("lightning_bsbs.") and tensor.device == DEVICE:
            lines.update([line] if ".cpu().numpy()" in linecache.getline(*line) else [])
        return tensor if line == removed else cpu(tensor)

    monkeypatch.setattr(torch.Tensor, "cpu", unless_removed)
    fitted(arrays, PLAIN, {"k": 0.2}, **TRAINER)
    assert lines
    for removed in sorted(lines):
        fitted(arrays, PLAIN, {"k": 0.2}, accelerator="cpu")
        with pytest.raises(TypeError, match="can't convert") as failure:
            fitted(arrays, PLAIN, {"k": 0.2}, **TRAINER)
        assert removed in [(str(entry.path), entry.lineno + 1) for entry in failure.traceback]

"""Which device an encoder is sent to on a machine with a GPU. The work itself is then done on the CPU."""

import pickle

import pytest
import torch

from lightning_bsbs import BSBSClassifier, estimator, load
from lightning_bsbs.columns.embedding import Embedding
from lightning_bsbs.pretrained import backbone
from lightning_bsbs.read.options import DataOptions
from tests.encoders import messages, pictures
from tests.kit import bsbs, fit, predicted, table


class WithGpu:
    """torch, as the choice of a device sees it."""

    cuda = type("cuda", (), {"is_available": staticmethod(lambda: True)})

    def __getattr__(self, name):
        return getattr(torch, name)


@pytest.fixture
def devices(monkeypatch):
    asked, encode = [], Embedding.encode

    def on_cpu(vector, column, options):
        asked.append(options.device.type)
        return encode(vector, column, DataOptions(cache=False, verbose=False))

    monkeypatch.setattr(backbone, "torch", WithGpu())
    monkeypatch.setattr(Embedding, "encode", on_cpu)
    return asked


def test_load_and_the_command_line_use_the_gpu_unless_told_not_to(tmp_path, devices):
    messages(60).to_csv("texts.csv", index=False)
    run = fit(tmp_path, "--data.path", "texts.csv", "--data.target", "label", "--trainer.max_epochs", 1)
    devices.clear()
    predicted(run, messages(5))
    load(run / "checkpoints/best.ckpt").predict(messages(5))
    load(run / "checkpoints/best.ckpt", accelerator="cpu").predict(messages(5))
    assert devices == ["cuda", "cuda", "cpu"]


def test_an_export_is_checked_on_the_cpu(tmp_path, devices):
    run = fit(tmp_path, "--data.path", pictures("photos"), "--trainer.max_epochs", 1, "--model.effort", "fast")
    devices.clear()
    assert bsbs("export", "--ckpt_path", run / "checkpoints/best.ckpt", "--output", "model.onnx") == 0
    assert devices == ["cpu"]


@pytest.mark.parametrize(
    ("options", "column", "trains", "encodes"),
    [
        ({}, "message", "cuda", ["cuda"]),
        ({"accelerator": "cpu"}, "message", "cpu", ["cpu"]),
        ({"encoder": "none"}, "message", "cpu", []),
        ({}, "plan", "cpu", []),
    ],
)
def test_the_estimator_takes_the_gpu_for_an_encoder(monkeypatch, devices, options, column, trains, encodes):
    asked, train = [], estimator.fit

    def on_cpu(*args, accelerator, **more):
        asked.append(accelerator)
        train(*args, accelerator="cpu", **more)

    monkeypatch.setattr(estimator, "fit", on_cpu)
    frame = messages(60).assign(plan=table(60).plan)
    model = BSBSClassifier(max_epochs=1, **options).fit(frame[[column]], frame.label)
    devices.clear()
    pickle.loads(pickle.dumps(model)).predict(frame[[column]])
    assert asked == [trains] and devices == encodes

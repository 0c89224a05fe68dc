"""The file is run by plain onnxruntime, on rows that the export's own check has not seen."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

from lightning_bsbs import load
from tests.encoders import pictures
from tests.kit import QUICK, ROOT, bsbs, fit, table

pytestmark = pytest.mark.xdist_group("export")
SHOPS = ["Köln Süd", "iPhone Store", "007", "NA", *(f"shop {number}" for number in range(90))]


def orders(rows, seed):
    """The class depends on an integer code, so that the network counts classes by it."""
    rng = np.random.default_rng(seed)
    frame = table(rows, seed).assign(shop=rng.choice(SHOPS, rows), member=rng.random(rows) < 0.5)
    frame["code"] = rng.integers(40, size=rows) * 1000 + 7
    frame["serial"] = rng.choice(np.r_[0:15, 10**12 : 10**12 + 15], rows)
    frame["placed"] = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(10**8, size=rows), "s")
    frame["waited"] = pd.to_timedelta(rng.integers(9000, size=rows), "s")
    frame["churn"] = frame.churn.mask(frame.code % 7 == 3, "leave")
    return frame.assign(a=frame.a.mask(rng.random(rows) < 0.1), plan=frame.plan.mask(rng.random(rows) < 0.1))


def exported(run, *args):
    assert bsbs("export", "--ckpt_path", run / "checkpoints/best.ckpt", *args) == 0
    return onnxruntime.InferenceSession("model.onnx")


def feed(session, frame):
    def column(cells, kind):
        if kind == "tensor(string)":
            return cells.fillna("").map(str).to_numpy(object)
        cells = cells - pd.Timestamp(0) if cells.dtype.kind == "M" else cells
        return (cells.dt.total_seconds() if cells.dtype.kind == "m" else cells).to_numpy(float)

    return {own.name: column(frame[own.name], own.type) for own in session.get_inputs()}


def assert_same(session, inputs, ours, atol=1e-5):
    predictions, probabilities = session.run(["prediction", "probabilities"], inputs)
    np.testing.assert_allclose(probabilities, ours.filter(like="p_"), atol=atol)
    assert predictions.tolist() == ours.prediction.astype(str).tolist()
    nothing = session.run(None, {name: values[:0] for name, values in inputs.items()})
    assert [own.shape for own in nothing] == [(0,), (0, probabilities.shape[1])]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("run")
    orders(1500, 0).to_parquet(root / "orders.parquet")
    return fit(root, "--data.path", root / "orders.parquet", "--data.target", "churn", "--trainer.max_epochs", 3)


@pytest.mark.filterwarnings("ignore:Line|Column")
def test_a_table_of_every_kind_of_column_under_another_aim_and_mix(run, capsys):
    session, model = exported(run, "--model.aim", "recall:0.8", "--mix", 0.1), load(run / "checkpoints/best.ckpt")
    assert model.net.live.target_encoder.has_counts and model.fitted.encoder.columns[8].codes
    frame = orders(300, 1)
    assert [(own.name, own.shape) for own in session.get_inputs()] == [
        (name, ["rows"]) for name in frame.columns.drop(["customer", "churn"])
    ]
    frame.loc[:5, "shop"] = ["KÖLN SÜD", "iphone store", " shop 3", "Atlantis", "7", None]
    frame.loc[10:14, "shop"] = ["  shop   3  ", "shop\t3\r\n", "\xa0Köln \u2003Süd", "   ", "shop 3 3"]
    frame.loc[:2, "b"] = [1e12, np.inf, np.nan]
    ours = model.aiming("recall:0.8", None).predict(frame, mix=0.1)
    assert_same(session, feed(session, frame), ours)
    assert_same(session, feed(session, frame[7:8]), ours[7:8])
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["leave", "stay"]
    assert str(ROOT).encode() not in Path("model.onnx").read_bytes()
    least = json.loads(session.get_modelmeta().custom_metadata_map["onnxruntime"])
    for text in (capsys.readouterr().out, (ROOT / "docs/deploy.md").read_text()):
        assert f"onnxruntime {least} or later" in text
    assert "Cos" not in {node.op_type for node in onnx.load("model.onnx").graph.node}  # of doubles, it needs 1.30


def test_a_boosted_ensemble_on_one_hot_columns_with_three_classes_and_costs(tmp_path):
    frames = [table(300, seed, labels=(1, 2, 3), shares=(0.7, 0.2, 0.1)) for seed in (0, 1)]
    frames[0].to_csv("data.csv", index=False)
    remedy = "--model.ensemble", "RUSBoost", "--model.ensemble.rounds", 2, "--model.costs", "{3: {1: 9}}"
    run = fit(tmp_path, "--data.path", "data.csv", "--data.target", "churn", *QUICK, *remedy)
    (run / "checkpoints/last.ckpt").replace(run / "checkpoints/best.ckpt")
    session, model = exported(run), load(run / "checkpoints/best.ckpt")
    assert model.net.count() > 0
    assert_same(session, feed(session, frames[1]), model.predict(frames[1]))


def test_a_network_that_reads_pixels_takes_their_bytes(tmp_path):
    options = "--model.encoder", "none", "--data.image_size", 16
    run = fit(tmp_path, "--data.path", pictures("photos"), "--trainer.max_epochs", 2, *options)
    session, files = exported(run), sorted(pictures("new", (("blue", 2), ("red", 2)), seed=1).rglob("*.png"))
    height, width = session.get_inputs()[0].shape[1:3]
    for file in files:
        Image.open(file).resize((width, height)).save(file)
    inputs = {"image": np.stack([np.asarray(Image.open(file)) for file in files])}
    assert_same(session, inputs, load(run / "checkpoints/best.ckpt").predict("new"))


def test_an_array_is_served_unless_the_file_differs_from_predict(tmp_path, monkeypatch, capsys):
    run = fit(tmp_path, "--data.dataset", "digits", *QUICK)
    x = np.random.default_rng(0).integers(16, size=(5, 64)).astype(float)
    assert_same(exported(run), {"x": x}, load(run / "checkpoints/best.ckpt").predict(x))
    Path("model.onnx").unlink()
    monkeypatch.setattr("lightning_bsbs.columns.kinds.array.Array.as_cells", lambda self, values, folder: values[::-1])
    assert bsbs("export", "--ckpt_path", run / "checkpoints/best.ckpt") == 2
    assert "probabilities differ" in capsys.readouterr().err and not list(Path().glob("*.onnx"))


def test_what_cannot_be_exported_is_refused_by_name(run, tmp_path, monkeypatch, capsys):
    def refusal(run, *args):
        assert bsbs("export", "--ckpt_path", run / "checkpoints/best.ckpt", *args) == 2
        return capsys.readouterr().err

    options = "--data.transform", "Grayscale", "--trainer.max_epochs", 1
    assert "--data.transform" in refusal(fit(tmp_path, "--data.path", pictures("photos"), *options))
    assert "ranks a whole file" in refusal(run, "--model.aim", "top:10")
    Path("model.onnx").write_text("mine")
    assert "exists already" in refusal(run) and Path("model.onnx").read_text() == "mine"
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "lightning-bsbs[export]" in refusal(run)


def test_a_loaded_model_serves_many_threads_at_once(run):
    model, frame = load(run / "checkpoints/best.ckpt"), orders(60, 2)
    with ThreadPoolExecutor(8) as pool:
        rows = list(pool.map(model.predict, frame.to_dict("records")))
    pd.testing.assert_frame_equal(pd.concat(rows, ignore_index=True), model.predict(frame), atol=1e-5)

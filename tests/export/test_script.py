"""`model.py` is run in a process that can import nothing heavy, on rows that the export's own check has not seen."""

import ast
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lightning_bsbs import load
from lightning_bsbs.columns.kinds.inspection import Inspection
from lightning_bsbs.columns.kinds.photo import Photo
from lightning_bsbs.columns.kinds.sentences import Sentences
from lightning_bsbs.columns.kinds.text import Text
from lightning_bsbs.export.script import script_for
from lightning_bsbs.nets.tuned import Tuned
from lightning_bsbs.training.best import BestEpoch
from tests.encoders import messages, pictures, sentence_model
from tests.kit import bsbs, fit

ODD_TEXTS = [
    "",
    None,
    "N/A",
    "refund",
    "мой заказ сломан",
    "退款 👍🏽",
    "a\0b  C\n",
    12.0,
    "my order " * 20_000 + "broken",
]
PROGRAM = """
import json, sys
sys.modules.update(dict.fromkeys(["lightning_bsbs", "pandas", "scipy", "sklearn", "torch", "transformers"]))
import model
records = json.load(open("records.json"))
assert model.predict([]) == []
json.dump(model.predict(records) + model.predict(records[-1:]), open("answers.json", "w"))
"""


def assert_served_alike(run, frame, atol=0.01):
    best = run / "checkpoints/best.ckpt"
    assert bsbs("export", "--ckpt_path", best) == 0
    frame.to_json("records.json", orient="records")
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
    theirs, model = pd.DataFrame(json.loads(Path("answers.json").read_text())), load(best)
    ours = model.predict(frame, **({"image": "file"} if "file" in frame else {})).drop(columns="file", errors="ignore")
    ours = pd.concat([ours, ours[-1:]], ignore_index=True)[theirs.columns]
    assert np.ptp(ours.iloc[:, 1]) > 0.1
    pd.testing.assert_frame_equal(theirs, ours.astype({"prediction": str}), atol=atol, check_dtype=False)
    return model


def odd_photos():
    files = sorted(pictures("new", (("blue", 4), ("red", 4)), seed=1).rglob("*.png"))
    for file, size in zip(files, [(600, 90), (50, 900), (1500, 1000), (9, 7)] * 2, strict=True):
        Image.open(file).resize(size).save(file)
    image, turned = Image.open(files[-2]), Image.Exif()
    turned[0x0112] = 6
    image.save("turned.jpg", exif=turned)
    image.convert("L").save("grey.png")
    image.convert("RGBA").rotate(30).save("clear.png")
    Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257).save("deep.tif")
    return pd.DataFrame({"file": [*map(str, files), "turned.jpg", "grey.png", "clear.png", "deep.tif"]})


@pytest.mark.parametrize("kind", ["n-grams", "default", "with a prompt"])
def test_texts(tmp_path, encoder, kind):
    messages().assign(title=messages(seed=2).message).to_csv("data.csv", index=False)
    settings = {"prompts": {"classification": "good: "}, "pools_prompt": False, "dense": True}
    own = sentence_model("own", encoder("text"), "max", **settings) if kind == "with a prompt" else "none"
    options = () if kind == "default" else ("--model.encoder", own)
    run = fit(tmp_path, "--data.path", "data.csv", "--data.target", "label", "--trainer.max_epochs", 5, *options)
    texts = [*ODD_TEXTS, *messages(300, seed=1).message]
    assert_served_alike(run, pd.DataFrame({"message": texts, "title": texts[::-1]}, dtype=object))


@pytest.mark.parametrize("kind", [Photo, Inspection, None])
def test_photos_of_any_shape(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("lightning_bsbs.columns.kinds.inspection.ALIKE", 0 if kind is Inspection else 2)
    options = () if kind else ("--model.encoder", "none", "--data.image_size", 16)
    run = fit(tmp_path, "--data.path", pictures("photos"), "--trainer.max_epochs", 5 if kind else 20, *options)
    assert list(map(type, assert_served_alike(run, odd_photos()).fitted.encoder.embeddings)) == [kind] * bool(kind)


def test_a_fine_tuned_model_of_photos_text_and_other_columns(tmp_path, monkeypatch):
    def rows(photos):
        frame, numbers = messages(len(photos)).assign(file=photos), np.arange(len(photos))
        frame = frame.assign(amount=numbers**0.5, shop=np.array(["A", "B", None])[numbers % 3])
        return frame.assign(tags=[["x", "y", "z"][: row % 4] for row in numbers])

    start_from = BestEpoch.start_from
    monkeypatch.setattr(BestEpoch, "start_from", lambda best, loss: start_from(best, 9.0))
    rows(list(map(str, sorted(pictures("photos").rglob("*.png"))))).to_parquet("data.parquet")
    data = "--data.path", "data.parquet", "--data.target", "label", "--data.image", "file"
    run = fit(tmp_path, *data, "--model.effort", "best", "--data.image_size", 84, "--trainer.max_epochs", 10)
    assert isinstance(assert_served_alike(run, rows(odd_photos().file).drop(columns="label")).network, Tuned)
    predict, record = runpy.run_path("model.py")["predict"], rows(["grey.png"]).iloc[0].to_dict()
    assert predict([{name.upper(): cell for name, cell in record.items()}]) == predict([record])
    with pytest.raises(ValueError, match="lacks 'shop'"):
        predict([record, {name: cell for name, cell in record.items() if name != "shop"}])
    with pytest.raises(ValueError, match="'amount' takes numbers"):
        predict([record | {"amount": "many"}])


def test_no_two_of_the_copied_files_define_one_name():
    body = ast.parse(script_for([Text, Sentences, Photo], history=True)).body
    targets = [target for node in body if isinstance(node, ast.Assign) for target in node.targets]
    names = [one.id for target in targets for one in ast.walk(target) if isinstance(one, ast.Name)]
    names += [node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    assert "predict" in names and len(names) == len(set(names))

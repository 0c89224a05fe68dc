import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.metrics import roc_auc_score

from lightning_bsbs import BSBSClassifier, UsageError, predict
from lightning_bsbs.columns.kinds.inspection import Inspection, photo_column
from lightning_bsbs.columns.kinds.photo import DEFAULT, Photo
from lightning_bsbs.columns.kinds.sentences import ENGLISH
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.pretrained import fetch
from lightning_bsbs.read.options import DataOptions
from tests.encoders import messages
from tests.kit import finish, fit, start


@pytest.fixture
def folder(encoder):
    return Path(shutil.copytree(encoder("text"), "model"))


def change(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def train(folder):
    frame = messages(60)
    return BSBSClassifier(encoder=str(folder), max_epochs=1).fit(frame[["message"]], frame.label)


def test_a_failed_download_is_one_message_with_the_ways_out(tmp_path):
    messages().to_csv("texts.csv")
    args = "-m", "lightning_bsbs", "fit", "--data.path", "texts.csv", "--data.target", "label"
    output = finish(start(*args, env={"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}), 2)
    assert f"Cannot download the encoder {ENGLISH}" in output and "--model.encoder none" in output
    assert "Traceback" not in output and not Path("lightning_logs").exists()


def test_pickled_weights_are_refused(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(UsageError, match="safetensors"):
        train(folder)


def test_a_models_own_code_is_not_run(folder):
    (folder / "own.py").write_text("open('ran', 'w')\n")
    change(folder, auto_map={"AutoModel": "own.Model", "AutoConfig": "own.Config"}, attn_implementation="own/kernel")
    train(folder)
    change(folder, model_type="own")
    with pytest.raises(UsageError, match="is not run"):
        train(folder)
    assert not Path("ran").exists()


def test_missing_or_damaged_weights_are_refused(folder):
    weights = load_file(file := folder / "model.safetensors")
    save_file({name: value.clone() for name, value in weights.items() if "layer.1" not in name}, "part")
    Path("part").replace(file)
    with pytest.raises(UsageError, match="lacks 16 of its weights"):
        train(folder)
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(UsageError, match="cannot be read"):
        train(folder)


def require(name):
    try:
        fetch(name, print)
    except UsageError as error:
        pytest.skip(str(error))


@pytest.mark.hub
def test_the_real_text_encoder_knows_words_that_training_never_saw():
    require(ENGLISH)
    rng = np.random.default_rng(0)

    def sentences(words):
        return pd.DataFrame({"text": [f"we saw a {word} there on day {rng.integers(999)}" for word in words]})

    seen = rng.choice(["dog", "cat", "horse", "goat"], 20), rng.choice(["car", "truck", "bus", "train"], 60)
    model = BSBSClassifier(random_state=0).fit(sentences(np.concatenate(seen)), [1] * 20 + [0] * 60)
    chances = model.predict_proba(sentences(["rabbit", "sheep", "puppy", "van", "taxi", "tram"]))[:, 1]
    assert chances[:3].min() > chances[3:].max()


@pytest.mark.hub
def test_the_real_image_encoder_learns_from_a_few_photos(tmp_path, real_data):
    require(DEFAULT)
    with zipfile.ZipFile(real_data / "photos/trashnet.zip") as archive:
        for label, count in (("glass", 30), ("cardboard", 8)):
            names = sorted(name for name in archive.namelist() if f"/{label}/" in name and name.endswith(".jpg"))[::7]
            archive.extractall("train", names[:count])
            archive.extractall("test", names[-10:])
    run = fit(tmp_path, "--data.path", "train/trashnet", "--model.effort", "fast", "--trainer.max_epochs", 5)
    found = predict(run / "checkpoints/best.ckpt", "test")
    assert roc_auc_score(found.file.str.contains("cardboard"), found.p_cardboard) > 0.95


@pytest.mark.hub
@pytest.mark.parametrize(("name", "kind"), [("flowers", Photo), ("trashnet", Photo), ("solar_cells", Inspection)])
def test_the_real_image_encoder_tells_photos_that_look_alike(real_data, name, kind):
    require(DEFAULT)
    with zipfile.ZipFile(real_data / f"photos/{name}.zip") as archive:
        files = [archive.extract(one) for one in archive.namelist()[5::120] if one.endswith((".jpg", ".png"))]
    assert type(photo_column(pd.Series(files), DataOptions(), Needs(effort="fast"))) is kind

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from lightning_bsbs import ImbalancedDataModule, UsageError, load, predict
from lightning_bsbs.columns.kinds.photo import DEFAULT, Photo
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.compare import compare
from lightning_bsbs.nets import SmallCNN, TableNet
from lightning_bsbs.pretrained import Backbone
from lightning_bsbs.read.options import DataOptions
from tests.encoders import messages, pictures
from tests.frames import encoded
from tests.kit import bsbs, fit

SHORT = "--trainer.max_epochs", 5


def test_a_folder_of_photos_needs_no_option_and_its_checkpoint_no_hub(tmp_path, downloads):
    run = fit(tmp_path, "--data.path", pictures("photos"), *SHORT)
    found = predict(run / "checkpoints/best.ckpt", pictures("new", seed=1))
    assert roc_auc_score(found.file.str.contains("red"), found.p_red) > 0.97 and downloads == [DEFAULT]
    assert all(Path(file).is_file() for file in pd.read_csv(run / "hard_rows.csv").file)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_tiny_grey_images_get_a_network_from_scratch(tmp_path, downloads, mode):
    for file in pictures("digits").rglob("*.png"):
        Image.open(file).resize((28, 28)).convert("L").convert(mode).save(file)
    run = fit(tmp_path, "--data.path", "digits", "--model.effort", "best", "--trainer.max_epochs", 1)
    assert isinstance(load(run / "checkpoints/best.ckpt").network, SmallCNN) and not downloads


def scans(seed=0, rows=120):
    """A table of tiny grey images of noise, in which only the dose tells the class."""
    rng, files = np.random.default_rng(seed), [f"{seed}_{row}.png" for row in range(rows)]
    for file in files:
        Image.fromarray(rng.integers(256, size=(28, 28), dtype=np.uint8)).save(file)
    ill = rng.random(rows) < 0.3
    dose = (5 * ill + rng.normal(size=rows)).round(3)
    return pd.DataFrame({"file": files, "ill": ill, "dose": dose, "taken": 7.5 * np.arange(rows)})


def fitted_on(frame, folder, *args):
    frame.to_csv("scans.csv", index=False)
    data = "--data.path", "scans.csv", "--data.image", "file", "--data.target", "ill"
    return load(fit(folder, *data, *args) / "checkpoints/best.ckpt")


def test_a_tables_other_columns_are_used_beside_tiny_grey_images(tmp_path):
    model, new = fitted_on(scans().drop(columns="taken"), tmp_path), scans(seed=1)
    new.to_csv("new.csv", index=False)
    assert roc_auc_score(new.ill, model.predict("new.csv").p_True) > 0.9


def test_tiny_grey_images_beside_only_an_id_and_a_time_get_a_network_from_scratch(tmp_path):
    frame = scans().drop(columns="dose").assign(ref=[f"R{row}" for row in range(120)])
    assert isinstance(fitted_on(frame, tmp_path, "--data.time", "taken", *SHORT).network, SmallCNN)


def test_how_late_a_photo_is_does_not_move_its_prediction(tmp_path):
    model, new = fitted_on(scans(), tmp_path, "--data.time", "taken", "--data.image_size", 56, *SHORT), scans(seed=1)
    np.testing.assert_allclose(model.predict(new).p_True, model.predict(new.assign(taken=new.taken + 500)).p_True)


@pytest.mark.parametrize("args", [("--data.image_size", 56), ("--model.encoder", "none", "--data.image_size", 16)])
def test_images_that_use_part_of_a_deep_format_give_the_model_of_their_8_bit_originals(tmp_path, capsys, args):
    formats = {"8 bits": (np.uint8, 1), "10 bits": (np.uint16, 4), "float": (np.float32, 1)}
    rng, found = np.random.default_rng(0), {}
    for row in range(60):
        blotches = Image.fromarray((rng.integers(100, size=(6, 6)) + (150 if row % 3 else 20)).astype(np.uint8))
        for name, (dtype, factor) in formats.items():
            (folder := Path(name, "light" if row % 3 else "dark")).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.asarray(blotches.resize((80, 80))).astype(dtype) * factor).save(folder / f"{row}.tif")
    for name in formats:
        model = load(fit(tmp_path, "--data.path", name, *args, *SHORT) / "checkpoints/best.ckpt")
        said, found[name] = capsys.readouterr().out, model.predict(name).p_dark
        assert "copies of other rows" not in said and ("White is 1,024 " in said) == (name == "10 bits")
        np.testing.assert_allclose(model.predict(f"{name}/dark").p_dark, found[name][:20], atol=1e-3)
        np.testing.assert_allclose(found[name], found["8 bits"], atol=0.05)


@pytest.mark.parametrize("size", [(100, 100), (300, 200), (90, 400), (2000, 20)])
def test_a_photo_keeps_its_aspect_ratio_and_all_its_edges(size):
    Image.new("RGB", size, "white").save("white.png")
    photos = Photo.fit(pd.Series(["white.png"]), DataOptions(), Needs())
    (item,) = photos.items(["white.png"], DataOptions())
    shown = item[0, 0] != 0
    height, width = int(shown.any(1).sum()), int(shown.any(0).sum())
    assert abs(height - width * size[1] / size[0]) <= 1 or abs(width - height * size[0] / size[1]) <= 1
    assert height == item.shape[2] or width == item.shape[3]


def test_where_a_thing_is_shows_in_its_vector():
    for place in (0, 1):
        pixels = np.zeros((112, 112, 3), np.uint8)
        pixels[32:80, 64 * place : 64 * place + 48] = 255
        Image.fromarray(pixels).save(f"{place}.png")
    files = pd.Series(["0.png", "1.png"])
    left, right = encoded(Photo.fit(files, DataOptions(), Needs()), files, DataOptions())[:, -32:].astype(float)
    assert np.corrcoef(left, right)[0, 1] < -0.8


def test_the_cache_goes_by_content(monkeypatch):
    def encoded(folder):
        return ImbalancedDataModule(folder, seed=0).prepare(Needs(TableNet())).train.matrix

    monkeypatch.setattr("lightning_bsbs.columns.kinds.inspection.ALIKE", 2)  # whose features depend on all the photos
    before = encoded(pictures("photos", seed=7))
    shutil.copytree("photos", "moved")
    shutil.copyfile(next(pictures("other", seed=8).rglob("*.png")), "photos/blue/0.png")
    assert (encoded("photos") != before).any(1).tolist() == [True] + [False] * 51
    monkeypatch.delattr(Backbone, "run")
    np.testing.assert_array_equal(encoded("moved"), before)


def listing(folder, seed):
    files = sorted(pictures(folder, (("blue", 160), ("red", 40)), seed).rglob("*.png"))
    frame = messages(seed=seed).assign(photo=files, amount=np.random.default_rng(seed).normal(size=200))
    frame["label"] = (frame.label == "complaint") | (frame.amount > 1) | (np.arange(200) >= 160)
    return frame


def test_images_text_and_numbers_mix_in_one_table(tmp_path):
    listing("photos", 0).to_csv("listings.csv", index=False)
    args = "--data.path", "listings.csv", "--data.target", "label", "--data.image", "photo"
    run, new = fit(tmp_path, *args, "--data.resampler", "SMOTE"), listing("new", 1)
    assert roc_auc_score(new.label, predict(run / "checkpoints/best.ckpt", new).p_True) > 0.93
    with pytest.raises(UsageError, match="'message'"):
        predict(run / "checkpoints/best.ckpt", "new")


def test_rows_that_share_an_image_all_count_and_stay_together():
    files = sorted(pictures("photos").rglob("*.png")) * 3
    frame = pd.DataFrame(
        {"photo": files, "amount": np.arange(156) ** 0.5, "label": [file.parent.name for file in files]}
    )
    split = (
        ImbalancedDataModule(frame, "label", image="photo")
        .prepare(Needs(TableNet(), folds=5))
        .fitted.record.split.reshape(3, -1)
    )
    assert (split >= 0).all() and (split == split[0]).all()


def test_an_image_in_several_groups_is_trained_in_one():
    files = sorted(pictures("photos").rglob("*.png")) * 3
    frame = pd.DataFrame({"photo": files, "amount": np.arange(156) ** 0.5, "label": [one.parent.name for one in files]})
    data = ImbalancedDataModule(frame.assign(seller=np.arange(156) % 104 % 78), "label", image="photo", group="seller")
    split = pd.Series(data.prepare(Needs(TableNet(), folds=5)).fitted.record.split)
    assert split[split >= 0].groupby(frame.photo).nunique().eq(1).all() and (split >= 0).sum() == 104


def test_a_placeholder_ties_no_rows_together(monkeypatch):
    # To the tiny encoder, the other photos of one colour are near copies, which would make the folds uneven.
    monkeypatch.setattr("lightning_bsbs.data.near_copies.groups.clusters", lambda vectors, *_: np.arange(len(vectors)))
    frame, new = listing("photos", 0), listing("new", 1)[:40]
    frame.loc[:149, "photo"] = new.loc[:19, "photo"] = frame.photo[0]
    prepared = ImbalancedDataModule(frame, "label", image="photo", test_path=new).prepare(Needs(TableNet(), folds=5))
    assert np.bincount(prepared.fitted.record.split).tolist() == [40] * 5 and len(prepared.test.order) == 40


def test_a_resaved_training_photo_stays_out_of_the_test_scores(tmp_path, capsys):
    run = fit(tmp_path, "--data.path", pictures("photos"), *SHORT)
    Image.open("photos/red/0.png").save(pictures("new", seed=1) / "red/copy.jpg", quality=95)
    assert bsbs("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "new") == 0
    assert "1 of 53 validation or test rows are training rows" in capsys.readouterr().out


def test_compare_tries_every_resampler_on_photos():
    settings = {"grid": {"resampler": ["SMOTE", "ENN"]}, "folds": 2, "max_epochs": 2, "jobs": 1}
    compare({"path": pictures("photos")}, "out", **settings)
    cells = [json.loads(cell.read_text()) for cell in Path("out/cells").glob("*_0.json")]
    assert len(cells) == 6 and not any(cell["error"] for cell in cells)


def test_an_earlier_releases_comparison_at_a_smaller_size_opens_but_is_not_added_to():
    data, settings = (
        {"path": pictures("photos")},
        {"grid": {"resampler": ["ROS"]}, "folds": 2, "max_epochs": 1, "jobs": 1},
    )
    then = compare(data, "out", **settings)
    for file in Path("out/cells").glob("*.json"):
        file.write_text(
            json.dumps(json.loads(file.read_text().replace("at 196 pixels", "at 98 pixels")) | {"format": 2})
        )
    pd.testing.assert_frame_equal(compare(data, "out", **settings), then)
    next(Path("out/cells").glob("*_0.json")).unlink()
    with pytest.raises(UsageError, match="in another way"):
        compare(data, "out", **settings)


def test_an_empty_class_folder_is_named(capsys):
    (pictures("photos") / "green").mkdir()
    ImbalancedDataModule("photos").prepare()
    assert "green has no images" in capsys.readouterr().out
    shutil.rmtree("photos/red")
    with pytest.raises(UsageError, match="green has no images"):
        ImbalancedDataModule("photos").prepare()


def test_every_broken_image_of_every_split_is_named_in_one_go():
    broken = sorted(pictures("set/train").rglob("*.png"))[:2] + sorted(pictures("set/test", seed=1).rglob("*.png"))[:2]
    for file in broken:
        file.write_bytes(b"no image")
    Image.new("RGB", (80, 80)).save("set/train/red/exif.png", exif=b"Exif\0\0damaged header")
    with pytest.raises(UsageError, match=r"exif\.png: bad EXIF") as refusal:
        ImbalancedDataModule("set").prepare()
    assert all(str(file) in str(refusal.value) for file in broken)


def test_an_option_that_the_encoder_would_ignore_is_refused(encoder, capsys):
    path = "--data.path", pictures("photos")
    assert bsbs("fit", *path, "--model.encoder", encoder("text")) != 0
    assert "--model.encoder" in capsys.readouterr().err
    assert bsbs("fit", *path, "--model.encoder", encoder("vision"), "--data.augment", "[RandomHorizontalFlip]") != 0
    assert "--data.augment" in capsys.readouterr().err

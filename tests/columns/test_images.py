import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchvision import models
from torchvision.transforms import v2

from lightning_bsbs import ImbalancedClassifier, ImbalancedDataModule, UsageError, predict
from lightning_bsbs.portable.images import decode
from lightning_bsbs.read.image_files import inspect, scaled
from lightning_bsbs.read.image_transforms import shift
from tests.kit import bsbs, fit, same_weights, trainer

SCRATCH = "--model.encoder", "none"


def load(file, channels, side):
    return scaled(*decode(file, channels, side), channels)


def draw(folder, counts=(("dark", 40), ("light", 10)), seed=0):
    rng = np.random.default_rng(seed)
    for name, count in counts:
        Path(folder, name).mkdir(parents=True)
        for index in range(count):
            pixels = rng.integers(100, size=(*rng.integers(12, 20, size=2), 3)) + 150 * (name == "light")
            image = Image.fromarray(pixels.astype(np.uint8)).convert(["RGB", "L", "P", "RGBA"][index % 4])
            image.save(Path(folder, name, f"{index}.{'JPG' if index % 4 == 0 else 'png'}"))
    return Path(folder)


def test_a_folder_trains_from_scratch_and_predicts(tmp_path):
    photos = draw("photos")
    for stray in ("notes.txt", "dark/Thumbs.db", "dark/._0.png"):
        (photos / stray).write_text("stray")
    run = fit(tmp_path, "--data.path", photos, *SCRATCH, "--trainer.max_epochs", "12")
    assert json.loads((run / "metrics.json").read_text())["val/roc_auc"] == 1
    assert all(Path(file).is_file() for file in pd.read_csv(run / "hard_rows.csv").file)
    assert bsbs("predict", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", draw("new", seed=1)) == 0
    frame = pd.read_csv("predictions.csv")
    assert len(frame) == 50 and (frame.prediction == [Path(file).parent.name for file in frame.file]).mean() > 0.9


@pytest.mark.parametrize("remedy", [[], ["--model.loss", "Focal"], ["--data.resampler", "ROS"]])
def test_classes_are_drawn_evenly_unless_another_remedy_is_named(tmp_path, remedy):
    run = fit(
        tmp_path,
        "--data.path",
        draw("photos", [("dark", 160), ("light", 40)]),
        *SCRATCH,
        "--trainer.max_epochs",
        1,
        *remedy,
    )
    events = EventAccumulator(str(run)).Reload()
    (tag,) = (tag for tag in events.Tags()["scalars"] if tag.startswith("bsbs/") and tag.endswith("light"))
    assert ("bsbs/worth" in events.Tags()["scalars"]) == bool(remedy)  # a figure of the self-tuning rule
    assert remedy or events.Scalars(tag)[0].value == pytest.approx(0.5, abs=0.1)


def test_keeping_decoded_images_changes_nothing(monkeypatch):
    photos, models = draw("photos"), []
    for room in (0, 5000, 10**9):
        monkeypatch.setattr("lightning_bsbs.columns.kinds.pixels.KEPT_BYTES", room)
        models.append(ImbalancedClassifier(encoder="none"))
        data = ImbalancedDataModule(photos, seed=0, num_workers=0)
        trainer(max_epochs=3, accelerator="cpu").fit(models[-1], data)
        held = sum(pixels.nbytes for pixels, _ in data.train_dataloader().dataset.dataset.dataset.kept.values())
        assert held <= room and bool(held) == bool(room)
    assert same_weights(*models[:2]) and same_weights(*models[1:])


def test_folders_that_are_already_split_stay_so():
    for split, count in (("train", 9), ("Val", 5), ("test", 3)):
        draw(Path("set", split), (("dark", count), ("light", 2)), seed=count)
    data = ImbalancedDataModule("set")
    data.setup("fit")
    assert [len(part.order) for part in (data.prepared.train, data.prepared.val, data.prepared.test)] == [11, 7, 5]


def test_split_folders_may_have_longer_names_and_unlabelled_test_images_and_a_class_may_be_train():
    draw("set/seg_train")
    draw("set", [("seg_test", 3)])
    data, vehicles = ImbalancedDataModule("set"), ImbalancedDataModule(draw("vehicles", (("bus", 5), ("train", 5))))
    assert data.sampler.classes == ["dark", "light"] and data.prepared.test is None
    assert vehicles.sampler.classes == ["bus", "train"]


def test_a_table_of_paths_keeps_patients_apart():
    files = sorted(draw("study/scans").rglob("*.*"))
    frame = pd.DataFrame({"file": [file.relative_to("study") for file in files], "patient": np.arange(50) // 2})
    frame.assign(finding=[file.parent.name for file in files]).to_csv("study/scans.csv", index=False)
    data, model = (
        ImbalancedDataModule("study/scans.csv", "finding", image="file", group="patient"),
        ImbalancedClassifier(encoder="none"),
    )
    trainer(max_epochs=1).fit(model, data)
    assert not set(frame.patient[data.prepared.val.order]) & set(frame.patient[data.prepared.training[0]])
    assert predict(model, "study/scans.csv").file.tolist() == list(map(str, files))


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "LA", "I;16", "CMYK"])
def test_every_mode_gives_the_same_picture(mode):
    grey = np.tile(np.array([0, 51, 153, 255], np.uint8), (2, 1))
    image = Image.fromarray(grey.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    image.save("image.tiff")
    for channels in (1, 3):
        np.testing.assert_allclose(load("image.tiff", channels, None), np.tile(grey / 255, (channels, 1, 1)), atol=1e-6)


def test_exif_rotation_is_applied_and_hidden_pixels_do_not_show():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.array([[255, 0]], np.uint8)).save("turned.png", exif=exif)
    assert load("turned.png", 1, None).tolist() == [[[1], [0]]]
    Image.fromarray(np.array([[[255, 0, 0, 0], [0, 0, 255, 0]]], np.uint8)).save("clear.png")
    assert load("clear.png", 3, None).unique().tolist() == pytest.approx([128 / 255])


def test_broken_and_huge_images_are_named_before_training():
    photos = draw("photos")
    (photos / "light/3.png").write_bytes((photos / "light/3.png").read_bytes()[:200])
    Image.new("1", (9000, 9000)).save(photos / "dark/huge.png")
    with pytest.raises(UsageError, match=r"(?s)huge\.png: 81,000,000 pixels.*3\.png"):
        ImbalancedDataModule(photos).prepare()


@pytest.mark.parametrize("value", [np.nan, np.inf, -3.4e38])
def test_pixels_that_are_no_numbers_are_named(value):
    Image.fromarray(np.array([[0.5, value]], np.float32)).save("holed.tif")
    with pytest.raises(UsageError, match=r"holed\.tif: some pixels are NaN"):
        inspect(["holed.tif"])


def test_other_picture_formats_are_refused_in_a_short_message_unless_they_were_converted():
    photos = draw("photos")
    (photos / "dark/0.CR2").write_bytes(b"raw")
    assert len(ImbalancedDataModule(photos).prepare().fitted.record.split) == 50
    for number in range(30):
        (photos / f"dark/IMG_{number}.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    Image.new("RGB", (16, 12)).save(photos / "light/preview.nef", "tiff")
    (photos / "light/scan.dcm").write_bytes(bytes(128) + b"DICM")
    (photos / "light/void.png").touch()
    with pytest.raises(UsageError, match=r"(?s)33 of 83.*HEIC is.*raw is.*DICOM is.*is empty.*28 more") as refusal:
        ImbalancedDataModule(photos).prepare()
    assert len(str(refusal.value).splitlines()) == 7


@pytest.mark.parametrize("pretrained", [None, "none"])
def test_odd_images_train_and_predict(pretrained, capsys):
    photos, rng = draw("photos"), np.random.default_rng(0)

    def noise(width, height):
        return Image.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8))

    for width, height in [(1, 1), (1, 20_000), (20_000, 2)]:
        for suffix in ("png", "jpg"):
            noise(width, height).save(photos / f"light/{width}x{height}.{suffix}")
    for suffix in ("gif", "tif", "webp"):
        noise(20, 20).save(photos / f"light/film.{suffix}", save_all=True, append_images=[noise(20, 20)])
    for mode in ("CMYK", "LAB", "YCbCr", "1", "I", "F", "PA"):
        noise(20, 20).convert(mode).save(photos / f"light/{mode}.tif")
    Image.fromarray(rng.integers(2**16, size=(20, 20)).astype(">u2")).save(photos / "light/deep.tif")
    fitter, model = trainer(max_epochs=1), ImbalancedClassifier(encoder=pretrained)
    fitter.fit(model, ImbalancedDataModule(photos, seed=0))
    assert "3 images have several frames" in "".join(capsys.readouterr())
    probabilities = predict(model, photos).p_light
    assert len(probabilities) == 67 and probabilities.between(0, 1).all()
    (photos / "new.heic").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(UsageError, match=r"new\.heic: HEIC"):
        predict(model, photos)


@pytest.mark.parametrize("augment", [True, ["RandomVerticalFlip"], v2.RandomRotation(30)])
def test_augmentation_touches_training_rows_only(augment):
    data, plain = (ImbalancedDataModule(Path("photos"), augment=own, seed=0) for own in (augment, False))
    draw("photos")
    for loader, same in (("train_dataloader", False), ("val_dataloader", True)):
        assert torch.equal(*(next(iter(getattr(one, loader)()))[0] for one in (data, plain))) == same


def test_the_default_augmentation_keeps_left_and_right_and_shows_where_the_frame_was():
    torch.manual_seed(0)
    image, offsets = torch.full((1, 56, 56), 2.0), set()
    image[0, 20:36, 20:36] += torch.arange(1, 17)
    for _ in range(100):
        row = shift(image)[0, 28]
        border = int((row[-4:] < 2).sum() - (row[:4] < 2).sum())
        assert torch.equal(row[4:-4], image[0, 28, 4 + border : 52 + border])
        offsets.add(border)
    assert offsets == set(range(-4, 5))


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("place", [(0, 0), (55, 55), (0, 30), (30, 55), (2, 53), (slice(None), 0)])
def test_the_default_augmentation_hides_no_mark_at_an_edge(place, noise):
    torch.manual_seed(0)
    image = noise * torch.rand(3, 56, 56)
    image[0][place] = 100
    for _ in range(50):
        red, green, _ = shift(image)
        assert red.shape == (56, 56) and (red - green).sum() > 0.6 * (image[0] - image[1]).sum()


@pytest.mark.parametrize("pretrained", [None, "none"])
def test_a_named_transform_is_stored_and_an_object_must_be_given_again(pretrained):
    photos, crop, frames = draw("photos"), {"class_path": "CenterCrop", "init_args": {"size": 8}}, []
    for transform in ([crop], v2.CenterCrop(8)):
        fitter = trainer(max_epochs=1)
        fitter.fit(ImbalancedClassifier(encoder=pretrained), ImbalancedDataModule(photos, transform=transform, seed=0))
        fitter.save_checkpoint("model.ckpt")
        frames.append(predict("model.ckpt", photos, transform=transform if callable(transform) else None))
    pd.testing.assert_frame_equal(*frames)
    with pytest.raises(UsageError, match="same one again"):
        predict("model.ckpt", photos)


def test_lazy_images_are_resampled_by_index_or_refused():
    y = torch.cat([y for _, y in ImbalancedDataModule(draw("photos"), resampler="ROS").train_dataloader()])
    assert y.bincount().tolist() == [32, 32]
    with pytest.raises(UsageError, match="SMOTE"):
        ImbalancedDataModule("photos", resampler="SMOTE").train_dataloader()


def test_pretrained_weights_are_used_and_the_checkpoint_does_without_them(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    weights, stored = models.SqueezeNet1_1_Weights.DEFAULT, models.squeezenet1_1().state_dict()
    cached = tmp_path / "hub/checkpoints" / Path(weights.url).name
    cached.parent.mkdir(parents=True)
    torch.save(stored, cached)
    net = "--model.net", "TorchVision", "--model.net.name", "squeezenet1_1", "--model.net.pretrained", "true"
    net += "--model.net.side", "40"
    run = fit(tmp_path, "--data.path", draw("photos"), *net, "--trainer.max_epochs", "1")
    cached.unlink()
    monkeypatch.setattr(type(weights), "get_state_dict", None)
    model = ImbalancedClassifier.load_from_checkpoint(run / "checkpoints/best.ckpt")
    torch.testing.assert_close(model.net.net.features[0].weight.data, stored["features.0.weight"], atol=1e-3, rtol=0)
    network = model.predictor.network
    assert network.side == 40 and network.mean_and_std == [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]

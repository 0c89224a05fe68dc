"""An encoder's own settings, against the library that it was made for."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image

from lightning_bsbs import ImbalancedDataModule, UsageError
from lightning_bsbs.columns.kinds.photo import DEFAULT, Photo
from lightning_bsbs.columns.kinds.sentences import Sentences
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.nets import TableNet
from lightning_bsbs.pretrained import fetch
from lightning_bsbs.pretrained.backbone import in_float32
from lightning_bsbs.read.options import DataOptions
from tests.encoders import SIZES, messages, pictures, sentence_model
from tests.frames import encoded

CELLS = ["good", "not a BAD price", "", "a " * 30]
PROMPTS = {"prompts": {"own": "not good "}, "default_prompt_name": "own"}


@pytest.fixture(autouse=True)
def exact(monkeypatch, tmp_path_factory):
    """All tests share one cache of vectors, so one that leaves a setting out of its keys fails them."""
    monkeypatch.setenv("BSBS_CACHE", str(tmp_path_factory.getbasetemp() / "exact"))
    with in_float32():
        yield


def change(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def embedded(folder, cells=CELLS):
    column, options = pd.Series(cells), DataOptions()
    x = encoded(Sentences.fit(column, fetch(str(folder), print), options), column, options)
    return x / x.shape[1] ** 0.5


def assert_as_in_its_library(folder, cells=CELLS, **options):
    from sentence_transformers import SentenceTransformer

    oracle = SentenceTransformer(str(folder), device="cpu").encode(cells, normalize_embeddings=True, **options)
    np.testing.assert_allclose(embedded(folder, cells), oracle, atol=0.003)


@pytest.mark.parametrize(
    "settings",
    [
        *({"pooling": mode} for mode in ("mean", "cls", "max", "lasttoken", "weightedmean")),
        {"pooling": ("mean_sqrt_len_tokens", "cls")},
        {"dense": True},
        {"truncate_dim": 8},
        PROMPTS,
        PROMPTS | {"pooling": ("cls", "max", "mean", "weightedmean"), "pools_prompt": False},
    ],
    ids=str,
)
def test_a_text_gets_the_vector_of_sentence_transformers(encoder, settings):
    assert_as_in_its_library(sentence_model("model", encoder("text"), **settings))


def test_older_files_say_pooling_and_lower_casing_in_their_own_way(encoder):
    folder = sentence_model("model", encoder("text"))
    flags = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(flags))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 40, "do_lower_case": True}))
    change(folder / "tokenizer_config.json", tokenizer_class="TokenizersBackend")
    assert_as_in_its_library(folder)
    np.testing.assert_array_equal(*embedded(folder, ["BAD", "bad"]))


def test_e5_gets_its_prefix_and_a_prompt_for_classification_is_used(encoder):
    assert_as_in_its_library(sentence_model("e5-small-v2", encoder("text")), prompt="query: ")
    folder = sentence_model("model", encoder("text"), prompts={"query": "a ", "Classification": "bad "})
    assert_as_in_its_library(folder, prompt_name="Classification")


def test_a_text_is_read_at_once_up_to_the_models_longest_input_and_beyond_that_in_windows(encoder):
    from sentence_transformers import SentenceTransformer

    base = Path(shutil.copytree(encoder("text"), "base"))
    config = transformers.BertConfig.from_pretrained(base, max_position_embeddings=512)
    transformers.BertModel(config).save_pretrained(base)
    assert_as_in_its_library(sentence_model("long", base, longest=400), ["a b " * 199])
    short = sentence_model("short", encoder("text"), longest=16, **PROMPTS)
    halves = ["a " * 12, "b " * 12]
    oracle = F.normalize(
        SentenceTransformer(str(short), device="cpu").encode(halves, convert_to_tensor=True).mean(0), 2, 0
    )
    np.testing.assert_allclose(embedded(short, ["".join(halves)])[0], oracle, atol=0.003)


@pytest.mark.parametrize("fault", ["pickled", "activation", "module"])
def test_a_module_that_cannot_be_followed_is_refused(encoder, fault):
    folder = sentence_model("model", encoder("text"), dense=True)
    if fault == "pickled":
        (folder / "3_Dense/model.safetensors").rename(folder / "3_Dense/pytorch_model.bin")
    elif fault == "activation":
        change(folder / "3_Dense/config.json", activation_function="own.Swirl")
    else:
        (folder / "modules.json").write_text((folder / "modules.json").read_text().replace('.Dense"', '.LSTM"'))
    with pytest.raises(UsageError, match="3_Dense that cannot be used"):
        fetch(str(folder), print)


def photos_of(folder, side=56):
    """The encoder's vector, and a random image that needs no resizing."""
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8))
    image.save("image.png")
    return Photo.fit(pd.Series(["image.png"]), DataOptions(image_size=side), Needs(encoders=(str(folder),))), image


def assert_first_token(photos, states):
    oracle = F.layer_norm(states[:, 0], states.shape[2:]).detach()
    found = encoded(photos, pd.Series(["image.png"]), DataOptions())
    np.testing.assert_allclose(found[:, : oracle.shape[1]], oracle, atol=0.02)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Bit", {}),
        ("Bit", {"do_normalize": False}),
        ("Bit", {"do_rescale": False}),
        ("ViT", {"do_rescale": False, "do_normalize": False}),
        ("ViT", {"rescale_factor": 1 / 100}),
        ("EfficientNet", {}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False}),
        ("MobileViT", {}),
    ],
    ids=str,
)
def test_an_image_gets_the_pixels_of_its_own_processor(encoder, kind, settings):
    folder = Path(shutil.copytree(encoder("vision"), "model"))
    processor = getattr(transformers, f"{kind}ImageProcessor")(do_resize=False, do_center_crop=False, **settings)
    processor.save_pretrained(folder)
    photos, image = photos_of(folder)
    pixels = processor(image, return_tensors="pt").pixel_values.float()
    np.testing.assert_allclose(photos.items(["image.png"], DataOptions())[0], pixels, atol=1e-3)
    assert_first_token(photos, transformers.AutoModel.from_pretrained(folder)(pixels).last_hidden_state)


def test_dinov3_convnext_is_read():
    torch.manual_seed(0)
    config = transformers.DINOv3ConvNextConfig(hidden_sizes=[8, 8, 16, 16], depths=[1, 1, 2, 1])
    model, processor = transformers.DINOv3ConvNextModel(config).eval(), transformers.DINOv3ViTImageProcessor()
    model.save_pretrained("model")
    processor.save_pretrained("model")
    photos, image = photos_of("model", 224)
    assert_first_token(photos, model(**processor(image, return_tensors="pt")).last_hidden_state)


@pytest.fixture
def clip(encoder):
    torch.manual_seed(0)
    sizes = SIZES | {"intermediate_size": 64}
    text = sizes | {"vocab_size": 80, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    config = transformers.CLIPConfig(text_config=text, vision_config=sizes | {"image_size": 56, "patch_size": 28})
    model, tokenizer = (
        transformers.CLIPModel(config).eval(),
        transformers.AutoTokenizer.from_pretrained(encoder("text")),
    )
    processor = transformers.CLIPProcessor(transformers.CLIPImageProcessor(size=56, crop_size=56), tokenizer)
    model.save_pretrained("clip")
    processor.save_pretrained("clip")
    return model, processor


def used(data, *encoders):
    return [one.backbone.name for one in data.prepare(Needs(TableNet(), encoders=encoders)).fitted.encoder.embeddings]


def listings():
    return ImbalancedDataModule(
        messages(52).assign(photo=sorted(Path("photos").rglob("*.png"))), "label", image="photo"
    )


def test_clip_as_transformers_saves_it_reads_images_and_text(clip, downloads, encoder):
    model, processor = clip
    assert not Path("clip/preprocessor_config.json").exists()
    photos, image = photos_of("clip")
    inputs = processor(text=["not a bad price"], images=image, return_tensors="pt")
    assert_first_token(photos, model.vision_model(inputs.pixel_values).last_hidden_state)
    oracle = F.normalize(model.text_model(inputs.input_ids).pooler_output).detach()
    np.testing.assert_allclose(embedded("clip", ["not a bad price"]), oracle, atol=0.003)
    pictures("photos")
    assert used(listings(), "clip") == ["clip", "clip"] and not downloads
    assert used(listings(), "clip", str(encoder("text"))) == [str(encoder("text")), "clip"]


def test_a_named_encoder_is_never_silently_replaced(clip, downloads, encoder, capsys):
    text, vision, photos = str(encoder("text")), str(encoder("vision")), pictures("photos")
    Path("clip/processor_config.json").unlink()
    with pytest.raises(UsageError, match="clip has no preprocessor_config"):
        used(listings(), "clip")
    with pytest.raises(UsageError, match="reads text alone"):
        used(ImbalancedDataModule(photos), text)
    assert not downloads
    with pytest.raises(UsageError, match="no effect on data without the text or images"):
        used(ImbalancedDataModule(messages(), "label"), vision)
    assert used(listings(), text) == [text, DEFAULT]
    assert "No encoder in --model.encoder reads images" in capsys.readouterr().out

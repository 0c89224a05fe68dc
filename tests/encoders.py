"""Tiny encoders with random weights, which stand in for the hub's, and texts and pictures that they can tell apart."""

import json
import string
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
WORDS = {
    "english": (
        ["refund", "broken"],
        [
            "the",
            "a",
            "my",
            "of",
            "parcel",
            "order",
            "came",
            "today",
            "it",
            "was",
            "and",
            "with",
            "price",
            "shop",
            "size",
            "red",
        ],
    ),
    "russian": (
        ["возврат", "сломан"],
        ["мой", "заказ", "пришёл", "сегодня", "цена", "магазин", "размер", "цвет", "очень", "это", "был"],
    ),
    "chinese": (
        ["退款", "坏了"],
        ["我的", "订单", "今天", "到了", "价格", "商店", "尺寸", "颜色", "非常", "这个", "包裹"],
    ),
}


@cache
def tiny(folder, tower):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import BertConfig, BertModel, Dinov2Config, Dinov2Model

    folder = Path(folder, tower)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        if tower == "vision":
            Dinov2Model(Dinov2Config(**SIZES, patch_size=28, image_size=56)).save_pretrained(folder)
            (folder / "preprocessor_config.json").write_text(
                json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
            )
            return folder
        signs = string.ascii_lowercase + string.digits
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *signs, *(f"##{sign}" for sign in signs), "not", "good", "bad"]
        config = BertConfig(**SIZES, intermediate_size=64, vocab_size=len(words), max_position_embeddings=66)
        config.initializer_range = 0.2
        BertModel(config).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordPiece({word: at for at, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def sentence_model(folder, base, pooling="mean", dense=False, pools_prompt=True, longest=48, **options):
    """The text encoder in `base`, as sentence-transformers saves it with these settings."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    steps = [modules.Transformer(str(base), max_seq_length=longest), modules.Pooling(32, pooling, pools_prompt)]
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        steps += [modules.Normalize(), modules.Dense(32, 24), modules.Dense(24, 16, False, None)] if dense else []
    SentenceTransformer(modules=steps, device="cpu", **options).save(str(folder), create_model_card=False)
    return Path(folder)


def messages(rows=200, seed=0, language="english"):
    """A fifth of them are complaints, and have a telling word."""
    rng, (telling, others) = np.random.default_rng(seed), WORDS[language]
    y, space = rng.permutation(np.arange(rows) % 5 == 0), "" if language == "chinese" else " "
    words = [[*rng.choice(others, rng.integers(5, 9)), rng.choice(telling if own else others)] for own in y]
    return pd.DataFrame(
        {"message": [space.join(rng.permutation(own)) for own in words], "label": np.where(y, "complaint", "fine")}
    )


def pictures(folder, counts=(("blue", 40), ("red", 12)), seed=0):
    """Blotchy photos of several shapes, in which one colour is strongest."""
    rng = np.random.default_rng(seed)
    for name, count in counts:
        Path(folder, name).mkdir(parents=True)
        for index in range(count):
            blotches = rng.integers(120, size=(6, 6, 3)) + 110 * (np.arange(3) == (0 if name == "red" else 2))
            size = [(90, 70), (70, 90), (80, 80)][index % 3]
            Image.fromarray(blotches.astype(np.uint8)).resize(size).save(Path(folder, name, f"{index}.png"))
    return Path(folder)

"""Cheap vectors in which near copies lie close together: thumbnails of images, and hashed words of texts."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import torch

from lightning_bsbs.portable.images import decode
from lightning_bsbs.read.image_files import scaled

THUMBNAIL = 16
BUCKETS, FEWEST_WORDS, END = 256, 5, 1000
"""Of a long text, `END` characters at each end count."""
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no space between words, so each sign starts a token.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"(?=([{_UNSPACED}]{{1,2}})).|((?:[^\W{_UNSPACED}]|[\u0900-\u0dff])+)")


def thumbnails(files: Sequence[str] | np.ndarray) -> np.ndarray:
    """`[images, 3, side, side]`, each of mean 0 and length 1, so that exposure does not count."""

    def thumbnail(file: str) -> np.ndarray:
        pixels = scaled(*decode(file, 3, THUMBNAIL), 3).numpy()
        pixels = pixels - pixels.mean((1, 2), keepdims=True)
        return pixels / max(np.linalg.norm(pixels), 1e-4)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return np.array(list(pool.map(thumbnail, files)), np.float32)


def unoriented(thumbnails: np.ndarray) -> np.ndarray:
    """The thumbnails, each mirrored and turned so that images which differ only in that come out the same."""
    ramp = np.linspace(-1, 1, THUMBNAIL, dtype=np.float32)
    down, across = thumbnails.sum((1, 3)) @ ramp, thumbnails.sum((1, 2)) @ ramp
    for wrong, turned in (
        (down < 0, lambda images: images[:, :, ::-1]),
        (across < 0, lambda images: images[..., ::-1]),
        (abs(down) < abs(across), lambda images: images.swapaxes(2, 3)),
    ):
        thumbnails = np.where(wrong[:, None, None, None], turned(thumbnails), thumbnails)
    return thumbnails


def hashed_words(texts: Sequence[str] | np.ndarray) -> np.ndarray:
    """`[texts, BUCKETS]`: each text's words and pairs of words, with all numbers alike. A short text gets zeros."""
    from sklearn.feature_extraction import FeatureHasher
    from sklearn.preprocessing import normalize

    def grams(text: str) -> set[str]:
        text = text if len(text) <= 2 * END else f"{text[:END]} {text[-END:]}"
        words = [signs or word for signs, word in _TOKEN.findall(re.sub(r"\d+", "0", text.casefold()))]
        return {*words, *map(" ".join, pairwise(words))} if len(words) >= FEWEST_WORDS else set()

    hasher = FeatureHasher(BUCKETS, input_type="string", dtype=np.float32)
    return normalize(hasher.transform(map(grams, texts))).toarray()

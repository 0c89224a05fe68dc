"""Telling copies of an image, also those that were saved again or resized, from images that only look alike.

A perceptual hash is 64 bytes. Checkpoints store them, so their meaning must not change:

- the pattern: the coarse waves of brightness, mixed down to too few numbers to draw the image from, at unit length;
- the means of brightness and colour;
- the tints: how colour follows the pattern, and how much it varies;
- the contrast, which is the pattern's length, and the shorter side, both as logarithms.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageOps

from lightning_bsbs.portable.images import flattened
from lightning_bsbs.read.image_files import gain_for, per_file
from lightning_bsbs.read.table import Table

WAVES = 12
PATTERN, MEANS, TINTS, CONTRAST, SIDE = slice(0, 56), slice(56, 59), slice(59, 62), 62, 63
UNIT = 250
"""The pattern's length, in a byte's steps."""
ORDERS, NEIGHBOURS = 16, 4

_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
# The coarsest waves count for less, since a shared background and light fill them.
_WEIGHTS = (np.hypot(*np.indices((WAVES, WAVES))) / 6).clip(max=1).reshape(-1, 1)
# Unlike Generator's, RandomState's numbers are the same in every version of numpy.
_MIX = np.random.RandomState(0).choice([-1, 1], (PATTERN.stop, WAVES**2)) / PATTERN.stop**0.5


def perceptual_hashes(files: Sequence[str] | np.ndarray, gain: float = 1.0) -> np.ndarray:
    """The perceptual hash of each file, as `[images, 64]` bytes. The `gain` is for 16-bit and float images."""
    return np.array([_perceptual_hash(file, gain) for file in files], np.uint8).reshape(-1, SIDE + 1)


def originals_in(table: Table) -> np.ndarray:
    """For each row, the first with the same image. Beside other columns, a placeholder is no one's copy."""
    firsts = originals(perceptual_hashes(table.images, gain_for(table.images)))
    placeholder = (table.frame.shape[1] > 1) & is_placeholder(np.bincount(firsts))[firsts]
    return np.where(placeholder, np.arange(len(firsts)), firsts)


def is_placeholder(counts: np.ndarray) -> np.ndarray:
    """Whether each image or text stands for "none", judged from the number of rows that have it."""
    return counts >= max(10, counts.sum() / 10)


def originals(hashes: np.ndarray) -> np.ndarray:
    """For each image, the index of the first that it is a copy of, or else its own. An original is itself no copy."""
    return _firsts(hashes, chains=False)


def is_copy_of(hashes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each image is a copy of a `known` one."""
    return _firsts(np.concatenate([known, hashes]), chains=True)[len(known) :] < len(known)


@per_file
def _perceptual_hash(file: str, gain: float) -> np.ndarray:
    pixels, side = _read(file, gain)
    rows, columns = (_cosines(length) for length in pixels.shape[:2])
    waves = (columns @ (rows @ pixels.reshape(len(pixels), -1)).reshape(WAVES, -1, 3)).reshape(-1, 3) @ _YCBCR.T
    brightness, *colours = (_MIX @ (_WEIGHTS * waves)).T
    contrast = np.linalg.norm(brightness)
    pattern = brightness / max(contrast, 0.01)
    tones = [waves[0, 0], *waves[0, 1:] + 128, *colours @ pattern + 128, np.linalg.norm(colours)]
    return (
        np.r_[UNIT * pattern + 128, tones, 40 * np.log1p(contrast), 16 * np.log2(side)]
        .round()
        .clip(0, 255)
        .astype(np.uint8)
    )


def _read(file: str, gain: float) -> tuple[np.ndarray, int]:
    """Upright RGB pixels from 0 to 255, of a large image fewer, and its shorter side."""
    with Image.open(file) as opened:
        side = min(opened.size)
        drafted = opened.draft(None, (256, 256))
        image, white = flattened(opened.copy(), 3, gain)
    if max(image.size) > 512:
        image = image.resize((256, 256), Image.Resampling.BILINEAR, drafted[1] if drafted else None)
    pixels = np.nan_to_num(np.atleast_3d(np.asarray(ImageOps.exif_transpose(image), np.float32))) * (255 / white)
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3)), side


@lru_cache
def _cosines(length: int) -> np.ndarray:
    """The discrete cosine transform of a row of pixels, scaled to give the same waves at any length."""
    waves = np.arange(WAVES)[:, None]
    cosines = np.cos(np.pi * waves * (np.arange(length) + 0.5) / length) * (waves < length)
    return (cosines * np.where(waves, 2**0.5, 1) / length).astype(np.float32)


def _alike(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether paired hashes differ by no more than saving and resizing do, which is more for a smaller image."""
    gap = np.abs(one.astype(np.float32) - other)
    small, large = 2 ** (np.sort([one[:, SIDE], other[:, SIDE]], axis=0) / 16)
    contrast = np.expm1(np.maximum(one[:, CONTRAST], other[:, CONTRAST]) / 40).clip(0.01)
    noise, blur = 36 / small / contrast, 10 * (small**-2 - large**-2)
    allowed = (0.02 + noise + blur).clip(max=0.3)
    return (
        (np.linalg.norm(gap[:, PATTERN], axis=1) / UNIT <= allowed)
        & (gap[:, CONTRAST] / 40 <= 0.03 + allowed)
        & (gap[:, MEANS].max(1) <= 3)
        & (gap[:, TINTS].max(1) <= 2 + 150 / small)
    )


def _firsts(hashes: np.ndarray, chains: bool) -> np.ndarray:
    """Each image's first copy. Without `chains`, an image stands alone if that one is itself another's copy."""
    _, places, same = np.unique(np.ascontiguousarray(hashes).view(f"V{SIDE + 1}").ravel(), True, True)
    kept = np.sort(places)
    distinct, own = hashes[kept], np.arange(len(kept))
    first = own.copy()
    for earlier, later in _candidates(distinct):
        alike = _alike(distinct[earlier], distinct[later])
        np.minimum.at(first, later[alike], earlier[alike])
    root = first
    while (root != root[root]).any():
        root = root[root]
    # A series of small changes, such as a film's frames, is not one image.
    first = np.where(_alike(distinct, distinct[root]), root, first if chains else own)
    return kept[first[np.searchsorted(kept, places)]][same]


def _candidates(hashes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of an earlier and a later image that are neighbours when sorted by their sides of random planes."""
    if len(hashes) < 2:
        return
    rng, points = np.random.RandomState(0), hashes[:, :SIDE].astype(np.float32)
    for _ in range(ORDERS):
        planes = rng.normal(size=(SIDE, 64)).astype(np.float32)
        # Through the data, so that the planes also part images that all look alike.
        offsets = (points[rng.randint(len(points), size=(3, 64))].mean(0) * planes.T).sum(1)
        keys = np.packbits(points @ planes > offsets, axis=1).view(">u8").ravel().astype(np.uint64)
        order = keys.argsort()
        keys = keys[order]
        for step in range(1, NEIGHBOURS + 1):
            close = np.flatnonzero(np.bitwise_count(keys[step:] ^ keys[:-step]) <= (16 if len(keys) > 1000 else 64))
            one, other = order[close], order[close + step]
            yield np.minimum(one, other), np.maximum(one, other)

from itertools import count, product

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from lightning_bsbs.read.image_hashes import PATTERN, is_copy_of, originals, perceptual_hashes

_numbers = count()


def saved(image, suffix="png", **options):
    image.save(file := f"{next(_numbers)}.{suffix}", **options)
    return file


def photo(seed, size=(160, 120)):
    rng = np.random.default_rng(seed)
    coarse, fine = (Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)).resize(size) for n in (5, 30))
    return Image.blend(coarse, fine, 0.3)


def stroke(left, lean, width=2, colour="white"):
    image = Image.new("RGB", (28, 28))
    ImageDraw.Draw(image).line([left, 4, left + lean, 23], colour, width)
    return image


def turned(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(image.transpose(Image.Transpose.ROTATE_90), "jpg", exif=exif)


@pytest.mark.parametrize(
    "copy",
    [
        lambda image: saved(image, "jpg", quality=60),
        lambda image: saved(image, "webp"),
        lambda image: saved(image.convert("RGBA")),
        lambda image: saved(image.resize((80, 60)), "jpg", quality=75),
        lambda image: saved(image.resize((1101, 827)), "jpg"),
        turned,
    ],
)
def test_a_copy_is_traced_to_its_original(copy):
    photos = [photo(seed) for seed in range(6)]
    found = perceptual_hashes([*map(saved, photos), *map(copy, photos[3:]), *map(copy, photos[3:])])
    assert originals(found).tolist() == [0, 1, 2, 3, 4, 5, 3, 4, 5, 3, 4, 5]
    assert is_copy_of(found[:6], found[6:]).tolist() == [False] * 3 + [True] * 3


def test_sixteen_bits_are_a_copy_of_eight():
    grey = photo(0).convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert originals(perceptual_hashes([saved(grey), saved(deep)])).tolist() == [0, 0]


def test_images_that_only_look_alike_are_no_copies():
    rng = np.random.default_rng(0)
    images = [
        *(stroke(*shape) for shape in product(range(10, 16), range(-3, 4), (1, 3))),
        *(stroke(5, 0, colour=colour) for colour in ("white", "silver", "red", "lime", "green", "blue")),
        *(ImageEnhance.Brightness(photo(0)).enhance(factor) for factor in (0.9, 1, 1.1)),
        *(Image.new("RGB", (20, 20), colour) for colour in ("black", "grey", "red", "blue")),
        *(Image.fromarray(rng.integers(top, size=(14, 14), dtype=np.uint8)) for top in (10, 100) * 30),
    ]
    assert originals(perceptual_hashes([*map(saved, images)])).tolist() == list(range(len(images)))


def test_a_slow_change_does_not_make_its_ends_copies():
    found = originals(perceptual_hashes([saved(Image.blend(photo(0), photo(1), step / 100)) for step in range(100)]))
    assert found[1] == 0 and (np.arange(100) - found).max() < 10 and (found[found] == found).all()


def test_copies_are_found_among_many():
    rng = np.random.default_rng(0)
    known = perceptual_hashes([saved(photo(0))]).repeat(20_000, 0)
    known[:, PATTERN] = rng.integers(70, 186, known[:, PATTERN].shape)
    copies = known[::100].copy()
    copies[:, PATTERN] += rng.integers(2, size=copies[:, PATTERN].shape, dtype=np.uint8)
    assert originals(np.concatenate([known, copies])).tolist() == [*range(20_000), *range(0, 20_000, 100)]


def test_there_may_be_no_images():
    none, one = perceptual_hashes([]), perceptual_hashes([saved(photo(0))])
    assert originals(none).tolist() == is_copy_of(none, one).tolist() == [] and is_copy_of(one, none).tolist() == [
        False
    ]


def test_a_stored_hash_keeps_its_meaning():
    stored = bytes.fromhex(
        "967a90a592628c8c4793714f5a6db073a2505e668b8c8592807653aa39546277"
        "a38e87b76f7d95827f5c47776a9a987069cb86868a137269097b8373880f7f4d"
    )
    np.testing.assert_allclose(perceptual_hashes([saved(stroke(10, 3, colour="orange"))])[0], list(stored), atol=1)

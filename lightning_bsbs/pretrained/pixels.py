"""How an image encoder wants its pixels, as its processor's settings say."""

from pathlib import Path
from typing import Any

import numpy as np

from lightning_bsbs.pretrained.files import read_json

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def read_pixels(folder: Path) -> dict[str, Any] | None:
    """The processor's settings, or None for a model that has none.

    Its `image_mean` and `image_std` are made to stand for all its scaling, of pixels that run from 0 to 1.
    """
    pixels = (
        read_json(folder / "processor_config.json").get("image_processor")
        or read_json(folder / "preprocessor_config.json")
        or read_json(folder / "config.json").get("pretrained_cfg")  # timm's
    )
    if not pixels:
        return None
    mean, std = (np.array(pixels.get(f"image_{name}") or pixels.get(name) or IMAGENET[name]) for name in IMAGENET)
    again = std if pixels.get("include_top") else 1  # EfficientNet's processor divides twice
    flips = pixels.get("do_flip_channel_order")  # MobileViT's, which does not normalise
    if not pixels.get("do_normalize", flips is None):
        mean, std = np.zeros(3), np.ones(3)
    rescales = pixels.get("do_rescale", True)
    factor = 255 * pixels.get("rescale_factor", 1 / 255) if rescales else 255
    offset = bool(rescales and pixels.get("rescale_offset"))
    scaling = {"image_mean": (mean + offset) / factor, "image_std": std * again / factor}
    return pixels | {name: np.resize(own, 3).tolist() for name, own in scaling.items()} | {"bgr": bool(flips)}

"""An image file as the pixels that a network reads."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

DEEP_WHITE = 65535.0
SHAPES = [(4 / 3) ** step for step in range(-4, 5)]
"""Widths over heights. An image's canvas takes the nearest."""


class Squares(NamedTuple):
    """Resizes images to a square, for a network that reads pixels."""

    channels: int
    side: int
    gain: float

    def __call__(self, files: Sequence[str]) -> list[np.ndarray]:
        """For each file the bytes of `[side, side, channels]`."""
        decoded = (decode(file, self.channels, self.side, gain=self.gain) for file in files)
        images = ((pixels * (255 / white)).round().clip(0, 255).astype(np.uint8) for pixels, white in decoded)
        return [np.broadcast_to(image, (self.side, self.side, self.channels)) for image in images]


class Canvas(NamedTuple):
    """Lays a whole image, undistorted and normalised, in the middle of the input of a pretrained encoder."""

    side: int
    """The canvas has as many pixels as a square of this side."""
    patch: int | None
    """What its sides are multiples of. Without that, it is a square."""
    gain: float
    mean: list[float]
    std: list[float]
    bgr: bool

    def __call__(self, files: Sequence[str]) -> list[np.ndarray]:
        """For each file `[1, 3, height, width]`."""
        return [self.with_image(self.read(file)) for file in files]

    def read(self, file: str) -> np.ndarray:
        """The image as `[bands, height, width]`, from 0 to 1. One that is far larger than the canvas is shrunk."""
        pixels, white = decode(file, 3, 2 * self.side, square=False, gain=self.gain)
        return (pixels / np.float32(white)).transpose(2, 0, 1)

    def with_image(self, image: np.ndarray) -> np.ndarray:
        """The canvas, `[1, 3, height, width]`, with an image of `[bands, height, width]` on it."""
        canvas, (top, left), (height, width) = self.placement(*image.shape[1:])
        bands = np.array([Image.fromarray(band).resize((width, height), Image.Resampling.BICUBIC) for band in image])
        mean, std = np.array([self.mean, self.std], np.float32)[..., None, None]
        pixels = np.zeros((1, 3, *canvas), np.float32)
        pixels[..., top : top + height, left : left + width] = ((bands - mean) / std)[:: -1 if self.bgr else 1]
        return pixels

    def placement(self, height: int, width: int) -> np.ndarray:
        """For an image of this size: its canvas's size, and its corner and size on that. Each has its rows first."""
        shape, canvas = np.array([height, width]), np.array(self.size(width / height))
        size = (shape * min(canvas / shape)).round().astype(int).clip(1)
        return np.array([canvas, (canvas - size) // 2, size])

    def size(self, aspect: float) -> tuple[int, ...]:
        """The canvas's height and width, for an image with this width over height."""
        if self.patch is None:
            return self.side, self.side
        stretch = min(SHAPES, key=lambda shape: abs(log(shape / aspect))) ** 0.5
        return tuple(self.patch * max(1, round(self.side * own / self.patch)) for own in (1 / stretch, stretch))


def decode(
    file: str, channels: int, side: int | None, square: bool = True, gain: float = 1.0
) -> tuple[np.ndarray, float]:
    """The upright pixels, `[height, width, bands]`, and the value of white. The `gain` is for 16-bit and float images.

    With a `side`, as a square of that size; or if not `square`, shrunk to no less than that where this saves time.
    """
    with Image.open(file) as opened:
        if side:
            opened.draft(None, (side, side))
        image = ImageOps.exif_transpose(opened)
    image, full = flattened(image, channels, gain)
    if side and not square:
        image = image.reduce(max(1, min(image.size) // side))
    elif side and image.size != (side, side):
        image = image.resize((side, side), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)), full


def flattened(image: Image.Image, channels: int, gain: float = 1.0) -> tuple[Image.Image, float]:
    """The image in grey or RGB without transparency, and the value of white."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these to 8 bits
        return image.convert("F"), (1.0 if image.mode == "F" else DEEP_WHITE) / gain
    if image.has_transparency_data:  # on grey, which hides neither black nor white drawings
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
    if image.mode == "LAB":  # which Pillow converts to RGB only
        image = image.convert("RGB")
    return image.convert("L" if channels == 1 else "RGB"), 255.0

"""Finding, checking and loading image files."""

import os
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from lightning_bsbs.errors import UsageError

SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", ".avif"}
SPLIT_FOLDERS = {"train": "train(ing)?", "val": "val(id|idation)?", "test": "test(ing)?"}
HIDDEN = (".", "__MACOSX")
MOST_PIXELS, MOST_SIDE = 80_000_000, 2048


def per_file[T](read: Callable[[str], T]) -> Callable[[str], T]:
    """Remembers what `read` finds in a file, until that changes. A fit asks several times."""
    remembered = lru_cache(2**18)(lambda file, stamp: read(file))

    def cached(file: str) -> T:
        stat = path.stat() if (path := Path(file)).exists() else None
        return remembered(file, stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns))

    return cached


def has_images(path: str | os.PathLike[str]) -> bool:
    path = Path(path).expanduser()
    return any(_walk(path)) if path.is_dir() else path.is_file() and path.suffix.lower() in SUFFIXES


def split_folders(folder: Path) -> dict[str, Path]:
    """The train, val and test folders inside `folder`, if it is split that way."""
    found = {
        split: path
        for path in sorted(folder.glob("*"), key=lambda path: -len(path.name))  # the plainest name wins
        for split, word in SPLIT_FOLDERS.items()
        if path.is_dir() and re.search(f"(?<![a-z]){word}(set)?(?![a-z])", path.name.casefold())
    }
    # A folder `train` with no folders in it is a class, such as beside `bus`.
    return found if "train" in found and any(path.is_dir() for path in found["train"].iterdir()) else {}


def list_images(folder: Path) -> pd.DataFrame:
    """Each image under `folder` as `file`, with its first sub-folder as `label`. Other and hidden files are skipped."""
    files = [folder] if folder.is_file() else sorted(_walk(folder))
    if not files:
        raise UsageError(f"{folder} holds no images. It needs one sub-folder of images for each class.")
    parts = [file.relative_to(folder).parts for file in files]
    return pd.DataFrame({"file": map(str, files), "label": [part[0] if len(part) > 1 else None for part in parts]})


def empty_classes(folder: Path, labels: pd.Series) -> list[str]:
    """The sub-folders without any image."""
    folders = [path.name for path in folder.glob("*") if path.is_dir() and not path.name.startswith(HIDDEN)]
    return sorted(set(folders) - set(labels))


def inspect(files: Sequence[str] | np.ndarray) -> pd.DataFrame:
    """Decode every file once, to name the broken ones. Returns each one's `side` and whether it is `grey`."""
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        chunks = pool.map(lambda low: [_inspect(file) for file in files[low : low + 256]], range(0, len(files), 256))
        found = pd.DataFrame([one for chunk in chunks for one in chunk], columns=["side", "grey", "fault"])
    broken = found.fault.dropna()
    if len(broken):
        named = "".join(f"\n  {files[row]}: {fault}" for row, fault in broken.items())
        raise UsageError(f"{len(broken)} of {len(files)} images cannot be read. Mend or remove them:{named}")
    return found


def decode(file: str, channels: int, side: int | None, square: bool = True) -> tuple[np.ndarray, float]:
    """The upright pixels, `[height, width, bands]`, and the value of white.

    With a `side`, as a square of that size; or if not `square`, shrunk to no less than that where this saves time.
    """
    with Image.open(file) as opened:
        if side:
            opened.draft(None, (side, side))
        image = ImageOps.exif_transpose(opened)
    image, full = flattened(image, channels)
    if side and not square:
        image = image.reduce(max(1, min(image.size) // side))
    elif side and image.size != (side, side):
        image = image.resize((side, side), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)), full


def flattened(image: Image.Image, channels: int) -> tuple[Image.Image, float]:
    """The image in grey or RGB without transparency, and the value of white."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these to 8 bits
        return image.convert("F"), 1.0 if image.mode == "F" else 65535.0
    if image.has_transparency_data:  # on grey, which hides neither black nor white drawings
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB"), 255.0


def scaled(pixels: np.ndarray, full: float, channels: int) -> Tensor:
    """`[channels, height, width]`, from 0 to 1."""
    return torch.from_numpy((pixels / np.float32(full)).transpose(2, 0, 1)).expand(channels, -1, -1)


def glimpse(file: str) -> int:
    """Tells files apart by their size and first bytes."""
    with Path(file).open("rb") as opened:
        return zlib.crc32(opened.read(8192)) + (Path(file).stat().st_size << 32)


def shift(image: Tensor) -> Tensor:
    """The default augmentation: move the image a little. A plain border shows how far, as a place may be a class."""
    side = image.shape[-1]
    reach = max(1, side // 14)
    top, left = torch.randint(2 * reach + 1, (2,)).tolist()
    return F.pad(image, [reach] * 4, value=torch.rand(()).item())[:, top : top + side, left : left + side]


def _walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith(HIDDEN):
            continue
        if path.is_dir():
            yield from _walk(path)
        elif path.suffix.lower() in SUFFIXES:
            yield path


@per_file
def _inspect(file: str) -> tuple[float, bool, str | None]:
    try:
        with Image.open(file) as image:
            pixels = image.width * image.height
            if pixels > MOST_PIXELS:
                return 0, False, f"{pixels:,} pixels, and the limit is {MOST_PIXELS:,}"
            image.draft(None, (1, 1))
            image.load()
            if fault := _exif_fault(image):
                return 0, False, fault
            return pixels**0.5, Image.getmodebase(image.mode) == "L", None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        return 0, False, getattr(error, "strerror", None) or str(error)


def _exif_fault(image: Image.Image) -> str | None:
    try:
        ImageOps.exif_transpose(image)
    except Exception as error:  # Pillow raises whatever the damage leads to
        return f"bad EXIF data ({error})"
    return None

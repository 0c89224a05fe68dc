"""Finding, checking and loading image files."""

import os
import re
import warnings
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
MOST_PIXELS = 80_000_000


def is_images(path: str | os.PathLike[str]) -> bool:
    path = Path(path).expanduser()
    return path.is_dir() or (path.is_file() and path.suffix.lower() in SUFFIXES)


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


def inspect(files: Sequence[str]) -> pd.DataFrame:
    """Decode every file once, to name the broken ones. Returns each one's `side` and whether it is `grey`."""
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        chunks = pool.map(lambda low: [_inspect(file) for file in files[low : low + 256]], range(0, len(files), 256))
        found = pd.DataFrame([one for chunk in chunks for one in chunk], columns=["side", "grey", "fault"])
    broken = found.fault.dropna()
    if len(broken):
        named = "".join(f"\n  {files[row]}: {fault}" for row, fault in broken.head(10).items())
        raise UsageError(f"{len(broken)} of {len(files)} images cannot be read. Mend or remove them:{named}")
    return found


def decode(file: str, channels: int, side: int | None) -> tuple[np.ndarray, float]:
    """The upright pixels, `[height, width, bands]`, and the value of white. With a `side`, as a square of that size."""
    with Image.open(file) as opened:
        if side:
            opened.draft(None, (side, side))
        image = ImageOps.exif_transpose(opened)
    full = 255.0
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these to 8 bits
        full, image = 1.0 if image.mode == "F" else 65535.0, image.convert("F")
    else:
        if image.has_transparency_data:  # on grey, which hides neither black nor white drawings
            image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB")
    if side and image.size != (side, side):
        image = image.resize((side, side), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)), full


def scaled(pixels: np.ndarray, full: float, channels: int) -> Tensor:
    """`[channels, height, width]`, from 0 to 1."""
    return torch.from_numpy((pixels / np.float32(full)).transpose(2, 0, 1)).expand(channels, -1, -1)


def glimpse(file: str) -> int:
    """Tells files apart by their size and first bytes."""
    with Path(file).open("rb") as opened:
        return zlib.crc32(opened.read(8192)) + (Path(file).stat().st_size << 32)


def normalisation(channels: int) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation by which every image is normalised: ImageNet's."""
    mean, std = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]) if channels == 3 else ([0.449], [0.226])
    return torch.tensor(mean).view(-1, 1, 1), torch.tensor(std).view(-1, 1, 1)


def shift(image: Tensor) -> Tensor:
    """The default augmentation: move the image a little. A plain border shows how far, as a place may be a class."""
    side = image.shape[-1]
    reach = max(1, side // 14)
    top, left = torch.randint(2 * reach + 1, (2,)).tolist()
    return F.pad(image, [reach] * 4, value=torch.rand(()).item())[:, top : top + side, left : left + side]


def _walk(folder: Path) -> list[Path]:
    shown = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    inner = [file for path in shown if path.is_dir() for file in _walk(path)]
    return inner + [path for path in shown if path.suffix.lower() in SUFFIXES and not path.is_dir()]


def _inspect(file: str) -> tuple[float, bool, str | None]:
    try:
        with Image.open(file) as image:
            pixels = image.width * image.height
            if pixels > MOST_PIXELS:
                return 0, False, f"{pixels:,} pixels, and the limit is {MOST_PIXELS:,}"
            image.draft(None, (1, 1))
            image.load()
            return pixels**0.5, Image.getmodebase(image.mode) == "L", None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        return 0, False, getattr(error, "strerror", None) or str(error)

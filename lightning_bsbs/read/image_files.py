"""Finding, checking and loading image files."""

import os
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Concatenate, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor

from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.portable.images import DEEP_WHITE, flattened

READABLE = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".png", ".apng", ".tif", ".tiff", ".bmp", ".gif"),
    *(".webp", ".avif", ".tga", ".pcx", ".qoi", ".pbm", ".pgm", ".ppm", ".pnm"),
}
UNREADABLE = {
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIC"),
    **dict.fromkeys((".raw", ".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".srf", ".sr2"), "camera raw"),
    **dict.fromkeys((".orf", ".rw2", ".rwl", ".raf", ".pef", ".srw", ".x3f", ".3fr", ".iiq"), "camera raw"),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "DICOM"),
    **dict.fromkeys((".svs", ".ndpi", ".czi", ".nd2", ".lif"), "a microscope's own format"),
    **{f".{name.lower()}": name for name in ("JXL", "JXR", "EXR", "HDR", "PSD", "XCF", "SVG", "FITS", "NII", "NRRD")},
}
"""Picture formats by suffix. Pillow opens some of them, but may find only a preview."""
SUFFIXES = READABLE | UNREADABLE.keys()
SPLIT_FOLDERS = {"train": "train(ing)?", "val": "val(id|idation)?", "test": "test(ing)?"}
HIDDEN = (".", "__MACOSX")
MOST_PIXELS, MOST_SIDE = 80_000_000, 2048
MOST_VALUE = 2.0**32
"""The largest pixel value. One beyond it stands for a gap, and would overflow in a network."""
MOST_NAMED = 5


class Findings(NamedTuple):
    """What decoding an image file shows."""

    side: float = 0
    grey: bool = False
    layered: bool = False
    """Whether it has several frames or pages."""
    fault: str | None = None
    peak: float = np.nan
    """The largest value of a 16-bit or float image, as a share of the format's white."""


def per_file[**P, T](read: Callable[Concatenate[str, P], T]) -> Callable[Concatenate[str, P], T]:
    """A decorator that caches what `read` finds in a file, until the file changes. A fit asks several times."""
    remembered: Callable[..., T] = lru_cache(2**18)(lambda stamp, *args, **kwargs: read(*args, **kwargs))

    def cached(file: str, /, *args: P.args, **kwargs: P.kwargs) -> T:
        stat = path.stat() if (path := Path(file)).exists() else None
        return remembered(stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns), file, *args, **kwargs)

    return cached


def has_images(path: str | os.PathLike[str]) -> bool:
    """Whether the path is an image file, or a folder with one at any depth."""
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
    """Each image under `folder` as `file`, with its first sub-folder as `label`. Other and hidden files are skipped.

    So is a picture in an unreadable format that has a readable one of its name beside it, as a camera's raw file does.
    """
    files = [folder] if folder.is_file() else sorted(_walk(folder))
    readable = {file.with_suffix("") for file in files if file.suffix.lower() in READABLE}
    files = [file for file in files if file.suffix.lower() in READABLE or file.with_suffix("") not in readable]
    if not files:
        raise UsageError(f"{folder} holds no images. It needs one sub-folder of images for each class.")
    parts = [file.relative_to(folder).parts for file in files]
    return pd.DataFrame({"file": map(str, files), "label": [part[0] if len(part) > 1 else None for part in parts]})


def empty_classes(folder: Path, labels: pd.Series) -> list[str]:
    """The sub-folders without any image."""
    folders = [path.name for path in folder.glob("*") if path.is_dir() and not path.name.startswith(HIDDEN)]
    return sorted(set(folders) - set(labels))


def inspect(files: Sequence[str] | np.ndarray) -> pd.DataFrame:
    """Decode every file once, to name the broken ones. Returns its `Findings` in each row."""
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        chunks = pool.map(lambda low: [_inspect(file) for file in files[low : low + 256]], range(0, len(files), 256))
        found = pd.DataFrame([one for chunk in chunks for one in chunk], columns=Findings._fields)
    broken = found.fault.dropna()
    if len(broken):
        # The first of each kind comes before the second of any.
        turns = broken.groupby(broken.str[:12]).cumcount().sort_values(kind="stable")
        named = "".join(f"\n  {files[row]!s:.300}: {broken[row]}" for row in sorted(turns.index[:MOST_NAMED]))
        named += f"\n  and {len(broken) - MOST_NAMED:,} more" * (len(broken) > MOST_NAMED)
        raise UsageError(f"{len(broken)} of {len(files)} images cannot be read. Mend or remove them:{named}")
    return found


def frame_notes(files: np.ndarray) -> list[str]:
    """A note that names the animations and the files of several pages, if there are any."""
    layered = files[inspect(files).layered.to_numpy(bool)]
    note = f"{len(layered):,} images have several frames or pages, and only the first is read: {listed(layered, 3)}"
    return [note] if len(layered) else []


def gain_for(files: Sequence[str] | np.ndarray) -> float:
    """The power of two by which the 16-bit and float images among the files fill the range from black to white.

    Cameras and scanners often use only 10 or 12 of the bits. The brightest hundredth of the images may have hot pixels.
    """
    peak = inspect(files).peak.astype(float).quantile(0.99, interpolation="lower")
    return float(2 ** np.floor(-np.log2(peak))) if peak > 0 else 1.0


def gain_notes(gain: float) -> list[str]:
    """A note on the value of white, where the `gain` has moved it."""
    note = f"White is {DEEP_WHITE / gain:,.0f} in 16-bit images, and {1 / gain:g} in float ones."
    return [note] if gain != 1 else []


def scaled(pixels: np.ndarray, full: float, channels: int) -> Tensor:
    """Decoded pixels as a tensor, `[channels, height, width]`, from 0 to 1. `full` is the value of white."""
    return torch.from_numpy((pixels / np.float32(full)).transpose(2, 0, 1)).expand(channels, -1, -1)


def file_hash(file: str) -> int:
    """A hash of a file's size and first bytes."""
    with Path(file).open("rb") as opened:
        return zlib.crc32(opened.read(8192)) + (Path(file).stat().st_size << 32)


def _walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith(HIDDEN):
            continue
        if path.is_dir():
            yield from _walk(path)
        elif path.suffix.lower() in SUFFIXES:
            yield path


@per_file
def _inspect(file: str) -> Findings:
    if name := UNREADABLE.get(Path(file).suffix.lower()):
        return Findings(fault=f"{name} is not read; convert it to JPEG, PNG or TIFF")
    try:
        with Image.open(file) as image:
            pixels = image.width * image.height
            if pixels > MOST_PIXELS:
                return Findings(fault=f"{pixels:,} pixels, and the limit is {MOST_PIXELS:,}")
            layered = image.format != "MPO" and getattr(image, "is_animated", False)  # a JPEG's others are previews
            image.draft(None, (1, 1))
            flat, white = flattened(image, 3)
            peak = float(np.abs(flat).max()) if flat.mode == "F" else np.nan
            if flat.mode == "F" and not peak <= MOST_VALUE:
                return Findings(fault="some pixels are NaN, infinite or huge; fill them in")
            grey = Image.getmodebase(image.mode) == "L"
            return Findings(pixels**0.5, grey, layered, _exif_fault(image), peak / white)
    except Image.UnidentifiedImageError:
        return Findings(fault="no image of a known format" if Path(file).stat().st_size else "the file is empty")
    except Exception as error:  # each of Pillow's decoders raises errors of its own
        return Findings(fault=getattr(error, "strerror", None) or str(error) or type(error).__name__)


def _exif_fault(image: Image.Image) -> str | None:
    try:
        ImageOps.exif_transpose(image)
    except Exception as error:  # Pillow raises whatever the damage leads to
        return f"bad EXIF data ({error})"
    return None

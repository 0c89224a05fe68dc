"""The file's inputs. Each kind is a small class that leads from them to some of the network's columns."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from lightning_bsbs.export.nodes import spaced
from lightning_bsbs.inputs.arrays import ArrayEncoder
from lightning_bsbs.inputs.images import ImageEncoder, normalised
from lightning_bsbs.inputs.photos import Photos
from lightning_bsbs.pretrained import Detour
from lightning_bsbs.tables.kinds import Category, Date, Duration, Interval, Number, Quantity
from lightning_bsbs.tables.kinds.date import DAY
from lightning_bsbs.tables.options import AUTOMATIC
from lightning_bsbs.tables.spelling import BOOLEANS
from lightning_bsbs.tables.values import GAPS
from lightning_bsbs.tables.zones import changes_of

IMAGE = "image"
Output = tuple[Tensor, list[int]]
"""Some columns, and their places in the network's row."""


class Lookup(NamedTuple):
    """From an input's values to codes. Any other value gets 0."""

    source: str
    codes: dict[Any, int]
    lowered: bool = False
    """Whether the letters A to Z are made small first."""

    @classmethod
    def of(cls, feature: Number | Category, cells: list[Any], lowered: bool = False) -> Lookup:
        """With the code that the feature itself gives each of the cells."""
        *_, codes = feature.encode(pd.Series(cells), AUTOMATIC)
        return cls(feature.name, dict(zip(cells, codes.astype(int).tolist(), strict=True)), lowered)


class Port(ABC):
    @abstractmethod
    def examples(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        """Made-up values for each of its inputs, by name. Odd ones are among them."""

    @abstractmethod
    def outputs(self, inputs: dict[str, Tensor]) -> Iterator[Output]: ...

    def lookups(self) -> dict[str, Lookup]:
        """The codes that it wants, each by a name of its own."""
        return {}

    def cells(self, values: np.ndarray, folder: Path) -> Any:
        """An input's values as our own `predict` takes them."""
        return values


@dataclass
class Quantities(Port):
    """Columns that are encoded alike but for their figures. As one matrix they take a few steps, however many."""

    features: list[Quantity]
    places: list[list[int]]

    def examples(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        for feature in self.features:
            if isinstance(feature, Interval):
                starts = rng.uniform(10_000, 20_000, rows)
                ends = starts + rng.uniform(*feature.usual or (0, 1), rows)
                found |= {feature.start.name: (starts * DAY).round(), feature.end.name: (ends * DAY).round()}
                continue
            median, mean, deviation = feature.scales[0]
            if isinstance(feature, Date) and feature.usual:
                median, mean, deviation = feature.usual[0], float(np.mean(feature.usual)), float(np.ptp(feature.usual))
            values = rng.normal(mean, deviation, rows).clip(*feature.usual or (None, None))
            choices: list[Any] = [
                values,
                values,
                values.round(),
                values.round(),
                median,
                np.nan,
                np.nan if getattr(feature, "signs", None) == "%" else mean + 100 * deviation,
            ]
            choices += [rng.choice(feature.codes, rows)] if isinstance(feature, Number) and feature.codes else []
            values = np.choose(rng.integers(len(choices), size=rows), choices)
            values = values.clip(-1e5, 1e5) * DAY if self._kind is Date else values
            found[feature.name] = values if self._kind is Number else values.round()
        return found

    def outputs(self, inputs: dict[str, Tensor]) -> Iterator[Output]:
        values = torch.stack([_values(feature, inputs) for feature in self.features], 1)
        scales = values.new_tensor([feature.scales for feature in self.features]).permute(1, 2, 0)
        usual = values.new_tensor([feature.usual or [0, 0] for feature in self.features]).T
        flagged = replace(self.features[0], flagged=True)
        *parts, gaps = flagged.scaled(values, scales, usual)
        for part, columns in enumerate(parts):
            yield columns, [places[part] for places in self.places]
        if chosen := [at for at, feature in enumerate(self.features) if feature.flagged]:
            yield gaps[:, chosen], [self.places[at][len(parts)] for at in chosen]
        for feature, places in zip(self.features, self.places, strict=True):
            if _code(feature.name) in inputs:
                yield inputs[_code(feature.name)][:, None], places[-1:]

    def lookups(self) -> dict[str, Lookup]:
        coded = [feature for feature in self.features if isinstance(feature, Number) and feature.codes]
        return {_code(one.name): Lookup.of(one, [float(code) for code in one.codes]) for one in coded}

    def cells(self, values: np.ndarray, folder: Path) -> Any:
        if self._kind is Number:
            return values
        return (
            pd.to_timedelta(values, unit="s") if self._kind is Duration else pd.to_datetime(values, unit="s", utc=True)
        )

    @property
    def _kind(self) -> type[Quantity]:
        return type(self.features[0])


@dataclass
class Categories(Port):
    """ONNX cannot apply our rules of spelling, so the file lists spellings, each with the code that those give it."""

    features: list[Category]
    places: list[int]

    def examples(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        found = {}
        for feature in self.features:
            cells = np.array([*feature.categories, *feature.typed], object)
            usual, odd = cells[(len(cells) * rng.random(rows) ** 3).astype(int)], ["", "never seen"]
            odd += [f" {cells[0]}\t".replace(" ", "  ")]
            odd += [] if feature.cased or not cells[0].isascii() else [cells[0].title().swapcase()]
            found[feature.name] = np.where(rng.random(rows) < 0.9, usual, rng.choice(np.array(odd, object), rows))
        return found

    def outputs(self, inputs: dict[str, Tensor]) -> Iterator[Output]:
        yield torch.stack([inputs[_code(feature.name)] for feature in self.features], 1), self.places

    def lookups(self) -> dict[str, Lookup]:
        found = {}
        for feature in self.features:
            lookup = Lookup.of(feature, _spellings(feature), not feature.cased)
            codes = {key: code for cell, code in lookup.codes.items() for key in spaced(cell)}
            found[_code(feature.name)] = lookup._replace(codes=codes)
        return found


@dataclass
class Matrix(Port):
    encoder: ArrayEncoder

    def examples(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        x = self.encoder.fill + rng.normal(size=(rows, len(self.encoder.fill))) * (self.encoder.spread or 1)
        return {"x": np.where(rng.random(x.shape) < 0.05, np.nan, x).reshape(rows, *self.encoder.row_shape)}

    def outputs(self, inputs: dict[str, Tensor]) -> Iterator[Output]:
        yield self.encoder.scaled(inputs["x"].flatten(1)).unflatten(1, self.encoder.row_shape), []


class Pictures(Port):
    """Decoded images of one size: bytes of `[rows, height, width, channels]`."""

    shape: Sequence[int]

    def examples(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        height, width, channels = self.shape
        blotches = rng.integers(256, size=(rows, 8, 8, channels), dtype=np.uint8)
        return {IMAGE: blotches[:, np.arange(height) * 8 // height][:, :, np.arange(width) * 8 // width].copy()}

    def cells(self, values: np.ndarray, folder: Path) -> list[str]:
        files = [str(folder / f"{row:04}.png") for row in range(len(values))]
        for file, pixels in zip(files, values, strict=True):
            Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, compress_level=0)
        return files

    def _scaled(self, inputs: dict[str, Tensor]) -> Tensor:
        return inputs[IMAGE].permute(0, 3, 1, 2).float() / 255


class Pixels(Pictures):
    def __init__(self, encoder: ImageEncoder) -> None:
        self.shape = encoder.side, encoder.side, encoder.channels

    def outputs(self, inputs: dict[str, Tensor]) -> Iterator[Output]:
        yield normalised(self._scaled(inputs)), []


class Encoded(Pictures):
    """Through a pretrained encoder."""

    def __init__(self, photos: Photos, places: list[int]) -> None:
        self.photos, self.places, self.shape = photos, places, [*photos.shape, 3]

    def outputs(self, inputs: dict[str, Tensor]) -> Iterator[Output]:
        images = self.photos.fitted(self._scaled(inputs))
        yield torch.cat(self.photos.pool(images[:, None], Detour()), 1), self.places


def _values(feature: Quantity, inputs: dict[str, Tensor]) -> Tensor:
    """In the feature's own unit. The file takes dates as Unix seconds."""
    if isinstance(feature, Interval):
        return _values(feature.end, inputs) - _values(feature.start, inputs)
    values = inputs[feature.name]
    if not isinstance(feature, Date):
        return values
    return (values if feature.zone in (None, "UTC") else values + _offsets(values, str(feature.zone))) / DAY


def _offsets(seconds: Tensor, zone: str) -> Tensor:
    """How far the zone's clocks are ahead at these Unix times, by a binary search among their changes."""
    starts, offsets = changes_of(zone)
    steps = len(starts).bit_length()
    padded = seconds.new_tensor([*starts.tolist(), *[np.nan] * (2**steps - len(starts))])
    place = torch.zeros_like(seconds, dtype=torch.long)
    for step in reversed(range(steps)):
        place = place + 2**step * (padded[place + 2**step] <= seconds).long()
    return seconds.new_tensor(offsets.tolist())[place]


def _code(name: str) -> str:
    return f"code of {name}"


def _spellings(feature: Category) -> list[str]:
    """Those of training, of gaps and of yes and no: in each usual case, as a float, and with a final point."""
    cells = [*feature.categories, *feature.typed, *GAPS, "<NA>", "NaN", "NaT", *chain(*BOOLEANS)]
    cells += [unicodedata.normalize("NFC", cell) for cell in cells if not cell.isascii()]
    cells += [f"{cell}.0" for cell in cells if cell.removeprefix("-").isdigit()]
    cells += [case(cell) for cell in cells for case in (str.lower, str.upper, str.title, str.capitalize)]
    cells = cells if feature.cased else [cell.encode().lower().decode() for cell in cells]
    return list(dict.fromkeys(ended for cell in cells for ended in (cell, f"{cell}.")))

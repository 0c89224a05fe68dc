"""What a kind of column needs in order to be an input of an ONNX file."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from lightning_bsbs.columns.base import Column
from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.options import DataOptions

IMAGE = "image"
"""The name of the file's input of pixels."""


class Lookup(NamedTuple):
    """From the values of one of the file's inputs to codes. Any other value gets 0."""

    source: str
    codes: dict[Any, int]
    lowered: bool = False
    """Whether the letters A to Z are made small first."""


class Exportable(ABC):
    """A kind of column that an ONNX file can read. A model with any other kind is refused."""

    @abstractmethod
    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        """Made-up values for each of its inputs to the file, by name. Odd ones are among them."""

    @classmethod
    @abstractmethod
    def trace(cls, columns: Sequence[Self], inputs: Mapping[str, Tensor]) -> Tensor:
        """The features of columns with one `trace_key`, side by side, from the file's inputs and the `lookups`."""

    @property
    def trace_key(self) -> Hashable:
        """Columns with equal keys are traced as one matrix, which takes a few steps however many they are."""
        return type(self)

    def lookups(self) -> dict[str, Lookup]:
        """The codes that `trace` needs, each under the name that `code_of` gives. Torch cannot trace strings."""
        return {}

    def as_cells(self, values: np.ndarray, folder: Path) -> Any:
        """The values of one of its inputs as `predict` takes them. Files may be written into the `folder`."""
        return values


class ExportableImage(Exportable):
    """An image column. The file takes decoded images of one size, as bytes of `[rows, height, width, channels]`."""

    transform: list[Any] | None

    @property
    @abstractmethod
    def input_shape(self) -> Sequence[int]:
        """The height, width and channels."""

    @abstractmethod
    def trace_images(self, images: Tensor) -> Tensor:
        """Its features, from `[rows, channels, height, width]` between 0 and 1."""

    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        if self.transform != []:
            raise cannot_export("a --data.transform")
        height, width, channels = self.input_shape
        blotches = rng.integers(256, size=(rows, 8, 8, channels), dtype=np.uint8)
        return {IMAGE: blotches[:, np.arange(height) * 8 // height][:, :, np.arange(width) * 8 // width].copy()}

    @classmethod
    def trace(cls, columns: Sequence[Self], inputs: Mapping[str, Tensor]) -> Tensor:
        return columns[0].trace_images(inputs[IMAGE].permute(0, 3, 1, 2).float() / 255)

    def as_cells(self, values: np.ndarray, folder: Path) -> list[str]:
        files = [str(folder / f"{row:04}.png") for row in range(len(values))]
        for file, pixels in zip(files, values, strict=True):
            Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, compress_level=0)
        return files


def code_of(name: str) -> str:
    """The name under which `trace` finds the codes of the input `name`."""
    return f"code of {name}"


def lookup_of(column: Column, cells: list[Any], lowered: bool = False) -> Lookup:
    """A lookup that gives each of the cells the code that is the column's last feature."""
    *_, codes = column.encode(pd.Series(cells), DataOptions())
    return Lookup(column.name, dict(zip(cells, codes.astype(int).tolist(), strict=True)), lowered)


def cannot_export(what: str) -> UsageError:
    """The refusal of a model that has `what`."""
    return UsageError(f"The model cannot be exported, since it has {what}. `load` can serve it.")

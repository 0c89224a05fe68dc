"""What a kind of column needs in order to be an input of an ONNX file."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from lightning_bsbs.columns.base import Column
from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.options import DataOptions

IMAGE = "image"
"""The name of the file's input of pixels."""
MADE_UP_TEXTS = [
    "It came late, and was not what I had ordered. " * 90,
    "",
    "Yes!",
    "Всё хорошо 👍",
    "包裹今天到了",
    "see no. 4",
]
MADE_UP_SIZES = [(400, 300), (256, 256), (120, 400), (90, 20)]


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


class Scripted(Column, Exportable):
    """A column of texts or images. Code in `portable` makes an array of each cell, in training and in `model.py`."""

    preparation_class: ClassVar[type]
    varying: ClassVar[tuple[int, ...]] = ()
    """The axes in which the cells' arrays differ."""

    @abstractmethod
    def preparation_settings(self) -> dict[str, Any]:
        """The arguments of the `preparation_class`, as plain values."""

    @abstractmethod
    def trace_items(self, items: Tensor) -> Tensor:
        """Its features, from the stacked arrays of some cells."""

    def item_to_trace(self, made_up: np.ndarray) -> np.ndarray:
        """An array that takes the path through the code which suits all shapes. It may be the first `made_up` one."""
        return made_up

    @cached_property
    def preparation(self) -> Any:
        """What makes a list of arrays from a list of cells."""
        return self.preparation_class(**self.preparation_settings())

    @property
    def input_name(self) -> str:
        """The name of its input to the file."""
        return f"{self.kind} of {self.name}"

    @property
    def trace_key(self) -> Hashable:
        return self.input_name

    @classmethod
    def trace(cls, columns: Sequence[Self], inputs: Mapping[str, Tensor]) -> Tensor:
        return columns[0].trace_items(inputs[columns[0].input_name])


class ScriptedText(Scripted):
    """A column of texts that can be exported."""

    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        return {self.name: np.resize(np.array(MADE_UP_TEXTS, object), rows)}


class ScriptedImage(Scripted):
    """A column of images that can be exported."""

    transform: list[Any] | None

    @property
    def input_name(self) -> str:
        return IMAGE

    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        if self.transform != []:
            raise cannot_export("a --data.transform")
        return {IMAGE: rng.integers(256, size=(rows, 8, 8, 3), dtype=np.uint8)}

    def as_cells(self, values: np.ndarray, folder: Path) -> list[str]:
        files = [str(folder / f"{row:04}.png") for row in range(len(values))]
        for file, blotches, size in zip(files, values, cycle(MADE_UP_SIZES)):
            Image.fromarray(blotches).resize(size).save(file, compress_level=0)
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

"""Decimal marks and the order of day and month, which a whole file shares among its columns."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from lightning_bsbs.columns.base import Column
from lightning_bsbs.read.values import has_string_dtype, sample


class Conventional(ABC):
    """A kind of column in which a cell such as 1.234 or 01/02/2024 is read by a convention that training settled."""

    name: str

    @property
    @abstractmethod
    def convention(self) -> str | None:
        """The decimal mark or the day's place in training, if that settled it."""

    @abstractmethod
    def convention_in(self, cells: pd.Series) -> str | None:
        """The convention that the cells plainly show, if any."""

    @abstractmethod
    def turned(self, conventions: set[str]) -> Self:
        """The column for a table that has the opposite of these `conventions`."""


def as_written(columns: list[Column], found: Mapping[str, pd.Series]) -> list[Column]:
    """The columns for a table that plainly breaks a convention of training, and keeps it nowhere."""
    alike: dict[str, list[Conventional]] = {}
    for one in (part for column in columns for part in _conventional(column).values()):
        if one.convention:
            alike.setdefault(one.convention, []).append(one)
    broken = set()
    for convention, own in alike.items():
        if len(own) > 1 and any(_may_be_in_doubt(found[one.name]) for one in own):
            shown = {one.convention_in(sample(found[one.name])) for one in own} - {None}
            broken |= {convention} if shown and convention not in shown else set()
    return [_turned(column, broken) for column in columns] if broken else columns


def _conventional(column: Column) -> dict[str | None, Conventional]:
    """The column itself under None if it has a convention, and else any that it is made from, by their field."""
    if isinstance(column, Conventional):
        return {None: column}
    return {name: part for name, part in vars(column).items() if isinstance(part, Conventional)}


def _turned(column: Column, broken: set[str]) -> Column:
    parts: dict[Any, Any] = {name: part.turned(broken) for name, part in _conventional(column).items()}
    return parts[None] if None in parts else replace(column, **parts) if parts else column


def _may_be_in_doubt(cells: pd.Series) -> bool:
    return has_string_dtype(cells) and any(
        re.search(r"\d[.,]\d{3}|^\d\d?[-/.]\d\d?[-/.]", str(cell)) for cell in sample(cells)
    )

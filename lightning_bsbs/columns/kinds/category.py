"""A column of categories."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_numeric_dtype
from torch import Tensor

from lightning_bsbs.columns.base import Column, counted
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.drift import FAR, is_far, shares
from lightning_bsbs.columns.exporting import Exportable, Lookup, code_of, lookup_of
from lightning_bsbs.columns.left_out import left_out
from lightning_bsbs.portable.text import NULLS
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.spelling import BOOLEANS, case_counts, kept_apart, positions_of, spelling, spellings
from lightning_bsbs.read.values import GAPS, distinct, sample

FEW_CATEGORIES = 50
RARE_BELOW = 3


@dataclass
class Category(Column, Exportable):
    """A column in which each value gets a code. Spellings that differ only in case or spacing are one value."""

    categories: list[str] = field(default_factory=list)
    """The values that have a code, the commonest first. Code 0 is for all others."""
    cased: bool = False
    typed: list[str] = field(default_factory=list)
    """The spellings in training that differ from their category in more than case. An export lists them."""
    unseen: float = 0.0
    """Where none are pooled, the share of new rows that are expected to have another value."""
    apart: list[str] = field(default_factory=list)
    """The values, such as 3.10, that are kept apart from the number which they spell."""

    kind = "category"
    verbatim = True

    @classmethod
    def declared(cls, cells: pd.Series, context: FitContext) -> Column | None:
        numbered = isinstance(cells.dtype, pd.CategoricalDtype) and is_numeric_dtype(cells.cat.categories)
        is_id = cells.name in context.id_columns  # of which none may be pooled with the unseen ones
        named = numbered or is_id or cells.name in context.categorical
        return cls.of(cells, context.table.stands_for, pools=not is_id) if named else None

    @classmethod
    def claim(cls, cells: pd.Series, context: FitContext) -> Column:
        reason = _too_varied(cells.dropna())
        return left_out(cells, reason) if reason else cls.of(cells, context.table.stands_for)

    @classmethod
    def of(cls, cells: pd.Series, stands_for: np.ndarray | None = None, pools: bool = True) -> Column:
        """The column as categories, whatever it looks like. If it `pools`, rare values may share code 0.

        In a sample of a long table none are pooled: rare rows were likelier to be drawn, so whether a value repeats
        would tell their class.
        """
        cased = case_counts(sample(cells, 100_000))
        apart = kept_apart(different := distinct(cells)[1])
        codes, keys = spellings(cells, cased, apart)
        counts = {keys[code]: rows for code, rows in enumerate(np.bincount(codes, stands_for).tolist()) if rows}
        if len(counts) < 2:
            return left_out(cells, "constant" if any(counts) else "empty")
        pools &= stands_for is None and len(counts) > FEW_CATEGORIES and max(counts.values()) >= RARE_BELOW
        least = RARE_BELOW if pools else 0
        kept = sorted(sorted(key for key in counts if counts[key] >= least), key=lambda key: -counts[key])
        named = counts.keys() - {""}
        note = "boolean" if named in map(set, BOOLEANS) else f"category, {counted(len(named), 'value')}"
        note += " in which case counts" if cased else ""
        if rare := len(counts) - len(kept):
            note += f", {rare:,} rare ones pooled"
        if "" in counts:
            note += f", {counted(int((codes == keys.index('')).sum()), 'gap')}"
        known = set(kept)
        pairs = zip(different.to_pylist(), spelling(different, cased, apart), strict=True)
        typed = sorted(
            cell for cell, key in pairs if key in known and not (cell.isascii() and key in (cell, cell.lower()))
        )
        lone = np.bincount(codes)[codes] == 1  # Good and Turing's estimate
        unseen = (
            0.0
            if pools or (stands_for is None and len(counts) <= FEW_CATEGORIES)
            else float(np.average(lone, weights=stands_for))
        )
        return cls(str(cells.name), note, kept, cased, typed, unseen, apart)

    @property
    def cardinalities(self) -> list[int]:
        return [len(self.categories) + 1]

    def encode(self, cells: pd.Series, options: DataOptions) -> Iterator[np.ndarray]:
        codes, keys = spellings(cells, self.cased, self.apart)
        yield np.array([self._places.get(key, -1) + 1 for key in keys], np.float32)[codes]

    def drift(self, new: np.ndarray, usual: np.ndarray) -> str | None:
        new, usual = new[:, 0].astype(int), usual[:, 0].astype(int)
        now, then = (np.bincount(own, minlength=len(self.categories) + 1) / len(own) for own in (new, usual))
        then[0] += self.unseen
        if not is_far(abs(now - then)[code := abs(now - then).argmax() if now[0] - then[0] < FAR else 0], new, usual):
            return None
        value = self.categories[code - 1] if code else None
        what = "has values that are new or rare" if value is None else f"is {repr(value) if value else 'empty'}"
        return f"{what} in {shares(now[code], then[code])}"

    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        cells = np.array([*self.categories, *self.typed], object)
        usual, odd = cells[(len(cells) * rng.random(rows) ** 3).astype(int)], ["", "never seen"]
        odd += [f" {cells[0]}\t".replace(" ", "  ")]
        odd += [] if self.cased or not cells[0].isascii() else [cells[0].title().swapcase()]
        return {self.name: np.where(rng.random(rows) < 0.9, usual, rng.choice(np.array(odd, object), rows))}

    def lookups(self) -> dict[str, Lookup]:
        """A list of spellings, each with its code, since ONNX cannot apply our rules of spelling."""
        cells = [*self.categories, *self.typed, *GAPS, "<NA>", "NaN", "NaT", *chain(*BOOLEANS)]
        cells += [unicodedata.normalize("NFC", cell) for cell in cells if not cell.isascii()]
        cells += [f"{cell}.0" for cell in cells if cell.removeprefix("-").isdigit()]
        cells += [case(cell) for cell in cells for case in (str.lower, str.upper, str.title, str.capitalize)]
        cells = cells if self.cased else [cell.encode().lower().decode() for cell in cells]
        cells = list(dict.fromkeys(ended for cell in cells for ended in (cell, f"{cell}.")))
        return {code_of(self.name): lookup_of(self, cells, lowered=not self.cased)}

    @classmethod
    def trace(cls, columns: Sequence[Self], inputs: Mapping[str, Tensor]) -> Tensor:
        return torch.stack([inputs[code_of(column.name)] for column in columns], 1)

    @cached_property
    def _places(self) -> dict[str, int]:
        known = positions_of(self.categories)
        # pandas reads NA and None as gaps, so a file and its DataFrame may differ in just these.
        gaps = ["", *sorted(NULLS), "none"]
        return dict.fromkeys(gaps, next((known[key] for key in gaps if key in known), -1)) | known


def _too_varied(present: pd.Series) -> str | None:
    cells = sample(present)
    if (different := len(cells.unique())) <= max(2, len(cells) / 2):
        return None
    prose = different > FEW_CATEGORIES and np.mean([len(str(cell).split()) for cell in cells]) >= 4
    if len(present.unique()) <= len(present) * (0.5 if prose else 0.95):
        return None
    return f"{'free text' if prose else 'a row ID, or text that rarely repeats'} (--data.text would use it)"

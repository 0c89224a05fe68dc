"""A column of categories."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from lightning_bsbs.tables.kinds.base import Feature, counted, left_out
from lightning_bsbs.tables.options import Reading
from lightning_bsbs.tables.spelling import BOOLEANS, case_counts, kept_apart, positions_of, spelling, spellings
from lightning_bsbs.tables.values import (
    NULLS,
    distinct,
    sample,
)

FEW_LEVELS = 50
RARE_BELOW = 3


@dataclass
class Category(Feature):
    categories: list[str] = field(default_factory=list)
    """The commonest first. Code 0 is for all others."""
    cased: bool = False
    typed: list[str] = field(default_factory=list)
    """Their spellings in training that differ in more than case. An export knows cells by a list, not by rules."""
    unseen: float = 0.0
    """Where none are pooled, the share of new rows that are expected to have another value."""
    apart: list[str] = field(default_factory=list)
    """Those such as 3.10 that are not the number which they spell."""

    kind = "category"
    verbatim = True

    @classmethod
    def claim(cls, column: pd.Series, reading: Reading) -> Feature:
        reason = _too_varied(column.dropna())
        return left_out(column, reason) if reason else cls.of(column)

    @classmethod
    def of(cls, column: pd.Series, stands_for: np.ndarray | None = None, pools: bool = True) -> Feature:
        """The column as categories, whatever it looks like. If it `pools`, rare values may share code 0."""
        cased = case_counts(sample(column, 100_000))
        apart = kept_apart(cells := distinct(column)[1])
        codes, keys = spellings(column, cased, apart)
        counts = {keys[code]: rows for code, rows in enumerate(np.bincount(codes, stands_for).tolist()) if rows}
        if len(counts) < 2:
            return left_out(column, "constant" if any(counts) else "empty")
        pools &= stands_for is None and len(counts) > FEW_LEVELS and max(counts.values()) >= RARE_BELOW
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
        pairs = zip(cells.to_pylist(), spelling(cells, cased, apart), strict=True)
        typed = sorted(
            cell for cell, key in pairs if key in known and not (cell.isascii() and key in (cell, cell.lower()))
        )
        lone = np.bincount(codes)[codes] == 1  # Good and Turing's estimate
        unseen = (
            0.0
            if pools or (stands_for is None and len(counts) <= FEW_LEVELS)
            else float(np.average(lone, weights=stands_for))
        )
        return cls(str(column.name), note, kept, cased, typed, unseen, apart)

    def in_sample(self, column: pd.Series, stands_for: np.ndarray, reading: Reading) -> Feature:
        return self.of(column, stands_for)

    @property
    def levels(self) -> list[int]:
        return [len(self.categories) + 1]

    def encode(self, column: pd.Series, reading: Reading) -> Iterator[np.ndarray]:
        codes, keys = spellings(column, self.cased, self.apart)
        yield np.array([self._places.get(key, -1) + 1 for key in keys], np.float32)[codes]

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
    prose = different > FEW_LEVELS and np.mean([len(str(cell).split()) for cell in cells]) >= 4
    if len(present.unique()) <= len(present) * (0.5 if prose else 0.95):
        return None
    return f"{'free text' if prose else 'a row ID, or text that rarely repeats'} (--data.text would use it)"

"""Which cells are one category, spelled in different ways."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_bsbs.tables.values import BLANKS, EITHER_MARK, distinct, is_gap, matches, replace

BOOLEANS = [("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"), ("0", "1")]
INNER_CAPITAL = r".*[a-z]\d*[A-Z].*"


def spelling(cells: pa.Array | Iterable[object], cased: bool = False) -> list[str]:
    """For each cell, what all spellings of its category share. A blank gives the empty string."""
    text = cells if isinstance(cells, pa.Array) else pa.array(map(str, cells), pa.string())
    text = pc.utf8_trim_whitespace(replace(pc.utf8_normalize(text, "NFKD"), r"[\s\x00]+", " "))
    text = pc.if_else(is_gap(text) | (not cased), pc.utf8_lower(text), text)
    keys = ["" if key in BLANKS else key.removesuffix(".") or key for key in text.to_pylist()]
    for row in np.flatnonzero(matches(text, r"[+-]?\d+[.,]\d+|(?:\+|-?0)\d+")):
        key = keys[row].replace(",", ".")
        if "." in key and not re.fullmatch(EITHER_MARK, key):  # 1,000 must not merge with 1
            key = key.rstrip("0").removesuffix(".")
        keys[row] = re.sub(r"^(?:\+|(-))?0*(?=\d)", r"\1", key)
    return keys


def spellings(column: pd.Series, cased: bool = False) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the column's merged spellings, and those."""
    if len(column) == 1 and isinstance(cell := column.array[0], str):
        return np.zeros(1, int), [_spelled(cell, cased)]
    codes, cells = distinct(column)
    merged, keys = pd.factorize(pd.Series(spelling(cells, cased)))
    return merged[codes], keys.tolist()


@lru_cache(2**16)
def _spelled(cell: str, cased: bool) -> str:
    """A service meets the same cells again and again, one at a time."""
    return spelling(distinct(pd.Series([cell], dtype=object))[1], cased)[0]


def positions_of(known: Sequence[str]) -> dict[str, int]:
    """The position of each known spelling. Where they are a yes and a no, every other way to say those too."""
    positions = {key: position for position, key in enumerate(known)}
    for no, yes in BOOLEANS:
        if len(known) <= 3 and positions.keys() - {""} == {no, yes}:
            return positions | {
                key: positions[same] for pair in BOOLEANS for key, same in zip(pair, (no, yes), strict=True)
            }
    return positions


def case_counts(column: pd.Series) -> bool:
    """Whether the column clearly means cells to differ by case alone, as genotypes and generated codes do."""
    cells = distinct(column)[1]
    cells = cells.filter(~is_gap(cells)).unique()
    lower = pc.utf8_lower(cells).unique()
    if len(lower) == len(cells):
        return False
    pairs = len(cells) > 2 and all(re.fullmatch(r"(?:([a-z])\1)+", cell) for cell in lower.to_pylist())
    scrambled = matches(cells, INNER_CAPITAL) & ~matches(cells, ".*[a-z]{4}.*")  # and not JoinedWords
    return pairs or bool(scrambled.sum() >= max(4, len(cells) / 6))

"""Which cells are one category, spelled in different ways."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.compute import replace_substring_regex as replace

from lightning_bsbs.portable.text import BLANKS
from lightning_bsbs.read.values import EITHER_MARK, distinct, is_gap, matches

BOOLEANS = [("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"), ("0", "1")]
INNER_CAPITAL = r".*[a-z]\d*[A-Z].*"
FEW_VERSIONS = 50
_PLAIN, _SPARE_ZEROS = r"[+-]?\d+(?:[.,]\d+)?", r"[+-]?(?:0\d.*|\d+[.,]\d*[1-9]0+)"


def spelling(cells: pa.Array | Iterable[object], cased: bool = False, apart: Collection[str] = ()) -> list[str]:
    """For each cell, what all spellings of its category share. A blank gives the empty string.

    Spellings of one number merge, except those that `kept_apart` gave in training.
    """
    text = _text(cells)
    text = pc.utf8_trim_whitespace(replace(pc.utf8_normalize(text, "NFKD"), r"[\s\x00]+", " "))
    text = pc.if_else(is_gap(text) | (not cased), pc.utf8_lower(text), text)
    keys = ["" if key in BLANKS else key.removesuffix(".") or key for key in text.to_pylist()]
    apart = set(apart)
    for row in np.flatnonzero(matches(text, r"[+-]?\d+[.,]\d+|(?:\+|-?0)\d+")):
        keys[row] = digits if apart and (digits := _digits(keys[row])) in apart else _shortest(keys[row])
    return keys


def kept_apart(cells: pa.Array | Iterable[object]) -> list[str]:
    """The cells, such as 3.10 and 007, whose zeros count, since another cell is the same number without them."""
    text = _text(cells)
    if not matches(text, _SPARE_ZEROS).any():
        return []
    alike: dict[str, set[str]] = {}
    for cell in text.filter(matches(text, _PLAIN)).to_pylist():
        alike.setdefault(_shortest(cell), set()).add(_digits(cell))
    return sorted(cell for key, own in alike.items() if len(own) > 1 for cell in own - {key})


def holds_versions(cells: pa.Array) -> bool:
    """Whether these different cells are names such as 3.1 and 3.10, and not measurements written in two ways."""
    if not (apart := kept_apart(cells)):
        return False
    counts_on = matches(cells, r".*[.,][1-9]+[1-9]").any() and not matches(cells, r".*[.,]0\d+").any()
    return bool(len(cells) <= FEW_VERSIONS or counts_on or any(re.match(r"0\d", cell) for cell in apart))


def _text(cells: pa.Array | Iterable[object]) -> pa.Array:
    return cells if isinstance(cells, pa.Array) else pa.array(map(str, cells), pa.string())


def _digits(number: str) -> str:
    """The number with a decimal point, and without the zeros that a float adds to an integer."""
    number = number.replace(",", ".")
    return (number if re.fullmatch(EITHER_MARK, number) else re.sub(r"\.0+$", "", number)).removeprefix("+")


def _shortest(number: str) -> str:
    number = number.replace(",", ".")
    if "." in number and not re.fullmatch(EITHER_MARK, number):  # 1,000 must not merge with 1
        number = number.rstrip("0").removesuffix(".")
    return re.sub(r"^(?:\+|(-))?0*(?=\d)", r"\1", number)


def spellings(
    column: pd.Series, cased: bool = False, apart: Collection[str] | None = None
) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the column's merged spellings, and the spellings. By default it finds `apart`."""
    if not apart and len(column) == 1 and isinstance(cell := column.array[0], str):
        return np.zeros(1, int), [_spelled(cell, cased)]
    codes, cells = distinct(column)
    merged, keys = pd.factorize(pd.Series(spelling(cells, cased, kept_apart(cells) if apart is None else apart)))
    return merged[codes], keys.tolist()


@lru_cache(2**16)
def _spelled(cell: str, cased: bool) -> str:
    """The `spelling` of one cell. It is cached, since a service meets the same cells again and again."""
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

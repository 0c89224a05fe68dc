"""Telling free text, and reading its cells."""

import re
import unicodedata
from collections.abc import Sequence
from string import punctuation

import numpy as np
import pandas as pd

from lightning_bsbs.read.values import BLANKS, NULLS, sample

MOST_CHARACTERS = 100_000
FEW_TEXTS, MOST_WORDS = 50, 200
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no space between words. Two of their signs count as one.
_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_][^\s{_UNSPACED}]*")
_PICTURES = "\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff"
_EMOJI = rf"[\U0001f1e6-\U0001f1ff]{{2}}|[{_PICTURES}](?:[\ufe0f\U0001f3fb-\U0001f3ff]|\u200d[{_PICTURES}])*"
"""A flag, or a picture with its skin tone and the pictures that are joined to it."""
_INNER = rf"\s{_UNSPACED}{_PICTURES}"
_TOKEN = re.compile(
    rf"({_EMOJI}|[{_UNSPACED}]{{1,2}}|\w(?:[^{_INNER}]*[^{_INNER}{re.escape(punctuation)}])?|[^\w{_INNER}]+)"
)
"""All that a text holds but space: emoji, words, numbers, and runs of other signs."""


def is_prose(column: pd.Series) -> bool:
    """Whether the cells are several words each, and too different to be categories."""
    present = column.dropna()
    cells = [text for text in map(str, sample(present)) if text.strip()]
    if (different := len(set(cells))) < 10:
        return False
    words = np.mean([len(_WORD.findall(cell[:1000])) for cell in set(cells)])
    if different <= FEW_TEXTS:
        return bool(words >= 4 and different > 0.8 * len(cells))
    return bool(words >= 8 or (words >= 2.5 and different > len(cells) / 2))


def texts_of(column: pd.Series) -> list[str]:
    """Each cell as text, the same however its file was saved. A gap is empty, and a huge cell keeps both its ends."""
    return [_text(cell) for cell in column.astype(object).where(column.notna(), "")]


def without_each_word(cell: object) -> dict[str, str]:
    """For each different word, number, emoji or run of signs, the cell's text without it. Of a long one, its start."""
    text = " ".join(texts_of(pd.Series([cell], dtype=object))[0].casefold().split()[:MOST_WORDS])[: 20 * MOST_WORDS]
    parts = _TOKEN.split(text)
    return {left_out: "".join(part for part in parts if part != left_out) for left_out in dict.fromkeys(parts[1::2])}


def distinct_texts(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each text's position among the distinct texts, and those texts. `pd.factorize` would stop at a NUL."""
    places: dict[str, int] = {}
    codes = [places.setdefault(text, len(places)) for text in texts]
    return np.array(codes, np.int64), np.array(list(places), object)


def _text(cell: object) -> str:
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    if len(text) > MOST_CHARACTERS:
        text = f"{text[: MOST_CHARACTERS // 2]} {text[-MOST_CHARACTERS // 2 :]}"
    text = unicodedata.normalize("NFC", " ".join(text.encode(errors="replace").decode().split()))
    return "" if len(text) < 9 and text.casefold() in BLANKS | NULLS | {"none"} else text

"""Telling free text, and reading its cells."""

import re
from string import punctuation

import numpy as np
import pandas as pd

from lightning_bsbs.portable.text import text_of
from lightning_bsbs.read.values import sample

FEW_TEXTS = 50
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
    """Each cell as text, the same however its file was saved."""
    return [text_of(cell) for cell in column.astype(object).where(column.notna(), "")]


def pieces_of(cell: object) -> list[str]:
    """The cell's text in small letters, cut so that every second piece is a word, number, emoji or run of signs."""
    return _TOKEN.split(texts_of(pd.Series([cell], dtype=object))[0].casefold())

"""Telling free text, and reading its cells."""

import re
import unicodedata
from string import punctuation

import numpy as np
import pandas as pd

from lightning_bsbs.tables.values import BLANKS, NULLS, sample

MOST_CHARACTERS = 100_000
FEW_TEXTS, MOST_WORDS = 50, 200
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no space between words. Two of their signs count as one.
_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_][^\s{_UNSPACED}]*")


def is_prose(column: pd.Series) -> bool:
    """Whether the cells are several words each, and too different to be categories."""
    present = column.dropna()
    cells = sample(present).astype(str)
    cells = cells[cells.str.strip() != ""]
    if (different := cells.nunique()) < 10:
        return False
    words = np.mean([len(_WORD.findall(cell[:1000])) for cell in cells.unique()])
    if different <= FEW_TEXTS:
        return bool(words >= 4 and different > 0.8 * len(cells))
    return bool(words >= 8 or (words >= 2.5 and different > len(cells) / 2))


def texts_of(column: pd.Series) -> list[str]:
    """Each cell as text, the same however its file was saved. A gap is empty, and a huge cell keeps both its ends."""
    return [_text(cell) for cell in column.astype(object).where(column.notna(), "")]


def without_each_word(cell: object) -> dict[str, str]:
    """For each different word of the cell, the text without it. Of a long text, only so many of its start."""
    text = " ".join(texts_of(pd.Series([cell]))[0].casefold().split()[:MOST_WORDS])[: 20 * MOST_WORDS]
    words = [word.rstrip(punctuation) for word in _WORD.findall(text)]
    parts = _WORD.split(text)
    return {
        left_out: "".join(part + word * (word != left_out) for part, word in zip(parts, [*words, ""], strict=True))
        for left_out in dict.fromkeys(words)
    }


def _text(cell: object) -> str:
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    if len(text) > MOST_CHARACTERS:
        text = f"{text[: MOST_CHARACTERS // 2]} {text[-MOST_CHARACTERS // 2 :]}"
    text = unicodedata.normalize("NFC", " ".join(text.encode(errors="replace").decode().split()))
    return "" if len(text) < 9 and text.casefold() in BLANKS | NULLS | {"none"} else text

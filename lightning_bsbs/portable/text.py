"""A cell as text, the same however its file was saved."""

import unicodedata
from collections.abc import Sequence

import numpy as np

MOST_CHARACTERS = 100_000
BLANKS = {"", "?", "<na>", r"\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
# These are gaps among numbers and dates, but may be real categories: North America, no complication.
NULLS = {"na", "n/a", "nan", "null"}


def distinct_texts(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each text's position among the distinct texts, and those texts. `pd.factorize` would stop at a NUL."""
    places: dict[str, int] = {}
    codes = [places.setdefault(text, len(places)) for text in texts]
    return np.array(codes, np.int64), np.array(list(places), object)


def text_of(cell: object) -> str:
    """The cell with single spaces. A gap is empty, and a huge cell keeps both its ends."""
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    if len(text) > MOST_CHARACTERS:
        text = f"{text[: MOST_CHARACTERS // 2]} {text[-MOST_CHARACTERS // 2 :]}"
    text = unicodedata.normalize("NFC", " ".join(text.encode(errors="replace").decode().split()))
    return "" if len(text) < 9 and text.casefold() in BLANKS | NULLS | {"none"} else text

"""Telling whether an encoder of English will do for some texts."""

import re
from collections.abc import Iterable

MOST_FOREIGN, MOST_IN_A_COLUMN = 0.15, 0.4
"""The shares of the texts that may look foreign. In a column of people's names, a fifth do."""
_FOREIGN = {
    "German": "der das und ist nicht ich ein eine mit für auf sehr aber auch wir sie zu von mein meine kein keine noch",
    "Dutch": "het een niet ik zijn voor maar ook mijn geen",
    "French": "le les une est pas je pour avec très mais dans des du mon sont",
    "Spanish": "el que una por para muy pero del es mi está",
    "Portuguese": "não uma muito meu minha foi em",
    "Italian": "il che di molto sono della gli mio",
    "Scandinavian": "och og inte ikke jag jeg är det att",
    "Polish": "nie się jest że bardzo",
    "Turkish": "bir çok için değil bu",
    "Indonesian": "yang tidak saya ini dengan",
}
_WORD = re.compile(r"[^\W\d_]{1,12}")
FOREIGN_STOP_WORDS = frozenset(" ".join(_FOREIGN.values()).split())


def is_english(columns: Iterable[list[str]]) -> bool:
    """Whether few texts are in another language, and the rest have enough English prose to tell.

    About half of the words of English prose are stop words, and a tenth at most of other languages' look so.
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    foreign: list[bool] = []
    stops = words = 0
    for texts in columns:
        sample = [own for text in texts[:: 1 + len(texts) // 2000] if (own := _WORD.findall(text[:1000].casefold()))]
        counts = [sum(word in ENGLISH_STOP_WORDS for word in own) for own in sample]
        found = list(map(_is_foreign, sample, counts, strict=True))
        if sum(found) > MOST_IN_A_COLUMN * len(found):
            return False
        foreign, stops, words = foreign + found, stops + sum(counts), words + sum(map(len, sample))
    return sum(foreign) <= MOST_FOREIGN * len(foreign) and stops >= 0.15 * words


def _is_foreign(words: list[str], english_stops: int) -> bool:
    """Whether a text shows another language. A short one without stop words, such as "great dress", shows none."""
    signs = sum(word in FOREIGN_STOP_WORDS or not word.isascii() for word in words)
    return signs >= max(1, english_stops) or (len(words) >= 8 and english_stops < 0.1 * len(words))

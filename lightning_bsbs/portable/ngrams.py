"""A text's hashed n-grams, and their TF-IDF. The hashes are those of scikit-learn's `HashingVectorizer`."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lightning_bsbs.portable.text import distinct_texts, text_of

BUCKETS = 2**19
"""The hashes of words and their pairs lie below this, and those of runs of characters in as many above it."""
LONGEST_RUN, COUNTED_AT_ONCE = 5, 2**19
WORD = re.compile(r"\w\w+")


class Entries(NamedTuple):
    """The filled cells of a sparse matrix, row by row."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class NGrams:
    """Sublinear TF-IDF over the n-grams with these hashes, whose inverse document frequency is their `rarity`."""

    def __init__(self, grams: Any, rarity: Any) -> None:
        self.grams, self.rarity = np.asarray(grams), np.asarray(rarity, np.float32)
        self.places = np.full(2 * BUCKETS, -1, np.int32)
        self.places[self.grams] = np.arange(len(self.grams))

    def __call__(self, cells: Sequence[Any]) -> list[np.ndarray]:
        """For each cell `[n-grams, 2]`, with their places and weights. Zeros fill it up to one of a few lengths."""
        rows, columns, values = self.weighted(count_grams([text_of(cell) for cell in cells]))
        items = np.split(np.c_[columns, values].astype(np.float32), np.searchsorted(rows, np.arange(1, len(cells))))
        return [np.pad(item, [(0, 256 - len(item) % 256), (0, 0)]) for item in items]

    def weighted(self, counts: Entries) -> Entries:
        """The weights of the known n-grams. In each text, the words' part and the characters' have one length."""
        known = self.places[counts.columns] >= 0
        rows, hashes, times = (own[known] for own in counts)
        values = (1 + np.log(times, dtype=np.float32)) * self.rarity[self.places[hashes]]
        part = 2 * rows + (hashes >= BUCKETS)
        values /= np.sqrt(2 * np.bincount(part, values**2))[part]
        return Entries(rows, self.places[hashes], values)


def count_grams(texts: Sequence[str]) -> Entries:
    """How often each text has each hash: of words and their pairs, and of runs of characters within a word."""
    parts = []
    for some in batches_of(texts, COUNTED_AT_ONCE):
        folded = [unicodedata.normalize("NFKC", text).casefold() for text in texts[some]]
        keys, counts = np.unique(np.concatenate([_word_keys(folded), _run_keys(folded)]), return_counts=True)
        parts.append(np.array([some.start + keys // (2 * BUCKETS), keys % (2 * BUCKETS), counts], np.int32))
    return Entries(*np.concatenate(parts, 1))


def batches_of(texts: Sequence[str], characters: int) -> list[slice]:
    """Runs of the texts, each of about so many characters."""
    batches = np.cumsum([len(text) + 1 for text in texts]) // characters
    return [slice(*ends) for ends in pairwise([*np.unique(batches, return_index=True)[1], len(texts)])]


def _word_keys(texts: list[str]) -> np.ndarray:
    """For each word and pair of words, its text's number and its hash in one integer."""
    words = [WORD.findall(text) for text in texts]
    rows = np.repeat(np.arange(len(texts)), list(map(len, words)))
    data = np.frombuffer("".join(" ".join(own) + " " for own in words if own).encode(), np.uint8)
    ends = np.flatnonzero(data == ord(" "))
    starts, paired = np.r_[0, ends + 1][:-1], np.flatnonzero(rows[1:] == rows[:-1])
    hashes = _buckets(data, np.r_[starts, starts[paired]], np.r_[ends, ends[paired + 1]])
    return np.r_[rows, rows[paired]] * 2 * BUCKETS + hashes


def _run_keys(texts: list[str]) -> np.ndarray:
    """For each run of characters, its text's number and its hash in one integer. A word is hashed only once."""
    words = [text.split() for text in texts]
    codes, distinct = distinct_texts([word for own in words for word in own])
    data = np.frombuffer("".join(f" {word} " for word in distinct).encode(), np.uint8)
    signs = np.r_[np.flatnonzero(data >> 6 != 2), len(data)]  # in UTF-8, a character's later bytes start with 10
    owners = np.repeat(np.arange(len(distinct)), [len(word) + 2 for word in distinct])
    lasts = np.arange(len(owners))[:, None] + np.arange(LONGEST_RUN)
    firsts, more = np.nonzero(np.r_[owners, [-1] * LONGEST_RUN][lasts] == owners[:, None])
    hashes, sizes = _buckets(data, signs[firsts], signs[firsts + more + 1]), np.bincount(owners[firsts])
    rows, lengths = np.repeat(np.arange(len(texts)), list(map(len, words))), sizes[codes]
    runs = np.arange(lengths.sum()) + np.repeat(sizes.cumsum()[codes] - lengths.cumsum(), lengths)
    return np.repeat((2 * rows + 1) * BUCKETS, lengths) + hashes[runs]


def _buckets(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The bucket of each stretch of the bytes, by its 32-bit MurmurHash3."""
    blocks = np.ndarray(len(data) + 1, "<u4", np.pad(data, (0, 4)), strides=(1,))
    hashes, at = np.zeros(len(starts), np.uint32), starts.copy()
    going = np.flatnonzero(ends - at >= 4)
    while len(going):
        hashes[going] = _rotated(hashes[going] ^ _scrambled(blocks[at[going]]), 13) * 5 + 0xE6546B64
        at[going] += 4
        going = going[ends[going] - at[going] >= 4]
    hashes ^= _scrambled(blocks[at] & (256 ** (ends - at) - 1).astype(np.uint32)) ^ (ends - starts).astype(np.uint32)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        hashes = (hashes ^ hashes >> shift) * factor
    return np.abs(hashes.view(np.int32).astype(np.int64)) % BUCKETS


def _scrambled(blocks: np.ndarray) -> np.ndarray:
    return _rotated(blocks * 0xCC9E2D51, 15) * 0x1B873593


def _rotated(blocks: np.ndarray, bits: int) -> np.ndarray:
    return blocks << bits | blocks >> 32 - bits

"""A column of free text, as n-grams."""

import hashlib
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_bsbs.columns.base import Column, Dense, counted
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.left_out import left_out
from lightning_bsbs.columns.projection import Projection, commonest
from lightning_bsbs.nets.base import FeatureBlock
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.text import MOST_CHARACTERS, distinct_texts, is_prose, texts_of, without_each_word
from lightning_bsbs.read.values import has_string_dtype, sample
from lightning_bsbs.support.cache import remember

BUCKETS = 2**19
FITTED_BYTES, BATCH_BYTES = 2**23, 2**21
METHOD = "word and character n-grams"


@dataclass
class Text(Dense):
    """TF-IDF of words, pairs of words and runs of up to five characters, projected onto its main directions.

    N-grams are known by their hash, so a checkpoint holds no word of the texts.
    """

    grams: Tensor
    """The hashes of the n-grams that count."""
    rarity: Tensor
    """The inverse document frequency of each of the `grams`."""
    projection: Projection

    kind = "text"
    verbatim = True

    @classmethod
    def declared(cls, cells: pd.Series, context: FitContext) -> Column | None:
        return cls._of(cells, context) if cells.name in context.text else None

    @classmethod
    def claim(cls, cells: pd.Series, context: FitContext) -> Column | None:
        return cls._of(cells, context) if context.needs.is_flexible and is_free_text(cells) else None

    @classmethod
    def _of(cls, cells: pd.Series, context: FitContext) -> Column:
        if not any(texts_of(sample(cells.dropna()))):
            return left_out(cells, "empty")
        return cls.fit(str(cells.name), texts_of(cells), context.options.cache)

    @classmethod
    def fit(cls, name: str, texts: list[str], cache: bool) -> Self:
        """The column with the n-grams of these texts. With `cache`, a second fit on them is quick."""
        shuffled = np.array(sorted(set(texts)), object)[np.random.default_rng(0).permutation(len(set(texts)))]
        some = shuffled[: 1 + np.searchsorted(np.cumsum(list(map(len, shuffled))), FITTED_BYTES)].tolist()

        def learn() -> dict[str, np.ndarray]:
            counts = _count(some)
            grams = commonest(counts)
            rarity = 1 + np.log((1 + len(some)) / (1 + counts[:, grams].getnnz(0))).astype(np.float32)
            projection = Projection.fit(_weighted(counts, grams, rarity))
            return {"grams": grams, "rarity": rarity, **{key: own.numpy() for key, own in vars(projection).items()}}

        key = hashlib.sha256("\n".join(some).encode()).hexdigest()
        arrays = remember(f"ngrams-1-{key}", learn) if cache else learn()
        tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
        return cls(name, f"text, as {METHOD}", tensors.pop("grams"), tensors.pop("rarity"), Projection(**tensors))

    @property
    def blocks(self) -> list[FeatureBlock]:
        return [self.projection.block]

    @property
    def method(self) -> str:
        return METHOD

    def encode(self, cells: pd.Series, options: DataOptions) -> Iterator[np.ndarray]:
        texts, x = np.array(texts_of(cells), object), np.empty((len(cells), self.width), np.float32)
        for rows in np.array_split(np.arange(len(x)), min(len(x), 1 + sum(map(len, texts)) // BATCH_BYTES)):
            x[rows] = self.projection(_weighted(_count(texts[rows].tolist()), self.grams.numpy(), self.rarity.numpy()))
        yield x

    def hashes(self, cells: pd.Series) -> np.ndarray:
        return text_hashes(cells)

    def odd_cells(self, cells: pd.Series, features: np.ndarray, reading: Reading) -> Iterator[str]:
        if (huge := np.array([isinstance(cell, str) and len(cell) > MOST_CHARACTERS for cell in cells])).any():
            yield (
                f"Column {self.name!r} has {counted(huge.sum(), 'cell')} of over {MOST_CHARACTERS:,} characters, "
                f"first in line {cells.index[huge][0]}. The first and the last {MOST_CHARACTERS // 2:,} are read."
            )

    def without_words(self, cell: object) -> tuple[list[str], np.ndarray] | None:
        texts = without_each_word(cell)
        return (list(texts), next(self.encode(pd.Series(texts), DataOptions()))) if texts else None

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"projection": vars(self.projection)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return super().from_state(state | {"projection": Projection(**state["projection"])})


def is_free_text(cells: pd.Series) -> bool:
    return has_string_dtype(cells) and is_prose(cells)


def text_hashes(cells: pd.Series) -> np.ndarray:
    return pd.util.hash_array(np.array(texts_of(cells), object), categorize=False).view(np.int64)


def _count(texts: Sequence[str]) -> Any:
    """`[texts, 2 * BUCKETS]`: the n-grams of words, then of characters. Those are counted once for each word."""
    from scipy import sparse
    from sklearn.feature_extraction.text import HashingVectorizer

    def count(strings: Sequence[str], **options: Any) -> Any:
        plain = {"norm": None, "alternate_sign": False, "lowercase": False, "dtype": np.float32}
        return HashingVectorizer(n_features=BUCKETS, **plain, **options).transform(strings)

    texts = [unicodedata.normalize("NFKC", text).casefold() for text in texts]
    words = [text.split() or [""] for text in texts]
    codes, distinct = distinct_texts([word for own in words for word in own])
    uses = sparse.csr_matrix((np.ones(len(codes), np.float32), codes, np.cumsum([0, *map(len, words)])))
    characters = uses @ count(distinct, analyzer="char_wb", ngram_range=(1, 5))
    return sparse.hstack([count(texts, ngram_range=(1, 2)), characters], "csr")


def _weighted(counts: Any, grams: np.ndarray, rarity: np.ndarray) -> Any:
    """Sublinear TF-IDF. In each text, the words' part and the characters' part have the same length."""
    matrix = counts[:, grams]
    matrix.data = (1 + np.log(matrix.data)) * rarity[matrix.indices]
    part = 2 * np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)) + (grams >= BUCKETS)[matrix.indices]
    matrix.data /= np.sqrt(2 * np.bincount(part, matrix.data**2))[part]
    return matrix

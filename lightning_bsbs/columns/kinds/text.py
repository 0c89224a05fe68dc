"""A column of free text, as n-grams."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_bsbs.columns.base import Column, Dense, Odds, counted
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.exporting import ScriptedText
from lightning_bsbs.columns.left_out import left_out
from lightning_bsbs.columns.projection import MOST_COLUMNS, WIDTH, Projection, commonest
from lightning_bsbs.nets.base import FeatureBlock
from lightning_bsbs.portable.ngrams import Entries, NGrams, batches_of, count_grams
from lightning_bsbs.portable.text import MOST_CHARACTERS
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.text import is_prose, pieces_of, texts_of
from lightning_bsbs.read.values import has_string_dtype, sample
from lightning_bsbs.support.cache import remember

FITTED_BYTES, BATCH_BYTES = 2**23, 2**21
LONG, LONG_WIDTH, LONG_COLUMNS = 1200, 3072, 2**14
"""Texts with so many n-grams on average keep more directions, since a rare word that decides lies in the weak ones."""
TRIED_WORDS, NAMED_WORDS, FEWEST_FOR_DRIFT = 20, 3, 150
METHOD = "word and character n-grams"


@dataclass
class Text(Dense, ScriptedText):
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
    preparation_class, varying = NGrams, (0,)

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
            counts = count_grams(some)
            found, long = np.bincount(counts.columns, minlength=1), len(counts.rows) > LONG * len(some)
            grams = commonest(found, LONG_COLUMNS if long else MOST_COLUMNS)
            rarity = 1 + np.log((1 + len(some)) / (1 + found[grams])).astype(np.float32)
            matrix = _matrix(NGrams(grams, rarity).weighted(counts), len(some), len(grams))
            projection = Projection.fit(matrix, LONG_WIDTH if long else WIDTH)
            return {"grams": grams, "rarity": rarity, **{key: own.numpy() for key, own in vars(projection).items()}}

        key = hashlib.sha256("\n".join(some).encode()).hexdigest()
        arrays = remember(f"ngrams-2-{key}", learn) if cache else learn()
        tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
        return cls(name, f"text, as {METHOD}", tensors.pop("grams"), tensors.pop("rarity"), Projection(**tensors))

    @property
    def blocks(self) -> list[FeatureBlock]:
        return [self.projection.block]

    @property
    def method(self) -> str:
        return METHOD

    def encode(self, cells: pd.Series, options: DataOptions) -> Iterator[np.ndarray]:
        texts = texts_of(cells)
        x = np.empty((len(texts), self.width), np.float32)
        for rows in batches_of(texts, BATCH_BYTES):
            entries = self.preparation.weighted(count_grams(texts[rows]))
            x[rows] = self.projection(_matrix(entries, len(x[rows]), len(self.grams)))
        yield x

    def hashes(self, cells: pd.Series) -> np.ndarray:
        return text_hashes(cells)

    def odd_cells(self, cells: pd.Series, features: np.ndarray, reading: Reading) -> Iterator[str]:
        if (huge := np.array([isinstance(cell, str) and len(cell) > MOST_CHARACTERS for cell in cells])).any():
            yield (
                f"Column {self.name!r} has {counted(huge.sum(), 'cell')} of over {MOST_CHARACTERS:,} characters, "
                f"first in line {cells.index[huge][0]}. The first and the last {MOST_CHARACTERS // 2:,} are read."
            )

    def drift(self, new: np.ndarray, usual: np.ndarray) -> str | None:
        # The directions of very few training texts hold those texts, and next to nothing of any new one.
        return super().drift(new, usual) if len(usual) >= FEWEST_FOR_DRIFT else None

    def deciding_part(self, cell: Any, odds: Odds) -> str | None:
        """The words without which the odds fall most. Of many, only those are tried that count most on their own."""
        pieces = pieces_of(cell)
        if not (words := list(dict.fromkeys(pieces[1::2]))):
            return None
        if len(words) > TRIED_WORDS:
            words = [words[at] for at in np.argsort(-odds.of_cells(words), kind="stable")[:TRIED_WORDS]]
        without = odds.of_cells(["".join(piece for piece in pieces if piece != word) for word in words])
        return f"has {', '.join(_quoted(words[at]) for at in np.argsort(without, kind='stable')[:NAMED_WORDS])}"

    def preparation_settings(self) -> dict[str, Any]:
        return {"grams": self.grams.tolist(), "rarity": self.rarity.tolist()}

    def trace_items(self, items: Tensor) -> Tensor:
        return self.projection.of_entries(items[..., 0].long(), items[..., 1])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"projection": vars(self.projection)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return super().from_state(state | {"projection": Projection(**state["projection"])})


def is_free_text(cells: pd.Series) -> bool:
    return has_string_dtype(cells) and is_prose(cells)


def text_hashes(cells: pd.Series) -> np.ndarray:
    return pd.util.hash_array(np.array(texts_of(cells), object), categorize=False).view(np.int64)


def _matrix(entries: Entries, *shape: int) -> Any:
    from scipy import sparse

    return sparse.csr_matrix((entries.values, entries.columns, entries.rows.searchsorted(range(shape[0] + 1))), shape)


def _quoted(word: str) -> str:
    """The word in quotes, with unprintable signs spelled out, but for the one that joins emoji."""
    return repr(word).replace(r"\u200d", "\u200d")

"""Free text, as n-grams and as the embedding of a sentence encoder."""

import hashlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_bsbs.inputs.language import is_english
from lightning_bsbs.inputs.needs import Needs
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.inputs.projection import Projection, commonest
from lightning_bsbs.inputs.vectors import Pretrained, Vector
from lightning_bsbs.nets import Block
from lightning_bsbs.pretrained import Backbone, Detour
from lightning_bsbs.pretrained.sentences import SentenceSettings
from lightning_bsbs.support.cache import remember
from lightning_bsbs.tables import texts_of
from lightning_bsbs.tables.text import distinct_texts

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MOST_ON_A_CPU = {"fast": 0, "normal": 25_000_000, "best": 100_000_000}
"""The bytes of text that a CPU encodes unasked. Two cores take about 20 minutes for 25 million."""
WINDOW, MOST_TOKENS = 256, 2048
"""The tokens in a window where the encoder states none, and in all of a text's windows, which are at least two."""
BUCKETS = 2**19
FITTED_BYTES, BLOCK_BYTES = 2**23, 2**21


def text_vectors(columns: Sequence[pd.Series], options: DataOptions, needs: Needs) -> list[Vector]:
    """Each column's n-grams, and its embedding where the user, the effort and the amount of text allow one."""
    texts = {str(column.name): texts_of(column) for column in columns}
    if not texts:
        needs.refuse_text_encoders()
    vectors: list[Vector] = [NGrams.fit(name, own, options.cache) for name, own in texts.items()]
    backbone = needs.named_for("text") if texts else None
    if texts and not (backbone or needs.refuses_encoders or needs.effort == "fast"):
        distinct = [list(dict.fromkeys(own)) for own in texts.values()]
        name = ENGLISH if is_english(distinct) else MULTILINGUAL
        size = sum(min(len(text.encode()), 4 * MOST_TOKENS) for own in distinct for text in own)
        if options.device.type != "cpu" or size <= MOST_ON_A_CPU[needs.effort]:
            backbone = needs.default(name, "text")
        else:
            needs.say(
                f"So much text would keep a CPU busy for long, so it gets n-grams alone. To add the sentence "
                f"encoder all the same, give --model.encoder {name}."
            )
    return vectors + [Sentences.fit(column, backbone, options) for column in columns if backbone]


def _hashes(column: pd.Series) -> np.ndarray:
    return pd.util.hash_array(np.array(texts_of(column), object), categorize=False).view(np.int64)


@dataclass
class NGrams(Vector):
    """TF-IDF of words, pairs of words and runs of up to five characters, projected onto its main directions.

    N-grams are known by their hash, so a checkpoint holds no word of the texts.
    """

    grams: Tensor
    rarity: Tensor
    projection: Projection

    kind = "ngrams"

    @classmethod
    def fit(cls, name: str, texts: list[str], cache: bool) -> Self:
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
        return cls(name, tensors.pop("grams"), tensors.pop("rarity"), Projection(**tensors))

    @property
    def blocks(self) -> list[Block]:
        return [self.projection.block]

    @property
    def note(self) -> str:
        return "word and character n-grams"

    def encode(self, column: pd.Series, options: DataOptions) -> np.ndarray:
        texts, x = np.array(texts_of(column), object), np.empty((len(column), self.width), np.float32)
        for rows in np.array_split(np.arange(len(x)), min(len(x), 1 + sum(map(len, texts)) // BLOCK_BYTES)):
            x[rows] = self.projection(_weighted(_count(texts[rows].tolist()), self.grams.numpy(), self.rarity.numpy()))
        return x

    def hashes(self, column: pd.Series) -> np.ndarray:
        return _hashes(column)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"projection": vars(self.projection)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return super().from_state(state | {"projection": Projection(**state["projection"])})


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


@dataclass
class Sentences(Pretrained):
    """The encoder's own embedding. A long text is read in windows, spread evenly over it if they are too many."""

    kind, tower, chunk = "sentences", "text", 256

    @classmethod
    def fit(cls, column: pd.Series, backbone: Backbone, options: DataOptions) -> Self:
        return cls(str(column.name), backbone, [], 0).measured(column, options)

    @property
    def blocks(self) -> list[Block]:
        return [Block(width, size=0.5) for width in self.widths]

    @property
    def room(self) -> int:
        return max(MOST_TOKENS, 2 * (self._settings.longest or WINDOW))

    def hashes(self, column: pd.Series) -> np.ndarray:
        return _hashes(column)

    def cells(self, column: pd.Series) -> list[str]:
        return texts_of(column)

    def content(self, cell: str) -> bytes:
        return b"text 1 " + cell.encode()

    def blank(self) -> Tensor:
        return self._windows([])

    def items(self, cells: Sequence[str], options: DataOptions) -> list[Tensor]:
        texts = [self._settings.prompt + cell for cell in cells]
        return [self._windows(one.ids) for one in self._tokenizer.encode_batch(texts, add_special_tokens=False)]

    def tokens(self, item: Tensor) -> int:
        return item.numel()

    def pool(self, items: Tensor, detour: Detour) -> list[Tensor]:
        ids = items.flatten(0, 1).long()
        present, filler = ids >= 0, self.backbone.config.get("pad_token_id") or 0
        outputs = self.backbone.run(self.tower, detour, input_ids=ids.where(present, filler), attention_mask=present)
        states = outputs.last_hidden_state.float().unflatten(0, items.shape[:2])
        prompt = len(self._frame[0]) + self._length_of(self._settings.prompt) if self._settings.prompt else 0
        vectors = self._settings.vectors(states, items >= 0, prompt)
        return [torch.nn.functional.normalize(vectors) * vectors.shape[1] ** 0.5]

    def _windows(self, ids: list[int]) -> Tensor:
        """`[windows, length]`, filled up with -1. Each window starts with the prompt, as `ids` does."""
        (before, after, most), prompt = self._frame, self._length_of(self._settings.prompt.rstrip())
        before, ids = before + ids[:prompt], ids[prompt:]
        parts = np.array_split(np.array(ids, np.int64), max(1, ceil(len(ids) / (most - len(before) - len(after)))))
        kept = min(len(parts), self.room // (self._settings.longest or WINDOW))
        parts = [parts[at] for at in np.linspace(0, len(parts) - 1, kept).round().astype(int)]
        length = len(before) + len(parts[0]) + len(after)
        step = 8 if length <= 64 else 32
        windows = np.full((len(parts), min(most, step * max(1, ceil(length / step)))), -1)
        for window, part in zip(windows, parts, strict=True):
            window[: len(before) + len(part) + len(after)] = [*before, *part, *after]
        return torch.from_numpy(windows)

    def _length_of(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False)) if text else 0

    @cached_property
    def _settings(self) -> SentenceSettings:
        return SentenceSettings(**self.backbone.sentences or {})

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.backbone.tokenizer or "")
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @cached_property
    def _frame(self) -> tuple[list[int], list[int], int]:
        """The special tokens before and after a text, and the most tokens in a window."""
        sample, config = self._tokenizer.encode("a"), self.backbone.config.get("text_config", self.backbone.config)
        own = [at for at, sequence in enumerate(sample.sequence_ids) if sequence is not None]
        most = self._settings.longest or min(WINDOW, config.get("max_position_embeddings", WINDOW + 2) - 2)
        return sample.ids[: own[0]], sample.ids[own[-1] + 1 :], most

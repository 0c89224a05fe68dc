"""A column of free text, as the embedding of a pretrained sentence encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_bsbs.columns.base import Column
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.embedding import Embedding
from lightning_bsbs.columns.exporting import ScriptedText
from lightning_bsbs.columns.kinds.text import Text, text_hashes
from lightning_bsbs.nets import FeatureBlock
from lightning_bsbs.portable.tokens import Windows
from lightning_bsbs.pretrained import Backbone, LayerHook
from lightning_bsbs.pretrained.language import is_english
from lightning_bsbs.pretrained.sentences import SentenceSettings
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.text import texts_of

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MOST_ON_A_CPU = {"fast": 0, "normal": 25_000_000, "best": 100_000_000}
"""The bytes of text that a CPU encodes unasked. Two cores take about 20 minutes for 25 million."""
WINDOW, MOST_TOKENS = 256, 2048
"""The tokens in a window where the encoder states none, and in all of a text's windows, which are at least two."""


@dataclass
class Sentences(Embedding, ScriptedText):
    """The encoder's own embedding. A long text is read in windows, spread evenly over it if they are too many."""

    kind, tower, chunk = "sentences", "text", 256
    verbatim = True
    preparation_class, varying = Windows, (0, 1)

    @classmethod
    def derive(cls, columns: list[Column], context: FitContext) -> list[Column]:
        """Each text gets an embedding beside its n-grams, where the user, the effort and its amount allow one."""
        texts = [context.table.frame[one.name] for one in columns if isinstance(one, Text)]
        if not texts:
            context.needs.refuse_text_encoders()
        backbone = _backbone_for(texts, context) if texts else None
        return columns + [cls.fit(cells, backbone, context.options) for cells in texts if backbone]

    @classmethod
    def fit(cls, cells: pd.Series, backbone: Backbone, options: DataOptions) -> Self:
        return cls(str(cells.name), backbone.label, backbone, [], 0).measured(cells, options)

    @property
    def blocks(self) -> list[FeatureBlock]:
        return [FeatureBlock(width, size=0.5) for width in self.widths]

    @property
    def room(self) -> int:
        return max(MOST_TOKENS, 2 * (self._settings.longest or WINDOW))

    def hashes(self, cells: pd.Series) -> np.ndarray:
        return text_hashes(cells)

    def values(self, cells: pd.Series) -> list[str]:
        return texts_of(cells)

    def content(self, cell: str) -> bytes:
        return b"text 1 " + cell.encode()

    def blank(self) -> Tensor:
        return self.items([""], DataOptions())[0]

    def items(self, cells: Sequence[str], options: DataOptions) -> list[Tensor]:
        return list(map(torch.from_numpy, self.preparation(cells)))

    def preparation_settings(self) -> dict[str, Any]:
        config, longest = self.backbone.config.get("text_config", self.backbone.config), self._settings.longest
        return {
            "tokenizer": self.backbone.tokenizer,
            "prompt": self._settings.prompt,
            "length": longest or min(WINDOW, config.get("max_position_embeddings", WINDOW + 2) - 2),
            "count": self.room // (longest or WINDOW),
        }

    def tokens(self, item: Tensor) -> int:
        return item.numel()

    def pool(self, items: Tensor, hook: LayerHook) -> list[Tensor]:
        ids = items.flatten(0, 1).long()
        present, filler = ids >= 0, self.backbone.config.get("pad_token_id") or 0
        outputs = self.backbone.run(self.tower, hook, input_ids=ids.where(present, filler), attention_mask=present)
        states = outputs.last_hidden_state.float().unflatten(0, items.shape[:2])
        vectors = self._settings.vectors(states, items >= 0, self.preparation.prompt_tokens)
        return [torch.nn.functional.normalize(vectors) * vectors.shape[1] ** 0.5]

    @cached_property
    def _settings(self) -> SentenceSettings:
        return SentenceSettings(**self.backbone.sentences or {})


def _backbone_for(texts: list[pd.Series], context: FitContext) -> Backbone | None:
    """The encoder that the user named, or else the default for the texts' language, if it is worth its time."""
    needs = context.needs
    if (named := needs.named_for("text")) or needs.refuses_encoders or needs.effort == "fast":
        return named
    distinct = [list(dict.fromkeys(texts_of(cells))) for cells in texts]
    name = ENGLISH if is_english(distinct) else MULTILINGUAL
    size = sum(min(len(text.encode()), 4 * MOST_TOKENS) for own in distinct for text in own)
    if context.options.device.type != "cpu" or size <= MOST_ON_A_CPU[needs.effort]:
        return needs.default(name, "text")
    needs.say(
        f"So much text would keep a CPU busy for long, so it gets n-grams alone. To add the sentence "
        f"encoder all the same, give --model.encoder {name}."
    )
    return None

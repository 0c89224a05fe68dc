"""What the kinds of column share that go through a pretrained encoder."""

import hashlib
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from itertools import batched
from statistics import fmean
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lightning_bsbs.columns.base import Dense
from lightning_bsbs.columns.exporting import Scripted
from lightning_bsbs.portable.text import distinct_texts
from lightning_bsbs.pretrained import Backbone, LayerHook
from lightning_bsbs.pretrained.adapters import MergedAdapter
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.support.cache import remember
from lightning_bsbs.support.console import say
from lightning_bsbs.support.progress import about
from lightning_bsbs.support.row_cache import row_cache

ANNOUNCED_AFTER = 2.0
"""The seconds of encoding after which its pace is known, and worth telling."""
CPU_GROUP, GPU_GROUP = 1024, 32_768
"""The tokens that go through an encoder at once."""
TRAINED_TOKENS = 16_384
"""The most tokens whose activations are held for a backward pass. Those of the others are computed again."""


@dataclass
class Embedding(Dense, Scripted):
    """What a pretrained encoder makes of each cell. A cell is encoded once, and then found in the cache."""

    backbone: Backbone
    widths: list[int]
    """The width of each part of a vector."""
    usual_tokens: float
    """The mean of `tokens` over the training cells."""
    adapter: MergedAdapter | None = field(default=None, kw_only=True)
    """What fine-tuning has changed in the encoder, in a column that reads new rows. The network stores it."""

    tower: ClassVar[str]
    """The part of the encoder that reads it: "text" or "vision"."""
    cache_suffix: ClassVar[str] = ""
    """Names a file of its own in the cache, for vectors that are so large that they would crowd out others."""
    chunk: ClassVar[int]
    """The cells to encode between two writes to the cache."""

    @abstractmethod
    def values(self, cells: pd.Series) -> list[str]:
        """Each cell as a text or a path."""

    @abstractmethod
    def content(self, cell: str) -> bytes:
        """All that the cell's vector depends on, but for the encoder."""

    @abstractmethod
    def items(self, cells: Sequence[str], options: DataOptions) -> list[Tensor]:
        """Each cell as the encoder takes it: one or more pieces, stacked. They come in few different shapes."""

    @property
    @abstractmethod
    def room(self) -> int:
        """The most numbers in an item."""

    @abstractmethod
    def tokens(self, item: Tensor) -> int:
        """About how many positions the encoder computes for it."""

    @abstractmethod
    def pool(self, items: Tensor, hook: LayerHook) -> list[Tensor]:
        """`[items, width]` for each part of a vector, from items of one shape."""

    @abstractmethod
    def blank(self) -> Tensor:
        """A placeholder item, on which the encoder is run to measure the `widths`."""

    @property
    def method(self) -> str:
        return self.backbone.name

    @property
    def form(self) -> int:
        """A number that differs between columns of one kind and encoder whose `widths` differ."""
        return 1

    @property
    def hook(self) -> LayerHook:
        return self.adapter or LayerHook()

    @property
    def inner_layers(self) -> list[int]:
        """The numbers of the encoder's layers that it reads beside the last."""
        return []

    @property
    def tuned_width(self) -> int:
        """How many of its first features come from the last layer."""
        return self.width

    def with_adapter(self, adapter: MergedAdapter | None) -> Self:
        adapted = replace(self, adapter=adapter)
        adapted.preparation = self.preparation  # a tokenizer is slow to build
        return adapted

    def measured(self, cells: pd.Series, options: DataOptions) -> Self:
        """The column with its `widths` and `usual_tokens`. The widths are cached: they take a run of the encoder."""

        def measure() -> dict[str, np.ndarray]:
            with torch.no_grad():
                parts = self.pool(self.blank()[None].to(options.device), LayerHook())
            return {"widths": np.array([part.shape[1] for part in parts])}

        found = remember(f"{self.kind}-{self.form}-{self.backbone.digest}", measure) if options.cache else measure()
        some = self.items(self.values(cells.iloc[:: 1 + len(cells) // self.chunk]), options)
        return replace(self, widths=found["widths"].tolist(), usual_tokens=fmean(map(self.tokens, some)))

    def embed(self, items: Sequence[Tensor], hook: Callable[[list[int]], LayerHook] = lambda _: LayerHook()) -> Tensor:
        """`[items, width]` for any items. They go in groups, each with the `hook` for its items' places."""
        batches, pooled, left = list(self._batches(items)), [], sum(map(self.tokens, items))
        for own in batches:
            group = torch.stack([items[at] for at in own]), hook(own)
            # The last groups keep their activations, since the backward pass frees those first.
            if torch.is_grad_enabled() and left > TRAINED_TOKENS:
                # A GPU's backward pass has a thread of its own, which lacks this one's context variables.
                pooled.append(checkpoint(copy_context().run, self.pool, *group, use_reentrant=False))
            else:
                pooled.append(self.pool(*group))
            left -= len(own) * self.tokens(items[own[0]])
        return torch.cat([torch.cat(parts, 1) for parts in pooled])[np.argsort(np.concatenate(batches))]

    def features(self, vectors: Tensor) -> Tensor:
        """The features, from the vectors that `embed` gives and the cache keeps."""
        return vectors

    def encode(self, cells: pd.Series, options: DataOptions) -> Iterator[np.ndarray]:
        codes, values = distinct_texts(self.values(cells))
        x = np.empty((len(values), self.width), np.float16)
        for rows, vectors in self.vectors(values, options):
            x[rows] = self.features(vectors).numpy()
        yield x[codes]

    def vectors(self, values: np.ndarray, options: DataOptions) -> Iterator[tuple[Sequence[int], Tensor]]:
        """Some places among the `values` at a time, with their vectors from the cache, or else from the encoder."""
        model = self.backbone.digest + (self.adapter.digest if self.adapter else "")
        keys = [hashlib.sha256(model.encode() + self.content(cell)).digest() for cell in values]
        with row_cache(f"{self.backbone.digest[:16]}{self.cache_suffix}", options.cache) as cache:
            missing = []
            for rows in batched(range(len(keys)), 32 * self.chunk, strict=False):
                found = cache.get([keys[at] for at in rows])
                missing += [at for at in rows if keys[at] not in found]
                if known := [at for at in rows if keys[at] in found]:
                    yield known, torch.from_numpy(np.array([found[keys[at]] for at in known])).float()
            for some in self._chunks(np.array(missing, int), options):
                with torch.no_grad():
                    items = [item.to(options.device) for item in self.items(values[some], options)]
                    vectors = self.embed(items, lambda _: self.hook).half().cpu()
                cache.put(dict(zip([keys[at] for at in some], vectors.numpy(), strict=True)))
                yield some, vectors.float()

    def trace_items(self, items: Tensor) -> Tensor:
        return self.features(torch.cat(self.pool(items, self.hook), 1))

    def drift(self, new: np.ndarray, usual: np.ndarray) -> str | None:
        # The `usual` features are the frozen encoder's, so they say nothing of those under an adapter.
        return None if self.adapter else super().drift(new, usual)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"backbone": self.backbone.state_dict()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return super().from_state(state | {"backbone": Backbone.from_state(state["backbone"])})

    def _batches(self, items: Sequence[Tensor]) -> Iterator[list[int]]:
        """Items of one shape, so that none is padded for another's sake, and as many as fit a processor's cache."""
        alike: dict[torch.Size, list[int]] = {}
        for at, item in enumerate(items):
            alike.setdefault(item.shape, []).append(at)
        tokens = CPU_GROUP if items[0].is_cpu else TRAINED_TOKENS if torch.is_grad_enabled() else GPU_GROUP
        for places in alike.values():
            most = max(1, tokens // self.tokens(items[places[0]]))
            yield from (places[low : low + most] for low in range(0, len(places), most))

    def _chunks(self, rows: np.ndarray, options: DataOptions) -> Iterator[np.ndarray]:
        """The rows in parts, behind a progress bar. The first may build the encoder, so the rest give the pace."""
        chunks = [rows[low : low + self.chunk] for low in range(0, len(rows), self.chunk)]
        if not options.verbose or len(chunks) < 2:
            yield from chunks
            return
        from rich.progress import track

        yield chunks[0]
        start, announced = time.monotonic(), False
        for done, chunk in enumerate(track(chunks[1:], "Encoding", transient=True)):
            if not announced and (seconds := time.monotonic() - start) > ANNOUNCED_AFTER:
                announced, whole = True, seconds / done * len(chunks)
                say(f"Encoding {len(rows):,} cells of {self.name!r} with {self.backbone.name} takes {about(whole)}.")
            yield chunk

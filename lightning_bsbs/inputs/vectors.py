"""Columns that become many numbers at once: texts and images."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from dataclasses import dataclass, fields, replace
from statistics import fmean
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.nets import Block
from lightning_bsbs.pretrained import Backbone, Detour
from lightning_bsbs.support.cache import remember
from lightning_bsbs.support.console import say
from lightning_bsbs.support.progress import about
from lightning_bsbs.support.row_cache import row_cache
from lightning_bsbs.tables.text import distinct_texts

ANNOUNCED_AFTER = 2.0
"""The seconds of encoding after which its pace is known, and worth telling."""
CPU_GROUP, GPU_GROUP = 1024, 32_768
"""The tokens that go through an encoder at once."""
TRAINED_TOKENS = 16_384
"""The most tokens whose activations are held for a backward pass. Those of the others are computed again."""


@dataclass
class Vector(ABC):
    """One way to turn a column into numbers. Like all encoders, it reads no labels."""

    name: str
    """The column's."""

    kind: ClassVar[str]

    @property
    @abstractmethod
    def blocks(self) -> list[Block]:
        """Its output columns, as runs that a network should scale as one."""

    @property
    @abstractmethod
    def note(self) -> str:
        """What the column becomes, for people."""

    @property
    def identity(self) -> str:
        """What the column becomes, in the words by which a stored comparison knows it."""
        return self.note

    @abstractmethod
    def encode(self, column: pd.Series, options: DataOptions) -> np.ndarray:
        """`[rows, width]`."""

    @abstractmethod
    def hashes(self, column: pd.Series) -> np.ndarray:
        """A number for each cell. The last bits of its vector would differ between machines."""

    @property
    def width(self) -> int:
        return sum(block.width for block in self.blocks)

    def state_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


@dataclass
class Pretrained(Vector):
    """What a pretrained encoder makes of each cell. A cell is encoded once, and then found in the cache."""

    backbone: Backbone
    widths: list[int]
    usual_tokens: float

    tower: ClassVar[str]
    chunk: ClassVar[int]
    """The cells to encode between two writes to the cache."""

    @abstractmethod
    def cells(self, column: pd.Series) -> list[str]: ...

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
    def pool(self, items: Tensor, detour: Detour) -> list[Tensor]:
        """`[items, width]` for each block, from items of one shape."""

    @abstractmethod
    def blank(self) -> Tensor:
        """Any item."""

    @property
    def detail(self) -> str:
        """What follows the encoder's name in a note."""
        return ""

    @property
    def note(self) -> str:
        return self.backbone.label + self.detail

    @property
    def identity(self) -> str:
        return self.backbone.name + self.detail

    @property
    def tuned_width(self) -> int:
        """Its first columns, which come from the last layer."""
        return self.width

    def measured(self, column: pd.Series, options: DataOptions) -> Self:
        """With its sizes. Only running the encoder tells its widths, which a fit from the cache can do without."""

        def measure() -> dict[str, np.ndarray]:
            with torch.no_grad():
                parts = self.pool(self.blank()[None].to(options.device), Detour())
            return {"widths": np.array([part.shape[1] for part in parts])}

        found = remember(f"{self.kind}-1-{self.backbone.digest}", measure) if options.cache else measure()
        some = self.items(self.cells(column.iloc[:: 1 + len(column) // self.chunk]), options)
        return replace(self, widths=found["widths"].tolist(), usual_tokens=fmean(map(self.tokens, some)))

    def embed(self, items: Sequence[Tensor], detour: Callable[[list[int]], Detour] = lambda _: Detour()) -> Tensor:
        """`[items, width]` for any items. They go in groups, each on the `detour` for its places."""
        batches, pooled, left = list(self._batches(items)), [], sum(map(self.tokens, items))
        for own in batches:
            group = torch.stack([items[at] for at in own]), detour(own)
            # The last groups keep their activations, since the backward pass frees those first.
            if torch.is_grad_enabled() and left > TRAINED_TOKENS:
                # A GPU's backward pass has a thread of its own, which lacks this one's context variables.
                pooled.append(checkpoint(copy_context().run, self.pool, *group, use_reentrant=False))
            else:
                pooled.append(self.pool(*group))
            left -= len(own) * self.tokens(items[own[0]])
        return torch.cat([torch.cat(parts, 1) for parts in pooled])[np.argsort(np.concatenate(batches))]

    def encode(self, column: pd.Series, options: DataOptions) -> np.ndarray:
        codes, cells = distinct_texts(self.cells(column))
        keys = [hashlib.sha256(self.backbone.digest.encode() + self.content(cell)).digest() for cell in cells]
        with row_cache(self.backbone.digest[:16], options.cache) as cache:
            found = cache.get(keys)
            missing = [at for at, key in enumerate(keys) if key not in found]
            for some in self._chunks(np.array(missing, int), options):
                with torch.no_grad():
                    vectors = self.embed([item.to(options.device) for item in self.items(cells[some], options)])
                cache.put(new := dict(zip([keys[at] for at in some], vectors.half().cpu().numpy(), strict=True)))
                found |= new
        return np.array([found[key] for key in keys]).reshape(-1, self.width)[codes]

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

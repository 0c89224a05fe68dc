"""Fine-tuning the last layers of a frozen encoder, for several members at once."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from lightning_bsbs.pretrained.backbone import LayerHook, linears_in

RANK = 8
KEPT_BYTES = 2**32
"""The most memory for caching the training rows' activations below the first layer that learns."""
Embed = Callable[[Sequence[Tensor], Callable[[list[int]], LayerHook]], Tensor]
"""Encodes texts or images in batches. Its second argument gives the `LayerHook` for the positions in a batch."""


class Adapters(nn.Module):
    """Each member's low-rank (LoRA) change to the linear layers within `layers[first:]`. It starts at zero."""

    def __init__(self, layers: Sequence[nn.Module], first: int, seeds: Sequence[int], read: Sequence[int] = ()) -> None:
        """Start each member's adapters from its seed. `read` numbers the inner layers whose outputs are used too."""
        super().__init__()
        self.recorded = {first - 1, *(number for number in read if number < first)}
        self.first, self.down, self.up = first, nn.ParameterDict(), nn.ParameterDict()
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        for name, linear in linears_in(layers, first).items():
            starts = [torch.randn(RANK, linear.in_features, generator=generator) for generator in generators]
            self.down[name] = torch.stack(starts) / linear.in_features**0.5
            self.up[name] = torch.zeros(len(seeds), RANK, linear.out_features)
        self.kept: dict[bytes, Any] = {}
        self.room, self.in_tuple = KEPT_BYTES, False

    def forward(self, embed: Embed, items: Sequence[Tensor], members: Tensor) -> Tensor:
        """The vector of each text or image, under the adapters of its member."""
        below = self._below(embed, items) if self.first else []
        return embed(items, lambda at: _AdapterHook(self, members[at], [below[one] for one in at if below]))

    def merged(self, members: int) -> MergedAdapter:
        """The mean change of the last so many members, as one adapter."""
        down, up = (
            {name: one[-members:].detach().flatten(0, 1) for name, one in own.items()} for own in (self.down, self.up)
        )
        return MergedAdapter(self.first, down, {name: one / members for name, one in up.items()})

    def _below(self, embed: Embed, items: Sequence[Tensor]) -> list[Any]:
        """What the `recorded` frozen layers give for each item. It is the same for every member and in every epoch."""
        keys = [hashlib.sha256(item.cpu().numpy().tobytes()).digest() for item in items]
        new = {key: item for key, item in zip(keys, items, strict=True) if key not in self.kept}
        order = list(new)
        found: dict[bytes, dict[int, Tensor]] = defaultdict(dict)
        if new:
            with torch.no_grad():
                embed(list(new.values()), lambda at: _RecordingHook(self, [order[one] for one in at], found))
        if self.training and self.room > 0:
            self.kept |= found
            self.room -= sum(states.nbytes for own in found.values() for states in own.values())
        return [found.get(key) or self.kept[key] for key in keys]


@dataclass(eq=False)
class MergedAdapter(LayerHook):
    """One low-rank change to the linear maps from the `first` layer on, for all rows."""

    first: int
    down: dict[str, Tensor]
    up: dict[str, Tensor]

    @cached_property
    def digest(self) -> str:
        weights = (one.cpu().numpy().tobytes() for own in (self.down, self.up) for one in own.values())
        return hashlib.sha256(b"".join(weights)).hexdigest()

    def linear(self, name: str, x: Tensor, output: Tensor) -> Tensor:
        return output + x @ self.down[name].to(x).T @ self.up[name].to(x) if name in self.down else output


@dataclass
class _RecordingHook(LayerHook):
    """Runs the frozen layers, keeps the outputs of the `recorded` ones in `found`, and skips the rest."""

    adapters: Adapters
    keys: list[bytes]
    found: dict[bytes, dict[int, Tensor]]

    def layer(self, number: int, compute: Callable[[], Any]) -> Any:
        if number < self.adapters.first:
            self.output = compute()
        if number in self.adapters.recorded:
            self.adapters.in_tuple = isinstance(self.output, tuple)  # as some models' layers give it
            parts = (self.output[0] if self.adapters.in_tuple else self.output).chunk(len(self.keys))
            for key, part in zip(self.keys, parts, strict=True):
                self.found[key][number] = part
        return self.output


@dataclass
class _AdapterHook(LayerHook):
    """Puts cached activations in place of the frozen layers, and adds each row's adapter to the layers above."""

    adapters: Adapters
    members: Tensor
    below: list[dict[int, Tensor]]

    def layer(self, number: int, compute: Callable[[], Any]) -> Any:
        if number >= self.adapters.first:
            return compute()
        if number == 0 or number in self.adapters.recorded:
            states = torch.cat([own.get(number, own[self.adapters.first - 1]) for own in self.below])
            self.output = (states,) if self.adapters.in_tuple else states
        return self.output

    def linear(self, name: str, x: Tensor, output: Tensor) -> Tensor:
        down, up = (own[name].flatten(0, 1).to(x.dtype) for own in (self.adapters.down, self.adapters.up))
        # One product for all members, of which each row keeps its own part, is quicker than one for each row.
        own = self.members[:, None, None] == torch.arange(len(down), device=x.device) // RANK
        return output + ((x.reshape(len(own), -1, x.shape[-1]) @ down.T * own) @ up).view_as(output)

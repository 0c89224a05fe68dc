"""A trained model whose pretrained encoders learn too, through low-rank adapters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_bsbs.nets import DataSummary, Network, Recipe, TableNet
from lightning_bsbs.nets.base import FOLDS
from lightning_bsbs.nets.links import LINKS
from lightning_bsbs.nets.probes import LinearProbes
from lightning_bsbs.nets.wrappers import wrapped
from lightning_bsbs.pretrained.adapters import Adapters

EPOCHS, CPU_LAYERS = 2, 2

CPU_TOKENS, GPU_TOKENS = 4_000_000, 400_000_000
"""The tokens that all members together may read while they train. Two CPU cores take ten minutes for theirs."""


@dataclass
class Tuned(Network):
    """One member for each fold: the frozen model's members of that fold, reading an encoder with adapters of its own.

    Args:
        frozen: The architecture of the frozen model.
        tokens: The number of tokens in an average row.
        on_gpu: Whether all the layers learn. On a CPU, the last `CPU_LAYERS` do.
        merged: New rows go through the mean adapter of the last so many folds. With 0, through each fold's own.
    """

    frozen: dict[str, Any]
    tokens: float
    on_gpu: bool
    merged: int = 0

    reads_codes = repeats_rows = runs_encoders = True

    def recipe(self, summary: DataSummary) -> Recipe:
        """A recipe of one pass over a fold's rows. Hard rows come up to twice in it, in place of easy ones."""
        affordable = (GPU_TOKENS if self.on_gpu else CPU_TOKENS) / self.tokens / FOLDS
        few = summary.rows < 2000
        return Recipe(
            batch_size=8 if few else 32,
            lr=1.5e-3 if few else 3e-3,
            weight_decay=0.01,
            epochs=EPOCHS,
            patience=None,
            rule={"class_path": "SpacedRepetition", "init_args": {"boost": False}},
            max_epoch_rows=max(1, int(min(affordable / EPOCHS, summary.rows * 0.8 / EPOCHS))),
            resamples=False,
            anneals=True,
        )

    def build(self, summary: DataSummary) -> nn.Module:
        return self.members(summary, [torch.initial_seed()])

    def members(self, summary: DataSummary, seeds: Sequence[int]) -> nn.Module:
        stored = self.frozen
        table = TableNet(**stored["network"]["init_args"])
        frozen = table.members(DataSummary.from_stored(stored["summary"]), range(stored["members"]))
        frozen = wrapped(frozen, *(stored[name] for name in ("members", "rounds", "averaging")))
        adapters = {}
        for tower, column in {one.tower: one for one in summary.encoder.embeddings}.items():
            if layers := column.backbone.layers(tower):
                first = 0 if self.on_gpu else max(0, len(layers) - CPU_LAYERS)
                adapters[tower] = Adapters(layers, first, seeds, column.inner_layers)
        return TunedMembers(frozen, adapters, summary, stored["members"], len(seeds), self.merged)

    def encoder_for_new_rows(self, net: nn.Module, encoder: Any) -> Any:
        """The encoder with the merged adapters in its columns, so that a text or image is read just once."""
        assert isinstance(net, TunedMembers)
        if not self.merged:
            return encoder
        return encoder.with_adapters({tower: own.merged(self.merged) for tower, own in net.adapters.items()})  # type: ignore[operator]


class TunedMembers(nn.Module):
    """The frozen networks, behind adapters that change what the pretrained encoders give them."""

    offset: Tensor
    scale: Tensor
    bias: Tensor
    log_weights: Tensor

    def __init__(
        self,
        frozen: nn.Module,
        adapters: dict[str, Adapters],
        summary: DataSummary,
        members: int,
        folds: int,
        merged: int,
    ) -> None:
        super().__init__()
        self.adapters, self.frozen = nn.ModuleDict(adapters), frozen.requires_grad_(False)
        self.encoder, self.link, self.folds, self.merged = summary.encoder, LINKS[summary.link], folds, merged
        # The frozen model's calibration, so that training starts from its very probabilities.
        self.register_buffer("offset", torch.zeros(members, 1, summary.classes))
        self.register_buffer("scale", torch.ones(self.link.scale_shape(summary.classes)))
        self.register_buffer("bias", torch.zeros(summary.classes))
        self.register_buffer("log_weights", torch.zeros(members, 1, 1), persistent=bool(merged))
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Set the mode. Of the frozen layers only the probes keep their noise, or too little is left to learn."""
        super().train(mode)
        for module in self.frozen.modules():
            module.training = mode and isinstance(module, LinearProbes)
        return self

    def forward(self, x: Tensor, repeats: int = 1) -> Tensor:
        """The logits. Rows that come without their tokens or pixels keep the features that they have."""
        features, columns = self.encoder.unpacked(x)
        features = features.repeat(repeats, 1)
        for column, start, items in columns:
            if column.tower in self.adapters:
                width = column.width if self.merged else column.tuned_width
                features[:, start : start + width] = column.features(self._vectors(column, items, repeats))[:, :width]
        per_fold = len(self.offset) // self.folds
        logits = self.frozen(features, per_fold).unflatten(0, (len(self.offset), -1)) + self.offset
        logits, log_weights = (own.unflatten(0, (per_fold, -1)) for own in (logits, self.log_weights))
        return self.link.pooled(logits, log_weights).flatten(0, 1) * self.scale + self.bias

    def _vectors(self, column: Any, items: list[Tensor], repeats: int) -> Tensor:
        """The vectors for each fold in turn. Rows that go to all folds are new ones."""
        adapters: Any = self.adapters[column.tower]
        if self.merged and repeats > 1:
            merged = adapters.merged(self.merged)
            return column.embed(items, lambda _: merged).repeat(repeats, 1)
        members = torch.arange(self.folds, device=self.bias.device).repeat_interleave(
            len(items) * repeats // self.folds
        )
        return adapters(column.embed, items * repeats, members)

"""A trained model whose pretrained encoders learn too, through low-rank adapters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_bsbs.inputs.raw import RawEncoder
from lightning_bsbs.nets import Network, Recipe, TableNet, Task
from lightning_bsbs.nets.base import FOLDS
from lightning_bsbs.nets.probes import Probes
from lightning_bsbs.nets.wrappers import wrapped
from lightning_bsbs.pretrained.adapters import Adapters

EPOCHS, CPU_LAYERS = 2, 2

CPU_TOKENS, GPU_TOKENS = 4_000_000, 400_000_000
"""What all members together may read while they train. Two cores take ten minutes for theirs."""


@dataclass
class Tuned(Network):
    """One member for each fold: the frozen model's team for that fold, reading an encoder with adapters of its own.

    Args:
        frozen: The architecture of the frozen model.
        tokens: Those of an average row.
        on_gpu: Whether all the layers learn. On a CPU, the last `CPU_LAYERS` do.
    """

    frozen: dict[str, Any]
    tokens: float
    on_gpu: bool

    reads_codes = repeats_rows = True

    def recipe(self, task: Task) -> Recipe:
        """One pass' worth of a fold's rows. Under selection that does as much as two plain ones, and more overfits."""
        affordable = (GPU_TOKENS if self.on_gpu else CPU_TOKENS) / self.tokens / FOLDS
        few = task.rows < 2000
        return Recipe(
            batch_size=8 if few else 32,
            lr=1.5e-3 if few else 3e-3,
            weight_decay=0.01,
            epochs=EPOCHS,
            patience=None,
            rule="SpacedRepetition",
            epoch_rows=max(1, int(min(affordable / EPOCHS, task.rows * 0.8 / EPOCHS))),
        )

    def build(self, task: Task) -> nn.Module:
        return self.members(task, [torch.initial_seed()])

    def members(self, task: Task, seeds: Sequence[int]) -> nn.Module:
        stored = self.frozen
        table = TableNet(**stored["network"]["init_args"])
        frozen = table.members(Task.from_stored(stored["task"]), range(stored["members"]))
        frozen = wrapped(frozen, *(stored[name] for name in ("members", "rounds", "averaging")))
        adapters = {}
        for tower, layers in {one.tower: one.backbone.layers(one.tower) for one in task.encoder.pretrained}.items():
            if layers:
                adapters[tower] = Adapters(layers, 0 if self.on_gpu else max(0, len(layers) - CPU_LAYERS), seeds)
        return TunedMembers(frozen, adapters, task.encoder, (stored["members"], 1, task.classes), len(seeds))


class TunedMembers(nn.Module):
    offset: Tensor
    scale: Tensor
    bias: Tensor

    def __init__(
        self, frozen: nn.Module, adapters: dict[str, Adapters], encoder: RawEncoder, shape: tuple[int, ...], folds: int
    ) -> None:
        super().__init__()
        self.adapters, self.frozen = nn.ModuleDict(adapters), frozen.requires_grad_(False)
        self.encoder, self.folds = encoder, folds
        # The frozen model's calibration, so that training starts from its very probabilities.
        self.register_buffer("offset", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("bias", torch.zeros(shape[-1]))
        self.train()

    def train(self, mode: bool = True) -> Self:
        """The probes' noise stays on. Without it the frozen model fits its rows too well to leave much to learn."""
        super().train(mode)
        for module in self.frozen.modules():
            module.training = mode and isinstance(module, Probes)
        return self

    def forward(self, x: Tensor, repeats: int = 1) -> Tensor:
        """Rows without their items get the frozen model's logits."""
        table, columns = (x, []) if x.shape[1] == len(self.encoder.frozen.levels) else self.encoder.unpack(x)
        table = table.repeat(repeats, 1)
        members = torch.arange(self.folds, device=x.device).repeat_interleave(len(table) // self.folds)
        for vector, place, items in columns:
            if vector.tower in self.adapters:
                tuned = self.adapters[vector.tower](vector.embed, items * repeats, members)[:, : vector.tuned_width]
                table[:, place.start : place.start + vector.tuned_width] = tuned
        team = len(self.offset) // self.folds
        log_probs = (self.frozen(table, team).unflatten(0, (len(self.offset), -1)) + self.offset).log_softmax(-1)
        return log_probs.view(team, len(table), -1).logsumexp(0) * self.scale + self.bias

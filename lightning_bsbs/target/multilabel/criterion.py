"""A loss, applied to each label as a problem of two classes."""

from dataclasses import replace

import torch
from torch import Tensor

from lightning_bsbs.losses import Criterion, Loss, LossContext


class MultiLabelCriterion(Criterion):
    """The sum over a row's known labels. The context's `counts` are `[members, labels, 2]`: without and with each."""

    def __init__(self, loss: Loss, context: LossContext, device: torch.device) -> None:
        shape = context.counts.shape
        super().__init__(loss, replace(context, counts=context.counts.reshape(-1, 2)), device)
        self.prior_shift, self.members = self.prior_shift.reshape(shape), shape[0]

    def __call__(self, logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each row's loss, from its indicators. The weights differ from label to label, so the loss includes them."""
        logits, y = (own.reshape(self.members, -1, logits.shape[1]) for own in (logits, y))
        logits, has = logits.to(torch.promote_types(logits.dtype, torch.float32)), y == 1
        if self.shifts is not None:
            without, with_it = self._sides(self.shifts)
            logits = logits + (with_it - without)
        losses = self.loss.labels(logits, has) * (y >= 0)
        if self.weights is not None:
            without, with_it = self._sides(self.weights)
            losses = losses * torch.where(has, with_it, without)
        return losses.sum(2).flatten(), None

    def _sides(self, table: Tensor) -> tuple[Tensor, ...]:
        """A table's entries for rows without a label and with it, each `[members, 1, labels]`."""
        return table.reshape(self.members, 1, -1, 2).unbind(3)

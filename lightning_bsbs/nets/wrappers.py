"""Networks that train one set of weights and predict with others."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


def as_logits(outputs: Tensor) -> Tensor:
    """One logit for each class, also from a binary network with a single output."""
    if outputs.ndim == 2 and outputs.shape[1] > 1:
        return outputs
    return nn.functional.pad(outputs.reshape(-1, 1), (1, 0))


class Averaged(nn.Module):
    """Predicts with a moving average of the trained weights."""

    def __init__(self, live: nn.Module, decay: float) -> None:
        super().__init__()
        self.live, self.average, self.decay = live, deepcopy(live).requires_grad_(False), decay

    def forward(self, *inputs: Any) -> Tensor:
        return self.live(*inputs) if self.training else self.average(*inputs)

    def update(self, steps: int) -> None:
        """Update the average after the optimiser's `steps`-th step. The first steps get a plain mean."""
        update = get_ema_multi_avg_fn(min(self.decay, 1 - 1 / steps))
        update(_learnt(self.average), _learnt(self.live), steps)


def _learnt(net: nn.Module) -> list[Tensor]:
    """The weights, and the statistics that batch normalisation keeps."""
    return [*net.parameters(), *(buffer for name, buffer in net.named_buffers() if ".running_" in name)]


class Boosted(nn.Module):
    """Trains one round's network at a time, and predicts with the votes of the finished ones."""

    votes: Tensor
    done: int | None = None
    """The number of finished rounds, which an export sets since it cannot count them while it traces."""

    def __init__(self, learner: nn.Module, rounds: int, members: int) -> None:
        super().__init__()
        self.learner = learner
        self.finished = nn.ModuleList(deepcopy(learner).requires_grad_(False) for _ in range(rounds))
        self.register_buffer("votes", torch.zeros(rounds, members))

    def count(self) -> int:
        """The number of finished rounds."""
        return int(self.votes.any(1).sum())

    def forward(self, *inputs: Any) -> Tensor:
        if self.training or not (done := self.count() if self.done is None else self.done):
            return self.learner(*inputs)
        log_probs = torch.stack([as_logits(net(*inputs)).log_softmax(1) for net in self.finished[:done]])
        votes = self.votes[:done].repeat_interleave(log_probs.shape[1] // self.votes.shape[1], dim=1)
        return (log_probs + votes.log()[..., None]).logsumexp(0)


def wrapped(net: nn.Module, members: int, rounds: int, averaging: float) -> nn.Module:
    """The members, averaged over the steps and boosted over the rounds where the recipe says so."""
    net = Averaged(net, averaging) if averaging else net
    return Boosted(net, rounds, members) if rounds > 1 else net


def learner_of(net: nn.Module) -> nn.Module:
    """The part of a network that is being trained: under boosting, the present round's."""
    return net.learner if isinstance(net, Boosted) else net

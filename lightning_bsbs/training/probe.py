"""Looking inside a member, for the selection rules that need more than losses."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from lightning_bsbs.data.rows import Rows
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.nets.base import evaluating
from lightning_bsbs.nets.links import LINKS
from lightning_bsbs.nets.stack import StackedLinear
from lightning_bsbs.nets.table import TableMembers
from lightning_bsbs.nets.wrappers import Averaged, learner_of
from lightning_bsbs.selection.sampler import Draw
from lightning_bsbs.support.batches import inputs_and_label
from lightning_bsbs.support.processes import on_rank_zero

BATCH_CELLS = 2**20
"""The features in one batch: as many as stay in the processor's cache."""


def probe(predictor: Predictor, rows: Rows, member: int, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A member's class probabilities for some training rows, and what its last linear layer sees of them."""
    return on_rank_zero(lambda: _look(predictor, member, inputs_and_label(rows[Draw(which)])[0]))


def _look(predictor: Predictor, member: int, x: Tensor) -> tuple[np.ndarray, np.ndarray]:
    learner, link = learner_of(predictor.net), LINKS[predictor.summary.link]
    live, net = (learner.live, learner.average) if isinstance(learner, Averaged) else (learner, learner)
    if isinstance(live, TableMembers):  # it has no last layer, and too many members to run all for one
        with evaluating(live):
            if live.target_encoder:
                live.target_encoder.train()  # for the counts that these rows train with, which lack their own labels
            batches = x.split(max(1, BATCH_CELLS // live.scale.shape[2]))
            chances = torch.cat([link.probabilities(live.alone(member, batch, net).float()) for batch in batches])
        return (chances.cpu().numpy(),) * 2
    seen: list[Tensor] = []
    linear = [layer for layer in net.modules() if isinstance(layer, nn.Linear | StackedLinear)]
    hooks = [layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])) for layer in linear]
    chances = link.probabilities(replace(predictor, net=net).infer([x]).float())
    for hook in hooks:
        hook.remove()
    whole = seen and len(seen[-1]) == predictor.members * len(x)
    features = seen[-1].reshape(predictor.members, len(x), -1) if whole else chances
    return chances[member].numpy(), features[member].float().cpu().numpy()

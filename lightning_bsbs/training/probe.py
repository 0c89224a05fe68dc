"""Looking inside a member, for the selection rules that need more than losses."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from lightning_bsbs.inputs.rows import Rows
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.nets.base import evaluating
from lightning_bsbs.nets.stack import StackedLinear
from lightning_bsbs.nets.table import TableMembers
from lightning_bsbs.nets.wrappers import Averaged, learner_of
from lightning_bsbs.selection.sampler import Draw
from lightning_bsbs.support.batches import inputs_and_label
from lightning_bsbs.support.processes import once


def probe(predictor: Predictor, rows: Rows, member: int, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A member's class probabilities for some training rows, and what its last linear layer sees of them."""
    net = learner_of(predictor.net)
    net = net.average if isinstance(net, Averaged) else net
    return once(lambda: _look(replace(predictor, net=net), member, inputs_and_label(rows[Draw(which)])[0]))


def _look(predictor: Predictor, member: int, x: Tensor) -> tuple[np.ndarray, np.ndarray]:
    net = predictor.net
    if isinstance(net, TableMembers):  # it has no last layer, and too many members to run all for one
        with evaluating(net):
            probabilities = net.alone(member, x).float().softmax(-1).cpu().numpy()
        return probabilities, probabilities
    seen: list[Tensor] = []
    linear = [layer for layer in net.modules() if isinstance(layer, nn.Linear | StackedLinear)]
    hooks = [layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])) for layer in linear]
    chances = predictor.infer([x]).float().softmax(-1)
    for hook in hooks:
        hook.remove()
    whole = seen and len(seen[-1]) == predictor.members * len(x)
    features = seen[-1].reshape(predictor.members, len(x), -1) if whole else chances
    return chances[member].numpy(), features[member].float().cpu().numpy()

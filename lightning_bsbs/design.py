"""What an `ImbalancedClassifier`'s network is made from, as a checkpoint stores it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from lightning_bsbs import specs
from lightning_bsbs.data.request import Outline
from lightning_bsbs.data.rows import TensorRows
from lightning_bsbs.data.training_set import TrainingSet
from lightning_bsbs.errors import UsageError, suggest
from lightning_bsbs.nets import Network, SmallCNN, TableNet, Task, TorchVision
from lightning_bsbs.nets.base import Given
from lightning_bsbs.nets.examples import Examples
from lightning_bsbs.nets.images import torchvision_names
from lightning_bsbs.nets.wrappers import Averaged, Boosted


@dataclass
class Design:
    network: Network
    task: Task
    members: int
    copied: bool
    """False where the user's own module trains in place."""
    rounds: int = 1
    averaging: float = 0.0

    @classmethod
    def for_data(cls, network: Network, prepared: TrainingSet, copied: bool, averaging: float) -> "Design":
        x, counts, request = prepared.sample(), torch.tensor(prepared.class_counts().mean(0)), prepared.request
        levels = prepared.schema.codec.levels if request.codes else None
        task = Task(list(x.shape[1:]), len(prepared.names), levels, x, counts, str(x.dtype).removeprefix("torch."))
        task = replace(task, examples=examples_of(prepared))
        if isinstance(network, Given):
            network.check(task)
        return cls(network.trimmed(task), task, request.members, copied, request.rounds, averaging)

    def learner(self, seeds: Sequence[int]) -> nn.Module:
        """The members, with fresh weights."""
        net = self.network.members(self.task, seeds) if self.copied else self.network.net  # type: ignore[attr-defined]
        return Averaged(net, self.averaging) if self.averaging else net

    def build(self, seeds: Sequence[int]) -> nn.Module:
        learner = self.learner(seeds)
        return Boosted(learner, self.rounds, len(seeds)) if self.rounds > 1 else learner

    def state_dict(self) -> dict[str, Any]:
        own = self.network.net if isinstance(self.network, Given) else self.network
        return vars(self) | {
            "network": None if own is not self.network else specs.plain(own),
            "class": f"{type(own).__module__}.{type(own).__qualname__}",
            "task": vars(replace(self.task, x=None, counts=None, examples=None)),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], given: Network | None) -> "Design":
        """Only our own networks are built from their name. Any other must be `given` again."""
        stored, network = state["network"], given
        if stored is not None:
            known = specs.names(Network)
            if stored["class_path"] not in known:
                raise UsageError(f"The checkpoint names {stored['class_path']!r}, which is not a built-in network.")
            network = known[stored["class_path"]](**stored["init_args"])
        if network is None:
            raise UsageError(
                f"The checkpoint holds weights of {state['class']}, and a checkpoint never runs code. Name the network "
                "again: with --config and the run's config.yaml, with --model.net, or from Python with net=."
            )
        return cls(
            network, Task(**state["task"]), state["members"], state["copied"], state["rounds"], state["averaging"]
        )


def examples_of(prepared: TrainingSet) -> Examples | None:
    """None unless the rows are in memory just as the network gets them."""
    rows, real = prepared.rows, prepared.real
    if not isinstance(rows, TensorRows) or len(rows.widths):
        return None
    x = rows.x.reshape(len(rows.x), -1)
    return Examples(x, real.y, prepared.training, prepared.origins, real.samples.weights, real.samples.groups)


def network_of(net: Any) -> Network | None:
    """The `net` option as a `Network`: a module, one of ours by name, or one of torchvision's."""
    if net is None:
        return None
    if isinstance(net, nn.Module):
        return Given(net)
    if isinstance(net, str) and "." not in net and net.casefold() not in map(str.casefold, specs.names(Network)):
        if net.casefold() not in torchvision_names():
            known = [name for name in specs.names(Network) if name != "Given"] + torchvision_names()
            raise UsageError(f"--model.net: {net!r} is unknown. {suggest(net, known)}")
        return TorchVision(net.casefold())
    return specs.build(Network, net, "--model.net")


def default_network(outline: Outline, effort: Any) -> Network:
    return SmallCNN() if outline.kind == "images" or len(outline.shape) == 3 else TableNet(effort=effort)

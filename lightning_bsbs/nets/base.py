"""A network as a config names it: it is built once the data is known."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from lightning_bsbs.data.request import Outline
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.nets.examples import Examples
from lightning_bsbs.nets.stack import stack
from lightning_bsbs.nets.wrappers import as_logits


@dataclass(frozen=True)
class Task:
    """What a network is built for."""

    shape: list[int]
    classes: int
    levels: list[int] | None = None
    """For a network that reads codes, each column's number of categories, or 0 for a number."""
    x: Tensor | None = None
    """Some training rows. None where the weights are about to be loaded from a checkpoint."""
    counts: Tensor | None = None
    """The classes' counts in training, where `x` is given."""
    dtype: str = "float32"
    examples: Examples | None = None
    """The labelled rows, where `x` is given and all of them are in memory."""

    def example(self) -> Tensor:
        """Made-up rows that are the same at training and at loading."""
        values = torch.rand(4, *self.shape, generator=torch.Generator().manual_seed(0))
        return values if "float" in self.dtype else values.round().to(getattr(torch, self.dtype))


@dataclass(frozen=True)
class Recipe:
    """How a network trains, where the user does not say."""

    members: int = 1
    batch_size: int = 64
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.0
    averaging: float = 0.0
    """The decay of a moving average of the weights, which then makes the predictions. 0 is off."""
    epochs: int = 100
    patience: int = 10
    loss: str = "CrossEntropy"
    rule: str = "SpacedRepetition"


class Network(ABC):
    """The settings of a network. Subclasses are dataclasses, so that a checkpoint can name them."""

    reads_codes: ClassVar[bool] = False
    """Whether it takes a table's categories as codes, rather than as one-hot columns."""
    repeats_rows: ClassVar[bool] = False
    """Whether `forward(x, repeats)` gives the same rows to several members, more cheaply than copies would."""
    largest_side: ClassVar[int] = 224

    def settled(self, outline: Outline) -> "Network":
        """The same, with any setting that depends on the data filled in. This is what a checkpoint stores."""
        return self

    def recipe(self, outline: Outline) -> Recipe:
        return Recipe()

    def trimmed(self, task: Task) -> "Network":
        """The same, without the parts that these training rows have no use for."""
        return self

    def refresh(self, net: nn.Module, examples: Examples) -> None:  # noqa: B027
        """Make trained members ready to go on training, on rows that they were not built with."""

    @abstractmethod
    def build(self, task: Task) -> nn.Module:
        """One network, with fresh weights."""

    def members(self, task: Task, seeds: Sequence[int]) -> nn.Module:
        """One network for each seed, as a module from `[members * rows, ...]` to `[members * rows, classes]`."""
        nets = []
        for seed in seeds:
            with seeded(seed):
                nets.append(self.build(task))
        return nets[0] if len(nets) == 1 else stack(nets, task.example())


class Given(Network):
    """Members made from a user's module: copies of it, with their trainable layers started afresh."""

    def __init__(self, net: nn.Module) -> None:
        self.net = net

    def check(self, task: Task) -> None:
        """Run the module once, which also gives lazy layers their size."""
        assert task.x is not None
        like = next(self.net.parameters(), None)
        require(like is not None, "The network's number of parameters", 0, "above 0")
        x = task.x[:2].to(like) if task.x.is_floating_point() else task.x[:2].to(like.device)  # type: ignore[union-attr]
        try:
            with evaluating(self.net):
                outputs = as_logits(self.net(x)).shape[1]
        except RuntimeError as error:
            raise UsageError(f"The network cannot take rows of shape {tuple(task.shape)}: {error}") from error
        require(
            outputs == task.classes, "The network's number of outputs", outputs, f"{task.classes}, one for each class"
        )

    def build(self, task: Task) -> nn.Module:
        net = deepcopy(self.net)
        for layer in net.modules():
            own = list(layer.parameters(recurse=False))
            if own and all(parameter.requires_grad for parameter in own) and hasattr(layer, "reset_parameters"):
                layer.reset_parameters()  # type: ignore[operator]
        return net


def channels_last(net: nn.Module) -> nn.Module:
    """The layout in which convolutions are quickest."""
    return net.to(memory_format=torch.channels_last)


@contextmanager
def evaluating(net: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in net.modules()}
    net.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield

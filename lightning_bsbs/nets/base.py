"""A network as a config names it: it is built once the data is known."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.nets.links import LINKS
from lightning_bsbs.nets.stack import SideBySide, stack
from lightning_bsbs.nets.training_set import TrainingSet
from lightning_bsbs.nets.wrappers import as_logits

FOLDS = 5


class FeatureBlock(NamedTuple):
    """A run of adjacent features that one column of texts or images became."""

    width: int
    power: float = 0.0
    """Each feature is multiplied by this power of its spread: -1 standardises, and above 0 weak ones learn slowly."""
    size: float = 1.0
    """The block's spread at the start of training, relative to that of other blocks."""


@dataclass(frozen=True)
class DataSummary:
    """What a network must know of the training `Rows` to be built: their shape and classes, and a sample of them.

    `data.summary.summary_of` makes it, so that no network depends on `Rows`. A checkpoint keeps the shapes but no
    rows, which is enough to build the network again and load its weights.
    """

    shape: list[int]
    classes: int
    cardinalities: list[int] | None = None
    """For a network that reads codes, each column's number of categories, or 0 for a number."""
    x: Tensor | None = None
    """Some training rows. None where the weights are about to be loaded from a checkpoint."""
    counts: Tensor | None = None
    """The classes' counts in training, where `x` is given."""
    dtype: str = "float32"
    normalised: bool = False
    """Whether the rows are image files, loaded with `images.NORMALISATION`."""
    training_set: TrainingSet | None = None
    """All training rows with their labels, where `x` is given and they are in memory."""
    blocks: Sequence[FeatureBlock] = ()
    """The features of texts and images, which come first in a row."""
    encoder: Any = None
    """The `Encoder` that made the features."""
    thinned: bool = False
    """Whether the training rows are a sample of a long table."""
    earlier: nn.Module | None = None
    """Members that were built for the same rows. Their crosses are taken over, and not searched for again."""
    link: str = "softmax"
    """The name of the one of `LINKS` that gives the logits their meaning. There are `classes` logits."""
    label_counts: Tensor | None = None
    """The target's `label_counts` in training, where they differ from the `counts`."""

    def stored(self) -> dict[str, Any]:
        """The fields that a checkpoint keeps, as plain values."""
        blocks = [list(block) for block in self.blocks]
        return {
            "shape": self.shape,
            "classes": self.classes,
            "cardinalities": self.cardinalities,
            "dtype": self.dtype,
            "blocks": blocks,
        } | ({} if self.link == DataSummary.link else {"link": self.link})

    @classmethod
    def from_stored(cls, stored: dict[str, Any], encoder: Any = None) -> DataSummary:
        return replace(cls(**stored), blocks=[FeatureBlock(*block) for block in stored["blocks"]], encoder=encoder)

    def without_blocks(self) -> DataSummary:
        """The summary of the table's ordinary columns alone, without the features of texts and images."""
        if not (width := sum(block.width for block in self.blocks)):
            return self
        x, training_set = (
            None if self.x is None else self.x[:, width:],
            self.training_set and self.training_set.beyond(width),
        )
        cardinalities = self.cardinalities and self.cardinalities[width:]
        return replace(
            self, shape=[self.shape[0] - width], cardinalities=cardinalities, x=x, training_set=training_set, blocks=()
        )

    @property
    def rows(self) -> int:
        """The number of training rows, or 0 in a summary from a checkpoint."""
        return 0 if self.counts is None else int(self.counts.sum())

    @property
    def log_prior(self) -> Tensor:
        """The logits of a model that knows how common each label is in training, and nothing else."""
        assert self.counts is not None
        return LINKS[self.link].prior(self.counts if self.label_counts is None else self.label_counts)

    @property
    def row_classes(self) -> int:
        """The number of classes that the `training_set` may have."""
        return LINKS[self.link].classes(self.classes)

    def example(self) -> Tensor:
        """Made-up rows that are the same at training and at loading."""
        values = torch.rand(4, *self.shape, generator=torch.Generator().manual_seed(0))
        return values if "float" in self.dtype else values.round().to(getattr(torch, self.dtype))


@dataclass(frozen=True)
class Recipe:
    """How a run trains. A network gives its own, and the user's options overrule that."""

    members: int = 1
    batch_size: int = 64
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.0
    averaging: float = 0.0
    """The decay of a moving average of the weights, which then makes the predictions. 0 is off."""
    epochs: int = 100
    patience: int | None = 10
    loss: str = "CrossEntropy"
    rule: str | dict[str, Any] = "SpacedRepetition"
    validate_every: int = 1
    copies: int = 1
    """How many remedies of a comparison, each of `members` networks, train side by side on the same rows and seeds."""
    draws: Sequence[Any] = ()
    """In an ensemble, the resamplers that members and rounds take in turn, each with a seed of its own."""
    rounds: int = 1
    """How many networks each member trains, one after the other, for `round_epochs` each."""
    round_epochs: int | None = None
    max_epoch_rows: int | None = None
    """The most rows in an epoch, where a pass over all would take long, as in fine-tuning. None is a whole pass."""
    resamples: bool = True
    """Whether the user's resampler applies."""
    anneals: bool = False
    """Whether the learning rate falls to 0 over the `epochs`, so that a run takes just that many."""

    def stretched(self, factor: int) -> Recipe:
        """The recipe for short epochs, of which `factor` make one pass over the rows, as after undersampling."""
        return replace(self, epochs=self.epochs * factor, validate_every=self.validate_every * factor)


class Network(ABC):
    """The settings of a network. Subclasses are dataclasses, so that a checkpoint can name them."""

    reads_codes: ClassVar[bool] = False
    """Whether it takes a table's categories as codes, rather than as one-hot columns."""
    repeats_rows: ClassVar[bool] = False
    """Whether `forward(x, repeats)` gives the same rows to several members, more cheaply than copies would."""
    runs_encoders: ClassVar[bool] = False
    """Whether the pretrained encoders run within it, rather than once before it."""
    largest_side: ClassVar[int] = 224
    folds: ClassVar[int] = 1
    """How many folds the members of its recipe cross-fit."""

    def settled(self, summary: DataSummary) -> Network:
        """The network with any setting that depends on the data filled in. This is what a checkpoint stores."""
        return self

    def recipe(self, summary: DataSummary) -> Recipe:
        """The defaults with which this network trains on such data."""
        return Recipe()

    def second_kind(self, members: int) -> np.ndarray | None:
        """Where the members are of two kinds, whose shares validation is to choose, a mask of the second."""
        return None

    def training_inputs(self, x: Tensor, unnoised: Tensor) -> tuple[Any, ...]:
        """The arguments of the members' `forward` for a training batch `x`, which was `unnoised` before its noise."""
        return (x,)

    def refresh(self, net: nn.Module, training_set: TrainingSet) -> None:  # noqa: B027
        """Make trained members ready to go on training, on rows that they were not built with."""

    def encoder_for_new_rows(self, net: nn.Module, encoder: Any) -> Any:
        """The `Encoder` through which the trained `net` reads new rows, given the one that it was trained with."""
        return encoder

    @abstractmethod
    def build(self, summary: DataSummary) -> nn.Module:
        """One network, with fresh weights."""

    def members(self, summary: DataSummary, seeds: Sequence[int]) -> nn.Module:
        """One network for each seed, as a module from `[members * rows, ...]` to `[members * rows, classes]`."""
        nets = []
        for seed in seeds:
            with _torch_seeded(seed):
                nets.append(self.build(summary))
        return nets[0] if len(nets) == 1 else stack(nets, summary.example())


class UserModule(Network):
    """A `Network` for a user's module. It trains `in_place`, or else as copies with their trainable layers reset."""

    def __init__(self, net: nn.Module, in_place: bool = False) -> None:
        self.net, self.in_place = net, in_place

    def settled(self, summary: DataSummary) -> UserModule:
        """Run the module once, which also gives lazy layers their size."""
        assert summary.x is not None
        like = next(self.net.parameters(), None)
        require(like is not None, "The network's number of parameters", 0, "above 0")
        x = summary.x[:2].to(like) if summary.x.is_floating_point() else summary.x[:2].to(like.device)  # type: ignore[union-attr]
        try:
            with evaluating(self.net):
                outputs = as_logits(self.net(x)).shape[1]
        except RuntimeError as error:
            raise UsageError(f"The network cannot take rows of shape {tuple(summary.shape)}: {error}") from error
        require(
            outputs == summary.classes,
            "The network's number of outputs",
            outputs,
            f"{summary.classes}, one for each class",
        )
        return self

    def members(self, summary: DataSummary, seeds: Sequence[int]) -> nn.Module:
        if not self.in_place:
            return super().members(summary, seeds)
        # For rows in time, a copy validates, and the module itself trains on all rows.
        return self.net if len(seeds) == 1 else SideBySide([*(deepcopy(self.net) for _ in seeds[1:]), self.net])

    def build(self, summary: DataSummary) -> nn.Module:
        net = deepcopy(self.net)
        for layer in net.modules():
            own = list(layer.parameters(recurse=False))
            if own and all(parameter.requires_grad for parameter in own) and hasattr(layer, "reset_parameters"):
                layer.reset_parameters()  # type: ignore[operator]
        return net


def channels_last(net: nn.Module) -> nn.Module:
    """The network in the memory layout where convolutions are quickest, unless MPS's batch norm may get it wrong."""
    return net if torch.backends.mps.is_available() else net.to(memory_format=torch.channels_last)


@contextmanager
def evaluating(net: nn.Module) -> Iterator[None]:
    """Run a network in eval mode without gradients. One in eval mode is left untouched, so threads may share it."""
    training = [module for module in net.modules() if module.training]
    if training:
        net.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def _torch_seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator, and restore its state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield

"""What a selection rule is: a loss history in, a plan out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

Probe = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Gives the present class probabilities and last hidden features of some rows."""


@dataclass
class History:
    """All that a rule knows of one member's rows. The rule keeps its own state in `smooth`, `rest` and `kept`."""

    last: np.ndarray
    """Each row's loss when it was last in a batch, before any weight; NaN until then."""
    labels: np.ndarray | None = None
    epoch: int = 0
    """The number of the epoch, from 0. Starting losses count as an epoch gone by, here and in `epochs`."""
    part: int = 0
    """Which of the epoch's plans is being made, from 0."""
    epochs: int | None = None
    """The length of the run, or None where it is open-ended."""
    batch_size: int = 1
    """The rows in one step, over all processes."""
    probe: Probe | None = None
    """Gives the present class probabilities and last hidden features of some rows."""

    batch_share: float | None = None
    """The share of each step that the plan which is being made will fill. None where batches keep their size."""
    passes: int = 0
    """The whole passes over the rows before this epoch. An epoch may be shorter than a pass."""

    def __post_init__(self) -> None:
        self.kept: dict[str, Any] = {}
        self.smooth = np.zeros(len(self.last), np.float32)
        self.rest = np.zeros(len(self.last), np.int16)


@dataclass
class Plan:
    """The rows to train on next, in order."""

    rows: np.ndarray
    weights: np.ndarray | None = None
    extra: np.ndarray | None = None
    """A mask of the added copies of hard rows, which the paper keeps free of noise."""
    figures: dict[str, float] = field(default_factory=dict)
    """What the rule wants TensorBoard to show. A "worth" says how many plain rows each of these is worth."""

    def first(self, count: int) -> Plan:
        """The plan for the first `count` rows only."""
        weights, extra = (None if own is None else own[:count] for own in (self.weights, self.extra))
        return Plan(self.rows[:count], weights, extra, self.figures)


class Rule(ABC):
    """A selection rule. It holds settings only, so that one object serves any number of members and runs."""

    lag: ClassVar[int] = 16
    """How many steps before its start a plan is made, so that a loader's prefetching cannot change it."""

    def parts(self, history: History) -> int:
        """How many plans make an epoch."""
        return 1

    def batch_share(self, history: History) -> float | None:
        """The share of a full batch that each step of the next part needs. None for a rule that never needs less."""
        return None

    def class_mix(self, counts: np.ndarray) -> np.ndarray:
        """The class mix that training under this rule is fitted to, from the `[members, classes]` counts."""
        return counts

    @abstractmethod
    def plan(self, history: History, size: int, rng: np.random.Generator) -> Plan:
        """The plan for the next `size` rows."""


@dataclass
class Shuffle(Rule):
    """Plain training: every row once an epoch."""

    def plan(self, history: History, size: int, rng: np.random.Generator) -> Plan:
        return Plan(rng.permutation(size))

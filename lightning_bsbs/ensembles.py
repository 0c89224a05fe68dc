"""Ensembles: bagging, boosting and the cascade, each over any resampler. The well-known names are presets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from lightning_bsbs.errors import require
from lightning_bsbs.nets.base import Recipe
from lightning_bsbs.resampling import BaggedSMOTE


class Ensemble(ABC):
    size: int | None = None
    """How many members train at once, where the ensemble says."""
    rounds = 1

    @abstractmethod
    def draws(self) -> list[Any]:
        """The resamplers that members or rounds take in turn, after the data module's own."""

    def paced(self, recipe: Recipe, stretch: int, epochs: int | None) -> Recipe:
        """The recipe in the Trainer's epochs, of which `stretch` make one pass and the user may have set `epochs`."""
        return recipe.stretched(stretch)


@dataclass
class Bagging(Ensemble):
    """Members that train at once, each on its own draw from the resampler, or else on its own bootstrap."""

    size: int = 10
    resampler: Any = None

    def __post_init__(self) -> None:
        require(self.size >= 1, "The ensemble's size", self.size, "at least 1")

    def draws(self) -> list[Any]:
        return [self.resampler]


@dataclass
class EasyEnsemble(Bagging):
    """Each member has its own balanced undersample."""

    resampler: Any = "RUS"


@dataclass
class SMOTEBagging(Bagging):
    """Each member fills the smaller classes by its own mix of bootstrap and SMOTE."""

    def draws(self) -> list[Any]:
        return [[self.resampler, BaggedSMOTE(tenths / 10)] for tenths in range(1, 11)]


@dataclass
class Boosting(Ensemble):
    """AdaBoost.M2: networks in sequence, each weighted towards the mistakes of those before it.

    Its state `d` is `[rows, classes]`: a weight for each real training row and wrong label.

    Args:
        rounds: The number of networks.
        epochs: The length of a round. By default a fifth of the longest run that the network would have alone.
        resampler: Applied afresh before each round.
    """

    rounds: int = 5
    epochs: int | None = None
    resampler: Any = None

    def __post_init__(self) -> None:
        require(self.rounds >= 2, "The ensemble's rounds", self.rounds, "at least 2")
        require(self.epochs is None or self.epochs >= 1, "The ensemble's epochs", self.epochs, "at least 1")

    def draws(self) -> list[Any]:
        return [self.resampler]

    def paced(self, recipe: Recipe, stretch: int, epochs: int | None) -> Recipe:
        """All the rounds run, and they all fit into a run whose `epochs` the user set."""
        length = self.epochs or ceil(recipe.epochs / 5) * stretch
        length = length if epochs is None else max(1, min(length, epochs // self.rounds))
        return replace(recipe, epochs=self.rounds * length, validate_every=length, round_epochs=length, patience=None)

    def start(self, y: np.ndarray, classes: int) -> np.ndarray:
        d = (np.arange(classes) != y[:, None]).astype(float)
        return d / d.sum()

    def learn(self, d: np.ndarray, h: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
        """The next state, and the vote of the round whose probabilities are `h`."""
        right = h[np.arange(len(y)), y][:, None]
        error = np.clip((d * (1 - right + h)).sum() / 2, 1e-6, 0.5 - 1e-6)  # at worst, a round gets next to no vote
        beta = error / (1 - error)
        d = d * beta ** ((1 + right - h) / 2)
        return d / d.sum(), float(np.log(1 / beta))

    def pool(
        self, d: np.ndarray, y: np.ndarray, drawn: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next round's rows and weights, from the resampler's `drawn` rows. In both, -1 is a synthetic row."""
        return drawn, np.where(drawn >= 0, d.sum(1)[drawn], 1 / len(y))


@dataclass
class SMOTEBoost(Boosting):
    resampler: Any = "SMOTE"


@dataclass
class RUSBoost(Boosting):
    resampler: Any = "RUS"


@dataclass
class BalanceCascade(Boosting):
    """Balanced undersamples in sequence, from ever fewer majority rows: those already classified well are removed.

    Its state is 1 for a row that remains, and 0 for one that was removed.
    """

    resampler: Any = "RUS"

    def start(self, y: np.ndarray, classes: int) -> np.ndarray:
        return np.ones((len(y), 1))

    def learn(self, d: np.ndarray, h: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
        d, counts = d.copy(), np.bincount(y)
        for label in np.flatnonzero(counts):
            left = np.flatnonzero((y == label) & (d[:, 0] > 0))
            # At this pace a class is down to the rarest one's size in the last round.
            keep = round(len(left) * (counts[counts > 0].min() / counts[label]) ** (1 / (self.rounds - 1)))
            easiest = left[np.argsort(-h[left, label], kind="stable")][: len(left) - max(keep, 1)]
            d[easiest[h[easiest].argmax(1) == label]] = 0
        return d, 1.0

    def pool(
        self, d: np.ndarray, y: np.ndarray, drawn: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = drawn.copy()
        for label in np.unique(y):
            places = np.flatnonzero((drawn >= 0) & (y[drawn] == label))
            rows[places] = np.resize(rng.permutation(np.flatnonzero((y == label) & (d[:, 0] > 0))), len(places))
        return rows, np.ones(len(rows))

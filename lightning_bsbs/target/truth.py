"""The classes and weights of some rows, and the class mix that they stand for."""

from typing import NamedTuple

import numpy as np


class Truth(NamedTuple):
    """The true classes of some rows, with their weights and groups."""

    y: np.ndarray
    weights: np.ndarray
    """How many real rows each row stands for."""
    groups: np.ndarray | None = None
    new: np.ndarray | None = None
    """A mask of the rows whose group the model that scored them was not trained on."""
    indicators: np.ndarray | None = None
    """Where a row may have several labels, whether it has each."""

    @property
    def labels(self) -> np.ndarray:
        """The rows' labels, as the target encodes them."""
        return self.y if self.indicators is None else self.indicators

    @classmethod
    def of(cls, y: np.ndarray) -> Truth:
        return cls(y, np.ones(len(y)))

    def take(self, rows: np.ndarray) -> Truth:
        return Truth._make(None if own is None else own[rows] for own in self)

    def mix(self, classes: int) -> np.ndarray:
        """Each class's share."""
        return np.bincount(self.y, self.weights, classes) / self.weights.sum()

    def prior(self, classes: int) -> np.ndarray:
        """Each class's share, where a class without rows has that of half the lightest row."""
        mix = self.mix(classes).clip(self.weights.min() / self.weights.sum() / 2)
        return mix / mix.sum()

    def at_mix(self, mix: np.ndarray) -> Truth:
        """These rows, weighted so that the classes have these shares. Their total weight stays."""
        own = self.mix(len(mix))
        return self._replace(weights=self.weights * mix[self.y] / own[self.y] / mix[own > 0].sum())

    def drawn(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Rows at even steps along their weights, which is a draw without repeats where there are rows enough."""
        order = rng.permutation(len(self.y))
        return order[np.searchsorted(self.weights[order].cumsum(), (np.arange(size) + 0.5) / size * self.weights.sum())]


def rarest(shares: np.ndarray) -> int:
    """The index of the rarest class. Of equally rare ones, the last."""
    return int(len(shares) - 1 - shares[::-1].argmin())


def evened_out(val: Truth, train: Truth, classes: int) -> bool:
    """Whether the validation rows were balanced by hand. Nobody makes rows more skewed, so the reverse is real."""
    held, usual = val.prior(classes), train.prior(classes)
    rows = np.minimum(np.bincount(val.y, minlength=classes), np.bincount(train.y, minlength=classes))
    rise = np.log(held / (1 - held)) - np.log(usual / (1 - usual))
    return bool(held @ held < usual @ usual and (rise > np.maximum(0.4, 4 / np.sqrt(rows.clip(1e-9)))).any())

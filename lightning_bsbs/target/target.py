"""What is predicted."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from lightning_bsbs.errors import UsageError, require, suggest
from lightning_bsbs.losses import Criterion, Loss, LossContext
from lightning_bsbs.read.spelling import kept_apart, positions_of, spelling, spellings
from lightning_bsbs.read.values import NULLS, cite
from lightning_bsbs.target.calibrator import Calibrator
from lightning_bsbs.target.decision import Aim, Costs
from lightning_bsbs.target.labels import Label, classes_in
from lightning_bsbs.target.metrics import Outcome, score
from lightning_bsbs.target.stratify import deal, hold_out
from lightning_bsbs.target.truth import rarest


@dataclass(frozen=True)
class Target:
    """One class for each row. The rest of the package asks it for all that depends on that.

    It encodes the labels, stratifies the splits, and gives the loss, the calibrator and the scores.
    """

    names: list[Label]
    """The classes as the user spelled them. There are none for a user's dataset under a user's module."""
    positive: int
    """The index of the class of interest."""
    mix: np.ndarray = field(default_factory=lambda: np.zeros(0), compare=False)
    """Each class's share of the rows in use."""
    weighted: bool = False
    """Whether the held-out rows of the fit were weighted to the class `mix`."""

    # Labels

    @classmethod
    def fit(cls, values: pd.Series, positive: object | None = None) -> Self:
        """The target of these labels. The class of interest is `positive`, by default the rarest."""
        names, sizes = classes_in(values)
        if positive is None:
            return cls(names, rarest(np.array(sizes)))
        return cls(names, cls(names, 0).index(positive, "--data.positive"))

    @classmethod
    def numbered(cls, classes: int, positive: int = 0) -> Self:
        """The target whose classes are the numbers from 0."""
        return cls(list(range(classes)), positive)

    def index(self, label: object, option: str) -> int:
        """The class that the user has named with `option`, in any of its spellings."""
        known, key = positions_of(spelling(self.names, *self._rules)), spelling([label], *self._rules)[0]
        key = key if key in known else {"true": "yes", "false": "no"}.get(key, key)  # YAML makes booleans of those
        if key not in known:
            raise UsageError(f"{option}: there is no class {label!r}. {suggest(label, self.names)}")
        return known[key]

    def encode(self, values: pd.Series) -> np.ndarray:
        """Each row's class index, or -1 for a row without a label."""
        known = dict.fromkeys(["", *NULLS], -1) | positions_of(spelling(self.names, *self._rules))
        codes, keys = spellings(values, *self._rules)
        indices = np.array([known.get(key, -2) for key in keys], np.int64)[codes]
        if (unknown := indices == -2).any():
            near = suggest(values.iloc[unknown.argmax()], self.names)
            raise UsageError(f"{cite(values, unknown)}, which is not one of the classes in training. {near}")
        return indices

    def spelled(self, outcome: Outcome) -> pd.DataFrame:
        """The `prediction` and each `p_<label>`, with the labels as the user spelled them."""
        chances = {f"p_{name}": own for name, own in zip(self.names, np.exp(outcome.log_probs.T), strict=True)}
        return pd.DataFrame({"prediction": self._spellings.take(outcome.predictions)} | chances, copy=False)

    def counts(self, y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The rows of each class, or their weight."""
        return np.bincount(y, weights, len(self.names))

    # Splits

    def folds(self, y: np.ndarray, groups: np.ndarray | None, count: int, seed: int) -> np.ndarray:
        """Each row's fold, so that the folds share each class evenly. -1 for a row that must always train."""
        return deal(y, groups, count, seed)

    def hold_out(self, y: np.ndarray, groups: np.ndarray | None, share: float, seed: int) -> np.ndarray:
        """A mask of about this `share` of each class's rows."""
        return hold_out(y, groups, share, seed)

    # Training and scoring

    def criterion(self, loss: Loss, context: LossContext, device: torch.device) -> Criterion:
        """The loss of each row, on the softmax of its logits."""
        return Criterion(loss, context, device)

    def calibrator(self, aim: Aim, costs: Costs | None, calibrate: bool, folds: int, refits: int) -> Calibrator:
        """What turns logits into probabilities and predictions, before it is fitted."""
        matrix = None if costs is None else self.cost_matrix(costs)
        return Calibrator(aim, calibrate, folds, self.positive, matrix, refits=refits)

    def score(self, outcome: Outcome, tags: Sequence[Any] | None = None) -> dict[str, float]:
        """All metrics. Those of single classes are named by `tags`, by default the classes' names."""
        return score(outcome, self.names if tags is None else tags)

    def cost_matrix(self, costs: Costs) -> np.ndarray:
        """`[true class, predicted class]`, from rows in the classes' order or from `{true: {predicted: cost}}`."""
        names = self.names
        if isinstance(costs, dict):
            matrix = 1 - np.eye(len(names))
            for true, row in costs.items():
                for predicted, cost in row.items():
                    matrix[self.index(true, "costs"), self.index(predicted, "costs")] = cost
        else:
            square = len(costs) == len(names) and all(len(row) == len(names) for row in costs)
            require(square, "costs", costs, f"{len(names)} rows of {len(names)} numbers, for the classes {list(names)}")
            matrix = np.array(costs, float)
        require(
            bool(np.isfinite(matrix).all() and np.ptp(matrix, 1).any()), "costs", costs, "finite, and not all alike"
        )
        return matrix

    def shares(self, mix: float | dict[Any, float]) -> np.ndarray:
        """Each class's share in use. Those that the option does not name share the rest as in the `mix` of the fit."""
        given = {self.index(k, "--mix"): v for k, v in mix.items()} if isinstance(mix, dict) else {self.positive: mix}
        total, whole = sum(given.values()), len(given) == len(self.mix)
        valid = all(share > 0 for share in given.values()) and (abs(total - 1) < 0.02 if whole else total < 1)
        require(valid, "--mix", mix, "shares above 0 that, with those of any other classes, add up to 1")
        shares = self.mix.copy()
        shares[list(given)] = 0
        shares *= 0 if whole else (1 - total) / shares.sum()
        shares[list(given)] = list(given.values())
        return shares / shares.sum()

    def state_dict(self) -> dict[str, Any]:
        return asdict(self) | {"mix": self.mix.tolist()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state | {"mix": np.array(state["mix"])})

    @cached_property
    def _spellings(self) -> pd.api.extensions.ExtensionArray:
        return pd.Series(self.names).array

    @property
    def _rules(self) -> tuple[bool, list[str]]:
        """Whether case tells the classes apart, and which of them their zeros do."""
        apart = kept_apart(self.names)
        return len(set(spelling(self.names, apart=apart))) < len(self.names), apart

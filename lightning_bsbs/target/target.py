"""What is predicted."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from lightning_bsbs.ensembles import Ensemble
from lightning_bsbs.errors import UsageError, listed, require, suggest
from lightning_bsbs.losses import Criterion, Loss, LossContext
from lightning_bsbs.portable.text import NULLS
from lightning_bsbs.read.spelling import kept_apart, positions_of, spelling, spellings
from lightning_bsbs.read.values import cite
from lightning_bsbs.resampling.specs import Step
from lightning_bsbs.selection.schedule import Member
from lightning_bsbs.target.calibrator import Calibrator
from lightning_bsbs.target.decision import FEWEST_ROWS, RATES, Aim, Costs
from lightning_bsbs.target.labels import Label, classes_in
from lightning_bsbs.target.metrics import HEADLINE, Outcome, log_odds
from lightning_bsbs.target.stratify import deal, hold_out
from lightning_bsbs.target.truth import Truth, evened_out, rarest


@dataclass(frozen=True)
class Target:
    """One class for each row. The rest of the package asks it for all that depends on that.

    It encodes the labels, stratifies the splits, and gives the loss, the calibrator and the scores. Here a row's
    encoded label is its class. `MultiLabelTarget` is the other kind, for which the two differ.
    """

    names: list[Label]
    """The classes as the user spelled them. There are none for a user's dataset under a user's module."""
    positive: int
    """The index of the class of interest."""
    mix: np.ndarray = field(default_factory=lambda: np.zeros(0), compare=False)
    """Each class's share of the rows in use."""
    weighted: bool = False
    """Whether the held-out rows of the fit were weighted to the class `mix`."""

    link: ClassVar[str] = "softmax"
    """The name of the link that gives the networks' logits their meaning."""
    metrics: ClassVar[tuple[str, ...]] = HEADLINE
    usual_losses: ClassVar[tuple[str, ...]] = ("InverseFrequency", "Focal", "LogitAdjusted", "LDAM")
    """The losses that a comparison tries unasked."""
    dtype: ClassVar[Any] = np.int16
    """The smallest type that holds the encoded labels."""
    calibrator_type: ClassVar[type[Calibrator]] = Calibrator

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

    @property
    def classes(self) -> list[Label]:
        """The names of the classes that rows fall into, for splits, resamplers and selection rules."""
        return self.names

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

    def passed_over(self, values: Any) -> list[str]:
        """Notes on any labels among the values that `encode` neither keeps nor refuses."""
        return []

    def unknown(self, rows: int) -> np.ndarray:
        """The encoded labels of so many rows, of which nothing is known."""
        return np.full(rows, -1, self.dtype)

    def classes_of(self, labels: np.ndarray) -> np.ndarray:
        """Each row's class, from its encoded labels. -1 for a row that is of no use."""
        return labels

    def combinations(self, labels: np.ndarray) -> np.ndarray:
        """A number from 0 for each row, which rows share if all their labels are equal."""
        return labels

    def spelled_labels(self, labels: np.ndarray) -> pd.api.extensions.ExtensionArray:
        """Encoded labels or predictions, with one cell for each row, as the user spelled them."""
        return self._spellings.take(labels)

    def spelled(self, outcome: Outcome) -> pd.DataFrame:
        """The `prediction` and each `p_<label>`, with the labels as the user spelled them."""
        chances = {f"p_{name}": own for name, own in zip(self.names, np.exp(outcome.log_probs.T), strict=True)}
        return pd.DataFrame({"prediction": self.spelled_labels(outcome.predictions)} | chances, copy=False)

    def counts(self, y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The rows of each class, or their weight."""
        return np.bincount(y, weights, len(self.classes))

    def label_counts(
        self, class_counts: np.ndarray, members: Sequence[Member], y: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """What each member's loss is told of its rows, if their classes weigh these `[members, classes]` counts."""
        return class_counts

    def with_mix(self, real: Truth) -> Self:
        """The target with the `mix` of these rows."""
        return replace(self, mix=real.prior(len(self.names)))

    def in_use(self, real: Truth, held: Truth | None, positive: object, mix: Any, earlier: Target | None) -> Self:
        """The target with the class mix in use, and the class that is rarest in it.

        Args:
            real: The rows that train or validate.
            held: The user's own validation rows.
            positive: The user's option, if it is set. So is `mix`.
            earlier: The target of a model whose training continues.
        """
        classes, target = len(self.mix), self
        evened = held is not None and classes > 1 and evened_out(held, real, classes)
        if earlier:
            require(self.names == earlier.names, "The classes", self.names, f"{earlier.names}, as before")
        if positive is None and self.names:
            shares = self.shares(mix) if isinstance(mix, dict) else self.mix
            shares = shares if held is None or evened else shares + held.mix(classes)
            found = rarest(np.where(real.mix(classes) > 0, shares, np.inf))
            target = replace(self, positive=earlier.positive if earlier else found)
        return replace(target, mix=self.mix if mix is None else target.shares(mix), weighted=evened or mix is not None)

    def followed(self, labels: np.ndarray, most: int) -> list[int]:
        """The labels whose earlier rows a history counts: that of interest and the rarest, but not the commonest."""
        rarest_first = np.argsort(self.counts(labels[labels >= 0]), kind="stable")[:-1].tolist()
        return list(dict.fromkeys([self.positive, *rarest_first]))[: min(most, len(self.names) - 1)]

    # What the user is told

    def counted(self, labels: np.ndarray, sizes: np.ndarray) -> str:
        """A list of the labels with their counts, among rows that each stand for their size."""
        counts = zip(self.names, self.counts(labels, sizes), strict=True)
        return listed((f"{name} ({count:,.0f})" for name, count in counts if count), 30)

    def described(self, labels: np.ndarray, sizes: np.ndarray) -> list[str]:
        """Notes on the labels of a fit's rows."""
        counted = self.counted(labels, sizes)
        return [f"{len(self.names)} classes: {counted}. The class of interest is {self.names[self.positive]}."]

    def scarce(self, trained: np.ndarray, held: np.ndarray) -> list[str]:
        """Notes on the labels that the training rows or the validation rows have too few of."""
        return [
            f"Class {self.names[label]!r} has no validation rows: it is trained on, but not scored or tuned for."
            for label in np.setdiff1d(trained, held)
        ] + [
            f"Class {self.names[label]!r} occurs only in validation: it cannot be learnt, and counts as missed."
            for label in np.setdiff1d(held, trained)
        ]

    @property
    def flagged_as(self) -> str:
        """What is said of the rows that are flagged."""
        return f"are {self.names[self.positive]}"

    def reason(self, label: int, said: str, before: str) -> str:
        """A row's cell of reasons, from what is `said` for a label and what stood there `before`."""
        return said

    # Splits

    def folds(self, labels: np.ndarray, groups: np.ndarray | None, count: int, seed: int) -> np.ndarray:
        """Each row's fold, so that the folds share each label evenly. -1 for a row that must always train."""
        return deal(labels, groups, count, seed)

    def hold_out(self, labels: np.ndarray, groups: np.ndarray | None, share: float, seed: int) -> np.ndarray:
        """A mask of about this `share` of each label's rows."""
        return hold_out(labels.clip(0), groups, share, seed)

    # Training and scoring

    def refuse(self, resampler: Any, loss: Loss | None, ensemble: Ensemble | None) -> None:
        """Stop if one of these remedies has no meaning for the target. For one class a row, all have one."""

    def require_rows(self, aim: Aim, val: Truth | None) -> None:
        """Stop before training if these validation rows cannot give the aim's threshold."""
        require(val is not None or not aim.needs_threshold, "--data.val_size", 0, f"above 0, to tune for {aim}")
        if val and aim.name in RATES and (held := np.count_nonzero(val.y == self.positive)) < FEWEST_ROWS:
            raise UsageError(
                f"The aim {aim} is out of reach: {held} validation rows are of the class "
                f"{self.names[self.positive]!r}, and a threshold needs {FEWEST_ROWS}. Hold out more with "
                "--data.val_size, or name other rows with --data.val_path."
            )

    def resamplers(self, steps: list[Step]) -> list[Step]:
        """The steps of a resampling, as they are to run on the rows' classes."""
        return steps

    def criterion(self, loss: Loss, context: LossContext, device: torch.device) -> Criterion:
        """The loss of each row, on the softmax of its logits."""
        return Criterion(loss, context, device)

    def calibrator(self, aim: Aim, costs: Costs | None, calibrate: bool, folds: int, refits: int) -> Calibrator:
        """What turns logits into probabilities and predictions, before it is fitted."""
        matrix = None if costs is None else self.cost_matrix(costs)
        return Calibrator(aim, calibrate, folds, self.positive, matrix, refits=refits)

    def score(self, outcome: Outcome, tags: Sequence[Any] | None = None) -> dict[str, float]:
        """All metrics. Those of single classes are named by `tags`, by default the classes' names."""
        return outcome.score(self.names if tags is None else tags)

    def losses(self, log_probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's log loss."""
        return -log_probs[np.arange(len(labels)), labels]

    def log_odds(self, log_probs: np.ndarray, label: int) -> np.ndarray:
        """Each row's log odds of one label."""
        return log_odds(log_probs, label)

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

    @property
    def facts(self) -> dict[str, Any]:
        """What an exported file says of the target, beside its names."""
        return {}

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

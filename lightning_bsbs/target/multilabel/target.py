"""What is predicted, where a row may have several labels or none."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from lightning_bsbs.ensembles import Ensemble
from lightning_bsbs.errors import NoEffect, UsageError, listed, require
from lightning_bsbs.losses import Loss, LossContext
from lightning_bsbs.portable.text import NULLS
from lightning_bsbs.read.indicators import UNKNOWN
from lightning_bsbs.read.layout import name_key
from lightning_bsbs.read.reading import MAX_CLASSES
from lightning_bsbs.read.spelling import spelling, spellings
from lightning_bsbs.resampling.specs import Step
from lightning_bsbs.selection.schedule import Member
from lightning_bsbs.target.decision import FEWEST_ROWS, Aim, Costs
from lightning_bsbs.target.labels import Label, labels_in
from lightning_bsbs.target.multilabel.calibrator import MultiLabelCalibrator, refuse_aim
from lightning_bsbs.target.multilabel.cells import exploded
from lightning_bsbs.target.multilabel.criterion import MultiLabelCriterion
from lightning_bsbs.target.multilabel.metrics import HEADLINE, log_complement, log_likelihoods
from lightning_bsbs.target.multilabel.remedies import by_rarity, refuse_remedies
from lightning_bsbs.target.multilabel.stratify import share_out
from lightning_bsbs.target.target import Target
from lightning_bsbs.target.truth import Truth

NO_LABEL = "(no label)"
FEWEST_OF_INTEREST = 20
"""The rows that a label needs to be the one of interest unasked."""
MOST_FOLLOWED = 8
CELLS_AT_ONCE = 2**22


@dataclass(frozen=True)
class MultiLabelTarget(Target):
    """A set of labels for each row, encoded as indicators: `[rows, labels]` of 1, 0 and `UNKNOWN`.

    A row's class, for what needs one, is its rarest label. The `mix` has each label's share of the rows.
    """

    separator: str = "|"
    """What stands between the labels in a cell, of the data and of the predictions."""
    rarest_first: list[int] = field(default_factory=list)

    link, metrics, dtype, calibrator_type = "sigmoid", HEADLINE, np.int8, MultiLabelCalibrator
    usual_losses = "InverseFrequency", "Focal", "LogitAdjusted", "Asymmetric"

    # Labels

    @classmethod
    def fit(cls, values: Any, positive: object | None = None, separator: str | None = None) -> Self:
        """The target of indicator columns, or of a column of lists or joined labels."""
        separator = separator or cls.separator
        names = list(values) if isinstance(values, pd.DataFrame) else labels_in(exploded(values, separator)[1])
        if not 1 < len(names) <= MAX_CLASSES:
            raise UsageError(
                f"The target has {len(names):,} different labels: {listed(names, 3) or 'none'}. It takes from 2 to "
                f"{MAX_CLASSES:,}. Check --data.label_separator, and for one label give a single yes/no column."
            )
        found = cls(names, 0, separator=separator)
        sizes = (found.encode(values) == 1).sum(0)
        order = np.argsort(sizes, kind="stable")
        usual = order[min(np.searchsorted(sizes[order], FEWEST_OF_INTEREST), len(order) - 1)]
        chosen = int(usual) if positive is None else found.index(positive, "--data.positive")
        return replace(found, positive=chosen, rarest_first=order.tolist())

    @property
    def classes(self) -> list[Label]:
        return [*self.names, NO_LABEL]

    def encode(self, values: Any) -> np.ndarray:
        """The indicators. A label that training did not have is passed over."""
        if isinstance(values, pd.DataFrame):
            places = {name_key(str(name)): place for place, name in enumerate(values)}
            wanted = [name_key(str(name)) for name in self.names]
            allowed = f"one for each label of training: {listed(self.names)}"
            require(places.keys() == set(wanted), "The target's columns", listed(values), allowed)
            return values.to_numpy().take([places[key] for key in wanted], axis=1)
        rows, _, labels = self._located(values)
        indicators = np.zeros((len(values), len(self.names)), np.int8)
        indicators[rows[labels >= 0], labels[labels >= 0]] = 1
        return indicators

    def passed_over(self, values: Any) -> list[str]:
        if isinstance(values, pd.DataFrame):
            return []
        _, cells, labels = self._located(values)
        new = listed(repr(str(cell).strip()) for cell in cells[labels == -2].unique())
        return [f"Labels that training did not have are not scored: {new}."] if new else []

    def unknown(self, rows: int) -> np.ndarray:
        return np.full((rows, len(self.names)), UNKNOWN, self.dtype)

    def classes_of(self, labels: np.ndarray) -> np.ndarray:
        """Each row's rarest label, or past the last label for none. -1 where all are unknown."""
        has, highest = labels.take(self.rarest_first, axis=1) == 1, labels.max(1)
        return np.select([highest == 1, highest == 0], [np.take(self.rarest_first, has.argmax(1)), len(self.names)], -1)

    def combinations(self, labels: np.ndarray) -> np.ndarray:
        return pd.factorize(np.array([row.tobytes() for row in labels], object))[0]

    def spelled_labels(self, labels: np.ndarray) -> pd.api.extensions.ExtensionArray:
        rows, chosen = np.nonzero(labels == 1)
        names, ends = np.array(list(map(str, self.names)), object)[chosen], np.bincount(rows, minlength=len(labels))
        sets = (names[end - size : end] for end, size in zip(ends.cumsum().tolist(), ends.tolist(), strict=True))
        return pd.array([self.separator.join(own) for own in sets], "str")

    def label_counts(
        self, class_counts: np.ndarray, members: Sequence[Member], y: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        weights = np.zeros((len(members), len(y)), np.float32)
        for own, wanted, member in zip(weights, class_counts, members, strict=False):
            held = self.counts(y[member.rows], member.weights)
            factors = (wanted / np.where(held > 0, held, 1))[y[member.rows]]
            own[:] = np.bincount(member.rows, factors if member.weights is None else factors * member.weights, len(y))
        return _weighted_counts(weights, labels)

    def with_mix(self, real: Truth) -> Self:
        counts = _weighted_counts(real.weights[None], real.labels)[0].clip(real.weights.min() / 2)
        return replace(self, mix=counts[:, 1] / counts.sum(1))

    def in_use(self, real: Truth, held: Truth | None, positive: object, mix: Any, earlier: Target | None) -> Self:
        if earlier:
            require(self.names == earlier.names, "The labels", self.names, f"{earlier.names}, as before")
        return replace(self, positive=earlier.positive) if earlier and positive is None else self

    def shares(self, mix: float | dict[Any, float]) -> np.ndarray:
        raise NoEffect("--mix", "on several labels for a row, which have no class mix")

    def followed(self, labels: np.ndarray, most: int) -> list[int]:
        """The label of interest and the commonest ones. There are more than `most`, as none stands for the others."""
        return list(dict.fromkeys([self.positive, *self.rarest_first[::-1]]))[:MOST_FOLLOWED]

    # What the user is told

    def counted(self, labels: np.ndarray, sizes: np.ndarray) -> str:
        counts = _weighted_counts(sizes[None], labels)[0, :, 1]
        shown = (label for label in np.argsort(-counts, kind="stable") if counts[label])
        return listed((f"{self.names[label]} ({counts[label]:,.0f})" for label in shown), 30) or NO_LABEL

    def described(self, labels: np.ndarray, sizes: np.ndarray) -> list[str]:
        usual, blanks = np.average((labels == 1).sum(1), weights=sizes), (labels == UNKNOWN).sum(1) @ sizes
        notes = [f"{len(self.names):,} labels, {usual:.1f} to a row: {self.counted(labels, sizes)}."]
        return notes + [f"{blanks:,.0f} blank cells are unknown labels. They neither train nor are scored."] * bool(
            blanks
        )

    def scarce(self, trained: np.ndarray, held: np.ndarray) -> list[str]:
        learnt, scored = (np.minimum((own == 1).sum(0), (own == 0).sum(0)) >= FEWEST_ROWS for own in (trained, held))
        lacks = {"training": ("learn", ~learnt), "validation": ("score", learnt & ~scored)}
        return [
            f"Too few rows to {verb}, with under {FEWEST_ROWS} {part} rows that have the label or that lack it: "
            f"{listed((self.names[label] for label in np.flatnonzero(own)), 100)}."
            for part, (verb, own) in lacks.items()
            if own.any()
        ]

    @property
    def flagged_as(self) -> str:
        return "get at least one label"

    def reason(self, label: int, said: str, before: str) -> str:
        return f"{before}{' | ' * bool(before)}{self.names[label]}: {said}"

    # Splits

    def folds(self, labels: np.ndarray, groups: np.ndarray | None, count: int, seed: int) -> np.ndarray:
        return share_out(labels, groups, [1 / count] * count, seed)

    def hold_out(self, labels: np.ndarray, groups: np.ndarray | None, share: float, seed: int) -> np.ndarray:
        return share_out(labels, groups, [1 - share, share], seed) == 1

    # Training and scoring

    def refuse(self, resampler: Any, loss: Loss | None, ensemble: Ensemble | None) -> None:
        refuse_remedies(resampler, loss, ensemble)

    def require_rows(self, aim: Aim, val: Truth | None) -> None:
        """Labels with too few rows do not stop the others. The calibrator names them."""
        refuse_aim(aim, None)
        require(val is not None or not aim.needs_threshold, "--data.val_size", 0, f"above 0, to tune for {aim}")

    def resamplers(self, steps: list[Step]) -> list[Step]:
        refuse_remedies(steps, None, None)
        return list(map(by_rarity, steps))

    def criterion(self, loss: Loss, context: LossContext, device: torch.device) -> MultiLabelCriterion:
        return MultiLabelCriterion(loss, context, device)

    def calibrator(
        self, aim: Aim, costs: Costs | None, calibrate: bool, folds: int, refits: int
    ) -> MultiLabelCalibrator:
        refuse_aim(aim, costs)
        own: dict[str, Any] = {"prior": self.mix, "refits": refits, "names": tuple(map(str, self.names))}
        return MultiLabelCalibrator(aim, calibrate, folds, self.positive, **own).unfitted()

    def cost_matrix(self, costs: Costs) -> np.ndarray:
        refuse_aim(Aim("costs"), costs)
        raise AssertionError

    def losses(self, log_probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return -log_likelihoods(log_probs, labels).sum(1)

    def log_odds(self, log_probs: np.ndarray, label: int) -> np.ndarray:
        return log_probs[:, label] - log_complement(log_probs[:, label])

    @property
    def facts(self) -> dict[str, Any]:
        return {"label_separator": self.separator}

    def _located(self, values: pd.Series) -> tuple[np.ndarray, pd.Series, np.ndarray]:
        """Each label in the cells: its row, its spelling, and its index, which is -1 for a gap and -2 if it is new."""
        rows, cells = exploded(values, self.separator)
        codes, keys = spellings(cells, *self._rules)
        return rows, cells, np.array([self._positions.get(key, -2) for key in keys], np.int64)[codes]

    @cached_property
    def _positions(self) -> dict[str, int]:
        known = {key: place for place, key in enumerate(spelling(self.names, *self._rules))}
        return dict.fromkeys(["", *NULLS], -1) | known


def _weighted_counts(weights: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    """For each line of `weights`, the weight of the rows without each label and with it: `[lines, labels, 2]`."""
    counts, step = np.zeros((len(weights), indicators.shape[1], 2)), max(1, CELLS_AT_ONCE // indicators.shape[1])
    for low in range(0, len(indicators), step):
        for answer in (0, 1):
            counts[..., answer] += weights[:, low : low + step] @ (indicators[low : low + step] == answer).astype(float)
    return counts

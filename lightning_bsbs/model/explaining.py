"""A model seen as a function of the user's columns: which of them have moved, and why a row got its prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import Tensor

from lightning_bsbs.columns.base import Dense
from lightning_bsbs.columns.embedding import Embedding
from lightning_bsbs.columns.encoder import Encoder
from lightning_bsbs.columns.left_out import LeftOut
from lightning_bsbs.data.loader import scoring_loader
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.data.splits import layout_of
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.target.metrics import Outcome
from lightning_bsbs.target.target import Target

if TYPE_CHECKING:
    from lightning_bsbs.model.predictor import Predictor

COMPARED_ROWS, FEWEST_ROWS = 2000, 20
ALL_ROWS = 5000
"""The most rows that all get reasons. In a longer file, only the flagged rows do."""
EVALUATIONS, FEWEST_DRAWS, MOST_DRAWS = 200_000, 10, 250
"""The rows that the model is asked about, unless the fewest draws for each row to explain make more."""
BATCH_CELLS = 2**23
THOROUGH_CHARACTERS = 25_000
"""The most text to explain for which pretrained encoders are asked about each word too. It takes them half a minute."""


@dataclass(frozen=True)
class Explainer:
    """Finds what each column does to a model's answers, by giving it the values of usual rows."""

    log_probs: Callable[[np.ndarray], np.ndarray]
    """The model, as a function from encoded rows to log probabilities."""
    encoder: Encoder
    usual: np.ndarray
    target: Target
    by_folds: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """A cheaper `log_probs`, which sends each row to one fold's members. Its second argument picks the fold."""

    def drift(self, x: np.ndarray, name: object) -> list[str]:
        """A note for each column that has moved far. First come those that move the class `name` most."""
        if len(x) < FEWEST_ROWS or not len(self.usual):
            return []
        drifts = ((column.name, column.drift(x[:, at], self.usual[:, at])) for column, at in self.encoder.placed)
        changes, notes = {column: change for column, change in drifts if change}, []
        now = np.exp(self.log_probs(x)[:, self.target.positive]) if changes else np.zeros(1)
        dense = {column.name for column in self.encoder.columns if isinstance(column, Dense)}
        for column, change in changes.items():
            if column in dense:  # of which only the mean is known, and no row looks like that
                notes.append((-np.inf, f"Column {column!r} {change}."))
                continue
            mended, places = x.copy(), self.encoder.sources[column]
            mended[:, places] = np.resize(self.usual[:, places], (len(x), len(places)))
            then = np.exp(self.log_probs(mended)[:, self.target.positive])
            effect = f"With its usual values, {then.mean():.1%} would be expected to be {name}, not {now.mean():.1%}."
            weight = abs(now - then).mean() / max(now.mean(), then.mean())
            notes.append(
                (-weight, f"Column {column!r} {change}. {effect if weight > 0.05 else 'The model hardly leans on it.'}")
            )
        return [note for _, note in sorted(notes)]

    def reasons(self, x: np.ndarray, cells: dict[str, pd.Series], outcome: Outcome, count: int) -> pd.DataFrame:
        """For each row, the columns that push it furthest towards its prediction, with their values and effects.

        Each label that `Outcome.explained` gives a row has its own reasons.
        """
        names, (rows, labels, signs) = list(self.encoder.sources), outcome.explained(len(x) <= ALL_ROWS)
        effects = self.effects(x[rows], labels)
        found = np.full((len(x), count), "", object)
        columns = {column.name: column for column, _ in reversed(self.encoder.placed)}
        values = {name: column.to_numpy(object) for name, column in cells.items()}
        texts = (cell for one in self.encoder.embeddings for cell in values[one.name][rows])
        thorough = sum(len(str(cell)) for cell in texts) <= THOROUGH_CHARACTERS
        for row, label, sign, own in zip(rows, labels, signs, effects, strict=True):
            for place, column in enumerate(np.argsort(-sign * own, kind="stable")[:count]):
                name, cell = names[column], values[names[column]][row]
                first = columns.get(name, LeftOut(name, ""))
                part = first.deciding_part(cell, RowOdds(self, name, x[row], label, sign, thorough))
                said = f"{name} {part}" if part else first.reason(cell)
                said = f"{said} (odds x{np.exp(own[column]):.3g})"
                found[row, place] = self.target.reason(label, said, found[row, place])
        return pd.DataFrame(found, columns=[f"reason_{place + 1}" for place in range(count)])

    def effects(self, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """`[rows, columns]`: Shapley values for each row's label, in log odds, against the usual rows.

        Each draw turns a usual row into the row, column by column in a random order, and the next one in its reverse.
        Where there are too many rows for the most draws, the folds take turns at them.
        """
        sources, rng = list(self.encoder.sources.values()), np.random.default_rng(0)
        draws = int(np.clip(EVALUATIONS // max(1, len(x) * len(sources)), FEWEST_DRAWS, MOST_DRAWS))
        draws -= draws % FEWEST_DRAWS
        starts = np.empty((draws, x.shape[1]), x.dtype)
        for places in sources:  # spread evenly over each column's values, which few random draws would not be
            ranked = self.usual[np.argsort(self.usual[:, places[0]], kind="stable")][:, places]
            starts[:, places] = rng.permutation(ranked[(2 * np.arange(draws) + 1) * len(ranked) // (2 * draws)])
        orders = np.array([rng.permutation(len(sources)) for _ in range(draws // 2)])
        orders = np.concatenate([orders, orders[:, ::-1]])
        effects = np.zeros((len(x), len(sources)))
        for rows in np.array_split(np.arange(len(x)), 1 + x.size * draws // BATCH_CELLS) if len(x) else ():
            own, wanted = x[rows], labels[rows]
            mixed, turns = starts[:, None].repeat(len(rows), 1), np.arange(draws).repeat(len(rows))
            shares = draws < MOST_DRAWS
            odds = self.odds(mixed.reshape(-1, x.shape[1]), np.tile(wanted, draws), turns if shares else None)
            odds = odds.reshape(draws, -1)
            for turn in orders.T:
                changed = np.empty(odds.shape, bool)
                for draw, places in enumerate(sources[column] for column in turn):
                    changed[draw] = (mixed[draw][:, places] != own[:, places]).any(1)
                    mixed[draw][:, places] = own[:, places]
                drawn, row = np.nonzero(changed)
                if len(row):
                    after = self.odds(mixed[drawn, row], wanted[row], drawn if shares else None)
                    np.add.at(effects, (rows[row], turn[drawn]), (after - odds[drawn, row]) / draws)
                    odds[drawn, row] = after
        return effects

    def odds(self, x: np.ndarray, labels: np.ndarray, turns: np.ndarray | None = None) -> np.ndarray:
        """Each row's log odds for its label. With `turns`, each row goes to one fold's members."""
        log_probs = self.by_folds(x, turns) if self.by_folds and turns is not None else self.log_probs(x)
        odds = np.empty(len(x))
        for label in np.unique(labels):
            odds[labels == label] = self.target.log_odds(log_probs[labels == label], label)
        return odds


@dataclass(frozen=True)
class RowOdds:
    """The log odds of one row's `label`, times the `sign`, as they would be if its column `name` were different."""

    explainer: Explainer
    name: str
    x: np.ndarray
    label: int
    sign: int = 1
    thorough: bool = True
    """Whether a pretrained encoder reads the other cells too."""

    def of_cells(self, cells: list[Any]) -> np.ndarray:
        rows, options = np.tile(self.x, (len(cells), 1)), DataOptions(cache=False, verbose=False)
        for column, places in self.explainer.encoder.placed:
            if column.name == self.name and (self.thorough or not isinstance(column, Embedding)):
                rows[:, places] = next(column.encode(pd.Series(cells, dtype=object), options))
        return self._of(rows)

    def of_features(self, features: np.ndarray) -> np.ndarray:
        rows = np.tile(self.x, (len(features), 1))
        rows[:, self.explainer.encoder.sources[self.name]] = features
        return self._of(rows)

    def _of(self, rows: np.ndarray) -> np.ndarray:
        return self.sign * self.explainer.odds(rows, np.full(len(rows), self.label))


def explainer_of(predictor: Predictor, part: Rows) -> Explainer | None:
    """An explainer, or None for rows without named features."""
    fitted, calibrator = predictor.fitted, predictor.calibrator
    if not fitted or part.features is None or part.features.shape[1:] != fitted.usual.shape[1:]:
        return None

    def logits(x: np.ndarray, layout: np.ndarray) -> Tensor:
        batches = scoring_loader(part.with_features(x, layout), members=predictor.members)
        return predictor.infer(batches, len(layout)).double()

    def log_probs(x: np.ndarray) -> np.ndarray:
        return calibrator.log_probs(logits(x, np.arange(len(x))[None])).numpy()

    def by_folds(x: np.ndarray, turns: np.ndarray) -> np.ndarray:
        folds, asked = calibrator.folds, calibrator.refits or calibrator.folds
        layout, found = layout_of(folds - asked + turns % asked, folds), np.empty((len(x), predictor.summary.classes))
        found[layout[layout >= 0]] = calibrator.held_out(logits(x, layout), layout)
        return found

    return Explainer(log_probs, part.encoder, fitted.usual, fitted.target, by_folds)


def drift_notes(predictor: Predictor, part: Rows) -> list[str]:
    """A note for each column whose values have moved far from those of training."""
    if len(part.order) < FEWEST_ROWS or not (explainer := explainer_of(predictor, part)):
        return []
    truth = part.truth()
    worth = round(truth.weights.sum() ** 2 / (truth.weights @ truth.weights))  # unequal weights tell less
    some = part.order[truth.drawn(min(worth, COMPARED_ROWS), np.random.default_rng(0))]
    return explainer.drift(part.matrix[some], predictor.target.names[predictor.target.positive])

"""What each of the user's columns is worth to the model."""

import numpy as np
import pandas as pd

from lightning_bsbs.data.rows import Rows
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.selection.sampler import Draw

MOST_ROWS, FEWEST_ROWS = 4000, 50
BATCH_CELLS = 2**20
PASSES = 20
"""The most passes over the held-out rows that all columns together may cost."""


def importance(predictor: Predictor, part: Rows) -> pd.DataFrame:
    """How far the log loss of held-out rows rises when a column gets the values of other rows. The largest first.

    It is empty where the rows have no columns, or too many for their number.
    """
    sources = part.encoder.sources
    size = min(MOST_ROWS, max(PASSES * len(part.order), MOST_ROWS * PASSES) // max(len(sources), 1))
    if not sources or size < FEWEST_ROWS:
        return pd.DataFrame(columns=["column", "importance"])
    rng, truth = np.random.default_rng(0), part.truth()
    layout, weights = _sample(part, size, rng)
    x, y = part.matrix[layout.clip(0).ravel()], part.labels[layout[layout >= 0]]
    donors = rng.choice(part.order, len(x), p=truth.weights / truth.weights.sum())

    def shuffled(places: list[int]) -> np.ndarray:
        own = x.copy()
        own[:, places] = part.matrix[donors[:, None], np.array(places, int)]
        return own.reshape(*layout.shape, -1)

    def losses(columns: list[list[int]]) -> list[float]:
        """The log loss with each of these columns shuffled. One batch holds several, which is faster."""
        variants = np.concatenate(list(map(shuffled, columns)), 1)
        places = np.arange(variants[..., 0].size).reshape(len(layout), -1)
        own = part.with_features(variants.reshape(-1, *x.shape[1:]))
        batches = (own[Draw(some.ravel())] for some in np.array_split(places, 1 + variants.size // BATCH_CELLS, axis=1))
        logits = predictor.infer(batches, len(layout)).chunk(len(columns), 1)
        log_probs = (predictor.calibrator.held_out(one, layout) for one in logits)
        return [float(np.average(predictor.target.losses(one, y), weights=weights)) for one in log_probs]

    columns, step = [[], *sources.values()], max(1, min(BATCH_CELLS // x.size, MOST_ROWS // len(x)))
    intact, *worse = (loss for at in range(0, len(columns), step) for loss in losses(columns[at : at + step]))
    found = pd.DataFrame({"column": list(sources), "importance": np.subtract(worse, intact)})
    return found.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def lone_column(worth: pd.DataFrame, roc_auc: float) -> list[str]:
    """A note, if one of several columns makes a model that is nearly perfect."""
    shares = worth.importance.clip(0) / max(worth.importance.clip(0).sum(), 1e-12)
    if len(worth) < 3 or shares[0] < 0.9 or roc_auc < 0.98:
        return []
    return [
        f"Column {worth.column[0]!r} carries nearly all of the model. If it is known only after the outcome, leave it "
        "out with --data.drop."
    ]


def _sample(part: Rows, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A layout of about so many of the part's rows, in which only large classes are thinned, and their weights."""
    truth = part.truth()
    counts = np.bincount(truth.y)
    chance = np.minimum(1, size / np.count_nonzero(counts) / counts[truth.y])
    drawn = rng.random(len(chance)) < chance
    folds = np.nonzero(part.layout >= 0)[0][drawn]
    layout = np.full((len(part.layout), np.bincount(folds).max()), -1)
    layout[folds, np.arange(len(folds)) - np.searchsorted(folds, folds)] = part.order[drawn]
    return layout, (truth.weights / chance)[drawn]

"""Columns that give the target away, such as one that is filled in only after the outcome."""

import numpy as np
import pandas as pd

from lightning_bsbs.data.rows import Rows

GIVEN_AWAY = 0.97
FEWEST_ROWS = 6
MOST_ROWS, SAMPLE_ROWS = 200_000, 4000
COMMON, MISSED = 0.05, 50


def leak_notes(train: Rows) -> list[str]:
    """A note on each column of the training rows that may have been filled in after the outcome."""
    encoder, start = train.encoder, train.encoder.dense_width
    if encoder.standalone:
        return []
    some = np.sort(np.random.default_rng(0).permutation(train.order)[:MOST_ROWS])
    x, y = train.matrix[some, start:], train.y[some]
    sources = [name for _, name in sorted((at, name) for name, own in encoder.sources.items() for at in own)][start:]
    made = {column.name for column in encoder.columns if not column.inputs}  # history cannot look ahead
    leaks = dict.fromkeys(rulings(x, y, sources), "rules a class out by itself, in many rows")
    leaks |= dict.fromkeys(giveaways(x, y, encoder.cardinalities[start:], sources), "all but gives away the target")
    return [
        f"Column {name!r} {leak}. If it is known only after the outcome, leave it out with --data.drop."
        for name, leak in leaks.items()
        if name not in made
    ]


def giveaways(x: np.ndarray, y: np.ndarray, cardinalities: list[int], sources: list[str]) -> list[str]:
    """The input columns that alone reach a balanced accuracy of 0.97 on rows that they have not seen."""
    classes = np.flatnonzero(np.bincount(y[y >= 0]) >= FEWEST_ROWS)
    if len(classes) < 2:
        return []
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(y, classes)))
    rank = pd.Series(y[rows]).groupby(y[rows]).cumcount().to_numpy()
    drawn = rank < max(SAMPLE_ROWS // len(classes), 20)
    rows, half = rows[drawn], rank[drawn] % 2 == 0
    labels = np.searchsorted(classes, y[rows])
    weights = 1 / np.bincount(labels)[labels] / len(classes)
    found = []
    for values, codes, source in zip(x[rows].T, cardinalities, sources, strict=True):
        score = 0.0
        for seen in (half, ~half):
            guesses = _guess(values[seen], labels[seen], weights[seen], values[~seen], exact=codes > 0)
            score += weights[~seen] @ (guesses == labels[~seen])
        if score >= GIVEN_AWAY:
            found.append(source)
    return list(dict.fromkeys(found))


def rulings(x: np.ndarray, y: np.ndarray, sources: list[str]) -> list[str]:
    """The input columns with a common value that a class never comes with, though by its share it often should."""
    found, shares = [], np.bincount(y) / len(y)
    for values, source in zip(x.T, sources, strict=True):
        common = pd.Series(values[:SAMPLE_ROWS]).value_counts(normalize=True).loc[lambda own: own >= COMMON]
        if common.sum() < 0.5:  # a measurement, at whose ends a class may well be absent
            continue
        # What is left beside the commonest value is one value too: any amount other than 0, say.
        for rows in [values != common.index[0], *(values == value for value in common.index)]:
            absent = np.bincount(y[rows], minlength=len(shares)) == 0
            if rows.mean() >= COMMON and (absent * shares).max() * rows.sum() >= MISSED:
                found.append(source)
    return found


def _guess(values: np.ndarray, labels: np.ndarray, weights: np.ndarray, asked: np.ndarray, exact: bool) -> np.ndarray:
    """The heaviest class at the nearest seen value. If `exact`, a value that was not seen gets -1."""
    points, at = np.unique(values, return_inverse=True)
    classes = labels.max() + 1
    pairs, pair = np.unique(at * classes + labels, return_inverse=True)
    lightest_first = pairs[np.lexsort((np.bincount(pair, weights), pairs // classes))]
    winners = lightest_first[np.diff(lightest_first // classes, append=len(points)) > 0] % classes
    nearest = np.searchsorted((points[1:].astype(np.float64) + points[:-1]) / 2, asked)
    return np.where(exact & (points[nearest] != asked), -1, winners[nearest])

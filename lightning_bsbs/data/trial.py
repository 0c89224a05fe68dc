"""Rows and features for the quick trials with boosted trees by which a fit looks at its data."""

from collections.abc import Collection

import numpy as np

from lightning_bsbs.columns.encoder import plain_encoder
from lightning_bsbs.read.copies import undeclared_columns
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.table import Table


def balanced_rows(y: np.ndarray, most: int) -> np.ndarray:
    """At `most` so many of the rows that have a class, in random order. Only the common classes are thinned."""
    rng, rows = np.random.default_rng(0), np.flatnonzero(y >= 0)
    counts = np.bincount(y[rows])
    chances = np.minimum(1, most / np.count_nonzero(counts) / counts[y[rows]])
    return rng.permutation(rows if len(rows) <= most else rows[rng.random(len(rows)) < chances])


def plain_features(table: Table, rows: np.ndarray, options: DataOptions, without: Collection[str] = ()) -> np.ndarray:
    """The features of these rows' numbers, dates and categories, `without` those of some columns."""
    frame = table.without_images
    names = [name for name in undeclared_columns(frame, options, categorical=True) if name not in without]
    some = frame[names].take(rows)
    encoder = plain_encoder(some, options, table.time_column)
    bound = encoder.bind(Table(some, table.origin.take(rows)), options.reading)
    return encoder.encode(bound, options) if bound else np.zeros((len(rows), 0))

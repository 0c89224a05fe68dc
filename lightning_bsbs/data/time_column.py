"""Finding the column that dates a table's rows, where the user named none and later rows are the harder ones."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from lightning_bsbs.columns.kinds.date import GENERATION, span_of
from lightning_bsbs.data.trial import balanced_rows, plain_features
from lightning_bsbs.read.copies import undeclared_columns
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.source import times_if_clear
from lightning_bsbs.read.table import Table
from lightning_bsbs.read.values import holds_dates, parse_dates, sample, unix_unit

BIRTH = re.compile(r"(?i)birth|born|geb(?:urt|oorte|oren)|naiss|nac(?:im|ido)|nasc|(?<![a-z])(?:dob|bday)(?![a-z])")
CLOCK = re.compile(r"(?i)time|date|epoch|(?<![a-z])(?:ts|dt|step|period|second|hour|day|week|month|year)(?![a-z])")
MOST_CANDIDATES = 3
MOST_ROWS, MOST_CELLS, FEWEST_RARE_ROWS = 30_000, 1_000_000, 40
LATEST = 0.3
SIGNIFICANT = 3.0
NOTABLE_IF_SORTED, NOTABLE = 0.03, 0.1
"""Later rows are harder if their log loss is higher by `SIGNIFICANT` standard errors, and by this share. A file that
is sorted by the column is most likely a log, which takes less evidence."""


def with_time(table: Table, y: np.ndarray, options: DataOptions) -> Table:
    """The table with the times of a column by which later rows are harder than shuffled ones, if there is one.

    Args:
        y: Each row's class, or -1 for a row that is not to be looked at.
    """
    frame = table.without_images
    if frame.empty or options.time is not None or table.times is not None:
        return table
    rows = balanced_rows(y, min(MOST_ROWS, MOST_CELLS // frame.shape[1]))
    candidates = list(time_candidates(frame[undeclared_columns(frame, options)], options.reading))[:MOST_CANDIDATES]
    if not candidates or len(rows) - np.bincount(y[rows]).max() < FEWEST_RARE_ROWS:
        return table
    x = plain_features(table, rows, options)
    for name, notable in candidates:
        dated = dated_by(table, name, options.reading)
        if dated.times is not None and (rise := _extra_loss(x, y[rows], dated.times[rows])) > notable:
            note = (
                f"Column {name!r} is taken as --data.time, since later rows are harder than shuffled ones: a quick "
                f"model's log loss is {rise:.0%} higher on them. To shuffle all the same, give --data.time none."
            )
            return replace(dated, notes=(*table.notes, note))
    return table


def dated_by(table: Table, name: str, reading: Reading) -> Table:
    """The table with the times in this column, if all its cells can be read. A row without one counts as earliest."""
    times = times_if_clear(table.frame[name], reading) if name in table.frame else None
    return table if times is None else replace(table, times=times, time_column=name)


def time_candidates(frame: pd.DataFrame, reading: Reading) -> Iterator[tuple[str, float]]:
    """The columns that may date the rows, with the rise in loss that each must show. Those by which the file is
    sorted come first.
    """
    unsorted = []
    for name, column in frame.items():
        cells = sample(column)
        if BIRTH.search(name) or cells.isna().mean() > 0.02:
            continue
        if holds_dates(cells):
            dates = parse_dates(cells, reading.dayfirst, usual=False).values
            values = (dates - np.datetime64(0, "us")) / np.timedelta64(1, "D")
            if_sorted, if_not = True, span_of(values) < GENERATION
        elif cells.dtype.kind in "iuf":
            values = cells.to_numpy(float, na_value=np.nan)
            named, unix = bool(CLOCK.search(name)), bool(unix_unit(values))
            if_sorted, if_not = named or unix, named and unix
        else:
            continue
        steps = np.diff(values[np.isfinite(values)])
        if np.count_nonzero(steps) < 5:
            continue
        if if_sorted and min((steps < 0).mean(), (steps > 0).mean()) < 0.01 * (steps != 0).mean():
            yield name, NOTABLE_IF_SORTED
        elif if_not:
            unsorted.append((name, NOTABLE))
    yield from unsorted


def _extra_loss(x: np.ndarray, y: np.ndarray, times: np.ndarray) -> float:
    """By what share the latest rows' log loss is higher when learnt from earlier rows only. 0 if chance may be why.

    The other model learns from as many rows, two thirds of the latest among them, and scores the last third in turn.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier

    cut = np.sort(times)[int(len(times) * (1 - LATEST))]
    earlier, latest = np.flatnonzero(times < cut), np.flatnonzero(times >= cut)
    if len(earlier) < len(latest):
        return 0
    rare = y != np.bincount(y).argmax()

    def losses(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        trees = HistGradientBoostingClassifier(
            learning_rate=0.2, max_iter=30, max_leaf_nodes=16, l2_regularization=5, early_stopping=False
        )
        known = rare[train].any() and not rare[train].all()
        p = trees.fit(x[train], rare[train]).predict_proba(x[test])[:, 1] if known else rare[train].mean()
        return -np.log(np.where(rare[test], p, 1 - p).clip(1e-3))

    with threadpool_limits(1):  # so that every machine adds up in the same order
        thirds = np.array_split(latest, 3)
        others = [np.setdiff1d(latest, third) for third in thirds]
        shuffled = [
            losses(np.append(own, earlier[len(own) :]), third) for own, third in zip(others, thirds, strict=True)
        ]
        forward = losses(earlier, latest)
    extra = forward - np.concatenate(shuffled)
    rise = extra.mean() / (forward - extra).mean()
    return float(rise) if extra.mean() > SIGNIFICANT * extra.std() / len(extra) ** 0.5 else 0

"""Which rows train, validate and test. A split is one number for each row: its validation fold, or one of these."""

from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.read.durations import as_span
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.table import Table
from lightning_bsbs.target.target import Target

TRAIN, TEST, UNUSED = -1, -2, -3
VAL_SHARE, MOST_VAL_ROWS = 0.2, 100_000
MOST_PERIODS, PERIOD_SHARE = 3, 1 / 6
FEWEST_EARLY_ROWS = 30
"""The fewest rows of the smaller classes before the first of several periods. With fewer, there is one period."""
MOST_VAL_LOGITS = 50_000_000
"""The most validation rows times classes. Past this, a part of the rows validates in place of all."""


def split_of(
    table: Table,
    target: Target,
    labels: np.ndarray,
    used: np.ndarray,
    options: DataOptions,
    folds: int,
    seed: int,
    refit: bool = False,
) -> tuple[np.ndarray, list[str]]:
    """The split of the `used` rows, for members that can cross-fit so many `folds`; and notes for the user.

    With a `refit`, some members train on all rows, and the folds of the others are successive periods.
    """
    split, notes = np.where(used, TRAIN if table.preset is None else table.preset, UNUSED).astype(np.int8), []
    y = target.classes_of(labels)
    if table.weights is not None:
        present = len(np.unique(y[used]))
        require(present > 1, "The number of classes with a weight above 0", present, "at least 2")

    def left() -> tuple[np.ndarray, np.ndarray | None]:
        rows = np.flatnonzero(split == TRAIN)
        return rows, None if table.groups is None else table.groups[rows]

    def carve(share: float, part: int) -> None:
        (rows, groups), role = left(), "test" if part == TEST else "validation"
        if table.times is None:
            held = target.hold_out(labels[rows], groups, share, seed)
        else:
            past, held = hold_out_future(table.times[rows], share, table.gap(options.gap), table.sizes[rows])
            split[rows[~past]] = UNUSED
            if between := table.count(rows[~past & ~held]):
                notes.append(f"{between:,} rows are left out to keep the past apart from the {role} rows.")
        split[rows[held]] = part

    if options.test_size:
        carve(options.test_size, TEST)
    most = MOST_VAL_LOGITS // (int(y.max()) + 1)
    share = min(MOST_VAL_ROWS, most) / len(y)
    if refit and table.times is not None:
        rows = left()[0]
        periods = 1 if options.val_size else min(MOST_PERIODS, (folds + 1) // 2)
        split[rows] = _periods(table.times[rows], y[rows], table.sizes[rows], periods, options.val_size, share)
    elif folds > 1 and options.val_size is None and table.times is None and len(y) <= most:
        rows, groups = left()
        split[rows] = target.folds(labels[rows], groups, folds, seed)
    elif folds:
        carve(options.val_size or min(VAL_SHARE, share), part=0)
    if folds and split.max() < 0:
        raise UsageError("No rows can be held out: each class has only one row or group. Add data, or set val_size 0.")
    if 1 < folds_in(split) < folds and not refit:  # members could not share so few
        split[split > 0] = TRAIN
    return split, notes


def hold_out_future(
    times: np.ndarray, share: float, gap: str | float | None, counts: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the past and of the latest `share` of the rows. Rows within `gap` before the latter are in neither.

    Where the rows were drawn from more, each `counts` for so many.
    """
    (cut,) = _starts(times, [share], counts)
    return _past(times, cut, gap), times >= cut


def folds_in(split: np.ndarray) -> int:
    """The number of validation folds in a split, and at least 1."""
    return max(1, int(split.max()) + 1)


def trained_on(split: np.ndarray, refits: int = 0) -> np.ndarray:
    """The rows that any member trains on."""
    return np.flatnonzero(split >= TRAIN if folds_in(split) + refits > 1 else split == TRAIN)


def training_rows(
    split: np.ndarray, refits: int, times: np.ndarray | None, gap: str | float | None
) -> list[np.ndarray]:
    """The rows that the members of each fold train on: all others, or with `refits` the earlier ones."""
    used, folds = split >= TRAIN, range(folds_in(split))
    if not refits or times is None:
        return [np.flatnonzero(used & (split != fold)) for fold in folds]
    earlier = [np.flatnonzero(used)[_past(times[used], times[split == fold].min(), gap)] for fold in folds]
    return earlier + [np.flatnonzero(used)] * refits


def in_new_groups(split: np.ndarray, groups: np.ndarray, in_time: bool) -> np.ndarray:
    """A mask of the held-out rows whose group the members that score them were not trained on."""
    folds = pd.Series(split).where(split >= TRAIN).groupby(groups)
    first, last = folds.transform("min").to_numpy(), folds.transform("max").to_numpy()
    return np.where(split < TRAIN, np.isnan(first), (first == split) & (in_time | (last == split)))


def layout_of(split: np.ndarray, folds: int | None = None) -> np.ndarray:
    """The rows of each validation fold, `[folds, rows]`, filled up with -1."""
    held = [np.flatnonzero(split == fold) for fold in range(folds or folds_in(split))]
    layout = np.full((len(held), max(map(len, held))), -1)
    for line, rows in zip(layout, held, strict=True):
        line[: len(rows)] = rows
    return layout


def _periods(
    times: np.ndarray, y: np.ndarray, counts: np.ndarray, periods: int, share: float | None, most: float
) -> np.ndarray:
    """Each row's period, or TRAIN before the first. A period has the `share` of the rows, or else up to `most`."""
    starts = _starts(times, np.arange(periods, 0, -1) * min(PERIOD_SHARE, most), counts)
    early = y[times < starts[0]]
    if share or periods == 1 or len(early) - np.bincount(early).max() < FEWEST_EARLY_ROWS:
        starts = _starts(times, [share or min(VAL_SHARE, most)], counts)
    return np.searchsorted(starts, times, "right") + TRAIN


def _starts(times: np.ndarray, shares: Any, counts: np.ndarray | None) -> np.ndarray:
    """The times at which the latest `shares` of the rows begin. One moment is never on both sides of one."""
    order = np.argsort(times)
    ordered, reached = times[order], np.cumsum(np.ones(len(times)) if counts is None else counts[order])
    second = np.searchsorted(ordered, ordered[0], "right")
    if second == len(times):
        raise UsageError("Every row has the same --data.time, so there is no future to validate on.")
    places = np.searchsorted(reached, reached[-1] * (1 - np.asarray(shares)), "right")
    return np.unique(ordered[places.clip(second, len(times) - 1)])


def _past(times: np.ndarray, cut: Any, gap: str | float | None) -> np.ndarray:
    if not (past := times < cut - _duration(gap, times)).any():
        raise UsageError(
            f"--data.gap {gap} leaves no rows to train on: the times run from {times.min()} to {cut}. Where you gave "
            "none, the gap is --data.delay."
        )
    return past


def _duration(gap: str | float | None, times: np.ndarray) -> np.timedelta64 | float:
    length = as_span(gap or 0, "--data.gap", dates := times.dtype.kind == "M")
    return np.timedelta64(round(length * 1e6), "us") if dates else length

"""Which rows train, validate and test. A split is one number for each row: its validation fold, or one of these."""

import numpy as np
import pandas as pd

from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.inputs.samples import Samples

TRAIN, TEST, UNUSED = -1, -2, -3
VAL_SHARE, MOST_VAL_ROWS = 0.2, 100_000
MOST_VAL_LOGITS = 50_000_000
"""Rows times classes. Past this, a part of the rows validates in place of all."""


def split_of(
    samples: Samples, y: np.ndarray, used: np.ndarray, options: DataOptions, folds: int, seed: int
) -> tuple[np.ndarray, list[str]]:
    """The split of the `used` rows, for members that can cross-fit so many `folds`; and notes for the user."""
    split, notes = np.where(used, TRAIN if samples.preset is None else samples.preset, UNUSED).astype(np.int8), []
    if samples.weights is not None:
        present = len(np.unique(y[used]))
        require(present > 1, "The number of classes with a weight above 0", present, "at least 2")

    def left() -> tuple[np.ndarray, np.ndarray | None]:
        rows = np.flatnonzero(split == TRAIN)
        return rows, None if samples.groups is None else samples.groups[rows]

    def carve(share: float, part: int) -> None:
        (rows, groups), role = left(), "test" if part == TEST else "validation"
        if samples.times is None:
            held = hold_out(y[rows], groups, share, seed)
        else:
            counts = None if samples.stands_for is None else samples.stands_for[rows]
            earliest = samples.census and samples.census.groups
            past, held = hold_out_future(samples.times[rows], groups, share, options.gap, counts, earliest)
            split[rows[~past]] = UNUSED
            if between := samples.count(rows[~past & ~held]):
                notes.append(f"{between:,} rows are left out to keep the past apart from the {role} rows.")
        split[rows[held]] = part

    if options.test_size:
        carve(options.test_size, TEST)
    most = MOST_VAL_LOGITS // (int(y.max()) + 1)
    if folds > 1 and options.val_size is None and samples.times is None and len(y) <= most:
        rows, groups = left()
        split[rows] = deal(y[rows], groups, folds, seed)
    elif folds:
        carve(options.val_size or min(VAL_SHARE, min(MOST_VAL_ROWS, most) / len(y)), part=0)
    if folds and split.max() < 0:
        raise UsageError("No rows can be held out: each class has only one row or group. Add data, or set val_size 0.")
    if 1 < folds_in(split) < folds:  # members could not share so few
        split[split > 0] = TRAIN
    return split, notes


def deal(y: np.ndarray, groups: np.ndarray | None, folds: int, seed: int) -> np.ndarray:
    """Each row's fold: stratified, with a group in one fold. A class of one row or group always trains."""
    unit, stratum, size, order = _units(y, groups, seed)
    order = order[np.lexsort((-size[order], stratum[order]))]
    fold = np.empty(len(order), np.int8)
    # Back and forth, so that the largest of each hand of groups does not always go to the same fold.
    hand, seat = np.divmod(np.arange(len(order)), folds)
    fold[order] = seat if groups is None else np.where(hand % 2, folds - 1 - seat, seat)
    for label in np.flatnonzero(np.bincount(stratum) == 2):  # the turn of a hand can put a pair together
        first, second = np.flatnonzero(stratum == label)
        fold[second] = (fold[first] + 1) % folds if fold[first] == fold[second] else fold[second]
    fold[np.bincount(stratum)[stratum] == 1] = TRAIN
    return fold[unit]


def hold_out(y: np.ndarray, groups: np.ndarray | None, share: float, seed: int) -> np.ndarray:
    """A stratified mask of about `share` of the rows. A class with two rows or groups is on both sides."""
    unit, stratum, size, order = _units(y, groups, seed)
    order = order[np.argsort(stratum[order], kind="stable")]
    held = np.zeros(len(order), bool)
    for own in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1):
        middles = np.cumsum(size[own]) - size[own] / 2
        count = np.searchsorted(middles, share * size[own].sum())
        held[own[: min(max(count, 1), len(own) - 1)]] = True
    return held[unit]


def hold_out_future(
    times: np.ndarray,
    groups: np.ndarray | None,
    share: float,
    gap: str | float | None,
    counts: np.ndarray | None = None,
    earliest: pd.Series | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the past and of the latest `share` of the rows. One moment is never on both sides.

    Rows within `gap` before the future are in neither, nor are future rows of a group that the past has. Where
    the rows were drawn from more, each `counts` for so many, and the groups' `earliest` times are those among all.
    """
    ordered = np.sort(times)
    later = ordered[ordered > ordered[0]]
    if not len(later):
        raise UsageError("Every row has the same --data.time, so there is no future to validate on.")
    reached = np.cumsum(np.ones(len(times)) if counts is None else counts[np.argsort(times)])
    cut = max(ordered[min(np.searchsorted(reached, reached[-1] * (1 - share), "right"), len(times) - 1)], later[0])
    past, future = times < (end := cut - _duration(gap, times)), times >= cut
    if not past.any():
        raise UsageError(f"--data.gap {gap} leaves no rows to train on: the times run from {ordered[0]} to {cut}.")
    if groups is not None:
        future &= ~np.isin(groups, groups[past] if earliest is None else earliest.index[earliest < end])
        if not future.any():
            raise UsageError(
                "Every --data.group of the latest rows also has earlier ones. Split by one of the two only."
            )
    return past, future


def folds_in(split: np.ndarray) -> int:
    return max(1, int(split.max()) + 1)


def trained_on(split: np.ndarray) -> np.ndarray:
    """The rows that any member trains on."""
    return np.flatnonzero(split >= TRAIN if folds_in(split) > 1 else split == TRAIN)


def layout_of(split: np.ndarray, folds: int | None = None) -> np.ndarray:
    """The rows of each validation fold, `[folds, rows]`, filled up with -1."""
    held = [np.flatnonzero(split == fold) for fold in range(folds or folds_in(split))]
    layout = np.full((len(held), max(map(len, held))), -1)
    for line, rows in zip(layout, held, strict=True):
        line[: len(rows)] = rows
    return layout


def _units(y: np.ndarray, groups: np.ndarray | None, seed: int) -> tuple[np.ndarray, ...]:
    """What moves as one: each row's unit, each unit's rarest class and size, and the units in random order.

    scikit-learn's stratified group split takes a Python step for each group, and its others refuse tiny classes.
    """
    unit = np.arange(len(y)) if groups is None else pd.factorize(groups)[0]
    size = np.bincount(unit)
    rarity = np.argsort(np.argsort(np.bincount(y), kind="stable"))
    stratum = np.full(len(size), len(rarity))
    np.minimum.at(stratum, unit, rarity[y])
    return unit, stratum, size, np.random.default_rng(seed).permutation(len(size))


def _duration(gap: str | float | None, times: np.ndarray) -> np.timedelta64 | float:
    dates = times.dtype.kind == "M"
    try:
        if not dates:
            length = float(gap or 0)
        elif isinstance(gap, str) and not gap.replace(".", "", 1).isdigit():
            length = pd.Timedelta(gap).total_seconds()
        else:
            length = float(gap or 0) * 86_400
    except ValueError:
        length = -1
    if length < 0:
        allowed = "a number of days, or a duration such as 12h" if dates else "a number in the time column's units"
        raise UsageError(f"--data.gap must be {allowed}, and not negative, but is {gap!r}.")
    return np.timedelta64(round(length * 1e6), "us") if dates else length

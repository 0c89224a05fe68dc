"""Sharing out rows so that each part has its share of every class, and each group stays whole."""

import numpy as np
import pandas as pd


def deal(y: np.ndarray, groups: np.ndarray | None, folds: int, seed: int) -> np.ndarray:
    """Each row's fold: stratified, with a group in one fold. A class of one row or group gets -1."""
    unit, stratum, size, order = _units(y, groups, seed)
    order = order[np.lexsort((-size[order], stratum[order]))]
    fold = np.empty(len(order), np.int8)
    # Back and forth, so that the largest of each hand of groups does not always go to the same fold.
    hand, seat = np.divmod(np.arange(len(order)), folds)
    fold[order] = seat if groups is None else np.where(hand % 2, folds - 1 - seat, seat)
    for label in np.flatnonzero(np.bincount(stratum) == 2):  # the turn of a hand can put a pair together
        first, second = np.flatnonzero(stratum == label)
        fold[second] = (fold[first] + 1) % folds if fold[first] == fold[second] else fold[second]
    fold[np.bincount(stratum)[stratum] == 1] = -1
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

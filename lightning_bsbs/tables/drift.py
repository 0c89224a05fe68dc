"""How a column's new values differ from its usual ones. Both come as the columns that its feature encodes."""

import numpy as np

from lightning_bsbs.tables.kinds import Category, Date, Feature, Quantity

FAR = 0.2
"""The share of the rows that must have moved, beyond what chance explains."""


def change_in(feature: Feature, new: np.ndarray, usual: np.ndarray) -> str | None:
    """What has changed, as the end of a sentence about the column, or None."""
    if isinstance(feature, Category):
        return _of_categories(feature, new[:, 0].astype(int), usual[:, 0].astype(int))
    return _of_quantity(feature, new, usual) if isinstance(feature, Quantity) else None


def _of_quantity(feature: Quantity, new: np.ndarray, usual: np.ndarray) -> str | None:
    median, mean, deviation = feature.scales[0]
    # Where training had no gaps there is no flag for them, and they show as the median.
    gaps = [
        own[:, len(feature.scales)] > 0 if feature.flagged else np.isclose(own[:, 0], (median - mean) / deviation)
        for own in (new, usual)
    ]
    if _far(abs(gaps[0].mean() - gaps[1].mean()), new, usual) and (feature.flagged or gaps[0].mean() > gaps[1].mean()):
        return f"is empty{'' if feature.flagged else f' or {median:g}'} in {_shares(gaps[0].mean(), gaps[1].mean())}"
    if isinstance(feature, Date):  # later dates are what new rows have
        return None
    now, then = (np.sort(own[~(gap & feature.flagged), 0]) for own, gap in zip((new, usual), gaps, strict=True))
    if not (len(now) and len(then)):
        return None
    points = np.concatenate([now, then])
    below = [np.searchsorted(own, points, "right") / len(own) for own in (now, then)]
    if not _far(abs(below[0] - below[1]).max(), now, then):
        return None
    beyond = np.mean((now > then[-1]) | (now < then[0]))
    side = "higher" if below[0].mean() < below[1].mean() else "lower"
    return f"has {side} values than in training" + (f", {beyond:.0%} of them out of its range" if beyond > 0.05 else "")


def _of_categories(feature: Category, new: np.ndarray, usual: np.ndarray) -> str | None:
    now, then = (np.bincount(own, minlength=len(feature.categories) + 1) / len(own) for own in (new, usual))
    then[0] += feature.unseen
    if not _far(abs(now - then)[code := abs(now - then).argmax() if now[0] - then[0] < FAR else 0], new, usual):
        return None
    value = feature.categories[code - 1] if code else None
    what = "has values that are new or rare" if value is None else f"is {repr(value) if value else 'empty'}"
    return f"{what} in {_shares(now[code], then[code])}"


def _far(distance: float, new: np.ndarray, usual: np.ndarray) -> bool:
    """The margin is Kolmogorov and Smirnov's, for about one false alarm in ten thousand."""
    return bool(distance > FAR / 2 + max(FAR / 2, 2.2 * (1 / len(new) + 1 / len(usual)) ** 0.5))


def _shares(new: float, usual: float) -> str:
    return f"{new:.0%} of the rows, against {usual:.0%} in training"

"""Keeping a few wild numbers, such as the placeholder 9999999999, from drowning the rest of their column."""

from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs.support.arrays import namespace

WILD_BEYOND = 30
"""A value is wild if it is so many times farther from the middle than most of its column's different values."""


def usual_range(values: np.ndarray) -> list[float]:
    """The lowest and the highest of the finite values that are not wild."""
    # Each value counts once, so that a placeholder is found however many rows have it.
    different = np.unique(values[:: 1 + len(values) // 5000])
    if len(different) < 50:
        different = np.sort(pd.unique(values))
    count, low, high = len(different), values.min(), values.max()
    middle = different[(count - 1) // 2]
    with np.errstate(over="ignore"):
        reach = WILD_BEYOND * np.sort(abs(different - middle))[-1 - min(count // 2, max(5, count // 10))]
        if reach > 1e-12 * abs(middle) and max(high - middle, middle - low) > reach:  # else it is rounding noise
            usual = values[abs(values - middle) <= reach]
            low, high = usual.min(), usual.max()
    return [float(low), float(high)]


def far_outside(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Which finite values are over five of the range's widths outside it."""
    margin = 5 * (high - low) or np.inf
    return ((values < low - margin) | (values > high + margin)) & np.isfinite(values)


def outlier_mask(values: np.ndarray) -> np.ndarray:
    """A mask of the values that lie far outside their column's usual range."""
    finite = values[np.isfinite(values)]
    return far_outside(values, *usual_range(finite)) if len(finite) else np.zeros(len(values), bool)


def soft_clip(values: Any, low: Any, high: Any) -> Any:
    """The values in their order, with those outside the range at most its width away from it."""
    xp, width = namespace(values), high - low
    outside = ((values < low) | (values > high)) & (width > 0) & (width < 1e300)
    if xp is np and not outside.any():
        return values
    edge = xp.minimum(xp.maximum(values, low), high)
    with np.errstate(all="ignore"):
        excess = (values - edge) / width
        return xp.where(outside, edge + xp.sign(excess) * width * (1 - 1 / (1 + xp.log1p(abs(excess)))), values)

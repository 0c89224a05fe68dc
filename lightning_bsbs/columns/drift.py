"""When a column's new values count as different from its usual ones."""

import numpy as np

FAR = 0.2
"""The share of the rows that must have moved, beyond what chance explains."""


def is_far(distance: float, new: np.ndarray, usual: np.ndarray) -> bool:
    """Whether two samples differ, by Kolmogorov and Smirnov's margin for about one false alarm in ten thousand."""
    return bool(distance > FAR / 2 + max(FAR / 2, 2.2 * (1 / len(new) + 1 / len(usual)) ** 0.5))


def shares(new: float, usual: float) -> str:
    return f"{new:.0%} of the rows, against {usual:.0%} in training"

"""A place in a photo."""

from itertools import product
from typing import NamedTuple

import numpy as np

STEPS = 8
"""A square photo is cut into so many steps each way, and a place is two of them wide."""


class Place(NamedTuple):
    """A rectangle, in shares of the photo's height and width."""

    top: float
    left: float
    bottom: float
    right: float

    @property
    def corners(self) -> np.ndarray:
        return np.reshape(self, (2, 2))

    def __str__(self) -> str:
        down, across = (3 * self.corners.mean(0)).astype(int)
        where = f"{('top', '', 'bottom')[down]} {('left', '', 'right')[across]}".strip() or "centre"
        return f"at the {where}: {self.left:.0%} to {self.right:.0%} across, {self.top:.0%} to {self.bottom:.0%} down"


def places_in(height: int, width: int) -> list[Place]:
    """About square places that cover a photo of this size, each overlapping its neighbours by half."""
    stretch = (height / width) ** 0.5
    down, across = (int(np.clip(round(STEPS * own), 2, 3 * STEPS)) for own in (stretch, 1 / stretch))
    steps = product(range(down - 1), range(across - 1))
    return [Place(row / down, column / across, (row + 2) / down, (column + 2) / across) for row, column in steps]

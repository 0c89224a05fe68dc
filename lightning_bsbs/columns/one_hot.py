"""One-hot columns, for networks that cannot read category codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_bsbs.support.arrays import namespace

MOST_ONE_HOT = 100
"""The most one-hot columns for a category column. Rarer categories share the first, with the unseen ones."""


class OneHot:
    """Turns the codes in the last columns of some rows into one-hot columns."""

    def __init__(self, cardinalities: Sequence[int]) -> None:
        self.widths = [min(count, MOST_ONE_HOT) for count in cardinalities if count]
        self.numbers = len(cardinalities) - len(self.widths)
        pairs = [(column, code) for column, width in enumerate(self.widths) for code in range(width)]
        self.column, self.code = np.array(pairs, np.int64).reshape(-1, 2).T.copy()

    def __call__(self, x: Any) -> Any:
        if not self.widths:
            return x
        xp, codes = namespace(x), x[:, self.numbers :]
        one_hot = xp.where(codes < MOST_ONE_HOT, codes, 0)[:, xp.asarray(self.column)] == xp.asarray(self.code)
        return xp.concatenate([x[:, : self.numbers], xp.asarray(one_hot, dtype=x.dtype)], axis=1)

"""Which rows of a long table a fit has used."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from lightning_bsbs.data.rows import Rows
from lightning_bsbs.data.splits import UNUSED


@dataclass(frozen=True, eq=False)
class Subsample:
    """The rows that are left of a long table, each of which stands for some of those that are not."""

    rows: int
    """The number of rows in the whole table."""
    places: np.ndarray
    stands_for: np.ndarray

    def spread(self, split: np.ndarray, whole: Rows) -> tuple[np.ndarray, Rows]:
        """The `split` of the subsample as one of the `whole` table, whose rows get the weights of the fit."""
        spread, factors = np.full(self.rows, UNUSED, np.int8), np.ones(len(whole))
        spread[self.places], factors[self.places] = split, self.stands_for
        return spread, replace(whole, table=whole.table.standing_for(factors))

    def state_dict(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "places": torch.from_numpy(self.places),
            "stands_for": torch.from_numpy(self.stands_for),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(state["rows"], state["places"].cpu().numpy(), state["stands_for"].cpu().numpy())

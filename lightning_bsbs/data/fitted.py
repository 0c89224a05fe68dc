"""What a checkpoint keeps of the data."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from lightning_bsbs.columns.encoder import Encoder
from lightning_bsbs.data.record import TrainingRecord
from lightning_bsbs.target.target import Target


@dataclass(frozen=True, eq=False)
class FittedData:
    """What a fit has learnt of its data, apart from the networks."""

    encoder: Encoder
    target: Target
    record: TrainingRecord
    roles: dict[str, str]
    """The column that had each role, such as "target" or "group"."""
    id_columns: list[str]
    """The features that are repeating IDs. Where the user named no group, the first gives the groups."""
    usual: np.ndarray
    """Made-up features with each column's usual values, against which new rows are compared and explained."""

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in ("encoder", "target", "record")}
        return vars(self) | parts | {"usual": torch.from_numpy(self.usual)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            Encoder.from_state(state["encoder"]),
            Target.from_state(state["target"]),
            TrainingRecord.from_state(state["record"]),
            state["roles"],
            state["id_columns"],
            state["usual"].cpu().numpy(),
        )

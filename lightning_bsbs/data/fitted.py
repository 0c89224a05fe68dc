"""What a checkpoint keeps of the data."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from lightning_bsbs.columns.encoder import Encoder
from lightning_bsbs.data.record import TrainingRecord
from lightning_bsbs.history.plan import HistoryPlan
from lightning_bsbs.target.kinds import stored_target
from lightning_bsbs.target.target import Target


@dataclass(frozen=True, eq=False)
class FittedData:
    """What a fit has learnt of its data, apart from the networks."""

    encoder: Encoder
    target: Target
    record: TrainingRecord
    roles: dict[str, Any]
    """The column that had each role, such as "target" or "group". The target may have had a list of them."""
    id_columns: list[str]
    """The features that are repeating IDs. Where the user named no group, the first gives the groups."""
    usual: np.ndarray
    """Made-up features with each column's usual values, against which new rows are compared and explained."""
    history: HistoryPlan | None = None
    """How the history columns are made, for a fit with entities."""

    @property
    def reads_history(self) -> bool:
        """Whether any history column has helped, so that new rows need the earlier ones."""
        return bool(self.history and self.history.families)

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in ("encoder", "target", "record")}
        return (
            vars(self)
            | parts
            | {"usual": torch.from_numpy(self.usual), "history": self.history and self.history.state_dict()}
        )

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            Encoder.from_state(state["encoder"]),
            stored_target(state["target"]),
            TrainingRecord.from_state(state["record"]),
            state["roles"],
            state["id_columns"],
            state["usual"].cpu().numpy(),
            HistoryPlan.from_state(state["history"]) if state.get("history") else None,
        )

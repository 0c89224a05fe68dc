"""The rows that stayed hardest: the likely label errors."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_bsbs.training.datamodule import ImbalancedDataModule

MOST_LISTED = 1000


class HardRows(Callback):
    """Keeps each real row's mean training loss, over the epochs and the members that trained on it."""

    def __init__(self, data: ImbalancedDataModule) -> None:
        self.data = data
        self.sums, self.visits = np.zeros(0, np.float32), np.zeros(0, np.float32)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        schedule, rows = self.data.sampler.schedule, len(self.data.prepared.train.y)
        assert schedule is not None
        if len(self.sums) != rows:
            self.sums, self.visits = np.zeros((2, rows), np.float32)
        known = (schedule.rows < rows) & ~np.isnan(schedule.last)
        self.sums += np.bincount(schedule.rows[known], schedule.last[known], rows)
        self.visits += np.bincount(schedule.rows[known], minlength=rows)

    def state_dict(self) -> dict[str, Any]:
        return {"sums": torch.tensor(self.sums), "visits": torch.tensor(self.visits)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.sums, self.visits = (state_dict[name].cpu().numpy().copy() for name in ("sums", "visits"))

    def table(self) -> pd.DataFrame:
        """The most suspect rows first, with where the user finds them."""
        rows, prepared = np.flatnonzero(self.visits), self.data.prepared
        losses, y = self.sums[rows] / self.visits[rows], prepared.train.y[rows]
        top = most_suspect(losses, y)[:MOST_LISTED]
        return prepared.train.whereabouts(rows[top], prepared.schema.labels.names).assign(mean_loss=losses[top])


def most_suspect(losses: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The rows in order: by how far their loss is above what is usual in their class.

    A rare class has high losses even where its labels are right, and would fill the list. So at least every fifth
    place goes to another class, for as long as there are rows of those whose label gets under half the probability.
    """
    usual = np.bincount(y, losses) / np.bincount(y).clip(1)
    order = np.argsort(0.5 * usual[y] - losses, kind="stable")
    leading = np.bincount(y[order[:100]]).argmax() if len(y) else 0
    others = np.flatnonzero((y[order] != leading) & (losses[order] > np.log(2)))
    places = np.arange(len(y), dtype=float)
    places[others] = np.minimum(others, 4 * np.arange(len(others)) + 3.5)
    return order[np.argsort(places, kind="stable")]

"""The likely label errors: rows whose label the model does not believe."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_bsbs.target.metrics import Outcome
from lightning_bsbs.training.datamodule import ImbalancedDataModule

MOST_LISTED, MOST_COLUMNS, LONGEST_CELL = 1000, 50, 200
UNLIKELY, UNUSUAL = 0.25, 0.5
"""A suspect row's label has a probability below `UNLIKELY`, and below `UNUSUAL` times the mean of its class."""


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

    def doubted(self, held: Outcome | None) -> tuple[np.ndarray, dict[str, Any]]:
        """The rows whose class is suspect, the most suspect first, and their probabilities. `held` is of validation."""
        train, chances = self.data.prepared.train, self.label_probabilities(held)
        rows = np.flatnonzero(~np.isnan(chances))
        chances, y, sizes = chances[rows], train.y[rows], train.table.sizes[rows]
        usual = (np.bincount(y, sizes * chances) / np.bincount(y, sizes).clip(1e-300))[y]
        top = suspects(chances, usual, y)[:MOST_LISTED]
        return rows[top], {"label_probability": chances[top], "usual_probability": usual[top]}

    def table(self, rows: np.ndarray, evidence: dict[str, Any], important: Iterable[str] = ()) -> pd.DataFrame:
        """The suspect rows, with where the user finds them, the columns of `evidence`, and their cells.

        Args:
            important: The columns whose cells come first.
        """
        train = self.data.prepared.train
        table = train.whereabouts(rows, self.data.prepared.fitted.target).assign(**evidence)
        cells = {name: own for name, own in (train.cells or {}).items() if isinstance(own, pd.Series)}
        for name in [name for name in dict.fromkeys([*important, *cells]) if name in cells][:MOST_COLUMNS]:
            table[f"{name} (column)" if name in table else name] = _shortened(cells[name].iloc[rows]).array
        return table

    def label_probabilities(self, held: Outcome | None) -> np.ndarray:
        """The probability of each row's label, from the mean of its training and held-out losses. NaN without either.

        The held-out loss shows a wrong label that the networks learnt by heart, and the training loss is the steadier.
        """
        train, val = self.data.prepared.train, self.data.prepared.val
        losses, seen = np.full((len(train.y), 2), np.nan), np.flatnonzero(self.visits)
        losses[seen, 0] = self.sums[seen] / self.visits[seen]
        if held and val and val.table is train.table:
            losses[val.order, 1] = -held.log_probs[np.arange(len(held.y)), held.y]
        return np.exp(-pd.DataFrame(losses).mean(axis=1).to_numpy())


def suspects(chances: np.ndarray, usual: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The rows whose label has a low probability, and far less than is `usual` in its class. The furthest come first.

    Wrong labels gather in a rare class, which would fill the top. So at least every fifth place goes to another class.
    """
    order = np.flatnonzero(chances < np.minimum(UNLIKELY, UNUSUAL * usual))
    order = order[np.argsort(chances[order] / usual[order], kind="stable")]
    others = np.flatnonzero(y[order] != np.bincount(y[order[:100]], minlength=1).argmax())
    places = np.arange(len(order), dtype=float)
    places[others] = np.minimum(others, 4 * np.arange(len(others)) + 3.5)
    return order[np.argsort(places, kind="stable")]


def _shortened(cells: pd.Series) -> pd.Series:
    """Numbers and dates as they are, and all else as text that is cut to a readable length."""
    if cells.dtype.kind in "biufM":
        return cells
    texts = [
        None if gap else str(cell).encode(errors="replace").decode()
        for cell, gap in zip(cells, cells.isna(), strict=True)
    ]
    return pd.Series([text and text[:LONGEST_CELL] + "…" * (len(text) > LONGEST_CELL) for text in texts], dtype="str")

"""Writing to Lightning's loggers."""

import re
from collections.abc import Iterable
from math import ceil
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger


def log_agreed(module: LightningModule, values: dict[str, float]) -> None:
    """Log values that every process has alike.

    These two flags together skip both the warning to synchronise and the synchronising, which can deadlock with a
    progress bar that reads the values on one process only.
    """
    module.log_dict(values, sync_dist=True, rank_zero_only=True)


def log_histogram(trainer: Trainer, name: str, values: np.ndarray) -> None:
    values = values[:: ceil(len(values) / 2**13)]
    values = values[np.isfinite(values)]
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoardLogger) and len(values):
            logger.experiment.add_histogram(name, values, trainer.global_step, bins=50)


def tags_for(trainer: Trainer, labels: Iterable[Any]) -> list[str]:
    """The labels as parts of metrics' names. MLflow and others drop most signs, and would merge `<5` and `>5`."""
    if all(isinstance(logger, TensorBoardLogger | CSVLogger) for logger in trainer.loggers):
        return [str(label) for label in labels]
    plain = [(str(label), re.sub(r"[^A-Za-z0-9_-]+", "_", str(label))[:100]) for label in labels]
    return [tag if tag == label else f"class{index}_{tag}" for index, (label, tag) in enumerate(plain)]

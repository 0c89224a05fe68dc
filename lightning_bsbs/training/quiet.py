"""Keeping Lightning's advertisements, and advice that users cannot act on, out of our output."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch.plugins.environments import LightningEnvironment

LOGGERS = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
IDLE_ADVICE = (
    r".*LeafSpec.*",  # torch's warning to Lightning
    r".*is smaller than the logging interval",
    r".*Total length of `list` across ranks is zero",
    r".*eval mode at the start of training",
    r".*contains callbacks that are not|.*callbacks used to create the checkpoint need to be provided",
    r".*Using `DistributedSampler` with the dataloaders",
)


def hide_advice() -> None:
    """Silence Lightning's info messages and its `IDLE_ADVICE` for the rest of the process."""
    for logger in LOGGERS:
        logger.setLevel(logging.WARNING)
    for message in IDLE_ADVICE:
        warnings.filterwarnings("ignore", message)


@contextmanager
def quietly() -> Iterator[dict[str, Any]]:
    """Hide Lightning's advice for a while, and yield the options of a Trainer that prints and writes nothing.

    That Trainer is no part of any cluster job around it, and does not resume a checkpoint that such a job left.
    """
    levels = [logger.level for logger in LOGGERS]
    off = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    try:
        with warnings.catch_warnings():
            hide_advice()
            warnings.filterwarnings("ignore", r".*available but not used|.*not have many workers|.*`srun` command is")
            yield {
                **off,
                "num_sanity_val_steps": 0,
                "plugins": [LightningEnvironment()],
                "default_root_dir": os.devnull,
            }
    finally:
        for logger, level in zip(LOGGERS, levels, strict=True):
            logger.setLevel(level)

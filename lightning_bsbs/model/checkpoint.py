"""Reading a checkpoint without running any code from it."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lightning_bsbs.errors import UsageError
from lightning_bsbs.migrations.checkpoints import migrate
from lightning_bsbs.support.torch_internals import uncompiled


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The checkpoint of an `ImbalancedClassifier`, on the CPU and in the present format."""
    if not (path := Path(path).expanduser()).is_file():
        raise UsageError(f"There is no checkpoint file {path}. `bsbs fit` leaves one at checkpoints/best.ckpt.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises half a dozen types, by where the damage is
        raise UsageError(
            f"{path} is cut off, damaged, or not a checkpoint of tensors and plain values ({type(error).__name__})."
        ) from error
    migrate(checkpoint, str(path))
    return checkpoint


def weights_for(module: nn.Module, weights: dict[str, Any]) -> dict[str, Any]:
    """The weights under the module's own names, whether or not either side was compiled."""
    plain = {uncompiled(name): value for name, value in weights.items()}
    names = {uncompiled(name): name for name in module.state_dict()}
    if names.keys() != plain.keys():
        raise UsageError("The checkpoint is of another network, or of other members. Use the run's own settings.")
    return {names[name]: value for name, value in plain.items()}

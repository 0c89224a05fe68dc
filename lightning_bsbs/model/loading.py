"""`load` and `predict`, which need no Lightning."""

import os
from dataclasses import replace
from typing import Any

import pandas as pd
from torch import nn

from lightning_bsbs.errors import require
from lightning_bsbs.migrations.checkpoints import STATE
from lightning_bsbs.model.checkpoint import read_checkpoint, weights_for
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.nets import network_of


def load(checkpoint: str | os.PathLike[str], net: Any = None, accelerator: str = "auto") -> Predictor:
    """The model in a checkpoint.

    Args:
        checkpoint: The path of the checkpoint.
        net: A network of your own, since a checkpoint runs no code.
        accelerator: Where its pretrained encoders run: cpu, or auto for a GPU if there is one.
    """
    require(accelerator in ("auto", "cpu"), "accelerator", accelerator, "auto or cpu")
    weights = dict(read_checkpoint(checkpoint)["state_dict"])
    predictor = Predictor.from_state(weights.pop(STATE), network_of(net))
    holder = nn.ModuleDict({"net": predictor.net.eval()})
    holder.load_state_dict(weights_for(holder, weights))
    return replace(predictor, accelerator=accelerator)


def predict(model: Any, data: Any, **options: Any) -> pd.DataFrame:
    """`Predictor.predict`, from a predictor, a trained `ImbalancedClassifier` or a checkpoint's path."""
    if isinstance(model, str | os.PathLike):
        model = load(model)
    return (model if isinstance(model, Predictor) else model.predictor).predict(data, **options)

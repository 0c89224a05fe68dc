"""A whole run, as the command line, the estimator and `compare` all make it."""

import io
import signal
from copy import deepcopy
from math import inf
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.plugins.io import CheckpointIO, TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_bsbs import specs
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.selection import Rule
from lightning_bsbs.support.atomic import replacing
from lightning_bsbs.training.callback import BSBSCallback, Stopper
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.lightning_internals import set_max_epochs
from lightning_bsbs.training.module import ImbalancedClassifier
from lightning_bsbs.training.scoring import Scorer, scorer

MONITOR = "brier"
"""What picks the best epoch. With few rare rows, the log loss of a handful of them would pick a worse one."""


class BestEpoch(Stopper):
    """Keeps the best epoch of each set-up in a stack, and leaves the module at the first one's.

    Args:
        patience: A set-up ends after so many validations without a better score. By default after the recipe's, in
            a run whose length is the recipe's too.
    """

    state_key = "BestEpoch"

    def __init__(self, patience: int | None = None) -> None:
        require(patience is None or patience >= 1, "--patience", patience, "at least 1")
        self.patience, self.stops = patience, patience is not None
        self.losses: list[float] = []
        self.waited: list[int] = []
        self.kept: dict[str, Any] | None = None
        self.epoch = 0

    def keep(self, model: Scorer, improved: list[int]) -> None:
        """These set-ups are at their best so far."""
        self.kept, self.epoch = deepcopy(model.state_dict()), model.current_epoch + 1

    def restore(self, model: Scorer) -> None:
        if self.kept:
            model.load_state_dict(self.kept)

    def running(self, model: Scorer) -> list[int]:
        """The set-ups whose patience has not run out."""
        patience = (self.patience or model.recipe.patience) if self.stops else None
        return [index for index, waited in enumerate(self.waited) if waited < (patience or inf)]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model = scorer(pl_module)
        if self.patience and not (model.recipe.patience and trainer.enable_validation and trainer.val_dataloaders):
            raise UsageError("--patience has no effect under boosting, or without validation rows. Leave it out.")
        if not self.losses:
            self.losses, self.waited = [inf] * len(model.predictors), [0] * len(model.predictors)
        trainer.should_stop |= not self.running(model)  # resumed from the end of a finished run

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model, improved = scorer(pl_module), []
        for index in [] if trainer.sanity_checking else self.running(model):
            self.waited[index] += 1
            if (loss := model.scores[index][MONITOR]) < self.losses[index]:
                self.losses[index], self.waited[index] = loss, 0
                improved.append(index)
        if improved:
            self.keep(model, improved)
        trainer.should_stop |= bool(self.waited) and not self.running(model)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.restore(scorer(pl_module))

    def state_dict(self) -> dict[str, Any]:
        return {"losses": self.losses, "waited": self.waited}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.losses, self.waited = state_dict["losses"], state_dict["waited"]


class FollowRecipe(Callback):
    """Gives the recipe's length and rule to a run for which the user named none, once the data is known."""

    def __init__(self, selection: BSBSCallback, open_ended: bool) -> None:
        self.selection, self.open_ended = selection, open_ended

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        recipe = scorer(pl_module).recipe
        if not self.selection.named:
            self.selection.rules = [specs.build(Rule, recipe.rule, "rule")]
        if self.open_ended:
            set_max_epochs(trainer, recipe.epochs)
            if trainer.check_val_every_n_epoch == 1:
                trainer.check_val_every_n_epoch = recipe.validate_every


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning stages a checkpoint in the system's temporary folder, from where the move may be a slow copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            buffer = io.BytesIO()  # torch turns a full disk into an obscure RuntimeError when it writes by itself
            torch.save(checkpoint, buffer)
            file.write_bytes(buffer.getbuffer())
        return None


def make_trainer(callbacks: list[Callback], plugins: Any = None, accelerator: Any = "auto", **options: Any) -> Trainer:
    """A stock Trainer. MPS is reported to give wrong numbers, so it has to be asked for."""
    plugins = specs.as_list(plugins)
    plugins += [] if any(isinstance(plugin, CheckpointIO) for plugin in plugins) else [SafeCheckpointIO()]
    accelerator = "cpu" if accelerator == "auto" and torch.backends.mps.is_available() else accelerator
    return Trainer(callbacks=callbacks, plugins=plugins, accelerator=accelerator, **options)


def fit(
    model: ImbalancedClassifier,
    data: ImbalancedDataModule,
    selection: BSBSCallback,
    best: BestEpoch,
    callbacks: list[Callback] | None = None,
    ckpt_path: Any = None,
    max_epochs: int | None = None,
    **options: Any,
) -> None:
    """Train by the recipe, for `max_epochs` or else until the score stops improving. `options` are the Trainer's."""
    callbacks, open_ended = callbacks or [], max_epochs is None and not options.get("fast_dev_run")
    if any(isinstance(callback, StochasticWeightAveraging) for callback in callbacks):
        raise UsageError(
            "StochasticWeightAveraging swaps the weights after the last validation, but this run keeps its best epoch. "
            "Use WeightAveraging or EMAWeightAveraging, whose average is validated."
        )
    best.stops |= open_ended
    callbacks = [*callbacks, selection, FollowRecipe(selection, open_ended), best]
    trainer = make_trainer(callbacks, max_epochs=-1 if open_ended else max_epochs, **options)
    try:
        trainer.fit(model, datamodule=data, ckpt_path=ckpt_path)
    except SIGTERMException as stop:  # whose own exit status is 0
        raise SystemExit(128 + signal.SIGTERM) from stop

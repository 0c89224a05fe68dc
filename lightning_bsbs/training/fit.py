"""A whole run, as the command line, the estimator and `compare` all make it."""

import io
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.plugins.io import CheckpointIO, TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_bsbs import specs
from lightning_bsbs.errors import NoEffect, UsageError
from lightning_bsbs.selection import Rule
from lightning_bsbs.support.atomic import replacing
from lightning_bsbs.training.best import BestEpoch
from lightning_bsbs.training.callback import BSBSCallback
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.fine_tuning import FineTuning, is_tuned, tunable, tuner_for, will_fine_tune
from lightning_bsbs.training.lightning_internals import set_max_epochs
from lightning_bsbs.training.module import ImbalancedClassifier
from lightning_bsbs.training.scoring import scorer


@dataclass(eq=False)
class FollowRecipe(Callback):
    """Gives the recipe's length and rule to a run for which the user named none, once the data is known."""

    data: ImbalancedDataModule
    selection: BSBSCallback
    best: BestEpoch
    open_ended: bool

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        recipe = scorer(pl_module).recipe
        if self.best.patience and not recipe.anneals and not (recipe.patience and self.data.prepared.val):
            raise NoEffect("--patience", "under boosting, or without validation rows")
        self.best.stops &= recipe.patience is not None
        if not self.selection.named:
            self.selection.rules = [specs.build(Rule, recipe.rule, "rule")]
        if recipe.anneals and not self.open_ended:
            set_max_epochs(trainer, min(recipe.epochs, trainer.max_epochs or 1))
        elif self.open_ended:
            set_max_epochs(trainer, recipe.epochs)
            if trainer.check_val_every_n_epoch == 1:
                trainer.check_val_every_n_epoch = recipe.validate_every


class SafeCheckpointIO(TorchCheckpointIO):
    """Saves a checkpoint atomically, staged beside its path. Lightning's move across disks may be a slow copy."""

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
    """Train by the recipe, for `max_epochs` or else until the score stops improving. `options` are the Trainer's.

    At effort best, a second run then fine-tunes any pretrained encoder. The model is left at the better of the two.
    """
    callbacks = callbacks or []
    if any(isinstance(callback, StochasticWeightAveraging) for callback in callbacks):
        raise UsageError(
            "StochasticWeightAveraging swaps the weights after the last validation, but this run keeps its best epoch. "
            "Use WeightAveraging or EMAWeightAveraging, whose average is validated."
        )

    def run(module: ImbalancedClassifier, resume: Any, *first: Callback) -> Trainer:
        open_ended = max_epochs is None and not options.get("fast_dev_run")
        best.stops |= open_ended
        own = [*first, *callbacks, selection, FollowRecipe(data, selection, best, open_ended), best]
        trainer = make_trainer(own, max_epochs=-1 if open_ended else max_epochs, **options)
        try:
            trainer.fit(module, datamodule=data, ckpt_path=resume)
        except SIGTERMException as stop:  # whose own exit status is 0
            raise SystemExit(128 + signal.SIGTERM) from stop
        return trainer

    stored = model.resume(ckpt_path) if ckpt_path else None
    if stored and is_tuned(stored):
        tuner, watch = tuner_for(model, stored), FineTuning(data, best, None)
    else:
        trainer, ckpt_path = run(model, ckpt_path), None
        if not will_fine_tune(model) or trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        tuner = tuner_for(model, tunable(model.predictor, trainer.strategy.root_device.type != "cpu"))
        watch = FineTuning(data, best, model.predictor, trainer.global_step)
    selection.noise = None  # what suits a table's numbers would not suit tokens and pixels
    run(tuner, ckpt_path, watch)
    model.load_state_dict(tuner.state_dict())

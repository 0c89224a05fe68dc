"""The second run of `effort: best`, which fine-tunes the pretrained encoders of the first run's model."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.nets.tuned import Tuned, TunedMembers
from lightning_bsbs.support.processes import on_rank_zero
from lightning_bsbs.support.progress import about
from lightning_bsbs.training.best import MONITOR, BestEpoch
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.lightning_internals import log_from
from lightning_bsbs.training.module import ImbalancedClassifier
from lightning_bsbs.training.scoring import Scorer, scorer

TIMED_STEPS = 5


def will_fine_tune(model: Scorer) -> bool:
    """Whether the trained model is a frozen one at effort best, with validation rows to judge its fine-tuning."""
    fitted, asked = model.predictor.fitted, isinstance(model, ImbalancedClassifier) and model.fine_tunes
    if not asked or is_tuned(model.predictor) or not (fitted and fitted.record.val_checksum):
        return False
    return any(column.backbone.layers(column.tower) for column in fitted.encoder.embeddings)


def is_tuned(predictor: Predictor) -> bool:
    return isinstance(predictor.network, Tuned)


def tunable(frozen: Predictor, on_gpu: bool) -> Predictor:
    """A predictor with adapters in its encoders, which gives what `frozen` does until it trains."""
    fitted, calibrator = frozen.known_data, frozen.calibrator
    encoder = replace(fitted.encoder, with_items=True)
    tokens = sum(column.usual_tokens for column in encoder.embeddings)
    network = Tuned(frozen.architecture(), tokens, on_gpu, calibrator.refits or calibrator.folds)
    summary = replace(frozen.alone().summary, encoder=encoder)
    net = network.members(summary, [fitted.record.seed + fold for fold in range(calibrator.folds)])
    assert isinstance(net, TunedMembers)
    net.frozen.load_state_dict(frozen.net.state_dict())
    for name in ("offset", "scale", "bias", "log_weights"):
        getattr(net, name).copy_(torch.as_tensor(getattr(calibrator, name)))
    return Predictor(net, network, summary, calibrator.unfitted(), replace(fitted, encoder=encoder), calibrator.folds)


def tuner_for(model: ImbalancedClassifier, predictor: Predictor) -> ImbalancedClassifier:
    """A module that trains the tunable predictor by its own recipe, with the model's loss and aim."""
    asked = model.settings
    tuner = ImbalancedClassifier(loss=asked.loss, aim=model.aim, costs=asked.costs, calibrate=asked.calibrate)  # type: ignore[arg-type]
    tuner.adopt(predictor)
    return tuner


@dataclass(eq=False)
class FineTuning(Callback):
    """Makes the frozen model the best so far, which an epoch has to beat, and lets its losses choose the rows.

    Its hooks lie inside and outside those in which `best` starts afresh and restores, wherever Lightning sorts that.
    """

    data: ImbalancedDataModule
    best: BestEpoch
    frozen: Predictor | None
    """The model of the first run, or None in a run that resumes."""
    steps_before: int = 0

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        frozen, prepared, sampler = self.frozen, self.data.prepared, self.data.sampler
        if not (frozen and (val := prepared.val)):
            return
        self._held = held = on_rank_zero(lambda: frozen.assess(replace(val, items=())))
        if len(val.layout) > 1:  # cross-fitting has given every training row a loss from members that never saw it
            losses = np.full(len(val.y), np.nan, np.float32)
            losses[val.order] = frozen.target.losses(held.log_probs, held.truth.labels)
            sampler.members = [replace(member, losses=losses[member.rows]) for member in sampler.members]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.frozen:
            self.best.start_from(self._held.score()[MONITOR])
            log_from(trainer, self.steps_before)
        self._steps = 0

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        self._steps += 1
        if self._steps == 1:  # which builds the encoder
            self._start = time.monotonic()
        elif self._steps == 1 + TIMED_STEPS:
            steps = trainer.num_training_batches + sum(trainer.num_val_batches) / 2
            seconds = (time.monotonic() - self._start) / TIMED_STEPS * steps * (trainer.max_epochs or 1)
            sampler = self.data.sampler
            rows, pool = (trainer.max_epochs or 1) * sampler.length, len(sampler.members[0].rows)
            self.data.say(f"Fine-tuning takes {about(seconds)}, for {rows:,} draws from each fold's {pool:,} rows.")

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        predictor = scorer(pl_module).predictor
        if is_tuned(predictor):
            self.data.say("Fine-tuning improved the validation rows' Brier score, so it is kept.")
        else:
            self.data.say("Fine-tuning did not improve the validation rows' Brier score, so the frozen model stays.")
            self.data.prepare(Needs(predictor.network, folds=predictor.calibrator.folds), predictor.fitted)

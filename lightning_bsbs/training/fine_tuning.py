"""The second run of `effort: best`, which fine-tunes the pretrained encoders of the first run's model."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_bsbs.inputs.raw import RawEncoder, table_of
from lightning_bsbs.inputs.table import TableEncoder
from lightning_bsbs.inputs.vectors import about
from lightning_bsbs.model.metrics import score
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.model.tuned import Tuned, TunedMembers
from lightning_bsbs.support.processes import once
from lightning_bsbs.training.best import MONITOR, BestEpoch
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.lightning_internals import log_from
from lightning_bsbs.training.module import ImbalancedClassifier
from lightning_bsbs.training.scoring import scorer

TIMED_STEPS = 5


def tuner_for(model: ImbalancedClassifier, frozen: Predictor, on_gpu: bool) -> ImbalancedClassifier:
    """A module whose predictor gives what `frozen` does, until it trains."""
    schema, verdict = frozen.schema, frozen.verdict
    assert schema is not None and isinstance(schema.encoder, TableEncoder)
    encoder = RawEncoder(schema.encoder)
    network = Tuned(frozen.architecture(), sum(vector.usual_tokens for vector in encoder.pretrained), on_gpu)
    task = replace(frozen.alone().task, encoder=encoder)
    net = network.members(task, [schema.seed + fold for fold in range(verdict.folds)])
    assert isinstance(net, TunedMembers)
    net.frozen.load_state_dict(frozen.net.state_dict())
    for name in ("offset", "scale", "bias"):
        getattr(net, name).copy_(torch.as_tensor(getattr(verdict, name)))
    untuned = replace(model.untuned, folds=verdict.folds, positive=verdict.positive, costs=verdict.costs)
    return model.sequel(Predictor(net, network, task, untuned, replace(schema, encoder=encoder), verdict.folds))


@dataclass(eq=False)
class FineTuning(Callback):
    """Makes the frozen model the best so far, which an epoch has to beat, and lets its losses choose the rows.

    Its hooks lie inside and outside those in which `best` starts afresh and restores, wherever Lightning sorts that.
    """

    data: ImbalancedDataModule
    best: BestEpoch
    frozen: Predictor | None
    """None in a run that resumes."""
    steps_before: int = 0

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        frozen, prepared, sampler = self.frozen, self.data.prepared, self.data.sampler
        if not (frozen and (val := prepared.val)):
            return
        self._held = held = once(lambda: frozen.assess(replace(val, rows=table_of(val.rows))))
        if len(val.layout) > 1:  # cross-fitting has given every training row a loss from members that never saw it
            losses = np.full(len(val.y), np.nan, np.float32)
            losses[val.order] = -held.log_probs[np.arange(len(held.y)), held.y]
            sampler.members = [replace(member, losses=losses[member.rows]) for member in sampler.members]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.frozen:
            self.best.start_from(score(self._held)[MONITOR])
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
        if isinstance(predictor.network, Tuned):
            self.data.say("Fine-tuning improved the validation rows' Brier score, so it is kept.")
        else:
            self.data.say("Fine-tuning did not improve the validation rows' Brier score, so the frozen model stays.")
            self.data.prepare(predictor.network, predictor.verdict.folds, predictor.schema)

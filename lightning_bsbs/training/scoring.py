"""The half of the classifier that validates, tests and predicts."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lightning_bsbs.data.loader import InOrder, Loader
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.nets import Recipe
from lightning_bsbs.selection.summary import MOST_CLASSES
from lightning_bsbs.support.batches import inputs_and_label
from lightning_bsbs.support.processes import interleave
from lightning_bsbs.target.metrics import Outcome
from lightning_bsbs.target.target import Target
from lightning_bsbs.target.truth import Truth
from lightning_bsbs.training.callback import cut_short
from lightning_bsbs.training.loggers import log_agreed, tags_for


class Scorer(LightningModule):
    """Runs every member on held-out rows, gathers all processes' logits, and judges them in one piece.

    Metrics that are averaged batch by batch, or shard by shard, would not equal those of the whole.
    """

    def __init__(self) -> None:
        super().__init__()
        self.recipe = Recipe()
        self.predictors: list[Predictor] = []
        """The predictor of each set-up, which differ in their calibrator only. Only `compare` has several."""
        self.outcomes: list[Outcome] = []
        """Each predictor's outcome in the latest validation, test or prediction, over all processes."""
        self.scores: list[dict[str, float]] = []
        self.part: Rows | None = None
        """The rows that were last scored, if they came from an `ImbalancedDataModule`."""
        self._tuned_step, self._tuned_sum = -1, 0.0
        """When the calibrator was last tuned, and the checksum of the weights that it was tuned for."""
        self._batches: list[tuple[Tensor, Any]] = []

    def __setattr__(self, name: str, value: Any) -> None:
        """Set a string without torch's checks, since Lightning sets each hook's name some 45 times a step."""
        if (value is None or type(value) is str) and name in self.__dict__:
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def predictor(self) -> Predictor:
        """The trained model, which needs no Lightning."""
        if not self.predictors:
            raise UsageError("The model is not trained. Fit it first, or name a checkpoint with --ckpt_path.")
        return self.predictors[0]

    def forward(self, x: Tensor) -> Tensor:
        """The calibrated log probabilities of encoded rows. They serve as logits."""
        return self.predictor.calibrator.log_probs(self.predictor.logits(x))

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        require(dataloader_idx == 0, "The number of loaders to score", "more", "one")
        if batch_idx == 0:
            self._batches, self.part = [], _part_of(self._loader())
            if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
                self._tuned_step, self._tuned_sum = self.global_step, self._checksum()  # they may be swapped soon
        x, y = inputs_and_label(batch)
        self._batches.append((self.predictor.logits(x, len(self.part.layout) if self.part else 1).detach(), y))

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """The calibrated probabilities."""
        self.validation_step(batch, batch_idx)
        logits = self._batches[-1][0]
        if batch_idx == 0:
            self._predicting = self.predictor.calibrator_for(self.part, logits)
        return self._predicting.log_probs(logits).exp()

    def on_validation_epoch_end(self) -> None:
        if not self.trainer.sanity_checking:
            self._judge(tune=self.trainer.state.fn == "fit")
            self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._judge()
        self._log_scores("test")

    def on_predict_epoch_end(self) -> None:
        if self.part:
            self._judge()

    def on_train_epoch_end(self) -> None:
        ends = cut_short(self.trainer) or self.current_epoch + 1 == self.trainer.max_epochs
        if ends and self._tuned_step != self.global_step:
            self._tune_again()

    def on_train_end(self) -> None:
        if self._tuned_step == self.global_step and self._tuned_sum != self._checksum():  # as after averaging
            self._tune_again()

    def on_fit_end(self) -> None:
        if shortfall := self.predictor.calibrator.shortfall:
            warnings.warn(shortfall, stacklevel=2)

    def _tune_again(self) -> None:
        """Calibrate weights that have had no validation."""
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if loader := self._loader() or (self.trainer.enable_validation and data and data.val_dataloader()):
            self.part, self._tuned_step, self._tuned_sum = _part_of(loader), self.global_step, self._checksum()
            folds = len(self.part.layout) if self.part else 1
            self._batches = [(self.predictor.infer([batch], folds), inputs_and_label(batch)[1]) for batch in loader]
            self._judge(tune=True)

    def _judge(self, tune: bool = False) -> None:
        """Turn the gathered logits into `outcomes`. With `tune`, each calibrator is first fitted on them."""
        logits, truth, part = self._gather()
        self.outcomes = []
        for index, (predictor, own) in enumerate(zip(self.predictors, logits.chunk(len(self.predictors)), strict=True)):
            if tune:
                real = predictor.fitted.target.mix if predictor.fitted else None
                calibrator, outcome = predictor.calibrator.fit(own, truth, part.layout if part else None, real)
                self.predictors[index] = replace(predictor, calibrator=calibrator)
            self.outcomes.append(outcome if tune else predictor.judge(own, truth, part))

    def _gather(self) -> tuple[Tensor, Truth, Rows | None]:
        """All processes' logits in the rows' order, and those rows, which a limit on the batches may have cut short."""
        batches, self._batches, part = self._batches, [], self.part
        # Lightning pads the shards of a user's own loader with repeated rows.
        total = part.layout.shape[1] if part else len(self._loader().dataset) if self.trainer.world_size > 1 else None
        own = torch.cat([logits for logits, _ in batches], 1)
        logits = torch.from_numpy(
            interleave(own.to(torch.promote_types(own.dtype, torch.float32)).cpu().numpy(), total)
        )
        if part:
            part = part.only(part.layout[:, : logits.shape[1]])
            return logits, part.truth(), part
        y: np.ndarray = torch.cat([y.flatten() for _, y in batches]).long().cpu().numpy()
        return logits, Truth.of(interleave(y[None], total)[0]), None

    def _log_scores(self, split: str) -> None:
        fitted = self.predictor.fitted
        target = fitted.target if fitted else Target.numbered(self.outcomes[0].log_probs.shape[1])
        tags = tags_for(self.trainer, target.names) if len(target.names) <= MOST_CLASSES else ()
        self.scores = [target.score(outcome, tags) for outcome in self.outcomes]
        log_agreed(self, {f"{split}/{name}": value for name, value in self.scores[0].items()})

    def _loader(self) -> Any:
        trainer = self.trainer
        loader = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        loader = trainer.predict_dataloaders if trainer.predicting else loader
        return next(iter(loader), None) if isinstance(loader, list | tuple) else loader

    def _checksum(self) -> float:
        return float(sum(parameter.detach().cpu().double().sum() for parameter in self.parameters()))


def _part_of(loader: Any) -> Rows | None:
    return loader.sampler.part if isinstance(loader, Loader) and isinstance(loader.sampler, InOrder) else None


def scorer(module: LightningModule) -> Scorer:
    """The module that a hook of one of our own callbacks gets, under its real type."""
    assert isinstance(module, Scorer)
    return module

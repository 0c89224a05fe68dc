"""Keeping the best epoch, and stopping once it is long past."""

from copy import deepcopy
from math import inf
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_bsbs.errors import require
from lightning_bsbs.training.callback import Stopper
from lightning_bsbs.training.scoring import Scorer, scorer

MONITOR = "brier"
"""The metric that picks the best epoch. With few rare rows, the log loss would pick a worse one."""


class BestEpoch(Stopper):
    """Keeps the weights of the best epoch, stops a run that no longer improves, and restores them at its end.

    Under `compare`, one module trains several set-ups. Each has its own best epoch and patience.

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
        """Keep a copy of the model's state. `improved` has the set-ups that are at their best so far."""
        self.kept, self.epoch = deepcopy(model.state_dict()), model.current_epoch + 1

    def restore(self, model: Scorer) -> None:
        if self.kept:
            model.load_state_dict(self.kept)

    def start_from(self, loss: float) -> None:
        """Keep an earlier run's model as the best until an epoch beats this loss."""
        self.losses, self.waited = [loss], [0]

    def running(self, model: Scorer) -> list[int]:
        """The set-ups whose patience has not run out."""
        patience = (self.patience or model.recipe.patience) if self.stops else None
        return [index for index, waited in enumerate(self.waited) if waited < (patience or inf)]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.losses, self.waited = [], []  # a resumed run lacks the weights of its best epoch so far

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model = scorer(pl_module)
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

"""Scoring each remedy of a stack at its own best epoch."""

import time

from lightning.pytorch import LightningModule, Trainer

from lightning_bsbs.data.loader import scoring_loader
from lightning_bsbs.target.metrics import EVERY_HEADLINE, Outcome
from lightning_bsbs.training.best import BestEpoch
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.scoring import Scorer, scorer


class BestOutcomes(BestEpoch):
    """Keeps each remedy's learning curve, and its outcome on the test rows at its best epoch.

    Without validation rows, the last epoch counts as the best.
    """

    def __init__(self, data: ImbalancedDataModule, size: int, patience: int | None = None) -> None:
        super().__init__(patience)
        self.data, self.started = data, 0.0
        self.results: dict[int, tuple[Outcome, int]] = {}
        self.curves: list[list[dict[str, float]]] = [[] for _ in range(size)]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.started = time.perf_counter()

    def keep(self, model: Scorer, improved: list[int]) -> None:
        test_rows = self.data.prepared.test
        assert test_rows is not None
        batches = scoring_loader(test_rows, members=model.predictor.members, workers=self.data.workers(test_rows))
        logits = model.predictor.infer(batches).chunk(len(self.curves))
        for index in improved:
            self.results[index] = (
                model.predictors[index].judge(logits[index], test_rows.truth(), test_rows),
                model.current_epoch + 1,
            )

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model = scorer(pl_module)
        for index in self.running(model):
            self._record(model, index, "val", model.scores[index])
        super().on_validation_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.data.prepared.val is None:  # nothing is chosen, so the test rows may draw the curve
            self.keep(model := scorer(pl_module), list(range(len(self.curves))))
            for index, (outcome, _) in self.results.items():
                self._record(model, index, "test", model.predictor.target.score(outcome))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.results:  # the run ended before its first validation
            self.keep(scorer(pl_module), list(range(len(self.curves))))

    def _record(self, model: Scorer, index: int, split: str, scores: dict[str, float]) -> None:
        kept = {f"{split}/{name}": scores[name] for name in (*EVERY_HEADLINE, "loss", "cost") if name in scores}
        self.curves[index].append({"epoch": model.current_epoch + 1, "step": model.global_step, **kept})

"""Several set-ups that differ only in selection, trained as one stack."""

from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np
from torch import Tensor

from lightning_bsbs.defaults import MONITOR
from lightning_bsbs.metrics import HEADLINE, Outcome, score
from lightning_bsbs.module import ImbalancedClassifier
from lightning_bsbs.verdict import Verdict


@dataclass
class Entry:
    """One set-up's progress."""

    verdict: Verdict
    curve: list[dict[str, float]] = field(default_factory=list)
    best_loss: float = inf
    waited: int = 0
    epochs: int = 0
    outcome: Outcome | None = None
    """On the test rows, at the epoch that validation picks, or without validation rows at the last."""
    error: Exception | None = None


class Contest(ImbalancedClassifier):
    """Each of its `copies` is calibrated, tuned and stopped by itself, as `bsbs fit` would do it.

    Args:
        copies: The number of set-ups.
        stops: Whether a set-up ends when the recipe's patience runs out.
    """

    def __init__(self, copies: int, stops: bool, **options: Any) -> None:
        super().__init__(**options)
        self.copies, self.stops = copies, stops
        self.entries: list[Entry] = []
        self.improvements = 0

    def correct(self, real: np.ndarray, trained: np.ndarray) -> None:
        self.entries = self.entries or [Entry(self.verdict) for _ in range(self.copies)]
        for entry, own in zip(self.entries, np.split(trained, self.copies), strict=True):
            entry.verdict = entry.verdict.corrected(real, own)

    def on_validation_epoch_end(self) -> None:
        logits, truth = self._gather()
        improved = []
        for index, (entry, own) in enumerate(zip(self.entries, logits.chunk(self.copies), strict=True)):
            if entry.error or (self.stops and entry.waited >= self.recipe.patience):
                continue
            if outcome := self._judge(entry, own, truth, self.part, refit=True):
                loss = self._record(entry, "val", outcome)[MONITOR]
                entry.best_loss, entry.waited = (
                    (loss, 0) if loss < entry.best_loss else (entry.best_loss, entry.waited + 1)
                )
                improved += [] if entry.waited else [index]
        self._test(improved)
        self.improvements += len(improved)
        self.log(MONITOR, -float(self.improvements))  # so the stack stops when none of its set-ups improves any more

    def on_train_epoch_end(self) -> None:
        if self._data.prepared.val is None:  # nothing is chosen, so the test rows may draw the curve
            self._test(list(range(self.copies)))
            for entry in self.entries:
                if entry.outcome and not entry.error:
                    self._record(entry, "test", entry.outcome)

    def _test(self, which: list[int]) -> None:
        if which:
            part = self._data.prepared.test
            logits = self.infer(self._data.loader(part)).chunk(self.copies)
            for index in which:
                entry = self.entries[index]
                entry.outcome, entry.epochs = (
                    self._judge(entry, logits[index], part.truth(), part),
                    self.current_epoch + 1,
                )

    def _judge(self, entry: Entry, logits: Tensor, *rows: Any, refit: bool = False) -> Outcome | None:
        """One set-up that diverges does not end the others."""
        try:
            if not refit:
                return self.judge(entry.verdict, logits, *rows)
            entry.verdict, outcome = self.tune(entry.verdict, logits, *rows)
            return outcome
        except ValueError as error:
            entry.error = error
            return None

    def _record(self, entry: Entry, split: str, outcome: Outcome) -> dict[str, float]:
        scores = score(outcome)
        kept = {f"{split}/{name}": scores[name] for name in (*HEADLINE, "loss", "cost") if name in scores}
        entry.curve.append({"epoch": self.current_epoch + 1, "step": self.global_step, **kept})
        return kept

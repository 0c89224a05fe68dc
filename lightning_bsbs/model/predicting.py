"""Predictions for a source of any length, a chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightning_bsbs.data.new_rows import row_chunks
from lightning_bsbs.data.rows import MOST_NOTES, Rows
from lightning_bsbs.errors import UsageError
from lightning_bsbs.model.explaining import COMPARED_ROWS, drift_notes, explainer_of
from lightning_bsbs.pretrained import device_for
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.target.metrics import Outcome, log_odds

if TYPE_CHECKING:
    from lightning_bsbs.model.predictor import Predictor

Judged = Iterator[tuple[Rows, Outcome]]
"""Each chunk of a source, as its encoded rows and the model's outcome on them."""


class PredictionJob:
    """Turns a source's outcomes into the frames that the user gets, and keeps count.

    Args:
        reasons: How many reasons to give for each row.
        say: Gets each note: on the cells as they come, and on drift at the end.
    """

    def __init__(self, predictor: Predictor, reasons: int, say: Callable[[str], None]) -> None:
        self.predictor, self.reasons, self.say = predictor, reasons, say
        self.rows = self.flagged = 0
        self.shortfall: str | None = None
        self._said: set[str] = set()
        self._some: list[np.ndarray] = []
        self._step = 1

    def frames(self, chunks: Judged) -> Iterator[pd.DataFrame]:
        """A frame for each chunk."""
        for part, outcome in chunks:
            self._count(part, outcome)
            yield self._frame(part, outcome)
        self.predictor.require_rows(self.rows)
        for note in drift_notes(self.predictor, part.with_features(np.concatenate(self._some))) if self._some else ():
            self.say(note)

    def _count(self, part: Rows, outcome: Outcome) -> None:
        """Count a chunk's rows and flags, pass on its notes, and keep some of its rows to look for drift in."""
        for note in part.notes:
            if note not in self._said and len(self._said) < MOST_NOTES:
                self._said.add(note)
                self.say(note)
        self.rows, self.shortfall = self.rows + len(outcome.y), outcome.shortfall
        self.flagged += int(outcome.alerts.sum())
        if part.features is not None and part.encoder.sources:
            while self.rows > 2 * COMPARED_ROWS * self._step:
                self._some, self._step = [some[::2] for some in self._some], 2 * self._step
            self._some.append(part.features[:: self._step].copy())

    def _frame(self, part: Rows, outcome: Outcome) -> pd.DataFrame:
        """The outcome, after the columns that are carried through and before the reasons."""
        frame, table = self.predictor.target.spelled(outcome), part.table
        if self.reasons and part.cells and (explainer := explainer_of(self.predictor, part)):
            frame = frame.join(explainer.reasons(part.matrix, part.cells, outcome, min(self.reasons, len(part.cells))))
        named = table.origin if table.ids is None and table.origin.name == "file" else table.ids
        carried = {} if named is None else {named.name: named}
        carried |= {} if table.carried is None else dict(table.carried.items())
        if not carried:
            return frame
        for name in carried.keys() & set(frame):
            raise UsageError(f"The output has a column {name!r} of its own. Carry only others through, or rename it.")
        return pd.DataFrame({name: column.array for name, column in (*carried.items(), *frame.items())})


def judged(predictor: Predictor, source: Any, options: DataOptions) -> Judged:
    """Each chunk with its outcome. An aim that ranks the whole source reads a long one twice."""
    aim, odds = predictor.calibrator.aim, []
    if aim.name != "top":
        yield from _once(predictor, source, options, "Predicting")
        return
    for chunk in _once(predictor, source, options, "Ranking"):
        odds.append(log_odds(chunk[1].log_probs, chunk[1].positive))
    predictor.require_rows(sum(map(len, odds)))
    if len(odds) == 1:
        yield chunk
        return
    alerts, done, calibrator = aim.alerts(np.concatenate(odds)), 0, predictor.calibrator
    odds.clear()
    for part, outcome in _once(predictor, source, options, "Predicting"):
        own, done = None if alerts is None else alerts[done : done + len(part.y)], done + len(part.y)
        chosen = aim.decide(outcome.log_probs, calibrator.rule, outcome.positive, calibrator.costs, own)
        yield part, replace(outcome, predictions=chosen)


def _once(predictor: Predictor, source: Any, options: DataOptions, label: str) -> Judged:
    """Each chunk with its outcome, in one pass over the source."""
    predictor.place(options)
    for part in row_chunks(source, predictor.for_new_rows().known_data, options, labelled=False, label=label):
        if part.slow and predictor.accelerator:  # a table is done before a GPU has started
            predictor.net.to(device_for(predictor.accelerator))
        yield part, predictor.assess(part, options.num_workers or 0)

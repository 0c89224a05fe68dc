"""Predictions for a source of any length, a block at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_bsbs.data.parts import Part
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.model.metrics import Outcome, log_odds
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.pretrained import device_for

Judged = Iterator[tuple[Part, Outcome]]


def judged(predictor: Predictor, source: Any, options: DataOptions) -> Judged:
    """Each block with its outcome. An aim that ranks the whole source reads a long one twice."""
    aim, odds = predictor.verdict.aim, []
    if aim.name != "top":
        yield from _once(predictor, source, options, "Predicting")
        return
    for block in _once(predictor, source, options, "Ranking"):
        odds.append(log_odds(block[1].log_probs, block[1].positive))
    predictor.require_rows(sum(map(len, odds)))
    if len(odds) == 1:
        yield block
        return
    alerts, done, verdict = aim.alerts(np.concatenate(odds)), 0, predictor.verdict
    odds.clear()
    for part, outcome in _once(predictor, source, options, "Predicting"):
        own, done = None if alerts is None else alerts[done : done + len(part.y)], done + len(part.y)
        chosen = aim.decide(outcome.log_probs, verdict.rule, outcome.positive, verdict.costs, own)
        yield part, replace(outcome, predictions=chosen)


def _once(predictor: Predictor, source: Any, options: DataOptions, label: str) -> Judged:
    predictor.place(options)
    for part in predictor.known_schema.parts(source, options, labelled=False, label=label):
        if part.rows.slow and predictor.accelerator:  # a table is done before a GPU has started
            predictor.net.to(device_for(predictor.accelerator))
        yield part, predictor.assess(part, options.num_workers or 0)

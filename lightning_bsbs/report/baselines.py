"""What two of scikit-learn's models score on the same split."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from lightning_bsbs.data.parts import Part
from lightning_bsbs.data.prepared import Prepared
from lightning_bsbs.inputs.raw import RawEncoder, table_of
from lightning_bsbs.inputs.rows import TensorRows
from lightning_bsbs.model.metrics import Outcome
from lightning_bsbs.model.verdict import Verdict

LINEAR_CELLS, TREE_CELLS = 10_000_000, 1_000_000
"""Rows times columns times the classes but one. Above these, a baseline would take more than a few seconds."""


def baselines(prepared: Prepared, verdict: Verdict) -> dict[str, dict[str, Outcome]]:
    """By split, then by name. Each is cross-fitted on our folds, and gets our calibration and aim."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

    found: dict[str, dict[str, Outcome]] = {"val": {}, "test": {}}
    rows, val, classes = table_of(prepared.train.rows), prepared.val, len(prepared.schema.labels.names)
    if not (val and isinstance(rows, TensorRows) and rows.x.ndim == 2):
        return found
    encoder, train = prepared.schema.encoder, prepared.train
    levels = (encoder.frozen if isinstance(encoder, RawEncoder) else encoder).levels or []
    width = rows.x.shape[1] + sum(min(count, 100) for count in levels)
    models = {
        "logistic regression": (LogisticRegression(max_iter=100), levels, len(rows) * width / LINEAR_CELLS),
        "boosted trees": (
            HistGradientBoostingClassifier(l2_regularization=1, early_stopping=False, max_iter=60),
            [],
            rows.x.size / TREE_CELLS,
        ),
    }
    for name, (model, one_hot, cost) in models.items():
        if cost * (classes - 1) > 1:
            continue
        logits: dict[str, list[np.ndarray]] = {"val": [], "test": []}
        for own, held in zip(prepared.training, val.layout, strict=True):
            weights = None if train.samples.weights is None else train.samples.weights[own]
            # NumPy's and SciPy's pools of threads would take turns, and wait for each other.
            with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
                model.fit(_matrix(train, own, one_hot), train.y[own], sample_weight=weights)
            logits["val"].append(_logits(model, _matrix(val, held.clip(0), one_hot), classes))
            if test := prepared.test:
                logits["test"].append(_logits(model, _matrix(test, test.order, one_hot), classes))
        plain = replace(Verdict(verdict.aim), folds=verdict.folds, positive=verdict.positive, costs=verdict.costs)
        tuned, outcome = plain.fitted(_stacked(logits["val"]), val.truth(), val.layout, prepared.schema.mix)
        found["val"][name] = replace(outcome, shortfall=tuned.shortfall)
        if test := prepared.test:
            found["test"][name] = tuned.judge(_stacked(logits["test"]), test.truth())
    return found


def _matrix(part: Part, rows: np.ndarray, levels: list[int]) -> np.ndarray:
    table = table_of(part.rows)
    assert isinstance(table, TensorRows)
    return TensorRows(table.x, table.y, levels).inputs(rows)


def _logits(model: Any, x: np.ndarray, classes: int) -> np.ndarray:
    chances = np.zeros((len(x), classes))
    chances[:, model.classes_] = model.predict_proba(x)
    return np.log(chances + 1e-9)


def _stacked(logits: list[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.stack(logits))

"""What two of scikit-learn's models score on the same split."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from lightning_bsbs.columns.one_hot import OneHot
from lightning_bsbs.data.prepared import Prepared
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.target.calibrator import Calibrator
from lightning_bsbs.target.metrics import Outcome

LINEAR_CELLS, TREE_CELLS = 10_000_000, 1_000_000
"""The most rows times columns times classes but one for each baseline. More would take over a few seconds."""


def baselines(prepared: Prepared, calibrator: Calibrator) -> dict[str, dict[str, Outcome]]:
    """The baselines' outcomes, by split and name. Each is cross-fitted on our folds, with our calibration and aim."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

    found: dict[str, dict[str, Outcome]] = {"val": {}, "test": {}}
    train, val, classes = prepared.train, prepared.val, len(prepared.fitted.target.names)
    if not val or train.features is None or train.features.ndim != 2:
        return found
    cardinalities = train.encoder.cardinalities
    width = train.features.shape[1] + sum(min(count, 100) for count in cardinalities)
    models = {
        "logistic regression": (LogisticRegression(max_iter=100), cardinalities, len(train) * width / LINEAR_CELLS),
        "boosted trees": (
            HistGradientBoostingClassifier(l2_regularization=1, early_stopping=False, max_iter=60),
            [],
            train.features.size / TREE_CELLS,
        ),
    }
    for name, (model, one_hot, cost) in models.items():
        if cost * (classes - 1) > 1:
            continue
        logits: dict[str, list[np.ndarray]] = {"val": [], "test": []}
        for own, held in zip(prepared.training, val.layout, strict=True):
            weights = None if train.table.weights is None else train.table.weights[own]
            # NumPy's and SciPy's pools of threads would take turns, and wait for each other.
            with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
                model.fit(_matrix(train, own, one_hot), train.y[own], sample_weight=weights)
            logits["val"].append(_logits(model, _matrix(val, held.clip(0), one_hot), classes))
            if test := prepared.test:
                logits["test"].append(_logits(model, _matrix(test, test.order, one_hot), classes))
        plain = replace(calibrator.unfitted(), calibrate=True)
        tuned, outcome = plain.fit(_stacked(logits["val"]), val.truth(), val.layout, prepared.fitted.target.mix)
        found["val"][name] = replace(outcome, shortfall=tuned.shortfall)
        if test := prepared.test:
            found["test"][name] = tuned.judge(_stacked(logits["test"]), test.truth())
    return found


def _matrix(encoded: Rows, rows: np.ndarray, cardinalities: list[int]) -> np.ndarray:
    return OneHot(cardinalities)(encoded.matrix.take(rows, axis=0))


def _logits(model: Any, x: np.ndarray, classes: int) -> np.ndarray:
    chances = np.zeros((len(x), classes))
    chances[:, model.classes_] = model.predict_proba(x)
    return np.log(chances + 1e-9)


def _stacked(logits: list[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.stack(logits))

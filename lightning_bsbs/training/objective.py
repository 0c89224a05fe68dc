"""An epoch's loss, and the class mix that it fits the logits to."""

from dataclasses import replace

import numpy as np

from lightning_bsbs.losses import Criterion, Loss, LossContext
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.selection.rule import Rule


def under_rules(rules: list[Rule], pools: np.ndarray) -> np.ndarray:
    """The weight of each class in what each member trains on, from that in its pool. Both are `[members, classes]`."""
    counts = np.concatenate([rule.class_mix(own) for rule, own in zip(rules, np.split(pools, len(rules)), strict=True)])
    return counts * (pools.sum(1) / counts.sum(1))[:, None]


def objective(
    predictors: list[Predictor], pools: np.ndarray, counts: np.ndarray, loss: Loss, epoch: int, epochs: int | None
) -> tuple[Criterion, list[Predictor]]:
    """The criterion, and the predictors with calibrators that undo what it and the rules do to the class mix.

    Args:
        pools: The weight of each class among each member's rows, `[members, classes]`.
        counts: The target's `label_counts` of what each member trains on.
    """
    first = predictors[0]
    context = LossContext(counts.clip(1), epoch, epochs, first.calibrator.costs)
    criterion = first.target.criterion(loss, context, next(first.net.parameters()).device)
    if counts.shape[1] == 1:  # the classes of a user's own loader were not counted
        return criterion, predictors
    real = first.target.mix if first.fitted else pools[0].clip(0.5) / pools[0].clip(0.5).sum()
    trained = zip(predictors, np.split(counts * criterion.prior_shift, len(predictors)), strict=True)
    return criterion, [replace(one, calibrator=one.calibrator.corrected(real, own)) for one, own in trained]

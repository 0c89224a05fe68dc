"""Which remedies have a meaning for several labels, and random resampling by label rarity."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lightning_bsbs import resampling
from lightning_bsbs.ensembles import Ensemble
from lightning_bsbs.errors import UsageError
from lightning_bsbs.losses import CostSensitive, Loss
from lightning_bsbs.resampling.internals import kind
from lightning_bsbs.resampling.planning import by_index
from lightning_bsbs.resampling.specs import BaggedSMOTE, Step

NO_MEANING = "has no meaning with several labels for a row"


def refuse_remedies(resampler: Any, loss: Loss | None, ensemble: Ensemble | None) -> None:
    """Refuse by name what needs one class for each row."""
    if loss and (isinstance(loss, CostSensitive) or type(loss).margins is not Loss.margins):
        raise UsageError(f"The loss {type(loss).__name__} {NO_MEANING}. Use InverseFrequency, Focal or Asymmetric.")
    if loss and type(loss).rows is not Loss.rows and type(loss).labels is Loss.labels:
        raise UsageError(f"The loss {type(loss).__name__} {NO_MEANING}, unless it has `labels` beside its `rows`.")
    if ensemble and (ensemble.rounds > 1 or not all(map(_is_random, resampling.parse(ensemble.draws())))):
        raise UsageError(f"The ensemble {type(ensemble).__name__} {NO_MEANING}. Use Bagging or EasyEnsemble.")
    for step in resampling.parse(resampler):
        if not _is_random(step):
            raise UsageError(f"The resampler {step.name} {NO_MEANING}. Use ROS or RUS, which go by label rarity.")


def by_rarity(step: Step) -> Step:
    """A random resampler that takes the classes to their mean size, unless the user has said how far to go.

    A row's class is its rarest label. To make all of dozens of classes equal would leave a handful of rows, or
    multiply them.
    """
    if step.ratio or step.sampler.sampling_strategy != "auto":
        return step
    from sklearn.base import clone

    strategy = partial(_mean_sizes, max if kind(step.sampler) == "over-sampling" else min)
    return replace(step, sampler=clone(step.sampler).set_params(sampling_strategy=strategy))


def _mean_sizes(pick: Any, y: np.ndarray) -> dict[int, int]:
    sizes = Counter(y.tolist())
    return {label: pick(size, round(len(y) / len(sizes))) for label, size in sizes.items()}


def _is_random(step: Step) -> bool:
    return not isinstance(step.sampler, BaggedSMOTE) and by_index(step.sampler)

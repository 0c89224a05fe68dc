"""Predictions as users see them: a table with the labels as they spelled them."""

import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs import tables
from lightning_bsbs.data.codecs import Coding
from lightning_bsbs.data.samples import Arrays
from lightning_bsbs.data.schema import Part
from lightning_bsbs.decision import Mix, class_mix
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.metrics import Outcome
from lightning_bsbs.module import ImbalancedClassifier


def predict(
    model: ImbalancedClassifier | str | os.PathLike[str],
    data: Any,
    *,
    id: str | None = None,
    mix: Mix | None = None,
    transform: Any = None,
    **reading: Any,
) -> pd.DataFrame:
    """One row for each of the data's, in order: `prediction`, and `p_<label>` for each class.

    Args:
        model: A trained classifier, or its checkpoint.
        data: A DataFrame, whose index is kept, an array, a file or a folder of images.
        id: A column to carry through.
        mix: The class shares expected in use, where they differ from those in training: `{label: share}`, or just
            the share of the class of interest.
        transform: The image transform, where training had one as an object.
        reading: `separator`, `decimal`, `header`, `sheet`, `encoding` or `dayfirst`, for an ambiguous file.
    """
    if not isinstance(model, ImbalancedClassifier):
        model = ImbalancedClassifier.load_from_checkpoint(model)
    if model.schema is None:
        raise UsageError("predict needs a model that was trained through an ImbalancedDataModule.")
    coding = Coding(tables.Reading(**reading), transform=transform)
    source = (
        Arrays(data) if isinstance(data, list) or (hasattr(data, "shape") and not hasattr(data, "columns")) else data
    )
    part, doubts = model.schema.to_predict(source, coding, id)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    if mix is not None:
        labels = model.schema.labels
        part = replace(part, mix=class_mix(mix, model.verdict.prior, labels.names, labels.positive))
    frame = as_frame(model, part, model.assess(part, part.loader(part.scoring_batch(model.stacked), shard=False)))
    return frame.set_axis(data.index) if isinstance(data, pd.DataFrame) else frame


def as_frame(model: ImbalancedClassifier, part: Part, outcome: Outcome) -> pd.DataFrame:
    assert model.schema is not None and model.schema.labels is not None
    names, log_probs, predictions = model.schema.labels.names, outcome.log_probs, outcome.predictions
    frame = pd.DataFrame(np.exp(log_probs), columns=[f"p_{name}" for name in names])
    frame.insert(0, "prediction", pd.Series(names).take(predictions).array)
    samples = part.samples
    carried = samples.origin if samples.ids is None and samples.kind == "images" else samples.ids
    if carried is not None:
        require(carried.name not in frame, "--data.id", carried.name, "a name that the output does not have already")
        frame.insert(0, carried.name, carried.array)
    return frame

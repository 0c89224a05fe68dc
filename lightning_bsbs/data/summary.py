"""Summing up the prepared rows for the network that is built for them."""

import numpy as np
import torch
from torch import Tensor

from lightning_bsbs.data.prepared import Prepared
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.nets.base import DataSummary
from lightning_bsbs.nets.training_set import TrainingSet
from lightning_bsbs.selection.sampler import Draw
from lightning_bsbs.support.batches import inputs_and_label


def summary_of(prepared: Prepared) -> DataSummary:
    """The shapes, class counts and sample inputs that a network is built from."""
    train, target = prepared.train, prepared.fitted.target
    x, encoder = sample_inputs(train), train.encoder
    return DataSummary(
        list(x.shape[1:]),
        len(target.names),
        encoder.cardinalities if train.in_memory and not (encoder.one_hot or encoder.standalone) else None,
        x,
        torch.from_numpy(target.counts(train.truth().y)),
        str(x.dtype).removeprefix("torch."),
        normalised=encoder.reads == "images" and train.features is None,
        training_set=training_set(prepared, train),
        blocks=encoder.blocks if train.in_memory else (),
        encoder=encoder,
        thinned=prepared.fitted.record.subsample is not None,
        link=target.link,
    )


def training_set(prepared: Prepared, rows: Rows, origins: np.ndarray | None = None) -> TrainingSet | None:
    """The `rows`, with any synthetic ones, as a `TrainingSet`. None unless they are in memory, ready as input."""
    if not rows.in_memory or rows.encoder.one_hot:
        return None
    fitted, table = prepared.fitted, prepared.train.table
    ids = [fitted.encoder.sources[name][0] for name in fitted.id_columns]
    groups = table.groups if "group" in fitted.roles or not ids else None
    times = None if fitted.record.until is None else table.times
    x = rows.matrix.reshape(len(rows), -1)
    return TrainingSet(x, prepared.train.y, prepared.training, origins, prepared.weights, groups, times, ids)


def sample_inputs(rows: Rows) -> Tensor:
    """The inputs of some of the rows: enough for the statistics of a table, and a few of anything larger."""
    one = inputs_and_label(rows[Draw(rows.order[:1])])[0]
    most = 50_000 if rows.in_memory else 5000 if one.ndim < 4 else 16
    some = np.random.default_rng(0).permutation(rows.order)[: max(2, min(2**23 // one.numel(), most))]
    return inputs_and_label(rows[Draw(some)])[0]

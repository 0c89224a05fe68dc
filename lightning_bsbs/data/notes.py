"""What a fit says of its classes and rows."""

import numpy as np

from lightning_bsbs import tables
from lightning_bsbs.data import splits
from lightning_bsbs.data.parts import Part
from lightning_bsbs.data.schema import Schema
from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.inputs.samples import Samples

EVENED = (
    "The validation rows are far more even in their classes than the training rows, so they are weighted to the "
    "training rows' class mix. If another one is the real one, name it with --mix."
)


def class_notes(
    labels: tables.Labels,
    y: np.ndarray,
    samples: Samples,
    copies: np.ndarray,
    trains: np.ndarray,
    val: Part | None,
) -> list[str]:
    names = labels.names
    if not names:
        return []
    sizes = samples.sizes

    def counted(rows: np.ndarray) -> str:
        counts = zip(names, np.bincount(y[rows], sizes[rows], len(names)), strict=True)
        return listed((f"{name} ({count:,.0f})" for name, count in counts if count), 30)

    notes = [f"{len(names)} classes: {counted(y >= 0)}. The class of interest is {names[labels.positive]}."]
    if copies.any():
        notes.append(f"{sizes[copies].sum():,.0f} rows are copies of other rows, and count once: {counted(copies)}.")
    if val is None:
        return notes
    trained, held = np.unique(y[trains]), np.unique(val.truth().y)
    if len(trained) < 2:
        raise UsageError("The training rows hold only one class after the split. Change the split, or add data.")
    for label in np.setdiff1d(trained, held):
        notes.append(f"Class {names[label]!r} has no validation rows: it is trained on, but not scored or tuned for.")
    for label in np.setdiff1d(held, trained):
        notes.append(f"Class {names[label]!r} occurs only in validation: it cannot be learnt, and counts as missed.")
    return notes


def saving_notes(schema: Schema, whole: Part) -> list[str]:
    if not schema.rows:
        return []
    thinned = np.unique(whole.y[(schema.stands_for != 1) & (whole.y >= 0)])
    used = np.flatnonzero(schema.split != splits.UNUSED)
    rows = whole.samples.count(used)
    return [
        f"Of {rows:,} rows, {rows - len(used):,} sit out. The other rows of class "
        f"{listed(schema.labels.names[label] for label in thinned)} are weighted to stand for them."
    ]

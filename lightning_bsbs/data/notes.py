"""What a fit says of its classes and rows."""

import numpy as np

from lightning_bsbs.data.rows import Rows
from lightning_bsbs.data.splitting import Split
from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.target.target import Target

EVENED = (
    "The validation rows are far more even in their classes than the training rows, so they are weighted to the "
    "training rows' class mix. If another one is the real one, name it with --mix."
)


def class_notes(target: Target, split: Split, val: Rows | None) -> list[str]:
    """The counts of the classes and of copies, and the classes that training or validation lacks."""
    names, y, copies = target.names, split.y, split.copies
    if not names:
        return []
    sizes = split.table.sizes

    def counted(rows: np.ndarray) -> str:
        counts = zip(names, target.counts(y[rows], sizes[rows]), strict=True)
        return listed((f"{name} ({count:,.0f})" for name, count in counts if count), 30)

    notes = [f"{len(names)} classes: {counted(y >= 0)}. The class of interest is {names[target.positive]}."]
    if copies.any():
        notes.append(f"{sizes[copies].sum():,.0f} rows are copies of other rows, and count once: {counted(copies)}.")
    if val is None:
        return notes
    trained, held = np.unique(y[split.trains]), np.unique(val.truth().y)
    if len(trained) < 2:
        raise UsageError("The training rows hold only one class after the split. Change the split, or add data.")
    for label in np.setdiff1d(trained, held):
        notes.append(f"Class {names[label]!r} has no validation rows: it is trained on, but not scored or tuned for.")
    for label in np.setdiff1d(held, trained):
        notes.append(f"Class {names[label]!r} occurs only in validation: it cannot be learnt, and counts as missed.")
    return notes

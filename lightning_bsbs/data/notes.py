"""What a fit says of its classes and rows."""

import numpy as np

from lightning_bsbs.data.rows import Rows
from lightning_bsbs.data.splitting import Split
from lightning_bsbs.errors import UsageError
from lightning_bsbs.target.target import Target

EVENED = (
    "The validation rows are far more even in their classes than the training rows, so they are weighted to the "
    "training rows' class mix. If another one is the real one, name it with --mix."
)


def class_notes(target: Target, split: Split, val: Rows | None) -> list[str]:
    """The counts of the classes and of copies, and the classes that training or validation lacks."""
    if not target.names:
        return []
    labels, sizes, copies, labelled = split.labels, split.table.sizes, split.copies, split.y >= 0
    notes = target.described(labels[labelled], sizes[labelled])
    if copies.any():
        counted = target.counted(labels[copies], sizes[copies])
        notes.append(f"{sizes[copies].sum():,.0f} rows are copies of other rows, and count once: {counted}.")
    if val is None:
        return notes
    if len(np.unique(split.y[split.trains])) < 2:
        raise UsageError("The training rows hold only one class after the split. Change the split, or add data.")
    return notes + target.scarce(labels[split.trains], val.labels[val.order])

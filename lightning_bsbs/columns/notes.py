"""What the user is told of how columns and cells were read."""

import numpy as np

from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.encoder import Bound, Encoder
from lightning_bsbs.read.reading import Reading

MOST_ODD_CELLS, FEWEST_ROWS = 10, 20


def column_notes(encoder: Encoder, context: FitContext) -> list[str]:
    """How each column of the training rows is read, or why it is left out."""
    if encoder.standalone:
        return encoder.standalone.describe(context)
    ways: dict[str, list[str]] = {}
    for column in encoder.columns:
        ways.setdefault(column.name, []).append(column.note)
    alike: dict[str, list[str]] = {}
    for name, notes in ways.items():
        alike.setdefault(" and ".join(notes), []).append(name)
    lines = "".join(f"\n  {how}: {', '.join(names)}" for how, names in alike.items())
    return [f"Columns{', in a sample of the rows' * bool(context.table.whole)}:{lines}"]


def odd_cell_notes(encoder: Encoder, bound: Bound, features: np.ndarray | None, reading: Reading) -> list[str]:
    """Notes on the cells that were not taken as they stand, such as stray words and wild values."""
    firsts = [np.zeros(0)] if features is None or encoder.standalone else [features[:, at[0]] for at in encoder.places]
    notes = [
        note
        for (column, cells), first in zip(bound, firsts, strict=True)
        for note in column.odd_cells(cells, first, reading)
    ]
    more = len(notes) - MOST_ODD_CELLS
    return notes[:MOST_ODD_CELLS] + [f"{more:,} more such notes are not shown."] * (more > 0)


def empty_column_notes(encoder: Encoder, bound: Bound, features: np.ndarray | None) -> list[str]:
    """A note for each column of new rows that tells the model nothing."""
    if features is None or encoder.standalone or len(features) < FEWEST_ROWS:
        return []
    step, empty = 1 + len(features) // 1000, []
    for (column, cells), places in zip(bound, encoder.places, strict=True):
        unknown = len(places) == 1 and column.cardinalities[0] and not features[::step, places[0]].any()
        if column.inputs == [column.name] and (unknown or cells.iloc[::step].isna().all()):
            empty.append(column.name)
    return [f"Column {name!r} is empty, or has only values that are new to the model." for name in dict.fromkeys(empty)]

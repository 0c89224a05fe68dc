"""Telling a user who has brought a log of events which options would make use of its history."""

import shlex

import numpy as np
import pandas as pd

from lightning_bsbs.data.id_columns import is_named_like_id
from lightning_bsbs.data.time_column import time_candidates
from lightning_bsbs.errors import listed
from lightning_bsbs.read.copies import undeclared_columns
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.table import Table
from lightning_bsbs.read.text import is_prose
from lightning_bsbs.read.values import has_string_dtype, holds_dates, sample, share_of_numbers

MOST_ROWS, MOST_NAMED = 200_000, 3
FEWEST_VALUES = {True: 20, False: 100}
"""For a column that is named like an ID, and for any other."""


def entity_hint(table: Table, options: DataOptions) -> list[str]:
    """A note with the options to try, if the table has a time and columns that look like unnamed entities."""
    if options.entity or options.timeless or table.array is not None:
        return []
    frame = table.without_images.head(MOST_ROWS)
    usable = undeclared_columns(frame, options, categorical=True)
    time = table.time_column or next((name for name, _ in time_candidates(frame[usable], options.reading)), None)
    entities = [name for name in usable if time and name != time and _is_entity(frame[name])][:MOST_NAMED]
    if not entities:
        return []
    named = entities[0] if len(entities) == 1 else f"[{', '.join(entities)}]"
    return [
        f"The rows look like events of {listed(entities)}, whose past often tells the most. To learn from it, try\n"
        f"  --data.time {shlex.quote(str(time))} --data.entity {shlex.quote(named)}\n"
        "and add --data.delay, such as 7d, for the time that it takes until a row's label is known."
    ]


def _is_entity(cells: pd.Series) -> bool:
    """Whether it has many names or whole numbers that repeat, and that are no measurement."""
    some, named = sample(cells).dropna(), is_named_like_id(str(cells.name))
    numbers = cells.dtype.kind in "iuf"
    if (numbers and (some % 1 != 0).any()) or not (numbers or has_string_dtype(cells)):
        return False
    counts = cells.value_counts()
    if not FEWEST_VALUES[named] <= len(counts) <= len(cells) / 2:
        return False
    if numbers and not named:  # a measurement's neighbouring values are about as common as each other
        dense = len(counts) > 0.3 * np.ptp(counts.index)
        return dense and not (np.ptp(counts) and np.log(counts.sort_index()).autocorr() > 0.5)
    return numbers or not (holds_dates(some) or is_prose(cells) or (not named and share_of_numbers(some) > 0.5))

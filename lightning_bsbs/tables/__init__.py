"""Users' tables in, as a matrix and class indices, and predictions out."""

from lightning_bsbs.tables.encoding import Encoder
from lightning_bsbs.tables.frames import as_frame, is_frame
from lightning_bsbs.tables.groups import as_groups, as_ids
from lightning_bsbs.tables.labels import Labels
from lightning_bsbs.tables.layout import find_column
from lightning_bsbs.tables.leaks import giveaways
from lightning_bsbs.tables.options import Reading
from lightning_bsbs.tables.outliers import wild_values
from lightning_bsbs.tables.output import write_table, writer_for
from lightning_bsbs.tables.sources import files_of, is_table, read_table
from lightning_bsbs.tables.text import texts_of
from lightning_bsbs.tables.totals import without_totals
from lightning_bsbs.tables.values import as_numbers, as_times

__all__ = [
    "Encoder",
    "Labels",
    "Reading",
    "as_frame",
    "as_groups",
    "as_ids",
    "as_numbers",
    "as_times",
    "files_of",
    "find_column",
    "giveaways",
    "is_frame",
    "is_table",
    "read_table",
    "texts_of",
    "wild_values",
    "without_totals",
    "write_table",
    "writer_for",
]

"""Users' tables in, as a matrix and class indices, and predictions out."""

from lightning_bsbs.tables.drift import change_in
from lightning_bsbs.tables.encoding import Encoder
from lightning_bsbs.tables.frames import as_frame, is_frame, joined
from lightning_bsbs.tables.groups import GroupReader, as_groups, as_ids
from lightning_bsbs.tables.labels import Labels
from lightning_bsbs.tables.layout import find_column
from lightning_bsbs.tables.leaks import suspects
from lightning_bsbs.tables.options import Reading
from lightning_bsbs.tables.outliers import wild_values
from lightning_bsbs.tables.output import check_writable, write_blocks, write_table
from lightning_bsbs.tables.sources import files_of, held_whole, is_table, read_blocks
from lightning_bsbs.tables.spelling import case_counts, spellings
from lightning_bsbs.tables.text import texts_of, without_each_word
from lightning_bsbs.tables.totals import without_totals
from lightning_bsbs.tables.values import as_numbers, as_times, parse_numbers

__all__ = [
    "Encoder",
    "GroupReader",
    "Labels",
    "Reading",
    "as_frame",
    "as_groups",
    "as_ids",
    "as_numbers",
    "as_times",
    "case_counts",
    "change_in",
    "check_writable",
    "files_of",
    "find_column",
    "held_whole",
    "is_frame",
    "is_table",
    "joined",
    "parse_numbers",
    "read_blocks",
    "spellings",
    "suspects",
    "texts_of",
    "wild_values",
    "without_each_word",
    "without_totals",
    "write_blocks",
    "write_table",
]

"""The kinds of column, one in each file."""

from lightning_bsbs.columns.base import Column
from lightning_bsbs.columns.kinds.array import Array
from lightning_bsbs.columns.kinds.category import Category
from lightning_bsbs.columns.kinds.dataset import Dataset
from lightning_bsbs.columns.kinds.date import Date
from lightning_bsbs.columns.kinds.duration import Duration
from lightning_bsbs.columns.kinds.history import History
from lightning_bsbs.columns.kinds.inspection import Inspection
from lightning_bsbs.columns.kinds.interval import Interval
from lightning_bsbs.columns.kinds.lists import Lists
from lightning_bsbs.columns.kinds.number import Number
from lightning_bsbs.columns.kinds.photo import Photo
from lightning_bsbs.columns.kinds.pixels import Pixels
from lightning_bsbs.columns.kinds.sentences import Sentences
from lightning_bsbs.columns.kinds.sparse import Sparse
from lightning_bsbs.columns.kinds.text import Text
from lightning_bsbs.columns.left_out import LeftOut

KINDS: list[type[Column]] = [
    Lists,
    LeftOut,
    Date,
    Duration,
    Number,
    Text,
    Category,
    Interval,
    Sentences,
    Photo,
    Inspection,
    History,
    Pixels,
    Array,
    Sparse,
    Dataset,
]
"""A table's column belongs to the first kind that claims it. `Category` claims any that is left."""

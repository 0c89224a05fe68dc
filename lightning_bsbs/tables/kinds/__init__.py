"""The kinds of column. Each is a small class that knows its own columns, and turns one into features."""

from lightning_bsbs.tables.kinds.base import Feature, left_out
from lightning_bsbs.tables.kinds.category import Category
from lightning_bsbs.tables.kinds.date import Date
from lightning_bsbs.tables.kinds.duration import Duration
from lightning_bsbs.tables.kinds.interval import Interval
from lightning_bsbs.tables.kinds.number import Number
from lightning_bsbs.tables.kinds.quantity import Quantity
from lightning_bsbs.tables.kinds.text import Text

__all__ = ["KINDS", "Category", "Date", "Duration", "Feature", "Interval", "Number", "Quantity", "Text", "left_out"]

KINDS: list[type[Feature]] = [Feature, Date, Duration, Number, Text, Category]
"""A column belongs to the first that claims it. The last claims any."""

"""The encoder on bare frames, for the tests of the kinds of column."""

from dataclasses import dataclass

import pandas as pd

from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.encoder import Encoder
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.columns.notes import odd_cell_notes
from lightning_bsbs.nets.table import TableNet
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.reading import AUTOMATIC
from lightning_bsbs.read.table import Table


def as_table(frame):
    return Table(frame, pd.Series(frame.index, name="line"))


@dataclass
class FrameEncoder:
    encoder: Encoder

    @classmethod
    def fit(cls, frame, finds_text=True, **options):
        needs = Needs(TableNet(), ("none",)) if finds_text else Needs()
        return cls(Encoder.fit(FitContext(as_table(frame), DataOptions(**options, cache=False), needs)))

    @classmethod
    def from_state(cls, state):
        return cls(Encoder.from_state(state))

    def __getattr__(self, name):
        return getattr(self.encoder, name)

    def transform(self, frame):
        options = DataOptions()
        return self.encoder.encode(self.encoder.bind(as_table(frame), options.reading), options)

    def odd_cells(self, frame, features):
        return odd_cell_notes(self.encoder, self.encoder.bind(as_table(frame), AUTOMATIC), features, AUTOMATIC)

    def describe(self):
        return [(column.name, column.note) for column in self.encoder.columns]

    @property
    def sources(self):
        """The name of each feature's column."""
        return [name for _, name in sorted((at, name) for name, own in self.encoder.sources.items() for at in own)]


def encoded(column, cells, options):
    """The features of a column that gives them all at once."""
    (features,) = column.encode(cells, options)
    return features

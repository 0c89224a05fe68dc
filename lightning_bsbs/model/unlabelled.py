"""Which of the rows without a label to read next."""

from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs.data.new_rows import row_chunks
from lightning_bsbs.errors import UsageError
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.read.options import DataOptions

QUICK_ROWS, QUICK_TOKENS = 1_000_000, 2_000_000
"""The most rows of a table, and tokens of its unlabelled ones, that a fit ranks unasked. They take minutes."""


def unlabelled_rows(predictor: Predictor, source: Any, options: DataOptions) -> pd.DataFrame:
    """The source's rows without a label: where each is, its probabilities and its cells. The likeliest come first."""
    predictor.place(options)
    frames, target = [], predictor.target
    fitted = predictor.for_new_rows().known_data
    for part in row_chunks(source, fitted, options, labelled=False, label="Ranking", only_unlabelled=True):
        frame = part.whereabouts(part.order).join(target.spelled(predictor.assess(part)).drop(columns="prediction"))
        carried = {} if part.table.carried is None else dict(part.table.carried.items())
        cells = {name: own.array for name, own in ((part.cells or {}) | carried).items() if isinstance(own, pd.Series)}
        frames.append(frame.assign(**{name: own for name, own in cells.items() if name not in frame}))
    if not frames:
        raise UsageError("Every row has a label, so --unlabelled leaves none.")
    found = pd.concat(frames, ignore_index=True)
    return found.iloc[np.argsort(-found[f"p_{target.names[target.positive]}"].to_numpy(), kind="stable")]


def is_quick(predictor: Predictor, unlabelled: int, rows: int) -> bool:
    """Whether ranking so many of a table's `rows` takes no more than minutes."""
    tokens = sum(column.usual_tokens for column in predictor.known_data.encoder.embeddings)
    return rows <= QUICK_ROWS and unlabelled * tokens <= QUICK_TOKENS

"""Scores for each subgroup."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs import tables
from lightning_bsbs.inputs.samples import Samples
from lightning_bsbs.model.metrics import Outcome, flagged, score
from lightning_bsbs.report.summary import intervals

MOST_VALUES = 20


def slice_scores(outcome: Outcome, samples: Samples, names: Sequence[Any], reading: tables.Reading) -> pd.DataFrame:
    """A row for each subgroup of each column that the `samples` carry. They are the outcome's rows.

    A score that needs rows of the class of interest is NaN in a subgroup without any.
    """
    assert samples.carried is not None
    own = {f"{rate}/{names[outcome.positive]}": rate for rate in ("precision", "recall")}
    shown, found = own | {"average_precision": "average_precision"}, []
    for name, column in samples.carried.items():
        for value, rows in _subgroups(column, samples.sizes, reading):
            part = outcome.take(rows)
            scores, spans = score(part, names), intervals(part, names)
            for metric, counted in zip(own, (part.predictions, part.y), strict=True):
                if part.positive not in counted:
                    scores[metric], spans[metric] = np.nan, (np.nan, np.nan)
            share = part.truth.mix(len(names))[part.positive]
            found.append(
                {"column": name, "value": value, "rows": samples.count(rows), "share": share, "flagged": flagged(part)}
            )
            for metric, short in shown.items():
                figures = scores.get(metric, np.nan), *spans.get(metric, (np.nan, np.nan))
                found[-1] |= dict(zip((short, f"{short}_low", f"{short}_high"), figures, strict=True))
    return pd.DataFrame(found)


def _subgroups(column: pd.Series, sizes: np.ndarray, reading: tables.Reading) -> Iterator[tuple[str, np.ndarray]]:
    """Its values, merged as a category's are. Many numbers go by quartile, and of other values the rarest as one."""
    codes, keys = tables.spellings(column, tables.case_counts(column))
    typed = column.astype(str).groupby(codes).first().str.strip()
    values = pd.Series(typed[codes].to_numpy()).where(np.array(keys)[codes] != "", "(empty)")
    if len(typed) > MOST_VALUES:
        numbers = tables.parse_numbers(column, reading.decimal)
        if numbers.share > 0.9:
            known = pd.Series(numbers.values).dropna()
            cuts = np.quantile(known, [0.25, 0.5, 0.75], weights=sizes[known.index], method="inverted_cdf")
            for _, own in known.groupby(np.searchsorted(cuts, known)):
                yield f"{own.min():g} to {own.max():g}", own.index.to_numpy()
            values = values.where(np.isnan(numbers.values), None).mask(np.isnan(numbers.values), "(empty)")
        else:
            values = values.where(values.isin(_commonest(values, sizes)[: MOST_VALUES - 1]), "(others)")
    for value in _commonest(values, sizes):
        yield value, np.flatnonzero(values == value)


def _commonest(values: pd.Series, sizes: np.ndarray) -> pd.Index:
    return pd.Series(sizes).groupby(values).sum().sort_values(ascending=False, kind="stable").index

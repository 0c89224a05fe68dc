"""Scores for some of the rows: for each value of a column, for each period, and for known and new groups."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from lightning_bsbs.data.rows import Rows
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.spelling import case_counts, spellings
from lightning_bsbs.read.values import parse_numbers, unix_unit
from lightning_bsbs.target.metrics import Outcome

MOST_VALUES, MOST_PERIODS = 20, 5
Subgroup = tuple[str, str, np.ndarray]
"""A column, one of its values, and the places of those rows among the scored ones."""


def slices(scored: Rows, reading: Reading) -> list[Subgroup]:
    """The subgroups of the scored rows for each column that they carry."""
    if (carried := scored.table.carried) is None:
        return []
    sizes = scored.table.sizes[scored.order]
    return [
        (str(name), value, rows)
        for name, column in carried.take(scored.order).items()
        for value, rows in _subgroups(column, sizes, reading)
    ]


def periods(scored: Rows) -> list[Subgroup]:
    """The folds of the scored rows if there are several, and else up to five periods with about as many rows each."""
    if scored.table.times is None:
        return []
    times, period = scored.table.times[scored.order], np.nonzero(scored.layout >= 0)[0]
    if not np.ptp(period):
        moment, shares = np.unique(times, return_inverse=True)[1], np.arange(1, MOST_PERIODS) / MOST_PERIODS
        cuts = np.quantile(moment, shares, weights=scored.table.sizes[scored.order], method="inverted_cdf")
        period = np.searchsorted(cuts.clip(max=moment.max() - 1), moment)
    places = [np.flatnonzero(period == own) for own in np.unique(period)]
    ends = _spelled(np.array([(times[rows].min(), times[rows].max()) for rows in places]))
    named = [("period", " to ".join(dict.fromkeys(pair)), rows) for pair, rows in zip(ends, places, strict=True)]
    return named if len(named) > 1 else []


def known_and_new(outcome: Outcome, column: str | None) -> list[Subgroup]:
    """The rows of groups that were trained on and those of others, if there are both."""
    new = outcome.truth.new
    if column is None or new is None or new.all() or not new.any():
        return []
    return [(column, f"known {column}", np.flatnonzero(~new)), (column, f"new {column}", np.flatnonzero(new))]


def subgroup_scores(
    subgroups: Iterable[Subgroup], outcome: Outcome, scored: Rows, figures: Callable[[Outcome], dict[str, float]]
) -> pd.DataFrame:
    """A row for each subgroup, with the `figures` of its part of the outcome on the `scored` rows."""
    return pd.DataFrame(
        {
            "column": column,
            "value": value,
            "rows": scored.table.count(scored.order[rows]),
            **figures(outcome.take(rows)),
        }
        for column, value, rows in subgroups
    )


def _spelled(ends: np.ndarray) -> list[list[str]]:
    """The first and last time of each period. Dates have no finer unit than it takes to tell the periods apart."""
    if ends.dtype.kind != "M" and (seconds := unix_unit(ends.ravel())):
        ends = (ends * seconds).astype("datetime64[s]")
    if ends.dtype.kind != "M":
        return [[f"{end:.12g}" for end in pair] for pair in ends]
    for unit in ("D", "m", "s"):
        texts = np.datetime_as_string(ends, unit)
        if len(set(texts[:, 0])) == len(ends):
            break
    return np.strings.replace(texts, "T", " ").tolist()


def _subgroups(column: pd.Series, sizes: np.ndarray, reading: Reading) -> Iterator[tuple[str, np.ndarray]]:
    """Each value of a column with its rows. Many numbers go by quartile, and of other values the rarest as one."""
    codes, keys = spellings(column, case_counts(column))
    typed = column.astype(str).groupby(codes).first().str.strip()
    values = pd.Series(typed[codes].to_numpy()).where(np.array(keys)[codes] != "", "(empty)")
    if len(typed) > MOST_VALUES:
        numbers = parse_numbers(column, reading.decimal)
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

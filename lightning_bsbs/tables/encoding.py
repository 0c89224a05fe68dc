"""From a table's columns to the float32 matrix that a network reads."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from lightning_bsbs.errors import UsageError, all_or_refuse, listed, suggest
from lightning_bsbs.tables.kinds import KINDS, Category, Date, Feature, Interval, Text, left_out
from lightning_bsbs.tables.layout import among, find_column
from lightning_bsbs.tables.options import AUTOMATIC, Reading
from lightning_bsbs.tables.values import is_text, sample

MOST_NOTES = 10
THREADS_FROM = 50_000
"""NumPy and Arrow release the lock, so a table of more rows gains from a second thread."""


@dataclass
class Encoder:
    """Turns a table into standardised numbers followed by category codes. It reads no labels."""

    features: list[Feature]
    time: str | None = None
    """The column that dates the rows. New rows may come without it."""

    @classmethod
    def fit(
        cls,
        features: pd.DataFrame,
        reading: Reading = AUTOMATIC,
        *,
        drop: Sequence[str] = (),
        categorical: Sequence[str] = (),
        text: Sequence[str] = (),
        finds_text: bool = True,
        stands_for: np.ndarray | None = None,
        time: str | None = None,
        ids: Sequence[str] = (),
    ) -> Self:
        """Decide how to read each column, and learn its scale or its categories. Rows of a sample stand for more.

        Args:
            time: The column that dates the rows.
            ids: Columns of repeating IDs. They are categories, of which none is pooled with the unseen ones.
        """
        dropped = {find_column(features, name, "--data.drop") for name in drop}
        forced = {find_column(features, name, "--data.categorical") for name in categorical}
        texts = {find_column(features, name, "--data.text") for name in text}
        for name in texts & forced:
            raise UsageError(f"Column {name!r} is named in both --data.text and --data.categorical. Keep one.")
        kinds = [kind for kind in KINDS if finds_text or kind is not Text]

        def fit(column: pd.Series) -> Feature:
            return claimed(column) if stands_for is None else claimed(column).in_sample(column, stands_for, reading)

        def claimed(column: pd.Series) -> Feature:
            if column.name in dropped:
                return left_out(column, "named in --data.drop")
            if column.name in texts:
                return Text.of(column)
            if column.name in ids:
                return Category.of(column, pools=False)
            declared = isinstance(column.dtype, pd.CategoricalDtype) and is_numeric_dtype(column.cat.categories)
            if declared or column.name in forced:
                return Category.of(column)
            return next(feature for kind in kinds if (feature := kind.claim(column, reading)))

        fitted = all_or_refuse(fit, (column for _, column in features.items()), len(features) > THREADS_FROM)
        if time is not None and time not in dropped | forced | texts:
            return cls(_in_time(fitted, features, time, reading), time)
        events = [one for one in fitted if isinstance(one, Date) and one.trend == "bounded"]
        return cls(_in_time(fitted, features, events[0].name, reading) if len(events) > 1 else fitted, time)

    def require_columns(self) -> None:
        if not self.columns:
            reasons = "".join(f" {name!r} is {note}." for name, note in self.describe()[:10])
            raise UsageError(f"No column is left to learn from.{reasons}")

    def transform(self, frame: pd.DataFrame, reading: Reading = AUTOMATIC) -> np.ndarray:
        """One finite float32 row for each of the frame's, whose columns may come in any order."""
        x = np.empty((len(frame), len(self.levels)), np.float32)
        numbers, codes = count(), count(self.levels.count(0))

        def write(feature: Feature, column: pd.Series, places: list[int]) -> None:
            for place, values in zip(places, feature.encode(column, reading), strict=True):
                x[:, place] = values

        jobs = [
            (feature, column, [next(codes if level else numbers) for level in feature.levels])
            for feature, column in self.find_columns(frame, reading=reading)
        ]
        all_or_refuse(lambda job: write(*job), jobs, len(frame) > THREADS_FROM)
        return x

    def odd_cells(self, frame: pd.DataFrame, x: np.ndarray, reading: Reading = AUTOMATIC) -> list[str]:
        """Notes on the cells that `transform`, which gave `x`, did not take as they stand: stray words, wild values."""
        first = {name: place for place, name in reversed(list(enumerate(self.sources)))}
        used = [feature for feature in self.features if feature.kind and not isinstance(feature, Category)]
        odd = [one for one in used if not (one.name in first and one.looks_plain(x[:, first[one.name]]))]
        notes = [
            note for one, column in self.find_columns(frame, odd, reading) for note in one.odd_cells(column, reading)
        ]
        more = len(notes) - MOST_NOTES
        return notes[:MOST_NOTES] + [f"{more:,} more such notes are not shown."] * (more > 0)

    def date_orders(self, frame: pd.DataFrame, reading: Reading) -> dict[str, bool]:
        """Whether the day is read first, for each column in which that is not settled beforehand."""
        dates: list[Any] = [one for one in self.features if isinstance(one, Date) and one.dayfirst is not None]
        if not dates or reading.dayfirst is not None:
            return {}
        columns: list[Any] = self.find_columns(frame, dates)
        orders = {date.name: date.parse(column, reading).dayfirst for date, column in columns}
        return {name: order for name, order in orders.items() if order is not None}

    @property
    def levels(self) -> list[int]:
        """For each output column, 0 for a number, else its count of codes."""
        return [level for level, _ in self._outputs()]

    @property
    def sources(self) -> list[str]:
        """The input column of each output column."""
        return [name for _, name in self._outputs()]

    @property
    def columns(self) -> list[str]:
        """The input columns that `transform` needs."""
        return list(dict.fromkeys(name for feature in self.features for name in feature.inputs))

    @property
    def text_columns(self) -> list[str]:
        """The input columns that later files should keep as text."""
        return list(dict.fromkeys(name for feature in self.features if feature.verbatim for name in feature.inputs))

    def describe(self) -> list[tuple[str, str]]:
        """Every input column, with how it was read or why it was left out."""
        return [(feature.name, feature.note) for feature in self.features]

    def state_dict(self) -> dict[str, Any]:
        return {"features": [{"kind": feature.kind, **asdict(feature)} for feature in self.features], "time": self.time}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        kinds = {kind.kind: kind for kind in KINDS} | {Interval.kind: Interval}
        return cls([kinds[stored["kind"]].from_state(stored) for stored in state["features"]], state.get("time"))

    def _outputs(self) -> list[tuple[int, str]]:
        outputs = [(level, feature.name) for feature in self.features for level in feature.levels]
        return sorted(outputs, key=lambda output: output[0] > 0)

    def find_columns(
        self, frame: pd.DataFrame, only: list[Feature] | None = None, reading: Reading = AUTOMATIC
    ) -> list[tuple[Feature, pd.Series]]:
        """Each used feature with its column. A name in another spelling counts, unless it is another feature's."""
        found = {str(name): name for name in frame.columns.tolist()}
        spare = sorted(found.keys() - {feature.name for feature in self.features})
        for name in set(self.columns) - found.keys():
            if len(alike := among(spare, [name])) == 1:
                found[name] = found[alike.pop()]
        if missing := [name for name in self.columns if name not in found and name != self.time]:
            near = get_close_matches(missing[0], spare, n=1)
            raise UsageError(
                f"The model was trained with {listed(map(repr, missing))}, which the table lacks. Add each missing "
                f"column, empty if need be. {suggest(missing[0], near) if near else ''}".strip()
            )
        used = [one for one in (self.features if only is None else only) if one.kind]
        columns = {
            name: frame[found[name]] if name in found else pd.Series(None, frame.index, object, name)
            for one in used
            for name in one.inputs
        }
        if contradicted := _contradicted(used, columns):
            used = [one.turned(contradicted) for one in used]
        return [(one, one.column_in(columns, reading)) for one in used]


def _contradicted(features: list[Feature], columns: dict[str, pd.Series]) -> set[str]:
    """The conventions of training that some columns plainly break and none keeps. Cells in doubt then follow those."""
    alike: dict[str, list[Feature]] = {}
    for feature in features:
        for one in (feature.start, feature.end) if isinstance(feature, Interval) else (feature,):
            if one.convention:
                alike.setdefault(one.convention, []).append(one)
    found = set()
    for convention, own in alike.items():
        if len(own) > 1 and any(_may_be_in_doubt(columns[one.name]) for one in own):
            shown = {one.convention_in(sample(columns[one.name])) for one in own} - {None}
            found |= {convention} if shown and convention not in shown else set()
    return found


def _may_be_in_doubt(column: pd.Series) -> bool:
    return is_text(column) and any(
        re.search(r"\d[.,]\d{3}|^\d\d?[-/.]\d\d?[-/.]", str(cell)) for cell in sample(column)
    )


def _relative_to(
    clock: Date, features: list[Feature], dates: list[Feature], frame: pd.DataFrame, reading: Reading
) -> list[Feature]:
    """The features, where each of the `dates` gives its cycles and the days from the `clock`, but not its place.

    Later rows lie beyond every place that training has seen.
    """
    found = []
    for feature in features:
        if feature in dates:
            date, parsed = Date(feature.name, "date").reading(column := frame[feature.name], reading)
            found += [date.fitted(column, parsed, "none"), Interval.between(clock, date, frame, reading)]
        else:
            found.append(feature)
    return found


def _in_time(features: list[Feature], frame: pd.DataFrame, time: str, reading: Reading) -> list[Feature]:
    """The features for rows that the column `time` dates. It gives its cycles only, and other dates their distance."""
    column, clock = frame[time], Date.of_time(frame[time], reading)
    own = clock[0].fitted(column, clock[1], "none") if clock else left_out(column, "the time")
    features = [own if one.name == time else one for one in features]
    dates = [one for one in features if isinstance(one, Date) and one is not own]
    return _relative_to(clock[0], features, [*dates], frame, reading) if clock else features

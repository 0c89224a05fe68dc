"""From a table's columns to the float32 matrix that a network reads."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from lightning_bsbs.errors import UsageError, listed, suggest
from lightning_bsbs.tables.layout import among, find_column
from lightning_bsbs.tables.options import AUTOMATIC, Reading
from lightning_bsbs.tables.outliers import drawn_in, far_outside, usual_range
from lightning_bsbs.tables.values import (
    BOOLEANS,
    NULLS,
    as_numbers,
    cite,
    holds_dates,
    holds_lists,
    integers_if_all,
    parse_dates,
    parse_numbers,
    positions_of,
    sample,
    share_of_numbers,
    spellings,
)

CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}
ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|key|index|row|no|nr|number)$|^id[^a-z])|[a-z](ID|Id|Number)$|^Unnamed: \d+$")
FEW_LEVELS = 50
RARE_BELOW = 3
MEDIAN_ROWS = 200_000
FARTHEST = 1e6
OVERRULE = " Or name the column in --data.categorical or --data.drop."


@dataclass
class Feature:
    """How one input column is read. Its `kind` is number, date, category, or None for a column left out."""

    name: str
    kind: str | None
    note: str
    scales: list[list[float]] = field(default_factory=list)  # median, mean and deviation of each number made
    flagged: bool = False
    cycles: list[str] = field(default_factory=list)
    dayfirst: bool | None = None
    categories: list[str] = field(default_factory=list)
    usual: list[float] | None = None  # the range of the training values, without wild ones

    @property
    def levels(self) -> list[int]:
        if self.kind == "category":
            return [len(self.categories) + 1]
        return [0] * len(self.scales) + [2] * self.flagged

    def encode(self, column: pd.Series, reading: Reading) -> Iterator[np.ndarray]:
        """The output columns, in the order of `levels`."""
        if self.kind == "category":
            codes, keys = spellings(column)
            known = positions_of(self.categories)
            # pandas reads NA and None as gaps, so a file and its DataFrame may differ in just these.
            gaps = ["", *sorted(NULLS), "none"]
            known = dict.fromkeys(gaps, next((known[key] for key in gaps if key in known), -1)) | known
            yield np.array([known.get(key, -1) + 1 for key in keys], np.float32)[codes]
            return
        if self.kind == "date":
            values = _days(parse_dates(column, reading.dayfirst, usual=self.dayfirst).checked(column))
        else:
            values = as_numbers(column, reading)
        present = np.isfinite(values)
        if self.usual:
            values = drawn_in(values, *self.usual)
        for part, (median, mean, deviation) in zip(_parts(values, self.cycles), self.scales, strict=True):
            with np.errstate(over="ignore"):
                scaled = (np.where(present, part, median) - mean) / deviation
            yield scaled.clip(-FARTHEST, FARTHEST, out=scaled)
        if self.flagged:
            yield ~present


@dataclass
class Encoder:
    """Turns a table into standardised numbers followed by category codes. It reads no labels."""

    features: list[Feature]

    @classmethod
    def fit(
        cls,
        features: pd.DataFrame,
        reading: Reading = AUTOMATIC,
        *,
        drop: Sequence[str] = (),
        categorical: Sequence[str] = (),
    ) -> Self:
        """Decide how to read each column, and learn its scale or its categories."""
        dropped = {find_column(features, name, "--data.drop") for name in drop}
        forced = {find_column(features, name, "--data.categorical") for name in categorical}
        encoder = cls([_fit(column, reading, name in dropped, name in forced) for name, column in features.items()])
        if not encoder.columns:
            reasons = "".join(f" {name!r} is {note}." for name, note in encoder.describe()[:10])
            raise UsageError(f"No column is left to learn from.{reasons}")
        return encoder

    def transform(self, frame: pd.DataFrame, reading: Reading = AUTOMATIC) -> np.ndarray:
        """One finite float32 row for each of the frame's, whose columns may come in any order."""
        x = np.empty((len(frame), len(self.levels)), np.float32)
        numbers, codes = count(), count(self.levels.count(0))
        for feature, column in self._find_columns(frame):
            for level, values in zip(feature.levels, feature.encode(column, reading), strict=True):
                x[:, next(codes if level else numbers)] = values
        return x

    def wild_cells(self, frame: pd.DataFrame, x: np.ndarray) -> list[str]:
        """Notes on the cells that lie far from the rest of their column. `x` is the encoded frame."""
        sources, notes = self.sources, []
        for feature, column in self._find_columns(frame):
            if feature.usual is not None:
                _, mean, deviation = feature.scales[0]
                low, high = ((edge - mean) / deviation for edge in feature.usual)
                if (wild := far_outside(x[:, sources.index(feature.name)], low, high)).any():
                    notes.append(
                        f"{cite(column, wild)}, far from the column's usual values. "
                        "It is read as just beyond them. If it stands for a gap, empty the cell."
                    )
        return notes if len(notes) <= 5 else [*notes[:4], f"{len(notes) - 4:,} more columns have such cells."]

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
        return [feature.name for feature in self.features if feature.kind]

    @property
    def text_columns(self) -> list[str]:
        """The input columns that later files should keep as text."""
        return [feature.name for feature in self.features if feature.kind in ("date", "category")]

    def describe(self) -> list[tuple[str, str]]:
        """Every input column, with how it was read or why it was left out."""
        return [(feature.name, feature.note) for feature in self.features]

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls([Feature(**feature) for feature in state["features"]])

    def _outputs(self) -> list[tuple[int, str]]:
        outputs = [(level, feature.name) for feature in self.features for level in feature.levels]
        return sorted(outputs, key=lambda output: output[0] > 0)

    def _find_columns(self, frame: pd.DataFrame) -> list[tuple[Feature, pd.Series]]:
        """Each used feature with its column. A name in another spelling counts, unless it is another feature's."""
        found = {str(name): column for name, column in frame.items()}
        spare = sorted(found.keys() - {feature.name for feature in self.features})
        for name in set(self.columns) - found.keys():
            if len(alike := among(spare, [name])) == 1:
                found[name] = found[alike.pop()]
        if missing := [name for name in self.columns if name not in found]:
            near = get_close_matches(missing[0], spare, n=1)
            raise UsageError(
                f"The model was trained with {listed(map(repr, missing))}, which the table lacks. Add each missing "
                f"column, empty if need be. {suggest(missing[0], near) if near else ''}".strip()
            )
        return [(feature, found[feature.name]) for feature in self.features if feature.kind]


def _left_out(column: pd.Series, reason: str) -> Feature:
    return Feature(str(column.name), None, f"left out: {reason}")


def _fit(column: pd.Series, reading: Reading, dropped: bool, categorical: bool) -> Feature:
    if dropped:
        return _left_out(column, "named in --data.drop")
    categorical |= isinstance(column.dtype, pd.CategoricalDtype) and is_numeric_dtype(column.cat.categories)
    if categorical or is_bool_dtype(column):
        return _fit_category(column, forced=categorical)
    if is_numeric_dtype(column):
        return _fit_number(column, as_numbers(column, reading))
    if holds_lists(column):
        return _left_out(column, "lists or records")
    if holds_dates(column):
        return _fit_date(column, reading)
    if share_of_numbers(column) < 0.2:
        return _fit_category(column)
    numbers = parse_numbers(column, reading.decimal)
    words = column[numbers.strays].nunique()
    different = pd.Series(numbers.values).nunique()
    # A few values such as 0, 1, 2 and 3+ are categories. Many numbers among few words are a spoilt measurement.
    if not words or (different > 10 and (numbers.share >= 0.9 or different >= 10 * words)):
        return _fit_number(column, numbers.checked(column, OVERRULE))
    feature = _fit_category(column)
    feature.note += f". {cite(column, numbers.strays)}, which is not a number"
    return feature


def _fit_number(column: pd.Series, values: np.ndarray) -> Feature:
    named, rows = ID_NAME.search(str(column.name)), len(values)
    # Training rows are a part of the file, so a counter has holes.
    counter = rows >= 30 and np.isfinite(values).all() and rows - 1 <= np.ptp(values) < 2 * rows
    whole = (counter or (named and rows > 2)) and integers_if_all(values).dtype == np.int64
    if whole and len(pd.unique(values)) >= rows * (0.95 if named else 1):
        return _left_out(column, "a row ID")
    return _fit_scales(column, Feature(str(column.name), "number", "number"), values)


def _days(dates: np.ndarray) -> np.ndarray:
    return (dates - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _parts(values: np.ndarray, cycles: Sequence[str]) -> Iterator[np.ndarray]:
    yield values
    for cycle in cycles:
        angle = values % CYCLES[cycle] * (2 * np.pi / CYCLES[cycle])
        yield np.sin(angle)
        yield np.cos(angle)


def _fit_date(column: pd.Series, reading: Reading) -> Feature:
    dates = parse_dates(column, reading.dayfirst)
    days, dayfirst = _days(dates.checked(column, OVERRULE)), dates.dayfirst
    seen = pd.Series(days).dropna()
    span = seen.max() - seen.min()
    cycles = [cycle for cycle, length in CYCLES.items() if span >= length and (seen % length).std() > 1e-6]
    order = {None: "", True: ", day first", False: ", month first"}[dayfirst]
    note = f"date{order}: {', '.join(['time', *(f'time of {cycle}' for cycle in cycles)])}"
    return _fit_scales(column, Feature(str(column.name), "date", note, cycles=cycles, dayfirst=dayfirst), days)


def _fit_scales(column: pd.Series, feature: Feature, values: np.ndarray) -> Feature:
    present = np.isfinite(values)
    seen = values if present.all() else values[present]
    if not len(seen):
        return _left_out(column, "empty")
    if gaps := len(values) - len(seen):
        feature.flagged = True
        feature.note += f", {gaps:,} gap{'s' * (gaps > 1)} filled with the median and flagged"
    elif seen.min() == seen.max():
        return _left_out(column, "constant")
    feature.usual = usual_range(seen)
    for part in _parts(drawn_in(seen, *feature.usual), feature.cycles):
        median = float(np.median(part[:: 1 + len(part) // MEDIAN_ROWS]))
        size = float(max(part.max(), -part.min())) or 1.0  # squares of very large or small numbers leave float64
        unit = (np.append(part, np.full(gaps, median)) if gaps else part) / size
        deviation = float(unit.std())
        feature.scales.append([median, float(unit.mean()) * size, deviation * size if deviation > 1e-15 else size])
    return feature


def _too_varied(present: pd.Series) -> str | None:
    cells = sample(present)
    if (different := len(cells.unique())) <= max(2, len(cells) / 2):
        return None
    prose = different > FEW_LEVELS and np.mean([len(str(cell).split()) for cell in cells]) >= 4
    if len(present.unique()) <= len(present) * (0.5 if prose else 0.95):
        return None
    return "free text" if prose else "a row ID, or text that rarely repeats"


def _fit_category(column: pd.Series, forced: bool = False) -> Feature:
    if not forced and (reason := _too_varied(column.dropna())):
        return _left_out(column, reason)
    codes, keys = spellings(column)
    counts = {keys[code]: rows for code, rows in enumerate(np.bincount(codes).tolist()) if rows}
    if len(counts) < 2:
        return _left_out(column, "constant" if any(counts) else "empty")
    least = RARE_BELOW if len(counts) > FEW_LEVELS and max(counts.values()) >= RARE_BELOW else 1
    kept = sorted(sorted(key for key in counts if counts[key] >= least), key=lambda key: -counts[key])
    named = counts.keys() - {""}
    note = "boolean" if named in map(set, BOOLEANS) else f"category, {len(named):,} value{'s' * (len(named) > 1)}"
    if rare := len(counts) - len(kept):
        note += f", {rare:,} rare ones pooled"
    if gaps := counts.get(""):
        note += f", {gaps:,} gap{'s' * (gaps > 1)}"
    return Feature(str(column.name), "category", note, categories=kept)

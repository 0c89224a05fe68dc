"""Statistics of the rows before each row. This file needs NumPy alone, since `bsbs export` copies it into `model.py`.

With the earlier rows sorted by entity and time, a window is two binary searches and a difference of running sums.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby
from typing import NamedTuple, Self

import numpy as np

ODD = np.int64(-7046029254386353131)
"""What a hash is multiplied by before the next part is added."""
MOST_STEPS = 2**40


class Events(NamedTuple):
    """The part of some rows that a history is made from."""

    times: np.ndarray
    """In seconds, or in the time column's own unit."""
    keys: dict[str, np.ndarray]
    """For each entity and category, a hash of each row's value, or 0 for a blank."""
    numbers: dict[str, np.ndarray]
    """With NaN for a gap."""
    labels: np.ndarray
    """Each row's class, or for several labels `[rows, labels]` of 1 and 0. -1 is unknown."""

    def take(self, rows: np.ndarray | slice) -> Self:
        keys, numbers = ({name: own[rows] for name, own in columns.items()} for columns in (self.keys, self.numbers))
        return type(self)(self.times[rows], keys, numbers, self.labels[rows])

    def content(self, keys: bool = True) -> np.ndarray:
        """A hash of each row's time and numbers, and unless told otherwise of its `keys`."""
        numbers = (np.nan_to_num(own.astype(np.float32) + 0, nan=0.5).view(np.int32) for own in self.numbers.values())
        return _hashed(
            chain([(self.times + 0.0).view(np.int64)], numbers, self.keys.values() if keys else ()), len(self.times)
        )


class Statistic(NamedTuple):
    """One history column."""

    name: str
    measure: str
    """The name of the method of `Timeline` that gives it."""
    by: Sequence[str]
    """The row's columns whose values the earlier rows must share. With none, all earlier rows count."""
    among: Sequence[str]
    """The columns in which the earlier rows have those values: the same, or those of another role."""
    span: float | None = None
    """How far it looks back. None is all the way."""
    of: str | int | None = None
    """The number or the class that it is about."""


def concatenated(parts: Sequence[Events]) -> Events:
    """The rows of all the parts, one after the other."""
    if len(parts) == 1:
        return parts[0]
    keys = {name: np.concatenate([part.keys[name] for part in parts]) for name in parts[0].keys}
    numbers = {name: np.concatenate([part.numbers[name] for part in parts]) for name in parts[0].numbers}
    times, labels = (np.concatenate([getattr(part, name) for part in parts]) for name in ("times", "labels"))
    return Events(times, keys, numbers, labels)


def merged(history: Events, rows: Events) -> Events:
    """Both together. A row that is in both counts once, with its label from either."""
    first, last = rows.times.min(initial=np.inf), rows.times.max(initial=-np.inf)
    near = np.flatnonzero((history.times >= first) & (history.times <= last))
    ours, theirs = _numbered(history.take(near).content()), _numbered(rows.content())
    _, known, again = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
    labels = history.labels.copy()
    labels[near[known]] = np.where(rows.labels[again] >= 0, rows.labels[again], labels[near[known]])
    return concatenated([history._replace(labels=labels), rows.take(np.delete(np.arange(len(rows.times)), again))])


def in_order(events: Events) -> Events:
    """Sorted by time. Rows of one moment go by their numbers and labels, so that a file's order does not matter."""
    if (events.times[1:] > events.times[:-1]).all():
        return events
    return events.take(order_of(events))


def order_of(events: Events) -> np.ndarray:
    """The places of the rows `in_order`."""
    order = np.argsort(events.times, kind="stable")
    same = np.diff(events.times[order]) == 0
    places = np.flatnonzero(np.append(same, False) | np.append(False, same))
    tied = order[places]
    order[places] = tied[
        np.lexsort((*np.atleast_2d(events.labels[tied].T), events.content(keys=False)[tied], events.times[tied]))
    ]
    return order


def history_columns(
    statistics: Sequence[Statistic], steps: dict[str, float], delay: float | None, past: Events, rows: Events
) -> Iterator[np.ndarray]:
    """Each statistic for the `rows`, from those of the `past` that are earlier. NaN where there are none to go by.

    Args:
        steps: For each number, the step to which it is rounded. Sums of whole steps are exact in any order.
        delay: How long after its row a label becomes known.
        past: They are `in_order`, and may include the rows themselves and later ones.
    """
    for (by, among), own in groupby(statistics, lambda one: (one.by, one.among)):
        timeline = Timeline(past, rows, by, among, steps, delay or 0.0)
        for statistic in own:
            column = np.full(len(rows.times), np.nan, np.float32)
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                column[timeline.asked] = getattr(timeline, statistic.measure)(statistic.span, statistic.of)
            yield np.where(np.isfinite(column), column, np.nan)


class Timeline:
    """The past rows of each entity in order, with the place of each asked row among them."""

    def __init__(
        self, past: Events, rows: Events, by: Sequence[str], among: Sequence[str], steps: dict[str, float], delay: float
    ) -> None:
        self.past, self.rows, self.steps, self.delay = past, rows, steps, delay
        keys = entity_keys(rows, by)
        asked = np.flatnonzero(keys)
        self.asked = asked[np.lexsort((rows.times[asked], keys[asked]))]
        """The rows that name their entity. In this order the searches move one way through memory."""
        self.times, keys, theirs = rows.times[self.asked], keys[self.asked], entity_keys(past, among)
        order = np.argsort(theirs, kind="stable") if len(keys) > 10 else _of_few(theirs, keys)
        theirs, size = theirs[order], len(past.times) + 1
        self.first, after = np.searchsorted(theirs, keys), np.searchsorted(theirs, keys, "right")
        starts = np.maximum.accumulate(np.arange(len(order)) * np.append(True, theirs[1:] != theirs[:-1])[: len(order)])
        self.order, self._ranks, self._base, self._after = order, starts * size + order, self.first * size, after
        self._places: dict[tuple[float, str], np.ndarray] = {}
        self._sums: tuple[object, np.ndarray, np.ndarray] | None = None

    # Measures of how many rows came, and when

    def count(self, span: float | None, of: None) -> np.ndarray:
        return self._before(0) - self._start(span)

    def since_last(self, span: None, of: None) -> np.ndarray:
        return self.times - self._at(self.past.times, self._before(0) - 1, self._before(0))

    def since_first(self, span: None, of: None) -> np.ndarray:
        return self.times - self._at(self.past.times, self.first, self._before(0))

    # Measures of a number

    def mean(self, span: float | None, of: str) -> np.ndarray:
        count, total = self._between(of, self._start(span), self._before(0))
        return total / count * self.steps[of]

    def measured(self, span: float | None, of: str) -> np.ndarray:
        return self._between(of, self._start(span), self._before(0))[0]

    def last(self, span: None, of: str) -> np.ndarray:
        counts = self._running(of)[0]
        place = np.searchsorted(counts, counts[self._before(0)]) - 1
        return self._at(self.past.numbers[of], place, self._before(0))

    def above_mean(self, span: float | None, of: str) -> np.ndarray:
        return self.rows.numbers[of][self.asked] - self.mean(span, of)

    def times_mean(self, span: float | None, of: str) -> np.ndarray:
        return self.rows.numbers[of][self.asked] / self.mean(span, of)

    def trend(self, span: float, of: str) -> np.ndarray:
        """The mean within the span, less that of all the rows before it."""
        count, total = self._between(of, self.first, self._start(span))
        return self.mean(span, of) - total / count * self.steps[of]

    # Measures of a class, among the labels that are old enough

    def labelled(self, span: float | None, of: int) -> np.ndarray:
        return self._between(of, self._start(span, self.delay), self._known)[1]

    def share(self, span: float | None, of: int) -> np.ndarray:
        count, total = self._between(of, self._start(span, self.delay), self._known)
        return total / count

    def share_of_last(self, span: float, of: int) -> np.ndarray:
        """Here the `span` is a number of labels."""
        counts = self._running(of)[0]
        start = np.maximum(self.first, np.searchsorted(counts, counts[self._known] - int(span)))
        count, total = self._between(of, start, self._known)
        return total / count

    def since_label(self, span: None, of: int) -> np.ndarray:
        totals = self._running(of)[1]
        return self.times - self._at(self.past.times, np.searchsorted(totals, totals[self._known]) - 1, self._known)

    # Places among the entity's rows, and sums between them

    @cached_property
    def _known(self) -> np.ndarray:
        """The end of the rows whose labels are old enough."""
        return np.minimum(self._before(0), self._before(self.delay, "right"))

    def _start(self, span: float | None, back: float = 0.0) -> np.ndarray:
        return self.first if span is None else self._before(span + back)

    def _before(self, back: float, side: str = "left") -> np.ndarray:
        """The end of the entity's rows that are more than so long before each asked row, or "right" just so long."""
        if (back, side) not in self._places:
            order = self._by_time
            ranks = np.empty(len(order), np.int64)
            ranks[order] = np.searchsorted(self.past.times, self.times[order] - back, side)
            self._places[back, side] = np.minimum(np.searchsorted(self._ranks, self._base + ranks), self._after)
        return self._places[back, side]

    @cached_property
    def _by_time(self) -> np.ndarray:
        return np.argsort(self.times)

    def _at(self, values: np.ndarray, place: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The past's `values` at a place before the `end` of the entity's rows, and NaN at any other."""
        found, inside = np.full(len(place), np.nan), (self.first <= place) & (place < end)
        found[inside] = values[self.order[place[inside]]]
        return found

    def _between(self, of: str | int, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts, totals = self._running(of)
        return counts[end] - counts[start], totals[end] - totals[start]

    def _running(self, of: str | int) -> tuple[np.ndarray, np.ndarray]:
        """The running count of the known values of a number or of the labels, and their running sum."""
        if self._sums is None or self._sums[0] != of:
            if isinstance(of, str):
                known = np.isfinite(values := self.past.numbers[of][self.order] / self.steps[of])
                amounts = np.where(known, values, 0).clip(-MOST_STEPS, MOST_STEPS).round()
            else:
                several = self.past.labels.ndim > 1
                labels = (self.past.labels[:, of] if several else self.past.labels)[self.order]
                known, amounts = labels >= 0, labels == (1 if several else of)
            self._sums = of, np.append(0, known.cumsum()), np.append(0, amounts.astype(np.int64).cumsum())
        return self._sums[1:]


def _of_few(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The places of just the `wanted` keys, sorted by key."""
    places = np.flatnonzero(np.isin(keys, wanted))
    return places[np.argsort(keys[places], kind="stable")]


def entity_keys(events: Events, names: Sequence[str]) -> np.ndarray:
    """A hash of each row's values in these columns, or 0 where one is blank."""
    columns = [events.keys[name] for name in names]
    if len(columns) == 1:
        return columns[0]
    return np.where(np.all([own != 0 for own in columns], axis=0), _hashed(columns, len(events.times)) | 1, 0)


def _hashed(columns: Iterable[np.ndarray], rows: int) -> np.ndarray:
    hashes = np.zeros(rows, np.int64)
    for column in columns:
        hashes = (hashes ^ hashes >> 29) * ODD + column
    return (hashes ^ hashes >> 29) * ODD


def _numbered(hashes: np.ndarray) -> np.ndarray:
    """The hashes, made distinct: the second of equal ones gets 1 more, and so on."""
    order = np.argsort(hashes, kind="stable")
    numbered = hashes.copy()
    numbered[order] += np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    return numbered

"""The history columns that are worth trying on some events, and their names."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np
import pandas as pd

from lightning_bsbs.history.reader import EventReader
from lightning_bsbs.history.windows import Events, Statistic, entity_keys

MINUTE, HOUR, DAY = 60, 3600, 86_400
DURATIONS = {
    1: "second",
    10: "10 seconds",
    MINUTE: "minute",
    10 * MINUTE: "10 minutes",
    HOUR: "hour",
    3 * HOUR: "3 hours",
    8 * HOUR: "8 hours",
    DAY: "day",
    3 * DAY: "3 days",
    7 * DAY: "week",
    30 * DAY: "30 days",
    91 * DAY: "quarter",
    365 * DAY: "year",
}
SPANS, LAST_LABELS = 4, (1, 3, 10, 30, 100, 300)
MOST_CLASSES, MOST_PAIRS, PACE_ROWS = 3, 10, 500_000
SHARED = 0.3
"""Two entities are one kind of thing in two roles, as payer and payee are, if this share of their values is in both."""
EVERYONE = "all rows"
WORDS = {
    "count": "rows {when}",
    "since_last": "since the last row",
    "since_first": "since the first row",
    "mean": "mean {of} {when}",
    "measured": "measurements of {of}",
    "last": "last known {of}",
    "above_mean": "{of} above its mean {when}",
    "times_mean": "{of} over its mean {when}",
    "trend": "rise in mean {of} {when}",
    "labelled": "labels {of} {when}",
    "share": "share of {of} {when}",
    "share_of_last": "share of {of} in the last {span:g} labels",
    "since_label": "since the last label {of}",
}
Measure = tuple[str, float | None, str | int | None]
"""A method of `Timeline`, with its span and what it is of."""


@dataclass(frozen=True)
class Candidates:
    """Proposes history columns in families, each of which is kept or dropped as a whole.

    Args:
        events: In order of time.
        classes: The classes whose earlier labels count, with their names.
        own_clocks: Whether each entity's time starts anew, so that the rows of different ones have no order.
    """

    events: Events
    reader: EventReader
    classes: dict[int, str]
    own_clocks: bool

    def families(self) -> dict[str, list[Statistic]]:
        entities, found = self.reader.entities, {}
        for by in [[name] for name in entities] + [[]] * (not self.own_clocks):
            who, spans = by[0] if by else EVERYONE, self._spans(by)
            activity: list[Measure] = [("count", span, None) for span in spans] + [("since_last", None, None)]
            activity += [("count", None, None), ("since_first", None, None)] * bool(by)
            found[f"{who}: activity"] = self._named(who, by, by, activity)
            for number in self.events.numbers:
                name = f"{who}: {number}{' (the column)' * (number in ('activity', 'earlier labels'))}"
                found[name] = self._named(who, by, by, self._of_number(number, spans, bool(by)))
            found[f"{who}: earlier labels"] = self._named(who, by, by, self._of_labels(by, spans))
        measures: list[Measure]
        pairs = list(combinations(entities, 2))[:MOST_PAIRS]
        for pair in [*pairs, *((entity, name) for entity in entities for name in self.reader.categories)]:
            who, measures = f"{pair[0]} with this {pair[1]}", [("count", None, None), ("since_last", None, None)]
            found[who] = self._named(who, pair, pair, measures + self._few_labels(pair) * (pair in pairs))
        for one, other in permutations(entities, 2):
            if self._are_roles(one, other):
                who, spans = f"{one} as {other}", self._spans([other])
                measures = [*(("count", span, None) for span in (*spans[1::2], None)), ("since_last", None, None)]
                found[who] = self._named(who, [one], [other], measures + self._of_labels([other], spans[1::2]))
                if entities.index(one) < entities.index(other):
                    who, measures = f"{one} and {other} swapped", [("count", None, None), ("since_last", None, None)]
                    found[who] = self._named(who, [one, other], [other, one], measures + self._few_labels([one, other]))
        return {name: statistics for name, statistics in found.items() if statistics}

    def _of_number(self, name: str, spans: list[float], of_entity: bool) -> list[Measure]:
        values = self.events.numbers[name][-PACE_ROWS:]
        compared = (
            "times_mean"
            if np.nanmin(values, initial=0) >= 0 and np.nanstd(values) > np.nanmean(values) / 3
            else "above_mean"
        )
        if not of_entity:
            return [("mean", spans[1 % len(spans)], name), (compared, spans[-1], name)]
        if self.own_clocks:
            measures: list[Measure] = [("last", None, name), *(("mean", span, name) for span in spans[1::2])]
            measures += [("trend", span, name) for span in spans[1::2]] + [(compared, spans[-1], name)]
            return measures + [("measured", None, name)] * bool(np.isnan(values).mean() > 0.05)
        means: list[Measure] = [("mean", span, name) for span in spans[:3]]
        return [("last", None, name), *means, *((compared, span, name) for span in (*spans[1::2], None))]

    def _of_labels(self, by: Sequence[str], spans: list[float]) -> list[Measure]:
        """Of the last so many labels, only as many as a usual row has before it."""
        usual = self._rows_before(by)
        lengths = [count for count in LAST_LABELS if count <= max(3, usual)][-4:] if by else LAST_LABELS[2:]
        ever: list[float | None] = [*spans, *[None] * bool(by)]
        found: list[Measure] = []
        for label in self.classes:
            found += [(measure, span, label) for measure in ("labelled", "share") for span in ever]
            found += [("share_of_last", count, label) for count in dict.fromkeys([1, *lengths] if by else lengths)]
            found.append(("since_label", None, label))
        return found

    def _few_labels(self, by: Sequence[str]) -> list[Measure]:
        counts = [count for count in LAST_LABELS if count <= max(1, self._rows_before(by) / 3)][:3]
        measures: list[tuple[str, float | None]] = [("share", None), *(("share_of_last", count) for count in counts)]
        return [(measure, span, label) for label in self.classes for measure, span in measures]

    def _named(self, who: str, by: Sequence[str], among: Sequence[str], measures: list[Measure]) -> list[Statistic]:
        found = []
        for measure, span, of in measures:
            length = DURATIONS.get(int(span or 0)) if self.reader.clock else f"{span or 0:g} of {self.reader.time}"
            about = self.classes[of] if isinstance(of, int) else of
            what = WORDS[measure].format(
                when="so far" if span is None else f"in the last {length}", of=about, span=span
            )
            found.append(Statistic(f"{who}: {what}", measure, list(by), list(among), span, of))
        return found

    def _spans(self, by: Sequence[str]) -> list[float]:
        """Round lengths of time, from a few of the entity's shorter pauses to a fair part of its whole record."""
        times = pd.Series(self.events.times[-PACE_ROWS:])
        rows = times.groupby(self._codes(by))
        pauses = rows.diff().loc[lambda own: own > 0]
        whole = (rows.max() - rows.min()).median() / 4 if self.own_clocks else np.ptp(self.events.times) / 10
        shortest = 3 * pauses.quantile(0.25) if len(pauses) else max(whole, 1)
        wanted = np.log(np.geomspace(shortest, max(whole, 8 * shortest), SPANS))
        if self.reader.clock:
            lengths = np.array(list(DURATIONS), float)
            return np.unique(lengths[abs(wanted[:, None] - np.log(lengths)).argmin(1)]).tolist()
        return sorted({float(f"{length:.1g}") for length in np.exp(wanted)})

    def _rows_before(self, by: Sequence[str]) -> float:
        """How many rows of its entity a usual row has before it."""
        codes = self._codes(by)
        return float(np.median(np.bincount(codes)[codes])) / 2 * len(self.events.times) / len(codes)

    def _codes(self, by: Sequence[str]) -> np.ndarray:
        """Each of the latest rows' entity, numbered from 0."""
        return pd.factorize(entity_keys(self.events.take(slice(-PACE_ROWS, None)), by))[0]

    def _are_roles(self, one: str, other: str) -> bool:
        ours, theirs = (np.unique(self.events.keys[name][-PACE_ROWS:]) for name in (one, other))
        return len(np.intersect1d(ours, theirs, True)) > SHARED * max(len(ours), len(theirs), 10)

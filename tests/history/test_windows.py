"""Each statistic equals that of a plain loop over the rows, and so sees only a row's past."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_bsbs.history.windows import Events, Statistic, history_columns, in_order, merged

MEASURES = [
    *[("count", span, None) for span in (None, 3)],
    *[(measure, None, None) for measure in ("since_last", "since_first")],
    *[(measure, span, "x") for measure in ("mean", "above_mean", "times_mean", "measured") for span in (None, 3)],
    ("trend", 3, "x"),
    *[(measure, span, 1) for measure in ("labelled", "share") for span in (None, 3)],
    ("since_label", None, 1),
]
IN_ORDER = [("last", None, "x"), ("share_of_last", 1, 1), ("share_of_last", 3, 1)]
"""These depend on the order of rows that share a time."""
KEYS = [(["a"], ["a"]), (["a", "b"], ["a", "b"]), (["a"], ["b"]), (["a", "b"], ["b", "a"]), ([], [])]
LOGS = st.tuples(st.integers(0, 10**6), st.integers(1, 40))
DELAYS = st.sampled_from([0, 2, 2.5])


def log(seed, rows, ties=True):
    rng = np.random.default_rng(seed)
    times = rng.integers(12, size=rows) if ties else rng.permutation(rows) / 2
    x = np.where(rng.random(rows) < 0.2, np.nan, rng.integers(1, 90, rows) / 4)
    keys = {name: rng.integers(4, size=rows) for name in "ab"}
    return Events(times.astype(float), keys, {"x": x}, rng.integers(-1, 3, rows))


def statistics(measures):
    return [Statistic("", measure, by, among, span, of) for by, among in KEYS for measure, span, of in measures]


def columns(past, rows, delay, measures=(*MEASURES, *IN_ORDER)):
    return np.array(list(history_columns(statistics(measures), {"x": 2**-10}, delay, in_order(past), rows))).T


def by_loop(events, row, statistic, delay):
    def mean(values):
        return np.mean(values) if len(values) else np.nan

    _, measure, by, among, span, _ = statistic
    now, own, x = events.times[row], [events.keys[name][row] for name in by], events.numbers["x"]
    if 0 in own:
        return np.nan
    alike = [at for at in np.argsort(events.times) if [events.keys[name][at] for name in among] == own]
    earlier = [at for at in alike if events.times[at] < now]
    recent = [at for at in earlier if span is None or events.times[at] >= now - span]
    values, older = ([x[at] for at in rows if not np.isnan(x[at])] for rows in (recent, set(earlier) - set(recent)))
    known = [at for at in earlier if events.times[at] + delay <= now and events.labels[at] >= 0]
    labels = [events.labels[at] == 1 for at in known if span is None or events.times[at] >= now - delay - span]
    return {
        "count": len(recent),
        "since_last": min((now - events.times[at] for at in earlier), default=np.nan),
        "since_first": max((now - events.times[at] for at in earlier), default=np.nan),
        "mean": mean(values),
        "above_mean": x[row] - mean(values),
        "times_mean": x[row] / mean(values),
        "measured": len(values),
        "trend": mean(values) - mean(older),
        "last": values[-1] if values else np.nan,
        "labelled": sum(labels),
        "share": mean(labels),
        "share_of_last": mean([events.labels[at] == 1 for at in known[-(span or 0) :]]),
        "since_label": min((now - events.times[at] for at in known if events.labels[at] == 1), default=np.nan),
    }[measure]


@settings(max_examples=25)
@given(LOGS, DELAYS, st.booleans())
def test_every_statistic_is_that_of_a_plain_loop(drawn, delay, ties):
    events, measures = log(*drawn, ties), MEASURES + IN_ORDER * (not ties)
    expected = [[by_loop(events, row, one, delay) for one in statistics(measures)] for row in range(drawn[1])]
    np.testing.assert_allclose(columns(events, events, delay, measures), expected, rtol=1e-6, atol=1e-6)


@given(LOGS, DELAYS, st.integers(0, 11))
def test_later_rows_rows_of_the_same_time_and_young_labels_change_nothing(drawn, delay, now):
    events, other = log(*drawn), log(drawn[0] + 1, 30)
    rows, earlier = events.take(events.times == now), events.take(events.times < now)
    young = earlier.times + delay > now
    changed = earlier._replace(labels=np.where(young, (earlier.labels + 2) % 3, earlier.labels))
    huge = other._replace(times=other.times + now, numbers={"x": other.numbers["x"] * 1e30})
    np.testing.assert_array_equal(columns(merged(changed, huge), rows, delay), columns(events, rows, delay))


@given(LOGS, DELAYS)
def test_the_order_of_the_rows_does_not_matter(drawn, delay):
    events, order = log(*drawn), np.random.default_rng(0).permutation(drawn[1])
    shuffled = events.take(order)
    np.testing.assert_array_equal(columns(shuffled, shuffled, delay), columns(events, events, delay)[order])


@given(LOGS, DELAYS, st.integers(1, 40))
def test_a_row_in_both_the_history_and_the_file_counts_once_with_its_label(drawn, delay, count):
    events = log(*drawn, ties=False)
    rows = events.take(np.arange(drawn[1])[:count])
    unlabelled = rows._replace(labels=np.full(len(rows.times), -1))
    whole = columns(events, events, delay)[:count]
    np.testing.assert_array_equal(columns(merged(events, unlabelled), unlabelled, delay), whole)

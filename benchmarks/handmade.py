"""The baseline's columns for event logs: a row's own, and history columns as one would write them."""

import numpy as np
import pandas as pd

HOUR, DAY, MOST_VALUES = 3600, 86_400, 200


def shared_clock(frame, y, time, entities, delay, short):
    """For each entity and for all rows: counts, means and old enough labels over five spans, and three more columns."""
    seconds = (frame[time] - frame[time].min()).dt.total_seconds().to_numpy()
    numbers = [name for name in frame.select_dtypes("number") if name not in entities]
    found = {"hour": frame[time].dt.hour, "weekday": frame[time].dt.dayofweek}
    for entity in [*entities, None]:
        codes = pd.factorize(frame[entity], use_na_sentinel=False)[0] if entity else np.zeros(len(frame), int)
        places = codes * 1e10 + seconds
        order = np.argsort(places, kind="stable")
        ranked, first = places[order], np.searchsorted(places[order], codes * 1e10)
        end = np.searchsorted(ranked, places)
        known = np.clip(np.searchsorted(ranked, places - delay, "right"), first, end)
        rare = np.append(0, y[order].cumsum())
        for span in (short, DAY, 7 * DAY, 30 * DAY, 5e9):
            start, oldest = np.searchsorted(ranked, places - span), np.searchsorted(ranked, places - delay - span)
            found[f"{entity} count {span}"] = end - start
            for name in numbers:
                sums = np.append(0, frame[name].to_numpy(float)[order].cumsum())
                found[f"{entity} {name} {span}"] = mean = (sums[end] - sums[start]) / _some(end - start)
                found[f"{entity} {name} ratio {span}"] = frame[name] / mean
            found[f"{entity} rare {span}"] = count = rare[known] - rare[oldest]
            found[f"{entity} share {span}"] = count / _some(known - oldest)
        if entity:
            found[f"{entity} since last"] = np.where(end > first, places - ranked[end - 1], np.nan)
            found[f"{entity} since first"] = np.where(end > first, places - ranked[first], np.nan)
            found[f"{entity} last label"] = np.where(known > first, y[order][known - 1], np.nan)
    return _own_columns(frame.drop(columns=time), entities).join(pd.DataFrame(found, frame.index))


def own_clocks(frame, time, entity):
    """For each number: its last known value, how often it was measured, its change since the first, and two means."""
    found, numbers = {}, frame.drop(columns=[time, entity])
    by = numbers.groupby(frame[entity])
    last, counts = by.ffill(), numbers.notna().groupby(frame[entity]).cumsum()
    parts = {"last": last, "measured": counts, "change": last - by.transform("first")}
    parts |= {f"mean {rows}": by.rolling(rows, min_periods=1).mean().droplevel(0) for rows in (6, 24)}
    for part, columns in parts.items():
        found |= {f"{name} {part}": column for name, column in columns.items()}
    return frame.drop(columns=entity).join(pd.DataFrame(found))


def _own_columns(frame, entities):
    frame = frame.drop(columns=[name for name in entities if frame[name].nunique() > MOST_VALUES])
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))


def _some(counts):
    return np.where(counts > 0, counts, np.nan)

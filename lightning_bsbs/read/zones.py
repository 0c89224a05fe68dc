"""Time zones. Dates are read on a local clock, so that nine in the morning is one hour all year."""

import datetime
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from lightning_bsbs.read.values import Parsed, sample

HOUR = np.timedelta64(1, "h")
FARTHEST_DAY = 100_000
"""The days from 1970 beyond which no change of a zone's clocks is looked for."""


def zone_of(column: pd.Series, dates: Parsed) -> str | None:
    """The zone that the column's type names, or else one that has all of its offsets. None if there is none."""
    if isinstance(named := getattr(column.dtype, "tz", None), ZoneInfo):
        return named.key
    if dates.offsets is None or not len(offsets := pd.Series(dates.offsets, dates.values).dropna().sort_index()):
        return None
    if offsets.nunique() == 1:
        return str(datetime.timezone(offsets.iloc[0].to_pytimedelta()))
    changes = offsets != offsets.shift()
    telling = pd.concat([offsets[changes | changes.shift(-1, fill_value=True)].tail(200), sample(offsets, 100)])
    seen = list(zip(pd.DatetimeIndex(telling.index, tz="UTC").to_pydatetime(), telling, strict=True))
    zones = map(ZoneInfo, sorted(name for name in available_timezones() if "/" in name))
    return next((own.key for own in zones if all(at.astimezone(own).utcoffset() == by for at, by in seen)), None)


def on_clock(dates: Parsed, zone: str | None) -> np.ndarray:
    """The dates on the clock of the `zone`, or with None each on its own. Those that name no zone stay as they are."""
    if dates.offsets is None:
        return dates.values
    offsets = dates.offsets if zone is None else offsets_at(dates.values, zone)
    if zone and zone.startswith(("UTC+", "UTC-")):  # training saw one offset, and summer time may have begun or ended
        shifted = (abs(dates.offsets - offsets) == HOUR) & (dates.offsets != 0 * HOUR)
        offsets = np.where(shifted, dates.offsets, offsets)
    return np.where(np.isnat(dates.offsets), dates.values, dates.values + offsets)


def offsets_at(instants: np.ndarray, zone: str) -> np.ndarray:
    """How far the zone's clocks are ahead of UTC at each instant."""
    days = np.array([-FARTHEST_DAY, FARTHEST_DAY], "datetime64[D]")
    utc = pd.DatetimeIndex(instants.astype("datetime64[us]").clip(*days))
    return (utc.tz_localize("UTC").tz_convert(zone).tz_localize(None) - utc).to_numpy()


def changes_of(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The Unix seconds from which each of the zone's offsets holds, and those offsets in seconds."""
    weeks = np.arange(-FARTHEST_DAY, FARTHEST_DAY, 7) * 86_400

    def seconds(times: np.ndarray) -> np.ndarray:
        return offsets_at(times.astype("datetime64[s]"), zone) / np.timedelta64(1, "s")

    changed = np.flatnonzero(np.diff(seconds(weeks)))
    before, after = weeks[changed], weeks[changed + 1]
    while (after - before > 1).any():
        same = seconds(middle := (before + after) // 2) == seconds(before)
        before, after = np.where(same, middle, before), np.where(same, after, middle)
    return np.append(-np.inf, after), seconds(np.append(weeks[0], after))

"""Read times from labels, and find their calendar, their sampling step and their gaps."""

import re
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from sklearn_dynx.base.types import Array

DAY = 86_400.0
MONTH = 365.25 / 12 * DAY
# A market closes for at most this many working days in a row, and for at most this fraction of all.
MAX_HOLIDAY_LENGTH = 4
MAX_HOLIDAY_FRACTION = 0.12
_DATE_FIELDS = ["year", "month", "day", "hour", "minute", "second"]


class TimeAxis(NamedTuple):
    """Times as numbers on which regular sampling is evenly spaced.

    Attributes
    ----------
    positions : ndarray of shape (n_times,)
        NaN where the time is missing. All months have the same length, days ignore daylight
        saving, and weekends and holidays of a working-day calendar take no time.
    in_seconds : bool
        Whether the positions are seconds, and not the numbers of a numeric index.
    """

    positions: Array
    in_seconds: bool

    @classmethod
    def from_times(cls, times: pd.Index) -> TimeAxis:
        """Place the result of `parse_times`, in any order, on its calendar."""
        if isinstance(times, pd.PeriodIndex):
            times = times.to_timestamp()
        if isinstance(times, pd.DatetimeIndex) and (positions := _place_dates(times)) is not None:
            return cls(positions, True)
        if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):
            return cls(_count_seconds(times), True)
        # Subtracting first keeps the steps of large integers, such as epoch nanoseconds, exact.
        offsets = times - times.min() if pd.api.types.is_integer_dtype(times) else times
        return cls(offsets.to_numpy(dtype=float, na_value=np.nan), False)


def is_temporal(labels: Any) -> bool:
    """Return True for an index of datetimes, periods or timedeltas."""
    return isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)


def parse_times(labels: pd.Index, name: str = "index") -> pd.Index | None:
    """Return labels as datetimes, periods, timedeltas or numbers; None if they are not times."""
    if isinstance(labels, pd.MultiIndex):
        return _combine_date_levels(labels)
    if isinstance(labels, pd.CategoricalIndex):
        labels = pd.Index(np.asarray(labels))
    if labels.dtype == object:
        labels = labels.infer_objects()
    if is_temporal(labels):
        return labels
    if pd.api.types.is_any_real_numeric_dtype(labels.dtype):
        return labels
    if labels.dtype.kind == "m":
        return pd.TimedeltaIndex(labels.to_numpy())
    if labels.dtype.kind == "M":
        return pd.DatetimeIndex(labels)
    present = labels.dropna()
    if present.inferred_type in ("date", "datetime"):
        return pd.to_datetime(labels, utc=True)
    if present.inferred_type == "time":
        return pd.to_timedelta(labels.astype(str))
    return _parse_text(labels, name) if len(present) and present.inferred_type == "string" else None


def _parse_text(labels: pd.Index, name: str) -> pd.Index | None:
    first_label, n_missing = labels.dropna()[0], labels.isna().sum()
    if pd.notna(pd.to_numeric(first_label, errors="coerce")):
        numbers = pd.to_numeric(labels, errors="coerce")
        return numbers if numbers.isna().sum() == n_missing else None
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        month_first, day_first = (guess_datetime_format(first_label, d) for d in (False, True))
    parse_dates = partial(pd.to_datetime, labels, errors="coerce", utc=True)
    if month_first is not None:
        formats = [month_first] if month_first.startswith("%Y") else [month_first, day_first]
        parsed = [parse_dates(format="ISO8601" if "%Y-%m-%d" in f else f) for f in formats]
    elif re.search(r"\d{4}|\d+([./-])\d+\1\d+", first_label):  # Such as "2024Q1" or "3/4/24".
        parsed = [parse_dates(format="mixed", dayfirst=d) for d in (False, True)]
        if parsed[0].isna().sum() > n_missing:
            return None
    elif ":" in first_label:
        times = pd.to_timedelta(labels + ":00" * (first_label.count(":") == 1), errors="coerce")
        return times if times.isna().sum() == n_missing else None
    else:
        return None
    complete = [times for times in parsed if times.isna().sum() == n_missing]
    if not complete:
        label = labels[min(parsed, key=lambda times: times.isna().sum()).isna() & labels.notna()][0]
        raise ValueError(
            f"The {name} holds dates such as {first_label!r}, but {label!r} is not one."
        )
    if not complete[0].equals(complete[-1]):
        raise ValueError(
            f"The dates in the {name}, such as {first_label!r}, may have the day or the month "
            "first. Convert them with pandas.to_datetime(..., dayfirst=...)."
        )
    return complete[0]


def _combine_date_levels(index: pd.MultiIndex) -> pd.Index | None:
    """Return the times of levels such as (year, month) or (date, hour); else None."""
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    names = [str(name).lower() for name in index.names]
    if not all(pd.api.types.is_integer_dtype(level) for level in levels[1:]):
        return None
    if names[1:] == ["hour"] and isinstance(dates := parse_times(levels[0]), pd.DatetimeIndex):
        return dates + pd.to_timedelta(levels[1], unit="h")
    years = levels[0]
    if not pd.api.types.is_integer_dtype(years):
        return None
    if names[0] == "year" and years.max() < 300:
        years = levels[0] = years + 2000
    if years.min() < 1600 or years.max() > 2300:
        return None
    if names[1:] == ["week"]:
        return pd.to_datetime(
            years.astype(str) + "-" + levels[1].astype(str) + "-1", format="%G-%V-%u"
        )
    fields = dict(zip(_DATE_FIELDS, map(np.asarray, levels), strict=False))
    if names[1:] == ["quarter"] or (names[1:] == ["none"] and fields["month"].max() == 4):
        fields["month"] = 3 * fields["month"]
    elif any(
        name not in ("none", field)
        for name, field in zip(names[1:], _DATE_FIELDS[1:], strict=False)
    ):
        return None
    times = pd.DatetimeIndex(pd.to_datetime(pd.DataFrame({"day": 1} | fields), errors="coerce"))
    return None if times.hasnans else times


def _count_seconds(times: pd.DatetimeIndex | pd.TimedeltaIndex) -> Array:
    values = (times.tz_convert(None) if getattr(times, "tz", None) else times).values
    return (values - values[np.argmin(np.isnat(values))]) / np.timedelta64(1, "s")


def _place_dates(times: pd.DatetimeIndex) -> Array | None:
    """Return the positions of times that are a day or more apart, and None for others."""
    dates = times.tz_localize(None).values
    steps = np.abs(np.diff(dates[:100])) / np.timedelta64(1, "s")
    if times.hasnans or not steps.any() or steps[steps > 0].min() < 0.75 * DAY:
        return None
    distinct = np.unique(dates)
    steps = np.diff(distinct) / np.timedelta64(1, "s")
    if steps.min() < 0.75 * DAY:
        return None
    months = dates.astype("datetime64[M]")
    is_weekly = np.ptp(steps) == 0 and steps[0] % (7 * DAY) == 0 and len(steps) > 1
    if steps.min() > 26 * DAY and not is_weekly and len(np.unique(months)) == len(distinct):
        # Dates 30 or 45 days apart drift through the months, so they are not monthly.
        day_of_month = times.day.to_numpy()
        if np.ptp(day_of_month) <= 6:
            return months.astype(float) * MONTH
    weekmask = np.bincount(times.day_of_week, minlength=7) > 0
    has_weekend = not weekmask[5:].any() or (not weekmask.all() and len(distinct) > 14)
    if np.median(steps) > 1.25 * DAY or not has_weekend:
        return _count_seconds(times.tz_localize(None))
    days = dates.astype("datetime64[D]")
    weekmask = weekmask if weekmask[5:].any() else np.arange(7) < 5
    working_days, inverse = np.unique(
        np.busday_count(days.min(), days, weekmask), return_inverse=True
    )
    steps = np.diff(working_days, prepend=-1)
    is_holiday = (steps > 1) & (steps <= MAX_HOLIDAY_LENGTH + 1)
    if np.sum(steps[is_holiday] - 1) <= max(MAX_HOLIDAY_FRACTION * len(steps), MAX_HOLIDAY_LENGTH):
        steps[is_holiday] = 1
    return np.cumsum(steps)[inverse] * DAY


def estimate_sampling_step(steps: Array) -> float:
    """Estimate the sampling step from positive steps. Gaps only lengthen a step."""
    if steps.min() == steps.max():
        return float(steps[0])
    rank = min(max(len(steps) // 10, 2), (len(steps) - 1) // 2)
    short_step = np.partition(steps, rank)[rank]
    sampling_step = float(np.median(steps[steps < 1.9 * short_step]))
    # Under heavy jitter the shortest steps are only a tail, and do not divide the others.
    multiples = steps / sampling_step
    if np.mean(np.abs(multiples - np.round(multiples)) < 0.1) < 0.7:
        return float(np.median(steps))
    return sampling_step


def find_gaps(steps: Array) -> Array:
    """Return which steps, in units of the sampling step, skip a sample.

    Jitter does not count: a short step beside a late time stamp compensates for it.
    """
    padded = np.pad(steps, 1, constant_values=np.inf)
    return (steps > 1.5) & (steps + np.minimum(padded[:-2], padded[2:]) > 2.5)

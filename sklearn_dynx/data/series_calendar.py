"""Count the time steps between the labels of a forecaster's series."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.time_axis import (
    DAY,
    MONTH,
    TimeAxis,
    estimate_sampling_step,
    find_gaps,
    is_temporal,
)

# Steps within this fraction of each other are the same step: months and jitter stay below it.
STEP_TOLERANCE = 0.11
# A weekday or a time of day is closed if it is absent from this many weeks or days.
MIN_CYCLE_COUNT = 3
# They must also be absent by chance with a probability below this.
CLOSURE_SIGNIFICANCE = 0.05
# A series whose absent times outnumber its values by this factor has a wrong time label.
MAX_GAP_RATIO = 1000


@dataclass(frozen=True, eq=False)
class SeriesCalendar:
    """The sampling of the training series.

    Closed hours and weekdays take no time. Any other absent time, a holiday too, counts as a
    step, so that the series keeps its seasonal phase.

    Attributes
    ----------
    steps : list of float
        The distinct sampling steps. It is empty if the series had no time labels.
    in_seconds : bool
        Whether the steps are seconds, and not differences of numeric labels.
    is_open : ndarray of bool or None
        For each step of a week from Monday, whether it is sampled. None if all are.
    """

    steps: list[float]
    in_seconds: bool = False
    is_open: Array | None = None

    @classmethod
    def from_times(cls, all_times: list[pd.Index]) -> SeriesCalendar:
        """Find the calendar of several series, from the sorted times of each."""
        distinct: list[pd.Index] = []
        steps: list[float] = []
        for times in all_times:
            if len(times) > 1 and not (distinct and times.equals(distinct[-1])):
                distinct.append(times)
                step = estimate_sampling_step(np.diff(TimeAxis.from_times(times).positions))
                steps += [step] if _find_step(step, steps) is None else []
        in_seconds = any(map(is_temporal, distinct))
        has_dates = all(isinstance(t, pd.DatetimeIndex | pd.PeriodIndex) for t in distinct)
        if len(steps) == 1 and has_dates and steps[0] >= 1 and DAY % steps[0] == 0:
            return cls(steps, True, _find_open_slots(distinct, steps[0]))
        return cls(steps, in_seconds)

    def count_steps(self, times: pd.Index) -> Array:
        """Return the number of steps from the first of the sorted `times` to each of them."""
        if len(times) < 2:
            return np.zeros(len(times), dtype=int)
        if isinstance(times, pd.DatetimeIndex) and len(self.steps) == 1:
            seconds = np.diff(times.to_numpy(times.dtype.base)) / np.timedelta64(1, "s")
            # Finding the calendar is slow, and needless if the shortest step is the expected one.
            if self.is_open is None and (seconds == self.steps[0]).all():
                return np.arange(len(times))
            if seconds.min() == self.steps[0]:
                return self._count_steps(times, seconds / self.steps[0], self.steps[0])
        axis = TimeAxis.from_times(times)
        step = estimate_sampling_step(np.diff(axis.positions))
        if self.steps and axis.in_seconds == self.in_seconds:
            step = self._check_step(step, np.diff(axis.positions).min())
        return self._count_steps(times, np.diff(axis.positions) / step, step)

    def count_steps_after(self, past_times: pd.Index, times: pd.Index) -> Array:
        """Return the number of steps from the end of `past_times` to each of the sorted `times`."""
        past_times, times = map(_convert_periods, (past_times, times))
        if times[0] <= past_times[-1]:
            return np.zeros(len(times), dtype=int)
        steps = self.count_steps(past_times.append(times))
        return steps[len(past_times) :] - steps[len(past_times) - 1]

    def _check_step(self, step: float, min_step: float) -> float:
        """Return the training step that the series has. Gaps can hide it from `step`."""
        matches = _find_step(step, self.steps), _find_step(min_step, self.steps)
        if matches[0] is None and matches[1] is None:
            expected = " or ".join(map(self._format_step, self.steps))
            raise ValueError(
                f"The times of X have a sampling step of {self._format_step(step)}, but the "
                f"forecaster was fitted at a step of {expected}. Resample X."
            )
        return matches[0] or matches[1] or step

    def _format_step(self, step: float) -> str:
        if self.in_seconds and step % MONTH == 0:
            return f"{step / MONTH:g} month(s)"
        return str(pd.Timedelta(seconds=step)) if self.in_seconds else f"{step:g}"

    def _count_steps(self, times: pd.Index, ratios: Array, step: float) -> Array:
        """Count from `ratios`, the differences of `times` in units of `step`."""
        times = _convert_periods(times)
        if isinstance(times, pd.DatetimeIndex):
            is_open = self.is_open
            if not self.steps and step >= 1 and DAY % step == 0:
                is_open = _find_open_slots([times], step)
            if is_open is not None:
                weeks, slots = np.divmod(_number_slots(times, step), len(is_open))
                if not is_open[slots].all():
                    raise ValueError(
                        f"X has the time {times[~is_open[slots]][0]}, but the times seen in fit "
                        "skip that weekday or time of day."
                    )
                ratios = np.diff(weeks * is_open.sum() + np.cumsum(is_open)[slots])
            elif step == DAY:
                ratios = np.diff(times.tz_localize(None).values) / np.timedelta64(1, "D")
        increments = np.where(find_gaps(ratios.astype(float)), np.round(ratios), 1)
        if increments.sum() > MAX_GAP_RATIO * len(times):
            index = int(increments.argmax())
            raise ValueError(
                f"The times of X have a gap of {increments[index]:.0f} steps, from {times[index]} "
                f"to {times[index + 1]}. Correct the label, or drop the values before the gap."
            )
        return np.concatenate([[0], np.cumsum(increments)]).astype(int)


def _find_step(step: float, steps: list[float]) -> float | None:
    return next((other for other in steps if abs(step - other) <= STEP_TOLERANCE * other), None)


def _convert_periods(times: pd.Index) -> pd.Index:
    return times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times


def _number_slots(times: pd.Index, step: float) -> Array:
    """Return the number of steps of local time since a Monday."""
    elapsed = _convert_periods(times).tz_localize(None).values - np.datetime64("1970-01-05")
    return (elapsed / np.timedelta64(1, "s") // step).astype(int)


def _find_open_slots(all_times: list[pd.Index], step: float) -> Array | None:
    """Return which steps of the week are sampled, or None if all are."""
    n_slots = round(DAY / step)
    has_weekday, has_slot, n_days = np.zeros(7, bool), np.zeros(n_slots, bool), 0
    longest = _number_slots(max(all_times, key=len), step)
    for times in all_times:
        days, slots = np.divmod(_number_slots(times, step), n_slots)
        has_weekday[days % 7], has_slot[slots] = True, True
        n_days = max(n_days, days[-1] - days[0] + 1)
    if n_days < 7 * MIN_CYCLE_COUNT:
        has_weekend = n_days < 7 or has_weekday[5:].any()
        has_weekday[:] = [True] * 5 + [has_weekend] * 2
    is_open = np.outer(has_weekday, has_slot | (n_days < MIN_CYCLE_COUNT)).ravel()
    if is_open.all():
        return None
    weeks, slots = np.divmod(longest[[0, -1]], len(is_open))
    n_open = np.ptp(weeks * is_open.sum() + np.cumsum(is_open)[slots]) + 1
    absent_fraction = max(1 - len(longest) / n_open, 0)
    chance = n_slots * absent_fraction**n_days + 7 * absent_fraction ** (n_days * n_slots / 7)
    return is_open if chance < CLOSURE_SIGNIFICANCE else None

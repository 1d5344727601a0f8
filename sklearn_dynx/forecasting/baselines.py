"""Baseline forecasts of seasonal profiles, levels and trends: the forecaster's input channels."""

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.grids import resample_curves

PROFILE_NAMES = ("last cycle", "recent cycles", "present regime", "median", "smoothed", "shrunk")
# The time constants, in cycles, of the exponential weights in the first three profiles.
RECENT_TIME_CONSTANTS = (0.5, 5.0)
REGIME_TIME_CONSTANT = 25.0
# A change point needs this many cycles after it, so that a few outliers do not make one.
MIN_REGIME_CYCLES = 5
# The median profile uses only the latest cycles, so that it follows a changing shape.
MAX_MEDIAN_CYCLES = 21


def compute_nanmean(values: Array, weight: Array | float = 1.0, axis: int = 1) -> Array:
    """Return a weighted mean that skips NaN. It is zero where the total weight is."""
    weights = np.isfinite(values) * weight
    return np.sum(np.nan_to_num(values) * weights, axis) / np.maximum(weights.sum(axis), 1e-300)


def compute_mean_and_std(history: Array) -> tuple[Array, Array]:
    """Return each history's mean and standard deviation, as columns; exactly 0 if constant."""
    last_index = -1 - np.argmax(np.isfinite(history[:, ::-1]), axis=1)
    last = history[np.arange(len(history)), last_index][:, None]
    shifted = history - last
    mean = compute_nanmean(shifted)[:, None]
    return mean + last, np.sqrt(compute_nanmean((shifted - mean) ** 2))[:, None]


def get_channel_names(periods: list[float]) -> list[str]:
    """Return the names of the channels of `compute_baseline_forecasts`."""
    names = [f"season {period:g}: {name}" for period in periods for name in PROFILE_NAMES]
    for time_constant in _get_level_time_constants(periods):
        names += [f"level over {time_constant:g}", f"level over {time_constant:g}, fading"]
    return [*names, "trend", "recent trend"]


def get_prior_weights(periods: list[float]) -> Array:
    """Return the channel weights of a generic forecast: the seasons, a recent level, the trend."""
    first_season, later_season = [0, 0.1, 0.1, 0.1, 0, 0.7], [0, 0, 0, 0, 0, 0.9]
    seasons = np.ravel([later_season if index else first_season for index in range(len(periods))])
    levels = [0.0, 0.2, 0.0, 0.2, 0.2, 0.0, 0.4, 0.0, 0.3, 0.0]
    return np.concatenate([seasons, levels, [0.7, 0.0]])


def _get_level_time_constants(periods: list[float]) -> Array:
    return np.array([0.3, 3.0, *(max(min(periods, default=12), 8) * np.array([1, 4, 16]))]).round(1)


def compute_baseline_forecasts(history: Array, periods: list[float], horizon: int) -> Array:
    """Return forecasts of standardized histories, as (n_series, n_channels, horizon).

    Each component is fitted to the residual of the earlier ones: seasons, trend, then levels.
    """
    past, future, channels = np.arange(-history.shape[1], 0), np.arange(horizon), []
    for period in periods:
        profiles = _estimate_profiles(history, period)
        phases = np.linspace(0, period, profiles.shape[2] + 1)
        wrapped = np.dstack([profiles, profiles[..., 0]])
        channels.append(resample_curves(wrapped, phases, future % period))
        history = history - resample_curves(wrapped[:, -1], phases, past % period)
    time_constants = _get_level_time_constants(periods)
    # Age counts from each series' last observation, so that a trailing gap keeps its level.
    age = np.maximum(-1 - past - np.argmax(np.isfinite(history[:, ::-1]), axis=1)[:, None], 0)
    mean, center, slope = _fit_trend(history, past)
    recent_slope = _fit_trend(history, past, np.exp(-age / time_constants[3]))[2]
    history = history - mean - slope * (past - center)
    for time_constant in time_constants:
        level = compute_nanmean(history, np.exp(-age / time_constant))[:, None]
        decay = np.exp(-future / (3 * time_constant + 1))
        channels.append(np.stack([level.repeat(horizon, axis=1), level * decay], axis=1))
    trend = mean + slope * (future - center)
    channels.append(np.stack([trend, (recent_slope - slope) * future], axis=1))
    return np.concatenate(channels, axis=1)


def _fit_trend(values: Array, time: Array, weight: Array | float = 1.0) -> tuple[Array, ...]:
    """Return the mean value, the mean time, and the least-squares slope shrunk by its R²."""
    time = np.where(np.isfinite(values), time, np.nan)
    mean, center = compute_nanmean(values, weight)[:, None], compute_nanmean(time, weight)[:, None]
    x, y = time - center, values - mean
    xy, xx, yy = (compute_nanmean(a * b, weight)[:, None] for a, b in ((x, y), (x, x), (y, y)))
    return mean, center, xy / (xx + 1e-12) * xy**2 / (xx * yy + 1e-24)


def _compute_regime_weights(cycles: Array, is_observed: Array) -> Array:
    """Downweight the cycles before the change point with the largest F statistic.

    `cycles` is (n_series, n_cycles, n_phases), with the latest cycle first.
    """
    counts, sums = np.cumsum(is_observed, axis=1), np.cumsum(cycles, axis=1)
    total_count = counts[:, -1:]
    n_after, n_before = np.maximum(counts, 1), np.maximum(total_count - counts, 1)
    shift = sums / n_after - (sums[:, -1:] - sums) / n_before
    distance = np.sum(shift**2, axis=2, keepdims=True)
    ss_between = distance * counts * (total_count - counts) / n_after[:, -1:]
    ss_total = np.sum(cycles**2, axis=(1, 2)) - np.sum(sums[:, -1] ** 2, axis=1) / n_after[:, -1, 0]
    ss_within = np.maximum(ss_total[:, None, None] - ss_between, 1e-9)
    f_statistic = ss_between * np.maximum(total_count - 2, 0) / ss_within
    f_statistic *= counts >= MIN_REGIME_CYCLES
    is_before = np.arange(cycles.shape[1])[:, None] > f_statistic.argmax(axis=1, keepdims=True)
    excess = np.maximum(f_statistic.max(axis=1, keepdims=True) - 2, 0)
    return np.where(is_before, 1 / (1 + excess**2), 1)


def _estimate_profiles(history: Array, period: float) -> Array:
    """Return the estimates in `PROFILE_NAMES` of one cycle, as (n_series, 6, n_phases)."""
    n_phases, (n_series, n_times) = max(round(period), 2), history.shape
    age, phases = np.arange(np.ceil(n_times / period)), np.arange(n_phases) * period / n_phases
    times = n_times + phases - period * (age[:, None] + 1)
    if period == n_phases:
        cycles = history[:, np.maximum(times, 0).astype(int)]
    else:
        cycles = resample_curves(history, np.arange(n_times), times.ravel())
        cycles = cycles.reshape(n_series, *times.shape)
    cycles[:, times < 0] = np.nan
    # The mean of a cycle with many missing phases is biased, so such a cycle is dropped.
    is_observed = np.isfinite(cycles).mean(axis=2, keepdims=True) > 0.7
    means = np.where(is_observed[..., 0], compute_nanmean(cycles, axis=2), np.nan)
    slope = _fit_trend(means, -period * age)[2]
    cycles = cycles - means[..., None] - slope[..., None] * (phases - phases.mean())
    age = np.maximum(age[:, None] - is_observed.argmax(axis=1, keepdims=True), 0)
    weight = np.exp(-age / REGIME_TIME_CONSTANT) * is_observed
    weight *= _compute_regime_weights(np.nan_to_num(cycles), is_observed)
    weight /= np.maximum(weight.sum(axis=1, keepdims=True), 1e-300)
    recent = [compute_nanmean(cycles, np.exp(-age / tau)) for tau in RECENT_TIME_CONSTANTS]
    regime = compute_nanmean(cycles, weight)
    latest = cycles[:, :MAX_MEDIAN_CYCLES].transpose(1, 0, 2).reshape(-1, regime.size)
    median = np.nan_to_num(pd.DataFrame(latest).median().to_numpy()).reshape(regime.shape)
    median -= median.mean(axis=1, keepdims=True)
    smoothed = gaussian_filter1d(regime, n_phases / 32, axis=1, mode="wrap")
    shrunk = _apply_wiener_filter(regime, cycles, weight)
    return np.stack([*recent, regime, median, smoothed, shrunk], axis=1)


def _apply_wiener_filter(profile: Array, cycles: Array, weight: Array) -> Array:
    """Shrink each harmonic of the weighted mean `profile` by its variance between `cycles`."""
    spectrum, n_phases = np.fft.rfft(profile), profile.shape[1]
    residual_power = np.abs(np.fft.rfft(np.nan_to_num(cycles - profile[:, None]))) ** 2
    inverse_count = np.sum(weight**2, axis=1)
    noise = np.sum(weight * residual_power, 1) * inverse_count / np.maximum(1 - inverse_count, 0.1)
    # More harmonics give more false positives, so the smoothing window grows with their number.
    window_size = 3 + 2 * (n_phases // 100)
    power = uniform_filter1d(np.abs(spectrum) ** 2, window_size, axis=1)
    noise = uniform_filter1d(1.2 * noise, window_size, axis=1)
    return np.fft.irfft(spectrum * np.clip(1 - noise / (power + 1e-12), 0, 1), n_phases)

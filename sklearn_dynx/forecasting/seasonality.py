"""Detect seasonal periods from the autocorrelation function (ACF)."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import detrend, fftconvolve, find_peaks

from sklearn_dynx.base.types import Array
from sklearn_dynx.forecasting.baselines import compute_nanmean

MAX_PERIODS = 3
# These two bound the cost: the ACF peaks that are scored, and the series that the ACF averages.
MAX_CANDIDATES = 60
MAX_SERIES = 200


def find_periods(series: Array) -> list[float]:
    """Return up to three periods that the series share, ascending. NaN marks missing values."""
    acf, n_values = _compute_autocorrelation(series[:: -(-len(series) // MAX_SERIES)])
    peaks, properties = find_peaks(acf[: len(acf) * 3 // 4], prominence=1e-3)
    peaks = np.sort(peaks[np.argsort(-properties["prominences"])[:MAX_CANDIDATES]])
    lags = np.arange(len(acf))

    def compute_z_score(period: float, base_period: float | None) -> float:
        """Return the excess of the ACF at multiples of `period` over that at nearby lags."""
        multiples = period * np.arange(1, 7)
        multiples = multiples[multiples + (base_period or period / 2) <= lags[-1]]
        if not len(multiples):
            return 0.0
        offsets = np.linspace(-period / 2, period / 2, 16, endpoint=False)
        if base_period is not None:
            offsets = np.array([-base_period, base_period])
        background = np.interp(multiples[:, None] + offsets, lags, acf).mean(axis=1)
        excess = np.interp(multiples, lags, acf) - background
        return float(excess.mean() / (0.004 + 1 / np.sqrt(n_values * len(excess))))

    candidates = np.array([_refine_period(acf, int(peak)) for peak in peaks])
    scores = np.array([compute_z_score(period, None) for period in candidates])
    periods = candidates[scores > max(0.5 * scores.max(initial=0), 4)][:1].tolist()
    while periods and len(periods) < MAX_PERIODS:
        # A longer period must be significant among the multiples of the previous one.
        candidates = periods[-1] * np.arange(2, len(acf) // (2 * periods[-1]) + 1)
        scores = np.array([compute_z_score(period, periods[-1]) for period in candidates])
        significant = candidates[scores > max(0.6 * scores.max(initial=0), 3)]
        if not len(significant):
            break
        periods.append(float(significant[0]))
    return periods


def _compute_autocorrelation(series: Array) -> tuple[Array, int]:
    """Return the pooled ACF of the detrended series, and the number of values in it."""
    is_observed, n_times = np.isfinite(series), series.shape[1]
    filled = np.where(is_observed, series, compute_nanmean(series)[:, None])
    values = detrend(filled, axis=1) * is_observed
    std = np.sqrt(compute_nanmean(values**2, is_observed))
    is_varying = std > 1e-9 * np.abs(np.nan_to_num(series)).max(axis=1)
    if not is_varying.any():
        return np.ones(1), 1
    # Standardizing and clipping bound the influence of one outlier or one series.
    values = np.clip(values[is_varying] / std[is_varying, None], -3, 3)
    lags = slice(n_times - 1, n_times + 2 * n_times // 3)
    sums, counts = (
        fftconvolve(rows, rows[:, ::-1], axes=1)[:, lags].sum(axis=0)
        for rows in (values, is_observed[is_varying].astype(float))
    )
    return sums / np.maximum(counts, 0.1 * counts[0]) * counts[0] / sums[0], int(counts[0])


def _refine_period(acf: Array, peak: int) -> float:
    """Return the period near `peak` with the largest ACF at its multiples; round it if close."""
    periods = peak + np.linspace(-1, 1, 201) * max(0.04 * peak, 0.6)
    n_multiples = int(np.clip((len(acf) - 1) // periods[-1], 1, 12))
    spline = CubicSpline(np.arange(len(acf)), acf, extrapolate=False)
    scores = np.nan_to_num(spline(np.outer(periods, np.arange(1, n_multiples + 1)))).sum(axis=1)
    best = periods[scores.argmax()]
    return float(max(round(best) if abs(best - round(best)) < 0.02 + 0.004 * best else best, 2))

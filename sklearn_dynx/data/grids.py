"""Validate the grid of curves, and integrate and interpolate on it."""

from typing import Any

import numpy as np

from sklearn_dynx.base.types import Array

GRID_CONSTRAINTS = ["array-like", range, None]


def check_grid(grid: Any, n_times: int) -> Array:
    """Return `grid` as `n_times` finite and strictly monotone floats."""
    grid = np.array(grid, dtype=float)
    if grid.shape != (n_times,):
        raise ValueError(f"The grid has shape {grid.shape}, but the curves have {n_times} points.")
    if not np.isfinite(grid).all():
        raise ValueError("The grid contains NaN or infinity.")
    steps = np.diff(grid)
    if (steps == 0).any():
        raise ValueError(
            f"The grid repeats {grid[np.argmax(steps == 0)]:g}. Average or drop repeated points."
        )
    if (steps > 0).any() and (steps < 0).any():
        raise ValueError("The grid must rise or fall throughout. Sort the points by time.")
    return grid


def compute_trapezoid_weights(grid: Array) -> Array:
    """Return the quadrature weights of the trapezoid rule. Simpson's can be negative."""
    halves = np.abs(np.diff(grid)) / 2
    return np.pad(halves, (0, 1)) + np.pad(halves, (1, 0)) if len(halves) else np.ones(1)


def fill_gaps(values: Array, grid: Array) -> Array:
    """Interpolate NaN linearly along the last axis, in place. The ends take the nearest value.

    A row without a finite value becomes zero.
    """
    gaps = np.isnan(values)
    time = np.abs(grid - grid[0])
    for row in zip(*np.nonzero(gaps.any(axis=-1)), strict=True):
        gap = gaps[row]
        values[row][gap] = 0 if gap.all() else np.interp(time[gap], time[~gap], values[row][~gap])
    return values


def resample_curves(values: Array, grid: Array, times: Array) -> Array:
    """Interpolate linearly along the last axis. `times` broadcasts against the other axes."""
    position = np.interp(times, grid, np.arange(len(grid)))
    left = np.minimum(position.astype(int), len(grid) - 2)
    index = left.reshape((1,) * (values.ndim - left.ndim) + left.shape)
    low, high = (np.take_along_axis(values, index + step, axis=-1) for step in (0, 1))
    return low + (position - left) * (high - low)

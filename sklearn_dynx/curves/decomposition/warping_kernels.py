"""Compiled dynamic programming over warps.

Time is measured in grid indices: the elastic distance is invariant under a common
reparametrization of both curves, so the solution holds on any grid. The template's square-root
velocity μ is constant between knots, and the warp is linear there. If an interval of length h
maps to [a, b], it adds `μ · (Q(b) - Q(a)) √(h / (b - a))` to the inner product, where Q is the
cumulative integral of the curve's square-root velocity. So a transition costs O(1) at any slope.

The first search is unrestricted, on few knots. Each later one doubles the knots and searches
only a band around the previous path, so the run time is linear in the number of points.
"""

import numpy as np

from sklearn_dynx.base.compilation import compile_kernel
from sklearn_dynx.base.types import Array

MAX_SLOPE = 8
# The density is the number of candidate positions per interval. The band radius is in positions.
COARSE_DENSITY, COARSE_BAND_RADIUS = 4, 12
FINAL_DENSITY, FINAL_BAND_RADIUS = 8, 20
# Finite, because fastmath assumes that there are no infinities.
INFEASIBLE_SCORE = -1e30


@compile_kernel
def _resample_uniformly(values: Array, n_intervals: int) -> Array:
    """Interpolate each row of `values` linearly at the edges of `n_intervals` equal intervals."""
    n_channels, last_index = values.shape[0], values.shape[1] - 1
    resampled = np.empty((n_channels, n_intervals + 1))
    for edge in range(n_intervals + 1):
        position = edge * last_index / n_intervals
        index = min(int(position), last_index - 1)
        for channel in range(n_channels):
            left, right = values[channel, index], values[channel, index + 1]
            resampled[channel, edge] = left + (position - index) * (right - left)
    return resampled


@compile_kernel
def _find_path_in_band(
    template: Array, curve: Array, lower: Array, upper: Array, density: int, penalty: float
) -> Array:
    """Return each knot's optimal position in [lower, upper], given both cumulative integrals."""
    n_knots, max_stride, band_width = len(lower), MAX_SLOPE * density, 1
    factors, costs = np.zeros(max_stride + 1), np.zeros(max_stride + 1)
    for stride in range(1, max_stride + 1):
        root_slope = np.sqrt(stride / density)
        factors[stride], costs[stride] = 1 / root_slope, penalty * (root_slope - 1) ** 2
    for knot in range(n_knots):
        band_width = max(band_width, upper[knot] - lower[knot] + 1)
    # scores[k, i] is the maximum objective of a path that maps knot k to lower[k] + i.
    scores = np.full((n_knots, band_width), INFEASIBLE_SCORE)
    scores[0, 0] = 0.0
    # projections[k, i] is μ · Q(lower[k - 1] + i), with the μ of the interval that ends at knot k.
    projections = np.zeros((n_knots, 2 * band_width + max_stride))
    for knot in range(1, n_knots):
        source_min, source_max = lower[knot - 1], upper[knot - 1]
        target_min, target_max = lower[knot], upper[knot]
        projection = projections[knot, : target_max - source_min + 1]
        for channel in range(len(curve)):
            mu = template[channel, knot] - template[channel, knot - 1]
            integral = curve[channel, source_min:]
            for index in range(len(projection)):
                projection[index] += mu * integral[index]
        min_stride = max(target_min - source_max, 1)
        for stride in range(min_stride, min(target_max - source_min, max_stride) + 1):
            start = max(target_min, source_min + stride)
            stop = min(target_max, source_max + stride) + 1
            offset = start - stride - source_min
            current = scores[knot, start - target_min : stop - target_min]
            previous = scores[knot - 1, offset:]
            left, right = projection[offset:], projection[offset + stride :]
            factor, cost = factors[stride], costs[stride]
            for i in range(len(current)):
                current[i] = max(current[i], previous[i] + (right[i] - left[i]) * factor - cost)
    # Backtracking recomputes the transitions, so that the loop above stays vectorized.
    path = upper.copy()
    for knot in range(n_knots - 1, 0, -1):
        source_min, target, best_score = lower[knot - 1], path[knot], 2 * INFEASIBLE_SCORE
        source_max = min(upper[knot - 1], target - 1)
        for source in range(max(source_min, target - max_stride), source_max + 1):
            stride, offset = target - source, source - source_min
            product = projections[knot, offset + stride] - projections[knot, offset]
            score = scores[knot - 1, offset] + product * factors[stride] - costs[stride]
            if score > best_score:
                best_score, path[knot - 1] = score, source
    return path


@compile_kernel
def find_optimal_warps(template: Array, curves: Array, resolutions: Array, penalty: float) -> Array:
    """Return the warps of [0, 1] that minimize the distance from each curve to the template.

    Each is the cumulative integral of a square-root velocity, of shape (n_channels, n_times).
    `resolutions` holds the ascending interval count of each search; the last is `n_times - 1`.
    """
    warps = np.zeros((len(curves), curves.shape[2]))
    for row in range(len(curves)):
        warp = np.zeros((1, 2))
        for level, n_intervals in enumerate(resolutions):
            density, radius = COARSE_DENSITY, COARSE_BAND_RADIUS
            if level == len(resolutions) - 1:
                density, radius = FINAL_DENSITY, FINAL_BAND_RADIUS
            end, max_stride = density * n_intervals, MAX_SLOPE * density
            radius, warp = radius if level else end, _resample_uniformly(warp, n_intervals)
            lower, upper = np.zeros(n_intervals + 1, np.int64), np.zeros(n_intervals + 1, np.int64)
            for knot in range(n_intervals + 1):
                center, n_remaining = int(warp[0, knot] * end + 0.5), n_intervals - knot
                lower[knot] = max(max(knot, end - max_stride * n_remaining), center - radius)
                upper[knot] = min(min(max_stride * knot, end - n_remaining), center + radius)
            level_template = _resample_uniformly(template, n_intervals)
            curve = _resample_uniformly(curves[row], end)
            level_penalty = penalty * (curves.shape[2] - 1) / n_intervals**2
            path = _find_path_in_band(level_template, curve, lower, upper, density, level_penalty)
            for knot in range(n_intervals + 1):
                warp[0, knot] = path[knot] / end
        for knot in range(curves.shape[2]):
            warps[row, knot] = warp[0, knot]
    return warps

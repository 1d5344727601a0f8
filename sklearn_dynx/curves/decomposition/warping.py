"""The geometry of elastic curves (Srivastava et al. 2011; Tucker, Wu and Srivastava 2013).

Curves have shape (n_curves, n_channels, n_times) and are piecewise linear. Their square-root
velocity function (SRVF) q is stored as `Δf / √|Δf|` on each interval. That includes the square
root of the interval's length, so its Euclidean norm is the L² norm on any grid. A *path* is a
warp γ in units of grid indices, and `unit_grid` is the grid scaled to [0, 1].
"""

from functools import partial

import numpy as np

from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.parallel import run_jobs
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.grids import resample_curves

# The number of intervals in the coarsest search, whose cost is quadratic in it.
MIN_COARSE_INTERVALS, MAX_COARSE_INTERVALS = 32, 256
# A grid that keeps less than this fraction of the template's energy aliases it.
MIN_ENERGY_FRACTION = 0.85
# Where a curve is constant all warps are optimal, and this penalty selects the identity.
MIN_PENALTY = 1e-5


def compute_srvf(curves: Array) -> Array:
    """Return the SRVF of each curve."""
    increments = np.diff(curves, axis=-1)
    root_norms = np.sqrt(np.linalg.norm(increments, axis=-2, keepdims=True))
    return np.divide(increments, root_norms, out=increments, where=root_norms > 0)


def reconstruct_curves(srvf: Array) -> Array:
    """Return the curves that start at zero and have this SRVF."""
    return accumulate_increments(srvf * np.linalg.norm(srvf, axis=-2, keepdims=True))


def accumulate_increments(increments: Array) -> Array:
    """Return the cumulative sum along the last axis, with a leading zero."""
    return np.cumulative_sum(increments, axis=-1, include_initial=True)


def warp_curves(curves: Array, paths: Array) -> Array:
    """Return `f ∘ γ` for each curve f and its path γ."""
    return resample_curves(curves, np.arange(curves.shape[-1]), paths[..., None, :])


def warp_srvf(srvf: Array, paths: Array) -> Array:
    """Return the mean of `(q ∘ γ) √γ′` on each interval."""
    slopes = np.maximum(np.diff(paths, axis=-1), 1e-300)[..., None, :]
    return np.diff(warp_curves(accumulate_increments(srvf), paths), axis=-1) / np.sqrt(slopes)


def convert_paths_to_warps(paths: Array, grid: Array) -> Array:
    """Return paths in the units of `grid`."""
    return np.interp(paths, np.arange(len(grid)), grid)


def convert_warps_to_paths(warps: Array, unit_grid: Array) -> Array:
    """Return warps of [0, 1] in units of grid indices."""
    return np.interp(warps, unit_grid, np.arange(len(unit_grid)))


def invert_paths(paths: Array) -> Array:
    """Return the inverse of each path."""
    indices = np.arange(paths.shape[1])
    return np.array([np.interp(indices, path, indices) for path in paths])


def find_optimal_paths(template: Array, srvf: Array, penalty: float, n_jobs: int | None) -> Array:
    """Return the paths that minimize the distance from each SRVF to the SRVF `template`."""
    from sklearn_dynx.curves.decomposition.warping_kernels import find_optimal_warps

    n_intervals = template.shape[1]
    template_integral = accumulate_increments(template / (np.linalg.norm(template) or 1.0))
    # Each SRVF is normalized, so that the effect of `penalty` is independent of the amplitude.
    norms = np.linalg.norm(srvf, axis=(1, 2), keepdims=True)
    integrals = accumulate_increments(srvf / np.where(norms > 0, norms, 1))
    resolutions, penalty = _select_resolutions(template_integral), penalty + MIN_PENALTY
    task = partial(find_optimal_warps, template_integral, resolutions=resolutions, penalty=penalty)
    jobs = [integrals[rows] for rows in split_into_blocks(len(srvf), n_intervals, size=2**13)]
    return n_intervals * np.concatenate(list(run_jobs(task, jobs, n_jobs, releases_gil=True)))


def _select_resolutions(integral: Array) -> Array:
    """Return the interval count of each search, from the coarsest that resolves the template."""
    indices = np.arange(integral.shape[1])
    resolutions = [len(indices) - 1]

    def compute_energy(n_intervals: int) -> float:
        edges = np.linspace(0, indices[-1], n_intervals + 1)
        return n_intervals * float(np.sum(np.diff(resample_curves(integral, indices, edges)) ** 2))

    while resolutions[0] > MAX_COARSE_INTERVALS:
        resolutions.insert(0, -(-resolutions[0] // 2))
    min_energy = MIN_ENERGY_FRACTION * compute_energy(resolutions[0])
    while (half := -(-resolutions[0] // 2)) >= MIN_COARSE_INTERVALS:
        if compute_energy(half) < min_energy:
            break
        resolutions.insert(0, half)
    # The unrestricted search uses the coarse position density, so a second one must refine it.
    return np.array(resolutions if len(resolutions) > 1 else resolutions * 2)


def map_to_sphere(paths: Array, unit_grid: Array) -> Array:
    """Return the unit vectors `ψ = √γ′`, weighted by the square root of each interval's length."""
    return np.sqrt(np.maximum(np.diff(convert_paths_to_warps(paths, unit_grid)), 0))


def map_from_sphere(psi: Array, unit_grid: Array) -> Array:
    """Return the paths of the unit vectors `psi`."""
    warps = accumulate_increments(psi**2)
    return convert_warps_to_paths(warps / warps[:, -1:], unit_grid)


def apply_log_map(psi: Array, base_point: Array) -> Array:
    """Map the unit vectors `psi` to the tangent space of the sphere at `base_point`."""
    cosine = np.clip(psi @ base_point, -1, 1)[:, None]
    return (psi - cosine * base_point) / np.sinc(np.arccos(cosine) / np.pi)


def apply_exp_map(tangents: Array, base_point: Array) -> Array:
    """Map tangent vectors at `base_point` to the sphere."""
    angle = np.linalg.norm(tangents, axis=1, keepdims=True)
    return np.cos(angle) * base_point + np.sinc(angle / np.pi) * tangents


def compute_karcher_mean(psi: Array) -> Array:
    """Return the unit vector that minimizes the squared geodesic distances to `psi`."""
    mean = psi.sum(axis=0) / np.linalg.norm(psi.sum(axis=0))
    for _ in range(20):
        mean = apply_exp_map(apply_log_map(psi, mean).mean(axis=0, keepdims=True), mean)[0]
    return mean

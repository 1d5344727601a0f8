"""Simulated flash signatures, with known generating factors."""

from numbers import Integral, Real

import numpy as np

from sklearn_dynx.base._compat import Interval, validate_params
from sklearn_dynx.base.fitting import make_rng
from sklearn_dynx.base.limits import MAX_TABLE_BYTES, check_memory, split_into_blocks
from sklearn_dynx.base.types import Array, Seed

PEAK_CENTERS = np.array([0.12, 0.35, 0.75])
PEAK_WIDTHS = np.array([0.025, 0.05, 0.04])
PEAK_HEIGHTS = np.array([10.0, 6.0, 2.0])
SECOND_PEAK_DELAY = 0.05


@validate_params(
    {
        "n_samples": [Interval(Integral, 1, None, closed="left")],
        "n_times": [Interval(Integral, 2, None, closed="left")],
        "warping": [Interval(Real, 0, 1, closed="left")],
        "noise": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def make_signatures(
    n_samples: int = 10_000,
    n_times: int = 1_000,
    *,
    warping: float = 0.0,
    noise: float = 0.05,
    random_state: Seed = None,
) -> tuple[Array, Array]:
    """Simulate the brightness of flashes, after the study of Goode et al. (2020).

    Each curve runs over `np.linspace(0, 1, n_times)`. It has peaks near 0.12 and 0.35, on
    a decaying baseline. Heights, widths, timing and the baseline also vary independently of y.

    Parameters
    ----------
    n_samples : int, default=10000
        The number of curves.
    n_times : int, default=1000
        The number of points per curve.
    warping : float, default=0.0
        The maximum relative change of speed by a smooth random time warp; below 1.
    noise : float, default=0.05
        The standard deviation of white noise; the first peak is about 10 high.
    random_state : int, RandomState or None, default=None
        Seeds the factors, the warps and the noise.

    Returns
    -------
    X : ndarray of shape (n_samples, n_times)
    y : ndarray of shape (n_samples, 3)
        The factors. If column 0 is 1, there is a third peak at 0.75. If column 1 is 1, the
        second peak comes 0.05 later. Column 2, from 0.7 to 1.3, scales the first peak.

    Examples
    --------
    >>> from sklearn_dynx.datasets import make_signatures
    >>> X, y = make_signatures(50, 101, random_state=0)
    >>> bool(((X[:, 75] > 1.2) == y[:, 0]).all())
    True
    """
    hint = "Use smaller n_samples or n_times."
    n_values = int(n_samples) * (int(n_times) + 30) + 12 * int(n_times)  # X and the temporaries
    check_memory("The signatures", n_values, MAX_TABLE_BYTES, hint)
    rng, grid = make_rng(random_state), np.linspace(0, 1, n_times)
    y = np.column_stack([rng.integers(2, size=(n_samples, 2)), rng.uniform(0.7, 1.3, n_samples)])
    jitter = 1 + rng.standard_normal((3, n_samples, 3)) * np.array([0.1, 0.05, 0.02])[:, None, None]
    delays = np.outer(y[:, 1], [0, SECOND_PEAK_DELAY, 0])
    centers = PEAK_CENTERS + PEAK_WIDTHS * (jitter[0] - 1) + delays
    widths = PEAK_WIDTHS * jitter[1]
    heights = PEAK_HEIGHTS * jitter[2] * np.column_stack([y[:, 2], np.ones(n_samples), y[:, 0]])
    baselines = rng.uniform(1.0, 2.0, (n_samples, 1))
    frequencies = np.pi * np.arange(1, 3)[:, None]
    warp_weights = rng.uniform(-warping / 2, warping / 2, (n_samples, 2))
    X = np.empty((n_samples, n_times))
    for rows in split_into_blocks(n_samples, 3 * n_times):
        time = grid + warp_weights[rows] @ (np.sin(frequencies * grid) / frequencies)
        z_scores = (time[:, None] - centers[rows, :, None]) / widths[rows, :, None]
        X[rows] = np.einsum("rp,rpt->rt", heights[rows], np.exp(-0.5 * z_scores**2))
        X[rows] += baselines[rows] * np.exp(-2 * time)
        X[rows] += noise * rng.standard_normal(time.shape)
    return X, y

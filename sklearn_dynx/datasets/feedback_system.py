"""A first-order system with quadratic feedback, whose Volterra kernels are known."""

from numbers import Integral, Real

import numpy as np
from sklearn.utils import Bunch

from sklearn_dynx.base._compat import Interval, StrOptions, validate_params
from sklearn_dynx.base.fitting import make_rng
from sklearn_dynx.base.types import Array, Seed

# The system is dy/dt = u - a y - b y².
DECAY_RATE = 2.64  # a
FEEDBACK_GAIN = 1.45  # b
SAMPLING_TIME = 0.05


@validate_params(
    {
        "n_samples": [Interval(Integral, 1, 10**8, closed="both")],
        "input": [StrOptions({"random", "pulse", "step", "ramp", "harmonic"})],
        "amplitude": [Interval(Real, None, None, closed="neither")],
        "noise": [Interval(Real, 0, None, closed="left")],
        "lags": [Interval(Integral, 0, 5000, closed="both")],
        "return_kernels": ["boolean"],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def make_feedback_system(
    n_samples: int = 6000,
    input: str = "random",
    *,
    amplitude: float = 1.0,
    noise: float = 0.0,
    lags: int = 50,
    return_kernels: bool = False,
    random_state: Seed = None,
) -> tuple[Array, Array] | tuple[Array, Array, Bunch]:
    """Simulate `dy/dt = u - 2.64 y - 1.45 y²`, the test object of Krykun (2023).

    The system starts at rest and is sampled every 0.05, with a zero-order hold. `y[t]`
    is the value at the end of step t, so it already responds to `u[t]`.

    Parameters
    ----------
    n_samples : int, default=6000
        The length of the record.
    input : {"random", "pulse", "step", "ramp", "harmonic"}, default="random"
        "random" holds levels, uniform in [-0.3, 1], for 1 to 39 samples each, and adds
        white noise of standard deviation 0.1. The others are zero for the first tenth of the
        record, so that it includes the equilibrium, followed by one sample of 1,
        a step to 1, a ramp that ends at 1, or a sine with a period of 40 samples.
    amplitude : float, default=1.0
        Multiplies the input. Inputs that stay below -1.2 make the system unstable.
    noise : float, default=0.0
        The standard deviation of white noise added to the output.
    lags : int, default=50
        The largest lag of the returned kernels.
    return_kernels : bool, default=False
        Whether to return the true kernels too.
    random_state : int, RandomState or None, default=None
        Seeds the random input and the noise.

    Returns
    -------
    X : ndarray of shape (n_samples, 1)
        The input.
    y : ndarray of shape (n_samples,)
        The output.
    kernels : Bunch
        Only if `return_kernels`: `h1` of shape (lags + 1,) and `h2` of shape
        (lags + 1, lags + 1), per sample, about u = 0.

    Examples
    --------
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> X, y, kernels = make_feedback_system(200, "step", amplitude=0.01, return_kernels=True)
    >>> print(f"{y[-1] / 0.01:.3f} {kernels.h1.sum():.3f}")
    0.378 0.378
    """
    rng = make_rng(random_state)
    u = amplitude * _make_input(input, n_samples, rng)
    y = _simulate_output(u) + noise * rng.standard_normal(n_samples)
    X = u[:, None]
    return (X, y, _compute_kernels(lags)) if return_kernels else (X, y)


def _make_input(kind: str, n_samples: int, rng: np.random.Generator) -> Array:
    if kind == "random":
        # Levels last 20 samples on average; generate twice as many as needed, plus a margin.
        n_levels = n_samples // 10 + 50
        levels = np.repeat(rng.uniform(-0.3, 1.0, n_levels), rng.integers(1, 40, n_levels))
        return levels[:n_samples] + 0.1 * rng.standard_normal(n_samples)
    time = np.arange(n_samples) - max(n_samples // 10, 1)
    waveforms = {
        "pulse": time == 0,
        "step": np.ones(n_samples),
        "ramp": time / max(time[-1], 1),
        "harmonic": np.sin(2 * np.pi * time / 40),
    }
    return np.where(time >= 0, waveforms[kind], 0.0)


def _simulate_output(u: Array) -> Array:
    """Solve the Riccati equation exactly over each step."""
    # With w = y + a/2b it reads dw/dt = b (r² - w²), and tanh's addition rule applies.
    shift = DECAY_RATE / (2 * FEEDBACK_GAIN)
    r_squared = u / FEEDBACK_GAIN + shift**2
    root = np.sqrt(r_squared.astype(complex)) + 1e-150
    gains = (np.tanh(FEEDBACK_GAIN * SAMPLING_TIME * root) / root).real
    y, w = np.empty(len(u)), shift
    for t, (square, gain) in enumerate(zip(r_squared.tolist(), gains.tolist(), strict=True)):
        if 1 + gain * w <= 0:
            raise ValueError(
                f"The system diverges to minus infinity at sample {t}: it is unstable for "
                "inputs that stay below -1.2. Use a smaller amplitude."
            )
        w = (w + gain * square) / (1 + gain * w)
        y[t] = w - shift
    return y


def _compute_kernels(lags: int) -> Bunch:
    """Integrate the continuous kernels over the sampling intervals."""
    pole = np.exp(-DECAY_RATE * SAMPLING_TIME)
    lag = np.arange(lags + 1)
    h1 = (1 - pole) / DECAY_RATE * pole**lag
    # h2(s, r) = -(b/a) (exp(-a max(s, r)) - exp(-a (s + r)))
    max_term = SAMPLING_TIME * h1[np.maximum.outer(lag, lag)]
    diagonal = 1 - pole * (1 + DECAY_RATE * SAMPLING_TIME)
    max_term[lag, lag] = 2 * pole**lag * diagonal / DECAY_RATE**2
    return Bunch(h1=h1, h2=-FEEDBACK_GAIN / DECAY_RATE * (max_term - np.outer(h1, h1)))

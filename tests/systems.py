"""Small systems with known equations."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.neural_network import MLPRegressor


def delay_signal(u, lag):
    """Shift a signal that rested at its first value."""
    u = np.asarray(u)
    return u[np.maximum(np.arange(len(u)) - lag, 0)]


def make_quadratic_system(n=600, seed=0, noise=0.0):
    """y = 1 + 2 a[t] - b[t-2] + 0.5 a[t-1]² + 0.8 a[t] b[t-1]."""
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-1, 1, (2, n))
    y = (
        1
        + 2 * a
        - delay_signal(b, 2)
        + 0.5 * delay_signal(a, 1) ** 2
        + 0.8 * a * delay_signal(b, 1)
    )
    return pd.DataFrame({"a": a, "b": b}), y + noise * rng.standard_normal(n)


def make_quadratic_kernels():
    """The kernels of `quadratic` for lags=2."""
    h1, h2 = np.array([2.0, 0, 0, 0, 0, -1]), np.zeros((6, 6))
    h2[1, 1], h2[0, 4], h2[4, 0] = 0.5, 0.4, 0.4
    return h1, h2


def make_wiener_system(n=600, seed=0, noise=0.0, n_inputs=1):
    """A resonant filter of the inputs' mean, then a soft limit."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, n_inputs))
    y = np.tanh(lfilter([0.2, 0.3], [1, -0.9, 0.4], X.sum(axis=1) / np.sqrt(n_inputs)))
    return X, y + noise * rng.standard_normal(n)


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def make_random_mlp(width, hidden, activation, gain, n_outputs=1, seed=0):
    """A scikit-learn network with random weights, those of the first layer times `gain`."""
    rng = np.random.default_rng(seed)
    model = MLPRegressor(hidden_layer_sizes=hidden, activation=activation, batch_size=2)
    model.partial_fit(np.zeros((2, width)), np.zeros((2, n_outputs)).squeeze())
    model.coefs_ = [rng.standard_normal(weight.shape) for weight in model.coefs_]
    model.intercepts_ = [rng.standard_normal(bias.shape) for bias in model.intercepts_]
    model.coefs_[0] *= gain
    return model


def make_peak_curves(n=40, n_times=60, seed=0):
    """Curves of one peak, their grid, and each peak's center and height."""
    rng, grid = np.random.default_rng(seed), np.linspace(0, 1, n_times)
    causes = pd.DataFrame({"center": rng.uniform(0.35, 0.65, n), "height": rng.uniform(1, 2, n)})
    center, height = causes.to_numpy().T[:, :, None]
    return height * np.exp(-(((grid - center) / 0.12) ** 2)), grid, causes

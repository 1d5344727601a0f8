"""Exact Shapley values of sums of ridge functions: one hidden layer, or a polynomial."""

from collections.abc import Callable
from functools import cache, partial
from math import ceil, comb, factorial, perm
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from scipy.special import roots_sh_legendre

from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.graph.dense import DenseNetwork
from sklearn_dynx.inspection.view import ModelView

MAX_NODE_PAIRS = 256


class RidgeFunction(NamedTuple):
    """A scalar function of `(x - center) @ weight`, and its weight in each output.

    `compute_values(x, z)` takes each player's term of that sum, for the explained rows x and the
    background rows z. It returns the Shapley values, averaged over z.
    """

    weight: Array
    compute_values: Callable[[Array, Array], Array]
    output_weights: Array


class RidgeSum(NamedTuple):
    """A linear function plus ridge functions. `max_preactivation` bounds the tanh arguments."""

    center: Array
    linear: Array
    ridges: list[RidgeFunction]
    max_preactivation: float = 0.0

    @classmethod
    def from_view(cls, view: ModelView, rows: Array, tolerance: float) -> RidgeSum | None:
        """Return the model as a ridge sum, or None. `rows` is a representative sample."""
        if view.kind == "signals" and view.function.polynomial is not None:
            polynomial = view.function.polynomial
            ridges = [
                RidgeFunction(weight, partial(compute_power_values, degree=degree), output_weights)
                for degree in range(2, polynomial.order + 1)
                for directions, coefficients in [polynomial.decompose_into_ridges(degree)]
                for weight, output_weights in zip(directions.T, coefficients, strict=True)
            ]
            return cls(polynomial.center, polynomial.linear, ridges)
        if view.network is None or view.link is not None:
            return None
        return cls.from_network(view.network, rows, tolerance)

    @classmethod
    def from_network(cls, network: DenseNetwork, rows: Array, tolerance: float) -> RidgeSum | None:
        """Return None unless `network` is linear or has one tanh or logistic hidden layer."""
        n_outputs = len(network.layers[-1].bias)
        if all(layer.activation == "identity" for layer in network.layers):
            slopes = [network.compute_gradient(rows[:1], output)[0] for output in range(n_outputs)]
            return cls(network.center, np.column_stack(slopes), [])
        if len(network.hidden) != 1 or not network.is_smooth:
            return None
        (weight, bias, activation), (output_weights, _, _) = network.layers
        if activation == "logistic":  # σ(s) = (1 + tanh(s / 2)) / 2
            weight, bias, output_weights = weight / 2, bias / 2, output_weights / 2
        sums = (rows - network.center) @ weight
        # Cancellation between units amplifies their errors relative to the output.
        gross_std = np.minimum(sums.std(axis=0), 1.0) @ np.abs(output_weights)
        output_std = np.maximum(network(rows).std(axis=0), 1e-6 * gross_std + 1e-300)
        base_tolerance = max(tolerance / max(np.max(gross_std / output_std), 1.0) / 3, 1e-14)
        # The tolerance bounds the error of the slope, which averages out over a wide input range.
        tolerances = np.minimum(base_tolerance * np.clip(sums.std(axis=0) * 6, 1, 10), 0.01)
        ridges = [
            RidgeFunction(w, partial(compute_tanh_values, bias=b, tolerance=tol), c)
            for w, b, c, tol in zip(weight.T, bias, output_weights, tolerances, strict=True)
        ]
        linear = np.zeros((len(weight), n_outputs)) if network.bypass is None else network.bypass
        bounds = np.abs(sums + bias) + 4 * np.sqrt((rows - rows.mean(axis=0)) ** 2 @ weight**2)
        return cls(network.center, linear, ridges, float(bounds.max()))

    def compute_values(self, players: FeatureGroups, background: Array, rows: Array) -> Array:
        """Return the Shapley values, of shape (n_rows, n_players, n_outputs)."""
        x, z = rows - self.center, background - self.center
        values = players.total((x - z.mean(axis=0))[..., None] * self.linear)
        for weight, compute_ridge_values, output_weights in self.ridges:
            terms = (np.ascontiguousarray(players.total(inputs * weight)) for inputs in (x, z))
            values += compute_ridge_values(*terms)[..., None] * output_weights
        return values


@cache
def _make_half_quadrature_rules(max_pairs: int) -> tuple[Array, Array]:
    """Return the nodes below 1/2, and their weights, of the 2n-point Gauss rules on [0, 1]."""
    rules = np.zeros((2, max_pairs + 1, max_pairs))
    for n_pairs in range(1, max_pairs + 1):
        rules[:, n_pairs, :n_pairs] = np.array(roots_sh_legendre(2 * n_pairs))[:, :n_pairs]
    return rules[0], rules[1]


def compute_tanh_values(x: Array, z: Array, bias: float, tolerance: float) -> Array:
    """Return the Shapley values of `tanh(bias + Σ_j x_j)`. `tanh_kernels` has the derivation."""
    from sklearn_dynx.inspection.shapley.tanh_kernels import bound_preactivation, sum_fourier_values

    log_precision, background_sums = -np.log(tolerance), bias + z.sum(axis=1)
    # The margin lets the next periodic image of tanh' decay to `tolerance` at the bound.
    margin = (log_precision + np.log(4)) / 2
    period = bound_preactivation(x, z, background_sums, log_precision) + margin
    fundamental = 2 * np.pi / period
    omega = fundamental * np.arange(1, int(2 * (log_precision + 2) / np.pi / fundamental) + 2)
    coefficients = fundamental / np.sinh(np.pi * omega / 2)
    sums = np.append(bias + x.sum(axis=1), background_sums)
    x_phasors, z_phasors, sum_phasors = (np.exp(1j * fundamental * s) for s in (x, z, sums))
    # The integrand is a polynomial of degree n_players - 1, so n_players / 2 nodes are exact.
    rules = _make_half_quadrature_rules(min(ceil(x.shape[1] / 4), MAX_NODE_PAIRS))
    values = sum_fourier_values(x_phasors, z_phasors, sum_phasors, coefficients, tolerance, *rules)
    return 2 / period * (x - z.mean(axis=0)) + values / len(z)


@cache
def _tabulate_bernoulli_cumulants(degree: int) -> tuple[Array, Array, Array]:
    """Return Gauss weights and, at their nodes t, the cumulants of Bernoulli(t) and their d/dt."""
    nodes, weights = roots_sh_legendre((degree + 1) // 2)
    cumulants = [Polynomial([0]), Polynomial([0, 1])]
    for _ in range(degree - 1):
        cumulants.append(Polynomial([0, 1, -1]) * cumulants[-1].deriv())
    derivatives = np.array([cumulant.deriv()(nodes) for cumulant in cumulants])
    return weights, np.array([cumulant(nodes) for cumulant in cumulants]), derivatives


def compute_power_values(x: Array, z: Array, degree: int) -> Array:
    """Return the Shapley values of `(Σ_j x_j) ** degree`, averaged over the background z.

    Let a = x - z, and let each player join with probability t (the multilinear extension). The
    sum has the cumulants `κ_r(t) Σ_j a_j^r`, where κ_r are those of Bernoulli(t). The value of
    player j is the integral over t of the terms of `d E[sum ** degree] / dt` that contain a_j.
    """
    weights, cumulants, derivatives = _tabulate_bernoulli_cumulants(degree)
    orders, values = range(1, degree + 1), np.zeros_like(x)
    x_powers, z_powers = [np.ones_like(x)], [np.ones_like(z)]
    for _ in orders:
        x_powers.append(x_powers[-1] * x)
        z_powers.append(z_powers[-1] * -z)
    for block in split_into_blocks(len(z), len(x) * degree):
        # The binomial theorem turns Σ_j a_j^r into matrix products.
        kappa = [0.0] + [
            cumulants[r, :, None, None]
            * sum(comb(r, i) * x_powers[i] @ z_powers[r - i][block].T for i in range(r + 1))
            for r in orders[:-1]
        ]
        kappa[1] = kappa[1] + z[block].sum(axis=1)
        moments: list[Any] = [np.ones_like(kappa[1])]
        for m in orders[:-1]:
            moments.append(sum(comb(m - 1, k - 1) * kappa[k] * moments[m - k] for k in orders[:m]))
        for r in orders:
            node_weights = weights * derivatives[r] * perm(degree, r) / factorial(r)
            integral = np.tensordot(node_weights, moments[degree - r], axes=1)
            for i in range(r + 1):
                values += comb(r, i) * x_powers[i] * (integral @ z_powers[r - i][block])
    return values / len(z)

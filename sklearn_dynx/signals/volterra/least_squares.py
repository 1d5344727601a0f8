"""Fit a Volterra series to a model's output by ridge regression on a reduced basis."""

from dataclasses import dataclass
from math import comb

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.scaling import Scaling, compute_principal_axes
from sklearn_dynx.base.types import Array
from sklearn_dynx.inspection.view import ModelView
from sklearn_dynx.signals.volterra.polynomial import (
    FactoredPolynomial,
    Monomials,
    enumerate_monomials,
    evaluate_monomials,
)


@dataclass(frozen=True)
class _Settings:
    # Bounds the Gram matrix. A full basis that is larger is reduced to about half this size.
    max_monomials: int = 2400
    # Bounds the first-layer units whose powers join a reduced basis.
    max_units: int = 200
    # The relevance of such a unit, where the most relevant principal direction has 1.
    unit_relevance: float = 0.3
    # Linear terms are few and well determined, so their penalty is scaled down.
    linear_penalty_factor: float = 1e-3
    # Relative to the diagonal of the Gram matrix. The first is effectively no penalty.
    penalties: tuple[float, ...] = (1e-13, 1e-9, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
    # The largest penalty within this ratio of the best validation error denoises the kernels.
    max_error_ratio: float = 1.04
    # Below this standardized error per row the model is a polynomial, and stays unpenalized.
    exact_fit_error: float = 1e-10
    # Validation rows are contiguous blocks, because adjacent windows overlap.
    n_validation_blocks: int = 3
    training_fraction: float = 0.8
    # The least total weight of the synthetic rows, per training row: real rows must dominate.
    min_synthetic_weight: float = 0.01


_SETTINGS = _Settings()


def fit_series(
    view: ModelView, rows: Array, y: Array, columns: Array, order: int, rng: np.random.Generator
) -> tuple[FactoredPolynomial, FactoredPolynomial, Array]:
    """Fit a polynomial of `rows[:, columns]` to the model's output y.

    Returns the fit to all rows, the fit to the training rows, and the validation mask.
    """
    design = _DesignMatrix(view, rows, columns, order, rng)
    scaling = Scaling.from_values(y)
    y = scaling.standardize(y)
    phase = (np.arange(len(rows)) * _SETTINGS.n_validation_blocks / len(rows)) % 1
    is_validation = phase >= _SETTINGS.training_fraction
    is_validation[-1] = True  # With few rows, a block's validation fraction is under one row.
    train = np.flatnonzero(~is_validation)
    gram, moments = design.compute_moments(rows[train], y[train])

    # Convex combinations of two rows stay in the data's range, and determine the coefficients
    # that the rows do not: for a short record, or for the squares of a binary input.
    n_synthetic = max(2 * len(gram), 500)
    first, second = rng.choice(train, (2, n_synthetic))
    synthetic = rows[first] + rng.uniform(size=(n_synthetic, 1)) * (rows[second] - rows[first])
    synthetic_y = scaling.standardize(view(synthetic))
    synthetic_gram, synthetic_moments = design.compute_moments(synthetic, synthetic_y)
    weight = max(_SETTINGS.min_synthetic_weight * len(train), len(gram) - len(train) / 4)
    gram += weight / n_synthetic * synthetic_gram
    moments += weight / n_synthetic * synthetic_moments

    val_gram, val_moments = design.compute_moments(rows[is_validation], y[is_validation])
    solutions = [design.solve_ridge(gram, moments, penalty) for penalty in _SETTINGS.penalties]
    errors = np.array([np.sum(c * (val_gram @ c - 2 * val_moments)) for c in solutions])
    errors = np.maximum(errors + np.sum(y[is_validation] ** 2), 0)
    is_exact = errors[0] <= _SETTINGS.exact_fit_error * len(rows)
    best = 0 if is_exact else np.flatnonzero(errors <= _SETTINGS.max_error_ratio * errors.min())[-1]
    refit = design.solve_ridge(gram + val_gram, moments + val_moments, _SETTINGS.penalties[best])
    training_fit = design.make_polynomial(solutions[best], scaling)
    return design.make_polynomial(refit, scaling), training_fit, is_validation


class _DesignMatrix:
    """The regressors: a constant, every linear term, and monomials of a few directions."""

    def __init__(
        self, view: ModelView, rows: Array, columns: Array, order: int, rng: np.random.Generator
    ) -> None:
        self.columns = columns
        self.center, scale = Scaling.from_values(rows[:, columns])
        standardized = (rows[:, columns] - self.center) / scale
        variances, axes = compute_principal_axes(standardized.T @ standardized / len(rows), 1e-12)
        self.whitening = axes / np.sqrt(variances) / scale[:, None]
        coloring = axes * np.sqrt(variances) * scale[:, None]

        self.basis, relevance = np.empty((len(columns), 0)), np.empty(0)
        if order > 1 and len(variances):
            relevance, rotation = _find_nonlinear_directions(view, rows, columns, coloring, rng)
            self.basis = self.whitening @ rotation
            # A weakly excited direction amplifies noise in the kernels, so it is less relevant.
            relevance = relevance / np.linalg.norm(self.basis * scale[:, None], axis=0)
            relevance /= relevance.max(initial=1e-300)
        counts = _count_directions_per_degree(len(relevance), order)
        self.factors = [enumerate_monomials(count, n) for n, count in enumerate(counts, start=2)]
        if counts and counts[-1] < len(relevance):
            self._add_unit_powers(view, coloring)
        self.basis = self.basis[:, : max((f.max(initial=-1) + 1 for f in self.factors), default=0)]
        relevance = np.append(relevance, np.full(self.basis.shape[1], _SETTINGS.unit_relevance))
        self.penalty_factors = np.concatenate(
            [np.zeros(1), np.full(len(variances), _SETTINGS.linear_penalty_factor)]
            + [1 / relevance[factors].prod(axis=1) for factors in self.factors]
        )

    def _add_unit_powers(self, view: ModelView, coloring: Array) -> None:
        """Add the powers of a network's first-layer units, which a reduced basis may not span."""
        if view.network is None or not view.network.hidden:
            return
        weights = view.network.layers[0].weight[self.columns, : _SETTINGS.max_units]
        std = np.linalg.norm(coloring.T @ weights, axis=0)
        weights = weights[:, std > 1e-9] / std[std > 1e-9]
        indices = self.basis.shape[1] + np.arange(weights.shape[1])[:, None]
        self.basis = np.hstack([self.basis, weights])
        self.factors = [np.vstack([f, indices.repeat(f.shape[1], axis=1)]) for f in self.factors]

    def compute_moments(self, rows: Array, y: Array) -> tuple[Array, Array]:
        """Return the Gram matrix `A.T @ A` and `A.T @ y`, where A is the design matrix of rows."""
        n_features = len(self.penalty_factors)
        gram, moments = np.zeros((n_features, n_features)), np.zeros((n_features, y.shape[1]))
        for block in split_into_blocks(len(rows), n_features, size=2**22):
            centered = (rows[block][:, self.columns] - self.center).T
            projected = self.basis.T @ centered
            features = np.vstack(
                [np.ones(centered.shape[1]), self.whitening.T @ centered]
                + [evaluate_monomials(projected, factors) for factors in self.factors]
            )
            gram += features @ features.T
            moments += features @ y[block]
        return gram, moments

    def solve_ridge(self, gram: Array, moments: Array, penalty: float) -> Array:
        """Solve the normal equations, with a larger penalty on less relevant directions."""
        ridge = np.diag(gram) * (penalty * np.minimum(self.penalty_factors, 1e6) + 1e-13) + 1e-300
        return cho_solve(cho_factor(gram + np.diag(ridge), check_finite=False), moments)

    def make_polynomial(self, solution: Array, y_scaling: Scaling) -> FactoredPolynomial:
        """Convert a result of `solve_ridge` to a polynomial in the user's units."""
        offsets = np.cumsum([1, self.whitening.shape[1], *map(len, self.factors)])
        constant, linear, *higher, _ = np.split(solution * y_scaling.scale, offsets)
        monomials = [Monomials(*pair) for pair in zip(self.factors, higher, strict=True)]
        constant, linear = constant[0] + y_scaling.mean, self.whitening @ linear
        return FactoredPolynomial(self.center, constant, linear, self.basis, monomials)


def _find_nonlinear_directions(
    view: ModelView, rows: Array, columns: Array, coloring: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the relative deviations and principal axes of the gradient by whitened inputs."""
    n_axes = coloring.shape[1]
    n_points = 1000 if view.network else int(np.clip(20_000 // n_axes, 30, 400))
    # Convex combinations give distinct points even if there are few rows.
    first, second = rng.integers(len(rows), size=(2, n_points))
    points = 0.9 * rows[first] + 0.1 * rows[second]
    if view.network:
        by_output = (view.network.compute_gradient(points, k) for k in range(view.n_outputs))
        gradients = np.stack([gradient[:, columns] @ coloring for gradient in by_output])
    else:
        # Central differences span one standard deviation, as a tree is piecewise constant.
        steps = np.zeros((n_axes, rows.shape[1]))
        steps[:, columns] = 0.5 * coloring.T
        differences = []
        for block in split_into_blocks(n_points, steps.size, size=2**21):
            shifted = points[block, None, None] + np.stack([steps, -steps])
            values = view(shifted.reshape(-1, rows.shape[1])).reshape(len(shifted), 2, n_axes, -1)
            differences.append(values[:, 0] - values[:, 1])
        gradients = np.concatenate(differences).transpose(2, 0, 1)
    gradients /= np.maximum(np.sqrt(np.sum(gradients**2, axis=(1, 2), keepdims=True)), 1e-300)
    centered = (gradients - gradients.mean(axis=1, keepdims=True)).reshape(-1, n_axes)
    variances, axes = compute_principal_axes(centered.T @ centered, 1e-12)
    variances = variances[variances > 1e-20]
    return np.sqrt(variances / variances.max(initial=1e-300)), axes[:, : len(variances)]


def _count_directions_per_degree(n_directions: int, order: int) -> list[int]:
    """Return the number of leading directions in the monomials of each degree from 2."""
    if comb(n_directions + order, order) <= _SETTINGS.max_monomials:
        return [n_directions] * (order - 1)
    max_per_degree, counts = _SETTINGS.max_monomials // 2 // max(order - 1, 1), []
    for degree in range(2, order + 1):
        count = 1
        while count < n_directions and comb(count + degree, degree) <= max_per_degree:
            count += 1
        counts.append(count)
    return counts

"""Functional principal components."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from sklearn_dynx.base._compat import Interval
from sklearn_dynx.base.fitting import atomic_fit
from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.scaling import compute_principal_axes, get_leading_signs
from sklearn_dynx.base.types import Array
from sklearn_dynx.curves.decomposition.base import MATMUL_BLOCK_SIZE, CurveDecomposition
from sklearn_dynx.curves.decomposition.principal_axes import PrincipalAxes
from sklearn_dynx.data.curves import Curves
from sklearn_dynx.data.grids import compute_trapezoid_weights, fill_gaps

DEFAULT_MAX_SPLINES = 150


class FunctionalPCA(CurveDecomposition):
    """Project curves onto the eigenfunctions of their covariance.

    A score is `∫ (x - mean) ξ dt`, by the trapezoid rule and summed over channels. Missing
    points are imputed by interpolating the deviation from the mean curve. A short curve is
    treated as missing its end, and points beyond the longest training curve are ignored.

    Parameters
    ----------
    n_components : int, float or None, default=None
        A count, or the fraction of the variance to keep. None keeps all nonzero variances.
    grid : array-like of shape (n_times,), default=None
        The time of each point, ascending or descending. By default it is a frame's numeric
        column labels, the grid of scikit-fda's curves, or else 0, 1, 2, ...
    smoothing : float, default=0.0
        The roughness penalty λ of Silverman (1996): components are cubic splines with
        `∫ ξ² + λ ∫ ξ″² = 1`. Oscillations with a period below `2π λ^¼` are attenuated.
    n_basis : int, default=None
        The number of B-splines. None means one per point, up to 150, if `smoothing` is
        positive, and no spline basis otherwise.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_times) or (n_components, n_channels, n_times)
        The eigenfunctions. Without smoothing they are orthonormal.
    mean_ : ndarray of shape (n_times,) or (n_channels, n_times)
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        Each score's variance, and its fraction of the total, including discarded components.
    n_components_ : int
    grid_ : ndarray of shape (n_times,)

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx import FunctionalPCA
    >>> t = np.linspace(0, 1, 50)
    >>> X = np.random.default_rng(0).normal(size=(30, 2)) @ [np.sin(6 * t), t]
    >>> fpca = FunctionalPCA(grid=t).fit(X)
    >>> fpca.get_feature_names_out().tolist()
    ['fpc1', 'fpc2']
    >>> np.allclose(fpca.inverse_transform(fpca.transform(X)), X)
    True
    """

    # True for curves without missing points. Explainers compose this map with the next step.
    is_affine = True
    parameter_constraints: ClassVar = CurveDecomposition.parameter_constraints | {
        "smoothing": [Interval(Real, 0, None, closed="left")],
        "n_basis": [None, Interval(Integral, 4, 2_000, closed="both")],
    }

    def __init__(
        self,
        n_components: float | None = None,
        grid: Any = None,
        smoothing: float = 0.0,
        *,
        n_basis: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.grid = grid
        self.smoothing = smoothing
        self.n_basis = n_basis

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the mean and the components.

        Parameters
        ----------
        X : curves
            An array of shape (n_curves, n_times) or (n_curves, n_channels, n_times), a frame,
            a list of arrays, or scikit-fda's curves. NaN marks missing points.
        y : None
            Ignored.

        Returns
        -------
        self : FunctionalPCA
        """
        curves = self._read_training_curves(X)
        n_curves, n_channels, _ = curves.values.shape
        self._quadrature_weights = compute_trapezoid_weights(self.grid_)
        # Averaging differences from the first curve centers identical curves to exactly zero.
        first_curve = fill_gaps(curves.copy_values(slice(1), len(self.grid_)), self.grid_)[0]
        self._center = np.zeros_like(first_curve)
        self._center = first_curve + self._compute_mean_deviation(curves, first_curve)

        splines, root_weights = self._make_spline_basis(), np.sqrt(self._quadrature_weights)
        deviations = self._iterate_deviations(curves)
        if splines is None:
            n_coefficients = len(self.grid_)
            blocks = (np.multiply(block, root_weights, out=block) for block in deviations)
        else:
            n_coefficients = splines.shape[1]
            projection = self._quadrature_weights[:, None] * splines
            blocks = (block @ projection for block in deviations)
        blocks = (block.reshape(len(block), -1) for block in blocks)
        shape = (n_curves, n_channels * n_coefficients)
        pca = PrincipalAxes.from_blocks(blocks, shape, self.n_components)
        self._set_explained_variance(pca)

        axes = pca.axes.reshape(self.n_components_, n_channels, -1)
        components = axes / root_weights if splines is None else axes @ splines.T
        components *= get_leading_signs(components.reshape(len(axes), -1).T)[:, None, None]
        mean = self._center
        if not curves.is_complete:
            # Imputation depends on the center, so the imputed curves have a different mean.
            mean = mean + self._compute_mean_deviation(curves)
        self.components_ = components[:, 0] if self.layout_.is_flat else components
        self.mean_ = mean[0] if self.layout_.is_flat else mean
        return self

    def transform(self, X: Any) -> Array:
        """Return the scores.

        Parameters
        ----------
        X : curves
            With the channels and the grid seen in `fit`.

        Returns
        -------
        scores : ndarray of shape (n_curves, n_components)
        """
        curves = self._read_new_curves(X)
        projection = (self.components_ * self._quadrature_weights).reshape(self.n_components_, -1).T
        scores, start = np.empty((len(curves.values), self.n_components_)), 0
        for block in self._iterate_deviations(curves):
            stop = start + len(block)
            np.matmul(block.reshape(len(block), -1), projection, out=scores[start:stop])
            start = stop
        if (offset := (self.mean_ - self._center).ravel()).any():
            scores -= offset @ projection
        return self._label_rows(scores, curves)

    def inverse_transform(self, X: Any) -> Any:
        """Reconstruct curves from their scores. With `smoothing`, the result is smoothed.

        Parameters
        ----------
        X : array-like of shape (n_curves, n_components)
            The scores.

        Returns
        -------
        curves : ndarray, or FDataGrid if `fit` was given scikit-fda's curves
        """
        deviations = np.tensordot(self._validate_scores(X), self.components_, 1)
        return self.layout_.restore_shape(deviations + self.mean_)

    def _iterate_deviations(self, curves: Curves) -> Iterator[Array]:
        """Yield blocks of the curves minus `_center`, with missing points imputed."""
        for rows in split_into_blocks(len(curves.values), self._center.size, MATMUL_BLOCK_SIZE):
            if curves.is_complete and curves.values.shape[2] == len(self.grid_):
                yield curves.values[rows] - self._center
            else:
                yield fill_gaps(
                    curves.copy_values(rows, len(self.grid_)) - self._center, self.grid_
                )

    def _compute_mean_deviation(self, curves: Curves, offset: Array | float = 0.0) -> Array:
        """Return the mean of the imputed curves minus `_center` and `offset`."""
        blocks = self._iterate_deviations(curves)
        block_sums = [np.subtract(block, offset, out=block).sum(axis=0) for block in blocks]
        return np.sum(block_sums, axis=0) / len(curves.values)

    def _make_spline_basis(self) -> Array | None:
        """Return splines on the grid that are orthonormal under the penalized norm, or None."""
        if len(self.grid_) < 3 or not (self.smoothing or self.n_basis):
            return None
        # scikit-fda's penalty is indefinite on a nonuniform grid, but exact on a spline basis.
        from skfda.misc.operators import LinearDifferentialOperator
        from skfda.misc.regularization import L2Regularization
        from skfda.representation.basis import BSplineBasis

        span = np.ptp(self.grid_)
        unit_grid = (self.grid_ - self.grid_.min()) / span
        n_knots = min(len(unit_grid), (self.n_basis or DEFAULT_MAX_SPLINES) - 2)
        basis = BSplineBasis(knots=np.quantile(unit_grid, np.linspace(0, 1, n_knots)))
        penalty = L2Regularization(LinearDifferentialOperator(2)).penalty_matrix(basis) / span**3
        # In the penalty's eigenbasis, linear functions get exactly zero penalty for any λ.
        roughness, rotation = np.linalg.eigh(penalty)
        roughness[:2] = 0
        splines = basis(unit_grid)[..., 0].T @ rotation
        gram = splines.T @ (self._quadrature_weights[:, None] * splines)
        gram += np.diag(self.smoothing * roughness)
        scale = 1 / np.sqrt(np.diag(gram) + 1e-12 * span / len(unit_grid))
        eigenvalues, eigenvectors = compute_principal_axes(scale[:, None] * gram * scale, 1e-12)
        return (splines * scale) @ eigenvectors / np.sqrt(eigenvalues)

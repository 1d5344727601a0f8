"""Principal component analysis of a matrix that is read in blocks of rows."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import eigh, svd

from sklearn_dynx.base.limits import MAX_TABLE_BYTES, check_memory
from sklearn_dynx.base.scaling import normalize_signs
from sklearn_dynx.base.types import Array

# A variance below this fraction of the largest is rounding error.
MIN_RELATIVE_VARIANCE = 1e-14


class PrincipalAxes(NamedTuple):
    """The principal axes of a matrix, as rows, and the variance along each."""

    mean: Array
    axes: Array
    variances: Array
    total_variance: float

    @classmethod
    def from_blocks(
        cls, blocks: Iterable[Array], shape: tuple[int, int], n_components: Any
    ) -> Self:
        """Decompose an approximately centered matrix of `shape`, given as blocks of rows.

        `n_components` is a count, a fraction of the variance, or None for all nonzero variances.
        """
        n_rows, n_features = shape
        if n_rows < 2:
            raise ValueError("Principal components need at least 2 curves; got 1 sample.")
        n_axes = int(n_components) if isinstance(n_components, Integral) else None
        if n_axes and n_axes > min(shape):
            raise ValueError(
                f"n_components={n_axes} is too large: {n_rows} curves with {n_features} features "
                f"have at most {min(shape)} components."
            )
        n_values = 3 * min(shape) * n_features
        check_memory("The decomposition", n_values, MAX_TABLE_BYTES, "Use a coarser grid.")
        if n_rows <= n_features:
            X = np.concatenate(list(blocks))
            X -= (mean := X.mean(axis=0))
            axes, singular_values, _ = svd(X.T, False, overwrite_a=True, check_finite=False)
            variances = singular_values**2 / (n_rows - 1)
            total_variance = variances.sum()
        else:
            mean, covariance = np.zeros(n_features), np.zeros((n_features, n_features))
            for block in blocks:
                mean += block.sum(axis=0) / n_rows
                covariance += block.T @ block
            covariance = (covariance - n_rows * np.outer(mean, mean)) / (n_rows - 1)
            total_variance = np.trace(covariance)
            if n_axes and n_axes < n_features // 10:
                variances, axes = _compute_leading_eigenpairs(covariance, n_axes)
            else:
                variances, axes = np.linalg.eigh(covariance)
            variances, axes = np.maximum(variances[::-1], 0), axes[:, ::-1]
        if n_axes is None:
            # On a zero-variance axis, new curves would get scores outside the training range.
            n_axes = max(int(np.count_nonzero(variances > MIN_RELATIVE_VARIANCE * variances[0])), 1)
            if n_components is not None:
                last_index = np.searchsorted(np.cumsum(variances), n_components * total_variance)
                n_axes = min(n_axes, int(last_index) + 1)
        axes = normalize_signs(axes[:, :n_axes]).T.copy()
        return cls(mean, axes, variances[:n_axes], float(total_variance))


def _compute_leading_eigenpairs(covariance: Array, n_pairs: int) -> tuple[Array, Array]:
    """Return the `n_pairs` largest eigenvalues, in ascending order, and their eigenvectors.

    The spectrum of smooth curves decays fast, so subspace iteration converges in a few steps.
    LAPACK is the fallback if it does not.
    """
    size = len(covariance)
    image = covariance @ np.random.default_rng(0).standard_normal((size, 2 * n_pairs + 8))
    for _ in range(size // (8 * image.shape[1]) * 2):
        basis = np.linalg.qr(image)[0]
        image = covariance @ basis
        eigenvalues, rotation = np.linalg.eigh(basis.T @ image)
        eigenvalues, rotation = eigenvalues[-n_pairs:], rotation[:, -n_pairs:]
        residuals = image @ rotation - basis @ rotation * eigenvalues
        if np.all(np.linalg.norm(residuals, axis=0) < 1e-10 * eigenvalues):
            return eigenvalues, basis @ rotation
    return eigh(covariance, subset_by_index=[size - n_pairs, size - 1])

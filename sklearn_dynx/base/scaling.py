"""Numerically stable standardization, and principal axes with deterministic signs."""

from typing import NamedTuple

import numpy as np

from sklearn_dynx.base.types import Array


class Scaling(NamedTuple):
    """The mean and the standard deviation of each column."""

    mean: Array
    scale: Array

    @classmethod
    def from_values(cls, values: Array, weight: Array | None = None) -> Scaling:
        """Compute weighted statistics. A constant column gets the scale `max(|mean|, 1)`."""
        # Subtracting the first row makes the variance of a constant column exactly zero.
        shifted = values - values[0]
        mean = np.average(shifted, axis=0, weights=weight)
        shifted -= mean
        scale = np.sqrt(np.average(np.square(shifted, out=shifted), axis=0, weights=weight))
        mean = mean + values[0]
        is_constant = scale <= 4 * np.finfo(float).eps * np.abs(mean)
        return cls(mean, np.where(is_constant, np.maximum(np.abs(mean), 1.0), scale))

    def standardize(self, values: Array) -> Array:
        """Convert from the user's units to zero mean and unit variance."""
        return (values - self.mean) / self.scale

    def unstandardize(self, values: Array) -> Array:
        """Convert standardized values to the user's units."""
        return values * self.scale + self.mean


def compute_principal_axes(covariance: Array, tolerance: float) -> tuple[Array, Array]:
    """Return the eigenvalues above `tolerance` times the largest, and their eigenvectors.

    They are in descending order. `normalize_signs` makes the signs independent of rounding.
    """
    variances, axes = np.linalg.eigh(covariance)
    indices = np.flatnonzero(variances > max(tolerance * variances.max(initial=0.0), 0.0))[::-1]
    return variances[indices], normalize_signs(axes[:, indices])


def normalize_signs(axes: Array) -> Array:
    """Flip the columns whose leading sign, as `get_leading_signs` defines it, is negative."""
    return axes * get_leading_signs(axes) if axes.size else axes


def get_leading_signs(axes: Array) -> Array:
    """Return the sign of each column's first entry within 10% of its largest magnitude."""
    magnitude = np.abs(axes)
    # The margin breaks ties: the axes of a stationary signal are symmetric or antisymmetric.
    leading_rows = np.argmax(magnitude >= 0.9 * magnitude.max(axis=0), axis=0)
    return np.sign(axes[leading_rows, np.arange(axes.shape[1])])


def compute_cosine_similarity(first: Array, second: Array) -> Array:
    """Return the cosine similarity of corresponding columns. NaN entries count as zero."""
    first, second = np.nan_to_num(first), np.nan_to_num(second)
    norms = np.sqrt(np.sum(first**2, axis=0) * np.sum(second**2, axis=0))
    products = np.sum(first * second, axis=0)
    return np.divide(products, norms, np.full(norms.shape, np.nan), where=norms > 0)

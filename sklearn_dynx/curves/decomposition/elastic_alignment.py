"""Elastic alignment of curves."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.base._compat import Interval, check_feature_names_in
from sklearn_dynx.base.fitting import atomic_fit
from sklearn_dynx.base.limits import select_quasi_random_rows, split_into_blocks
from sklearn_dynx.base.types import Array
from sklearn_dynx.curves.decomposition import warping
from sklearn_dynx.curves.decomposition.base import CurveTransformer
from sklearn_dynx.data.curves import Curves
from sklearn_dynx.data.grids import GRID_CONSTRAINTS, fill_gaps, resample_curves

# The template is a mean, so a subsample of this size estimates it well.
MAX_TEMPLATE_CURVES = 500
# The iteration stops when the template's energy increases by less than this fraction.
TEMPLATE_TOLERANCE = 2e-3


class ElasticTransformer(CurveTransformer):
    """Base class of the transformers that align curves to a template."""

    penalty: float
    max_iter: int
    n_jobs: int | None

    _accepts_any_length = True
    parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "grid": GRID_CONSTRAINTS,
        "penalty": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "n_jobs": [None, Integral],
    }

    def _fit_template(self, curves: Curves) -> None:
        """Alternate between aligning the curves to the template and averaging their SRVFs."""
        if len(self.grid_) < 2:
            raise ValueError("Curves need at least 2 points to be aligned; got 1 feature(s).")
        self._unit_grid = self._normalize_times(self.grid_)
        rows = np.sort(select_quasi_random_rows(len(curves.values), MAX_TEMPLATE_CURVES))
        values = self._impute_curves(curves, rows)
        srvf = warping.compute_srvf(values)
        # Start from the curve whose SRVF has the highest cosine similarity to the mean SRVF.
        vectors = srvf.reshape(len(rows), -1)
        norms = np.maximum(np.linalg.norm(vectors, axis=1), 1e-300)
        mean_srvf, energy = srvf[np.argmax(vectors @ vectors.mean(axis=0) / norms)], 0.0
        for self.n_iter_ in range(1, self.max_iter + 1):  # noqa: B020
            self._template_srvf = mean_srvf
            paths = warping.find_optimal_paths(mean_srvf, srvf, self.penalty, self.n_jobs)
            # The arithmetic mean of the warps, unlike their Karcher mean, preserves peak widths.
            mean_warp = warping.convert_paths_to_warps(paths, self._unit_grid).mean(axis=0)
            self._centering_path = warping.convert_warps_to_paths(self._unit_grid, mean_warp)
            paths = self._center_paths(paths)
            mean_srvf = warping.warp_srvf(srvf, paths).mean(axis=0)
            previous_energy, energy = energy, float(np.sum(mean_srvf**2))
            if energy <= (1 + TEMPLATE_TOLERANCE) * previous_energy:
                break
        template = warping.reconstruct_curves(mean_srvf)
        template += (warping.warp_curves(values, paths) - template).mean(axis=(0, 2))[:, None]
        self.template_ = template[0] if self.layout_.is_flat else template

    def _normalize_times(self, times: Array) -> Array:
        """Map the first and last point of the grid to 0 and 1."""
        return (times - self.grid_[0]) / (self.grid_[-1] - self.grid_[0])

    def _impute_curves(self, curves: Curves, rows: slice | Array) -> Array:
        """Interpolate missing points. Without a grid, also resample to the training length."""
        n_times = len(self.grid_)
        if self.layout_.has_grid:
            return fill_gaps(curves.copy_values(rows, n_times), self.grid_)
        indices = np.arange(max(curves.values.shape[2], 2))
        values, lengths = (
            fill_gaps(curves.copy_values(rows, len(indices)), indices),
            curves.lengths[rows],
        )
        if len(indices) == n_times and np.all(lengths == n_times):
            return values
        paths = np.outer(lengths - 1, np.arange(n_times)) / (n_times - 1)
        return warping.warp_curves(values, paths)

    def _center_paths(self, paths: Array) -> Array:
        """Compose paths with the inverse of the mean warp of the training curves."""
        return resample_curves(paths, np.arange(paths.shape[1]), self._centering_path)

    def _iterate_aligned_blocks(self, curves: Curves) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of aligned curves and their paths."""
        for rows in split_into_blocks(len(curves.values), self._template_srvf.size):
            values = self._impute_curves(curves, rows)
            srvf = warping.compute_srvf(values)
            paths = warping.find_optimal_paths(self._template_srvf, srvf, self.penalty, self.n_jobs)
            # A constant curve has no phase, so it keeps the identity warp.
            has_phase = np.linalg.norm(srvf, axis=(1, 2))[:, None] > 0
            paths = np.where(has_phase, self._center_paths(paths), paths)
            yield warping.warp_curves(values, paths), paths

    def warpings(self, X: Any) -> Array:
        """Return each curve's warp γ, such that the aligned curve is `x(γ(t))`.

        Parameters
        ----------
        X : curves
            With the channels and the grid seen in `fit`.

        Returns
        -------
        warps : ndarray of shape (n_curves, n_times)
            In the units of the grid. They are strictly monotone and preserve its endpoints.
        """
        blocks = self._iterate_aligned_blocks(self._read_new_curves(X))
        paths = np.concatenate([block_paths for _, block_paths in blocks])
        return warping.convert_paths_to_warps(paths, self.grid_)


class ElasticAlignment(ElasticTransformer):
    """Warp each curve in time so that its extrema coincide with those of a template.

    The warp minimizes the Fisher-Rao distance, with slopes from 1/8 to 8, and is the same for
    all channels. Without a grid, curves of unequal length are first resampled to the longest;
    with a grid, a short curve is padded with its last value.

    Parameters
    ----------
    grid : array-like of shape (n_times,), default=None
        The time of each point, as in `FunctionalPCA`.
    penalty : float, default=0.0
        The weight of `∫ (√γ′ - 1)²` relative to the cosine similarity between the square-root
        velocities of the curve and the template. About 0.5 prevents warps from fitting noise.
    max_iter : int, default=10
        The maximum number of iterations of aligning and averaging, on up to 500 of the curves.
    n_jobs : int, default=None
        The number of threads over curves; by default the thread limit of BLAS.

    Attributes
    ----------
    template_ : ndarray of shape (n_times,) or (n_channels, n_times)
        The Karcher mean of the training curves, centered so that their mean warp is the identity.
    grid_ : ndarray of shape (n_times,)
    n_iter_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx import ElasticAlignment
    >>> t = np.linspace(0, 1, 101)
    >>> X = np.exp(-(((t - np.array([[0.4], [0.5], [0.6]])) / 0.1) ** 2))
    >>> ElasticAlignment(t).fit_transform(X).argmax(axis=1).tolist()
    [50, 50, 50]
    """

    def __init__(
        self,
        grid: Any = None,
        *,
        penalty: float = 0.0,
        max_iter: int = 10,
        n_jobs: int | None = None,
    ) -> None:
        self.grid = grid
        self.penalty = penalty
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the template.

        Parameters
        ----------
        X : curves
            In any form that `FunctionalPCA` takes.
        y : None
            Ignored.

        Returns
        -------
        self : ElasticAlignment
        """
        self._fit_template(self._read_training_curves(X))
        return self

    def transform(self, X: Any) -> Any:
        """Align each curve independently to the training template.

        Parameters
        ----------
        X : curves
            With the channels and the grid seen in `fit`.

        Returns
        -------
        aligned : ndarray, or FDataGrid if `fit` was given scikit-fda's curves
            Under `set_output`, a frame with the channels side by side.
        """
        curves = self._read_new_curves(X)
        aligned = np.concatenate([block for block, _ in self._iterate_aligned_blocks(curves)])
        if self._get_output_container() == "default":
            return self.layout_.restore_shape(aligned)
        return self._label_rows(aligned.reshape(len(aligned), -1), curves)

    def inverse_transform(self, X: Any, warpings: Any = None) -> Any:
        """Apply the inverse warps to aligned curves.

        Parameters
        ----------
        X : curves
            Aligned curves.
        warpings : array-like of shape (n_curves, n_times), default=None
            The result of `warpings` on the original curves. If None, the curves stay aligned,
            because their warps cannot be recovered from X.

        Returns
        -------
        curves : ndarray, or FDataGrid if `fit` was given scikit-fda's curves
        """
        aligned = self._impute_curves(self._read_new_curves(X), slice(None))
        if warpings is None:
            return self.layout_.restore_shape(aligned)
        warps, shape = self._normalize_times(np.asarray(warpings, dtype=float)), aligned[:, 0].shape
        if warps.shape != shape:
            raise ValueError(f"warpings must have shape {shape}; got {warps.shape}.")
        if not np.all(np.diff(warps) >= 0):
            raise ValueError("warpings must be monotone in the direction of the grid, without NaN.")
        paths = warping.invert_paths(warping.convert_warps_to_paths(warps, self._unit_grid))
        return self.layout_.restore_shape(warping.warp_curves(aligned, paths))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the column names. Later steps read the channels and the grid from them.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the columns of X; by default those seen in `fit`.

        Returns
        -------
        names : ndarray of str
        """
        check_is_fitted(self)
        layout, names = self.layout_, check_feature_names_in(self, input_features)
        if layout.has_grid or not layout.is_flat or len(names) != len(layout.grid):
            return layout.make_column_names(len(self.grid_))
        return names[: len(self.grid_)]

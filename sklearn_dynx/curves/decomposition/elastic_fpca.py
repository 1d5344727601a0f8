"""Principal components of amplitude, of phase, or of both."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.fitting import atomic_fit
from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.types import Array
from sklearn_dynx.curves.decomposition import warping
from sklearn_dynx.curves.decomposition.base import MATMUL_BLOCK_SIZE, CurveDecomposition
from sklearn_dynx.curves.decomposition.elastic_alignment import ElasticTransformer
from sklearn_dynx.curves.decomposition.principal_axes import PrincipalAxes
from sklearn_dynx.data.grids import compute_trapezoid_weights

# The search for phase_weight="auto" uses a subsample and a low-rank approximation, for speed.
MAX_SEARCH_CURVES, MAX_SEARCH_RANK = 200, 40
# With many components, every weight reconstructs the curves equally well.
MAX_SEARCH_COMPONENTS, DEFAULT_SEARCH_COMPONENTS = 10, 3
# The candidates, relative to the weight that gives amplitude and phase equal variance.
RELATIVE_PHASE_WEIGHTS = np.geomspace(1 / 8, 8, 13)
# Reconstruction errors within this fraction of the curves' variance count as ties.
TIE_TOLERANCE = 0.005


class ElasticFPCA(ElasticTransformer, CurveDecomposition):
    """Align curves, then decompose their amplitude, their phase or both (Tucker et al. 2013).

    Amplitude is the aligned curve's square-root velocity and its mean level. Phase is the
    tangent vector of `√γ′` at the warps' Karcher mean. The shift of a peak is then one
    component, where `FunctionalPCA` needs many.

    Parameters
    ----------
    n_components : int, float or None, default=None
        A count, or the fraction of the variance to keep. None keeps all nonzero variances.
    kind : {"joint", "vertical", "horizontal"}, default="joint"
        Both amplitude and phase (Lee and Jung 2017), amplitude alone, or phase alone.
    grid : array-like of shape (n_times,), default=None
        The time of each point, as in `FunctionalPCA`.
    phase_weight : "auto" or float, default="auto"
        The factor C on the phase in a joint decomposition. "auto" minimizes the error of
        reconstructing the curves from the leading components: `n_components` if it is an
        integer up to 10, and 3 otherwise.
    penalty, max_iter, n_jobs
        As in `ElasticAlignment`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal axes of the amplitude features followed by the phase features. Use
        `inverse_transform` or `amplitude_and_phase` to convert them to curves.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
    n_components_ : int
    phase_weight_ : float
    template_ : ndarray of shape (n_times,) or (n_channels, n_times)
    grid_ : ndarray of shape (n_times,)

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx import ElasticFPCA
    >>> t, centers = np.linspace(0, 1, 101), np.linspace(0.35, 0.65, 20)
    >>> X = np.exp(-(((t - centers[:, None]) / 0.1) ** 2))
    >>> scores = ElasticFPCA(1, grid=t).fit_transform(X)
    >>> bool(abs(np.corrcoef(scores[:, 0], centers)[0, 1]) > 0.99)
    True
    """

    parameter_constraints: ClassVar = (
        ElasticTransformer.parameter_constraints
        | CurveDecomposition.parameter_constraints
        | {
            "kind": [StrOptions({"joint", "vertical", "horizontal"})],
            "phase_weight": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        }
    )

    def __init__(
        self,
        n_components: float | None = None,
        kind: str = "joint",
        grid: Any = None,
        *,
        phase_weight: float | str = "auto",
        penalty: float = 0.0,
        max_iter: int = 10,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kind = kind
        self.grid = grid
        self.phase_weight = phase_weight
        self.penalty = penalty
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the template and the components.

        Parameters
        ----------
        X : curves
            In any form that `FunctionalPCA` takes.
        y : None
            Ignored.

        Returns
        -------
        self : ElasticFPCA
        """
        self.fit_transform(X)
        return self

    @atomic_fit
    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return the training curves' scores without aligning them again.

        Parameters
        ----------
        X : curves
            In any form that `FunctionalPCA` takes.
        y : None
            Ignored.

        Returns
        -------
        scores : ndarray of shape (n_curves, n_components)
        """
        curves = self._read_training_curves(X)
        self._fit_template(curves)
        aligned_blocks = self._iterate_aligned_blocks(curves)
        aligned, paths = map(np.concatenate, zip(*aligned_blocks, strict=True))
        self._mean_psi = warping.compute_karcher_mean(warping.map_to_sphere(paths, self._unit_grid))
        self._mean_level = self._average_over_time(aligned).mean(axis=0)
        # A level divided by the square root of the total variation has the units of an SRVF.
        self._srvf_scale = np.sqrt(np.abs(np.diff(aligned)).sum() / len(aligned)) or 1.0
        features = self._compute_features(aligned, paths)
        self._phase_start = features.shape[1] - len(self._mean_psi)
        self._feature_mean = features.mean(axis=0)
        features -= self._feature_mean

        weight = self.phase_weight if self.kind == "joint" else 1.0
        weight = self._tune_phase_weight(features) if weight == "auto" else weight
        self.phase_weight_ = float(weight)
        is_phase = np.arange(features.shape[1]) >= self._phase_start
        self._feature_weights = np.where(is_phase, self.phase_weight_, 1.0)
        self._columns = slice(
            self._phase_start if self.kind == "horizontal" else 0,
            self._phase_start if self.kind == "vertical" else None,
        )
        features = (features * self._feature_weights)[:, self._columns]
        row_slices = split_into_blocks(len(features), features.shape[1], MATMUL_BLOCK_SIZE)
        blocks = (features[rows] for rows in row_slices)
        pca = PrincipalAxes.from_blocks(blocks, features.shape, self.n_components)
        self._set_explained_variance(pca)
        self.components_ = pca.axes
        return self._label_rows(features @ self.components_.T, curves)

    def transform(self, X: Any) -> Array:
        """Align curves to the training template, and return their scores.

        Parameters
        ----------
        X : curves
            With the channels and the grid seen in `fit`.

        Returns
        -------
        scores : ndarray of shape (n_curves, n_components)
        """
        curves = self._read_new_curves(X)
        aligned_blocks = self._iterate_aligned_blocks(curves)
        blocks = (self._compute_features(*block) - self._feature_mean for block in aligned_blocks)
        projection = (self.components_ * self._feature_weights[self._columns]).T
        scores = np.concatenate([features[:, self._columns] @ projection for features in blocks])
        return self._label_rows(scores, curves)

    def inverse_transform(self, X: Any) -> Any:
        """Reconstruct curves from their scores. Features that `kind` excludes take their mean.

        Parameters
        ----------
        X : array-like of shape (n_curves, n_components)
            The scores.

        Returns
        -------
        curves : ndarray, or FDataGrid if `fit` was given scikit-fda's curves
        """
        return self.layout_.restore_shape(self._reconstruct_curves(self._decode_scores(X)))

    def amplitude_and_phase(self, scores: Any) -> tuple[Any, Array]:
        """Reconstruct the aligned curves and the warps from scores.

        Parameters
        ----------
        scores : array-like of shape (n_curves, n_components)

        Returns
        -------
        aligned : ndarray, or FDataGrid if `fit` was given scikit-fda's curves
        warps : ndarray of shape (n_curves, n_times)
        """
        aligned, paths = self._reconstruct_amplitude_and_phase(self._decode_scores(scores))
        warps = warping.convert_paths_to_warps(paths, self.grid_)
        return self.layout_.restore_shape(aligned), warps

    def _average_over_time(self, curves: Array) -> Array:
        return curves @ compute_trapezoid_weights(self._unit_grid)

    def _compute_features(self, aligned: Array, paths: Array) -> Array:
        """Concatenate each curve's SRVF, mean level and phase tangent vector."""
        srvf = warping.compute_srvf(aligned).reshape(len(aligned), -1)
        level = (self._average_over_time(aligned) - self._mean_level) / self._srvf_scale
        phase = warping.apply_log_map(warping.map_to_sphere(paths, self._unit_grid), self._mean_psi)
        return np.hstack([srvf, level, phase])

    def _decode_scores(self, scores: Any) -> Array:
        """Return the centered, unweighted features that correspond to `scores`."""
        scores = self._validate_scores(scores)
        features = np.zeros((len(scores), len(self._feature_mean)))
        features[:, self._columns] = scores @ self.components_
        return features / self._feature_weights

    def _reconstruct_amplitude_and_phase(self, features: Array) -> tuple[Array, Array]:
        """Return the aligned curves and the paths of centered features."""
        boundaries = [self._template_srvf.size, self._phase_start]
        srvf, level, phase = np.split(features + self._feature_mean, boundaries, axis=1)
        aligned = warping.reconstruct_curves(srvf.reshape(-1, *self._template_srvf.shape))
        level = self._mean_level + level * self._srvf_scale
        aligned += (level - self._average_over_time(aligned))[..., None]
        psi = warping.apply_exp_map(phase, self._mean_psi)
        return aligned, warping.map_from_sphere(psi, self._unit_grid)

    def _reconstruct_curves(self, features: Array) -> Array:
        aligned, paths = self._reconstruct_amplitude_and_phase(features)
        return warping.warp_curves(aligned, warping.invert_paths(paths))

    def _tune_phase_weight(self, features: Array) -> float:
        """Return the phase weight that minimizes the leading components' reconstruction error."""
        features = features[:: -(-len(features) // MAX_SEARCH_CURVES)]
        amplitude, amplitude_axes = _truncate_svd(features[:, : self._phase_start])
        phase, phase_axes = _truncate_svd(features[:, self._phase_start :])
        amplitude_norm, phase_norm = np.linalg.norm(amplitude), np.linalg.norm(phase)
        if phase_norm < 1e-9 or amplitude_norm < 1e-9 * self._srvf_scale:
            return float(self._srvf_scale)
        rank = int(self.n_components) if isinstance(self.n_components, Integral) else 0
        rank = rank if 0 < rank <= MAX_SEARCH_COMPONENTS else DEFAULT_SEARCH_COMPONENTS
        weights = amplitude_norm / phase_norm * RELATIVE_PHASE_WEIGHTS
        curves, errors = self._reconstruct_curves(features), []
        for weight in weights:
            basis = np.linalg.svd(np.hstack([amplitude, weight * phase]), False)[0][:, :rank]
            loadings = [basis.T @ amplitude @ amplitude_axes, basis.T @ phase @ phase_axes]
            residuals = self._reconstruct_curves(basis @ np.hstack(loadings)) - curves
            errors.append(self._average_over_time(residuals**2).sum())
        # Break ties toward the middle candidate, which gives amplitude and phase equal variance.
        margin = TIE_TOLERANCE * self._average_over_time((curves - curves.mean(axis=0)) ** 2).sum()
        ties = np.flatnonzero(errors <= np.min(errors) + margin)
        return float(weights[ties[np.argmin(np.abs(ties - len(weights) // 2))]])


def _truncate_svd(features: Array) -> tuple[Array, Array]:
    """Return the scores and the axes of the best approximation of rank `MAX_SEARCH_RANK`."""
    left_vectors, singular_values, axes = np.linalg.svd(features, full_matrices=False)
    return (left_vectors * singular_values)[:, :MAX_SEARCH_RANK], axes[:MAX_SEARCH_RANK]

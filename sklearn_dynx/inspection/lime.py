"""The LIME explainer."""

from math import ceil
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from sklearn_dynx.base._compat import Interval
from sklearn_dynx.base.fitting import atomic_fit, make_rng
from sklearn_dynx.base.limits import MAX_KERNEL_BYTES, check_memory, split_into_blocks
from sklearn_dynx.base.parallel import run_jobs
from sklearn_dynx.base.scaling import Scaling, compute_principal_axes, normalize_signs
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.data.columns import find_index, get_column_names
from sklearn_dynx.inspection.attribution import check_attribution_size
from sklearn_dynx.inspection.feature_explainer import AttributionExplainer
from sklearn_dynx.inspection.view import ModelView, Rows, is_finite

MAX_BACKGROUND_ROWS = 2_000
# Fewer perturbations for each coefficient would overfit the surrogate.
MIN_SAMPLES_PER_SLOPE = 8
# An integer column with at most this many distinct values is treated as categorical.
MAX_CATEGORIES = 10
# A coefficient within this many standard errors of zero is sampling noise, and is set to zero.
MIN_Z_SCORE = 3.5
# The weight of the identity in the correlation matrix. It keeps collinear columns identifiable.
CORRELATION_SHRINKAGE = 1e-3


class LimeExplainer(AttributionExplainer):
    """Fit a weighted linear surrogate around each row (Ribeiro et al. 2016).

    Perturbations have the covariance of the data, so neighboring lags vary together and the
    model is evaluated on plausible signals. A feature's value is its slope times its difference
    from its mean. A categorical column is resampled from other rows instead. A column is
    categorical if its dtype is, if the model encodes it as categories, or if it is a table's
    and has missing values or at most 10 distinct integers.

    Parameters
    ----------
    n_samples : int, default=2000
        The number of perturbations of each row. The surrogate has at most `n_samples // 8`
        slopes, along the leading principal axes of the data.
    radius : float, default=0.5
        The scale of the perturbations, in standard deviations of the data. A perturbation of
        that scale has the weight `exp(-1/2)`.
    categorical_features : array-like of str, int or bool, default=None
        Further categorical columns of X, as names, indices or a mask.
    groups : None, "input", "lag", "point", int, dict or list, default=None
        The features whose values are summed, as in `ShapleyExplainer`.
    kind : {"signals", "curves", "table"}, default=None
        The kind of X, for a model that declares none.
    lags : int, default=None
        The largest lag that such a model reads, or the window of a model with feedback.
    n_jobs : int, default=None
        The number of joblib workers, parallel over rows.
    random_state : int, RandomState or None, default=0
        Seeds the perturbations, which are the same for all rows.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    perturbations_ : ndarray of shape (n_samples, n_columns)
        The offsets added to each row; for signals, to its window.
    is_categorical_ : ndarray of shape (n_columns,)
        Whether each column is resampled.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_dynx import LimeExplainer
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = LinearRegression().fit(X, X @ [2, -1])
    >>> attribution = LimeExplainer().fit(model, X).explain(X[:1])
    >>> print(attribution.slopes.round(3), attribution.local_fidelity.round(3))
    [[ 2. -1.]] [1.]
    """

    parameter_constraints: ClassVar = AttributionExplainer.parameter_constraints | {
        "n_samples": [Interval(Integral, 16, None, closed="left")],
        "radius": [Interval(Real, 0, None, closed="neither")],
        "categorical_features": ["array-like", None],
    }

    def __init__(
        self,
        n_samples: int = 2000,
        radius: float = 0.5,
        *,
        categorical_features: Any = None,
        groups: Any = None,
        kind: str | None = None,
        lags: int | None = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.n_samples = n_samples
        self.radius = radius
        self.categorical_features = categorical_features
        self.groups = groups
        self.kind = kind
        self.lags = lags
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, model: Any, X: Any, y: Any = None) -> Self:
        """Estimate the covariance of X, and sample the perturbations.

        Parameters
        ----------
        model : fitted estimator
            It is not modified. For a classifier, the probabilities are explained.
        X : array-like
            Representative inputs.
        y : array-like, default=None
            Only its column names are used, to align the y of `score`.

        Returns
        -------
        self : LimeExplainer
        """
        self.look_at(model, X, y)
        size = self.n_samples * self.view_.width
        check_memory("The perturbations", size, MAX_KERNEL_BYTES, "Reduce n_samples.")
        rng = make_rng(self.random_state)
        self.background_ = self.rows_[self.rows_.sample(MAX_BACKGROUND_ROWS, rng)]
        if len(self.background_) < 2:
            raise ValueError("LIME needs at least 2 rows of X for its covariance; got 1 sample.")
        self.is_categorical_ = self._find_categorical_columns()
        self._design = _Design(
            self.view_, self.background_, self.is_categorical_, self.n_samples, self.radius, rng
        )
        self.perturbations_ = self._design.offsets
        return self

    def _find_categorical_columns(self) -> Array:
        view, mask = self.view_, self.view_.is_categorical
        if view.kind == "table":
            mask = mask | _is_categorical(_convert_to_float(self.background_))
        if self.categorical_features is None:
            return mask
        if view.kind == "curves":
            raise ValueError("categorical_features must be None for curves.")
        names, keys = get_column_names(view.columns), list(self.categorical_features)
        if keys and np.asarray(keys).dtype == bool:
            if len(keys) != len(names):
                raise ValueError(
                    f"The mask categorical_features has {len(keys)} entries, but X has "
                    f"{len(names)} columns."
                )
            keys = np.flatnonzero(keys).tolist()
        indices = [find_index(key, names, "column for categorical_features") for key in keys]
        return mask | view.mask_inputs([names[index] for index in indices])

    def attribute(self, rows: Rows, positions: Array) -> dict[str, Any]:
        """Return the `Attribution` fields for `rows[positions]`."""
        view, players, design = self.view_, self.players_, self._design
        check_attribution_size((len(positions), len(players), view.n_outputs))

        def explain_block(block: slice) -> list[Array]:
            values, slopes, intercepts, r2 = design.fit_surrogates(view, rows[positions[block]])
            return [players.total(values), players.total(slopes), intercepts, r2]

        is_compiled = view.network is not None
        width = view.network.input_weights.shape[1] if view.network else view.width
        block_size = 2**19 if is_compiled else 2**22
        blocks = split_into_blocks(len(positions), self.n_samples * width, block_size)
        results = run_jobs(
            explain_block, blocks, self.n_jobs, self.verbose, releases_gil=is_compiled
        )
        values, slopes, intercepts, r2 = map(np.concatenate, zip(*results, strict=True))
        return {
            "values": values,
            "base_values": rows.output[positions] - values.sum(axis=1),
            "slopes": slopes,
            "local_prediction": intercepts,
            "local_fidelity": r2,
            "method": "lime",
        }


class _Design:
    """The perturbations and their design matrix. All rows share it, so it is inverted once."""

    def __init__(
        self,
        view: ModelView,
        rows: Array,
        is_categorical: Array,
        n_samples: int,
        radius: float,
        rng: np.random.Generator,
    ) -> None:
        numeric, self.is_categorical = _convert_to_float(rows), is_categorical
        is_valid = np.isfinite(numeric) & ~self.is_categorical
        means = np.where(is_valid, numeric, 0).sum(axis=0) / np.maximum(is_valid.sum(axis=0), 1)
        numeric = np.where(is_valid, numeric, means)
        scaling, is_varying = Scaling.from_values(numeric), np.ptp(numeric, axis=0) > 0
        self.mean, n_categorical = scaling.mean, int(self.is_categorical.sum())
        if n_categorical > n_samples // 4:
            raise ValueError(
                f"{n_categorical} categorical columns need n_samples >= {4 * n_categorical}; "
                f"got {n_samples}."
            )
        standardized, scale = scaling.standardize(numeric)[:, is_varying], scaling.scale[is_varying]
        factor = _factorize_correlation(standardized, n_samples // MIN_SAMPLES_PER_SLOPE)

        # Antithetic pairs cancel the model's even-order terms in the slopes.
        normal = rng.standard_normal((ceil(n_samples / 2), len(factor)))
        normal = np.vstack([normal, -normal])[:n_samples]
        self.offsets = np.zeros((n_samples, view.width))
        self.offsets[:, is_varying] = radius * normal @ factor * scale
        self.is_resampled = rng.random((n_samples, n_categorical)) < min(radius, 1) / 2
        self.replacements = rows[rng.integers(len(rows), size=n_samples)][:, self.is_categorical]
        self.weights = np.exp(-0.5 * np.sum(normal**2, axis=1) / max(len(factor), 1))
        self.weights /= self.weights.sum()

        regressors = np.column_stack([np.ones(n_samples), normal, self.is_resampled])
        self.matrix = regressors * np.sqrt(self.weights)[:, None]
        self.gram = self.matrix.T @ self.matrix
        self.gram_inverse = np.linalg.pinv(self.gram, hermitian=True)
        # The linear map from a surrogate's coefficients to the slope of each column.
        self.slope_map = np.zeros((view.width, len(self.gram)))
        factor_inverse = factor.T / np.sum(factor**2, axis=1)
        self.slope_map[is_varying, 1 : 1 + len(factor)] = factor_inverse / (radius * scale[:, None])
        self.slope_map[self.is_categorical, 1 + len(factor) :] = -np.eye(n_categorical)
        if view.network is not None:
            self.sum_offsets = np.ascontiguousarray((self.offsets @ view.network.input_weights).T)

    def fit_surrogates(self, view: ModelView, rows: Array) -> tuple[Array, Array, Array, Array]:
        """Return each row's values and slopes by column, and its surrogate's intercept and R²."""
        outputs = self._predict_perturbed(view, rows)
        means, n_samples = outputs @ self.weights, len(self.weights)
        targets = ((outputs - means[..., None]) * np.sqrt(self.weights)).reshape(-1, n_samples)
        moments, variance = targets @ self.matrix, np.einsum("ij,ij->i", targets, targets)
        coefs = moments @ self.gram_inverse
        noise = np.maximum(variance - np.sum(coefs * moments, axis=1), 0) / n_samples
        # `slope_map` amplifies the noise along low-variance axes, so threshold it first.
        threshold = MIN_Z_SCORE**2 * np.outer(noise, np.diag(self.gram_inverse))
        coefs *= np.maximum(1 - (threshold / (coefs**2 + 1e-300 + 1e-9 * threshold)) ** 2, 0)
        explained_variance = np.sum(coefs * (2 * moments - coefs @ self.gram), axis=1)
        # R² is 1 where the model is constant up to rounding.
        is_constant = variance <= 1e-28 * means.ravel() ** 2
        r2 = np.divide(explained_variance, variance, np.ones_like(variance), where=~is_constant)
        slopes = (coefs @ self.slope_map.T).reshape(*means.shape, -1).transpose(1, 2, 0)
        centered = np.nan_to_num(_convert_to_float(rows) - self.mean)
        values = slopes * np.where(self.is_categorical, 1.0, centered)[..., None]
        intercepts = means + coefs[:, 0].reshape(means.shape)
        r2 = np.minimum(r2, 1).reshape(means.shape)
        return values, slopes * ~self.is_categorical[:, None], intercepts.T, r2.T

    def _predict_perturbed(self, view: ModelView, rows: Array) -> Array:
        """Return the outputs for each perturbed row, as (n_outputs, n_rows, n_samples)."""
        if view.network is not None and not self.is_categorical.any() and is_finite(rows):
            sums = view.network.compute_input_sums(rows)
            outputs = view.finish(view.network.forward_with_offsets(sums, self.sum_offsets))
        else:
            inputs = _convert_to_float(rows)[:, None] + self.offsets
            inputs = inputs.astype(rows.dtype, copy=False)
            inputs[:, :, self.is_categorical] = np.where(
                self.is_resampled, self.replacements, rows[:, None, self.is_categorical]
            )
            outputs = view(inputs.reshape(-1, rows.shape[1]))
        return outputs.T.reshape(-1, len(rows), len(self.weights))


def _convert_to_float(rows: Array) -> Array:
    """Return `rows` as floats, with NaN in the non-numeric columns."""
    if rows.dtype != object:
        return rows
    frame = pd.DataFrame(rows).infer_objects()
    numeric = frame.select_dtypes("number")
    return numeric.reindex(columns=frame.columns).to_numpy(dtype=float, na_value=np.nan)


def _is_categorical(values: Array) -> Array:
    """Return a mask of the columns that have NaN, or only a few distinct integers."""
    values = np.sort(values, axis=0)
    n_changes = np.count_nonzero(np.diff(values, axis=0), axis=0)
    has_few_values = n_changes < min(MAX_CATEGORIES, len(values) / 2)
    return np.isnan(values[-1]) | (has_few_values & (values == values.round()).all(axis=0))


def _factorize_correlation(standardized: Array, max_rank: int) -> Array:
    """Return R, with at most `max_rank` orthogonal rows, such that RᵀR ≈ the correlation matrix."""
    n_rows, n_columns = standardized.shape
    if n_columns <= max_rank:
        correlation = (1 - CORRELATION_SHRINKAGE) * standardized.T @ standardized / n_rows
        correlation += CORRELATION_SHRINKAGE * np.eye(n_columns)
        variances, axes = compute_principal_axes(correlation, 0.0)
        return (axes * np.sqrt(variances)).T
    _, singular_values, axes = np.linalg.svd(standardized / np.sqrt(n_rows), full_matrices=False)
    selected = np.flatnonzero(singular_values**2 > CORRELATION_SHRINKAGE)[:max_rank]
    return singular_values[selected, None] * normalize_signs(axes[selected].T).T

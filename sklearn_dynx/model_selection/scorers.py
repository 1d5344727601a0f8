"""Scorers of explanations, for `scoring=` with an `ExplainedModel`.

Each has a fixed seed and perturbation, so that a search cannot tune them. They dispatch on the
attributes of an explanation, not on its class, so they also support plugins.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score, r2_score
from sklearn.pipeline import Pipeline

from sklearn_dynx.adapters.lookup import get_data_kind
from sklearn_dynx.base._compat import RoutedScorer, add_scorer_routing
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.columns import get_input_columns
from sklearn_dynx.data.containers import drop_index, get_index, set_index
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.data.lags import Windows
from sklearn_dynx.data.table_format import TableFormat
from sklearn_dynx.inspection.deletion import compute_deletion_gain
from sklearn_dynx.inspection.inputs import align_data
from sklearn_dynx.model_selection.routing import accepts_sample_weight, warn_unweighted
from sklearn_dynx.model_selection.sampling import read_unequal_weights, resample_indices, take_rows

# The rows on which the model is perturbed; each costs several predictions.
MAX_SCORED_ROWS = 200
# A score without `sample_weight` gets up to this many resampled rows for each row of X.
MAX_RESAMPLING_FACTOR = 4
PERTURBATION_COUNT = 10
# In standard deviations of a feature: small enough that first-order terms dominate.
PERTURBATION_SCALE = 0.1


class NotApplicableError(ValueError):
    """A scorer does not apply to this kind of explanation.

    Examples
    --------
    >>> from sklearn_dynx.metrics import NotApplicableError
    >>> issubclass(NotApplicableError, ValueError)
    True
    """


def _unwrap_estimator(estimator: Any, X: Any) -> tuple[Any, Any]:
    """Return the `ExplainedModel` at the end of a pipeline or search, and its input for X."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        return _unwrap_estimator(estimator[-1], X)
    if not hasattr(estimator, "explainer_"):
        name = type(estimator).__name__
        raise ValueError(f"estimator must be a fitted ExplainedModel, got {name}.")
    return estimator, X


def _read_arguments(
    estimator: Any, X: Any, y: Any, sample_weight: Any
) -> tuple[Any, Any, Any, Array | None]:
    """Return the `ExplainedModel`, its input, and y and the weights in the row order of X."""
    X, y, params = align_data(estimator, X, y, sample_weight=sample_weight)
    weights = read_unequal_weights(params["sample_weight"], estimator, X)
    return *_unwrap_estimator(estimator, X), y, weights


def _make_not_applicable_error(explanation: Any, requirement: str) -> NotApplicableError:
    name = type(explanation).__name__
    return NotApplicableError(f"The scorer does not apply: {name} has no {requirement}.")


def _call_weighted(
    score: Any, model: Any, X: Any, y: Any, weights: Array | None, kind: str
) -> float:
    """Call `score(X, y)` with `sample_weight` if it takes one, or else on resampled rows."""
    if weights is None:
        return float(score(X, y))
    if accepts_sample_weight(score):
        return float(score(X, y, sample_weight=weights))
    if kind == "signals":
        # Repeating or dropping a row would change the signal.
        warn_unweighted(score.__qualname__)
        return float(score(X, y))
    return float(score(*_resample_data(model, X, y, weights)))


def _resample_data(model: Any, X: Any, y: Any, weights: Array) -> tuple[Any, Any]:
    indices = resample_indices(weights, MAX_RESAMPLING_FACTOR * len(weights))
    X, y = take_rows(indices, model, X, y)
    # The repeated curves of a panel get new labels.
    return X, y if len(X) == len(indices) or np.diff(indices).all() else drop_index(y)


def _compute_series_r2(series: Any, view: Any, X: Any, y: Any, weights: Array | None) -> float:
    """Return the R² of a Volterra series against y, or the model's output if y is None."""
    rows, signals = view.read(X), view.read_inputs(X)
    indices = np.intersect1d(rows.settled, signals.select_settled_rows(series.terms.memory))
    target = rows.output if y is None else view.read_target(y, rows)
    weights = None if weights is None else rows.sort(weights)[indices]
    prediction = rows.sort(series.predict(view.align_input(X)))
    return float(r2_score(target[indices], prediction[indices], sample_weight=weights))


@add_scorer_routing
def score_explainer(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
    """Return the score of the explainer of a fitted `ExplainedModel`."""
    estimator, X, y, weights = _read_arguments(estimator, X, y, sample_weight)
    explainer = estimator.explainer_
    view = getattr(explainer, "view_", None)
    kind = get_data_kind(estimator.model_) if view is None else view.kind
    if weights is not None and not accepts_sample_weight(explainer.score):
        if hasattr(explainer, "series_"):
            return _compute_series_r2(explainer.series_, view, X, y, weights)
        if kind == "signals":
            # Importances that depend on y come from the data of `fit`, as in `explainer.score`.
            explanation = explainer.explain() if explainer.requires_y else estimator.explain(X, y)
            if _has_feature_ranking(explanation):
                return _compute_deletion_score(explanation, estimator.view(X), X, y, weights)
    return _call_weighted(explainer.score, estimator.model_, X, y, weights, kind)


@add_scorer_routing
def model_score(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
    """Return `model_.score`. Tune a *model* with this scorer, not with its explainer's score.

    Parameters
    ----------
    estimator : ExplainedModel
    X, y : array-like
        Held-out data.
    sample_weight : array-like, default=None

    Returns
    -------
    score : float

    Examples
    --------
    >>> from sklearn_dynx import ExplainedModel, TDNNRegressor, VolterraExplainer, datasets, metrics
    >>> X, y = datasets.make_feedback_system(300, random_state=0)
    >>> fitted = ExplainedModel(TDNNRegressor(30, ()), VolterraExplainer(1)).fit(X, y)
    >>> metrics.model_score(fitted, X, y) == fitted.model_.score(X, y)
    True
    """
    estimator, X, y, weights = _read_arguments(estimator, X, y, sample_weight)
    model = estimator.model_
    return _call_weighted(model.score, model, X, y, weights, get_data_kind(model))


@add_scorer_routing
def fidelity_score(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
    """Return the agreement between a surrogate and the model.

    It is R² for a Volterra series, NDCG5 for an automaton, and mean R² for local surrogates.

    Parameters
    ----------
    estimator : ExplainedModel
    X, y : array-like
        Held-out data.
    sample_weight : array-like, default=None

    Returns
    -------
    score : float

    Examples
    --------
    >>> from sklearn_dynx import ExplainedModel, TDNNRegressor, VolterraExplainer, datasets, metrics
    >>> X, y = datasets.make_feedback_system(300, random_state=0)
    >>> fitted = ExplainedModel(TDNNRegressor(30, ()), VolterraExplainer(1)).fit(X, y)
    >>> round(metrics.fidelity_score(fitted, X), 6)
    1.0
    """
    estimator, X, y, weights = _read_arguments(estimator, X, y, sample_weight)
    if weights is not None and get_data_kind(estimator.model_) == "sequences":
        X, y = _resample_data(estimator.model_, X, y, weights)
    explanation = estimator.explain(X, y)
    if hasattr(explanation, "polynomial"):
        return _compute_series_r2(explanation, estimator.view(X), X, None, weights)
    if getattr(explanation, "local_fidelity", None) is not None:
        row_weights = None if weights is None else weights[explanation.settled]
        local_fidelity = explanation.local_fidelity[explanation.settled]
        return float(np.average(local_fidelity, axis=0, weights=row_weights).mean())
    if getattr(explanation, "fidelity", None) is None:
        raise _make_not_applicable_error(explanation, "surrogate model")
    return float(getattr(explanation.fidelity, "ndcg", explanation.fidelity))


@add_scorer_routing
def probe_fidelity_score(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
    """Return the fidelity on X with each column, or each sequence's symbols, shuffled.

    On smooth input, a surrogate whose lags are off by one keeps a high fidelity. Shuffling
    removes the autocorrelation that hides the error.

    Parameters
    ----------
    estimator : ExplainedModel
    X, y : array-like
        Held-out data.
    sample_weight : array-like, default=None

    Returns
    -------
    score : float

    Examples
    --------
    >>> from sklearn_dynx import ExplainedModel, TDNNRegressor, VolterraExplainer, datasets, metrics
    >>> X, y = datasets.make_feedback_system(300, random_state=0)
    >>> fitted = ExplainedModel(TDNNRegressor(30, ()), VolterraExplainer(1)).fit(X, y)
    >>> round(metrics.probe_fidelity_score(fitted, X), 6)
    1.0
    """
    estimator, X, y, weights = _read_arguments(estimator, X, y, sample_weight)
    rng = np.random.default_rng(0)
    if get_data_kind(estimator.model_) == "sequences":
        shuffled = [[symbols[i] for i in rng.permutation(len(symbols))] for symbols in map(list, X)]
        return fidelity_score(estimator, shuffled, sample_weight=weights)
    view = estimator.view(X)
    # Shuffling breaks up the rows, so the weights set how often a row's values are drawn.
    source = rows = view.read(X).source_rows
    if weights is not None:
        source = rng.choice(rows, len(rows), p=weights[rows] / weights.sum())
    if view.kind == "curves":
        shuffled = rng.permuted(view.codec.encode(X)[source], axis=0)
        return fidelity_score(estimator, view.codec.decode(shuffled))
    X = view.align_input(X)
    table_format = TableFormat.from_table(X)
    values = table_format.to_rows(X).copy()
    for column in get_input_columns(view.columns):
        values[rows, column] = values[rng.permutation(source), column]
    return fidelity_score(estimator, set_index(table_format.from_rows(values), get_index(X)))


class _ScoredSample(NamedTuple):
    """Sampled rows of a `ModelView`, with each feature's importance and slopes in those rows."""

    view: Any
    features: FeatureGroups
    rows: Array
    target: Array
    importances: Array
    slopes: Array | None

    @classmethod
    def from_explanation(
        cls, explanation: Any, view: Any, X: Any, y: Any, weights: Array | None
    ) -> _ScoredSample:
        all_rows, indices, target = view.sample_for_scoring(view.read(X), y, MAX_SCORED_ROWS)
        if weights is not None:
            settled_weights = all_rows.sort(weights)[all_rows.settled]
            indices = all_rows.settled[resample_indices(settled_weights, MAX_SCORED_ROWS)]
        rows, slopes, output_std = all_rows[indices], None, all_rows.output.std(axis=0)
        features = getattr(explanation, "players", None) or view.players()
        if hasattr(explanation, "polynomial"):
            windows = Windows(view.read_inputs(X), explanation.terms)
            # The column in the series of each term of the model; -1 if the series omits it.
            columns = explanation.terms.find_columns(view.terms.inputs, view.terms.lags)
            gradient = explanation.polynomial.compute_gradient(windows[indices])
            slopes = gradient[:, columns] * (columns >= 0)[:, None]
            values = slopes * (rows - rows.mean(axis=0))[:, : len(columns), None]
        elif hasattr(explanation, "values"):
            shape, source = (len(indices), len(features), -1), all_rows.source_rows[indices]
            values = explanation.values[source].reshape(shape)
            if explanation.slopes is not None:
                slopes = explanation.slopes[source].reshape(shape)
        else:
            values = np.maximum(explanation.importances_mean, 0)[None, :, None] * output_std
        importances = np.abs(values) @ (1 / np.maximum(output_std, 1e-300))
        return cls(view, features, rows, target[indices], importances, slopes)


def _has_feature_ranking(explanation: Any) -> bool:
    has_components = hasattr(explanation, "shapes")
    return hasattr(explanation, "polynomial") or (
        hasattr(explanation, "players") and not has_components
    )


@add_scorer_routing
def deletion_score(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
    """Return the skill lost by deleting the top features, minus that for the bottom features.

    A deleted feature takes its values from another row of X. The skill is measured against y,
    or against the model's output if y is None.

    Parameters
    ----------
    estimator : ExplainedModel
    X, y : array-like
        Held-out data.
    sample_weight : array-like, default=None

    Returns
    -------
    score : float
        From -1 to 1; a random ranking gets 0.

    Examples
    --------
    >>> from sklearn_dynx import ExplainedModel, TDNNRegressor, VolterraExplainer, datasets, metrics
    >>> X, y = datasets.make_feedback_system(600, random_state=0)
    >>> fitted = ExplainedModel(TDNNRegressor(30, ()), VolterraExplainer(1)).fit(X, y)
    >>> metrics.deletion_score(fitted, X, y) > 0.3
    True
    """
    estimator, X, y, weights = _read_arguments(estimator, X, y, sample_weight)
    explanation = estimator.explain(X, y)
    if hasattr(explanation, "shapes") or hasattr(explanation, "profile"):
        return score_explainer(estimator, X, y, weights)
    if not _has_feature_ranking(explanation):
        raise _make_not_applicable_error(explanation, "ranking of features")
    return _compute_deletion_score(explanation, estimator.view(X), X, y, weights)


def _compute_deletion_score(
    explanation: Any, view: Any, X: Any, y: Any, weights: Array | None
) -> float:
    sample = _ScoredSample.from_explanation(explanation, view, X, y, weights)
    view, features, rows, target, importances, _ = sample
    if len(features.owner) != view.width:
        # An explanation by whole inputs of a feedback model has no map to the view's columns.
        features = view.players("input")
    return compute_deletion_gain(view, features.owner, rows, target, importances)


@add_scorer_routing
def infidelity_score(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
    """Return `1 - E[(δ·a - Δf)²] / E[Δf²]`: how well the slopes predict small changes.

    δ perturbs each feature independently by 0.1 standard deviations, Δf is the change of the
    model's output, and a holds the slopes of the explanation, such as a Volterra series or LIME.

    Parameters
    ----------
    estimator : ExplainedModel
    X, y : array-like
        Held-out data.
    sample_weight : array-like, default=None

    Returns
    -------
    score : float
        At most 1; higher is better.

    Examples
    --------
    >>> from sklearn_dynx import ExplainedModel, TDNNRegressor, VolterraExplainer, datasets, metrics
    >>> X, y = datasets.make_feedback_system(300, random_state=0)
    >>> fitted = ExplainedModel(TDNNRegressor(30, ()), VolterraExplainer(1)).fit(X, y)
    >>> round(metrics.infidelity_score(fitted, X), 6)
    1.0
    """
    estimator, X, y, weights = _read_arguments(estimator, X, y, sample_weight)
    explanation = estimator.explain(X, y)
    if not hasattr(explanation, "polynomial") and getattr(explanation, "slopes", None) is None:
        raise _make_not_applicable_error(explanation, "slopes")
    sample = _ScoredSample.from_explanation(explanation, estimator.view(X), X, None, weights)
    view, features, rows, _, _, slopes = sample
    is_categorical = getattr(estimator.explainer_, "is_categorical_", view.is_categorical)
    if rows.dtype == object or slopes is None or is_categorical.all():
        raise _make_not_applicable_error(explanation, "slopes for non-numeric columns")
    scale = PERTURBATION_SCALE * np.nan_to_num(features.compute_mean_values(rows).std(axis=0))
    # A category has no slope, and no values near it.
    scale[features.owner[is_categorical]] = 0
    shape = PERTURBATION_COUNT, len(rows), len(features)
    deltas = scale * np.random.default_rng(0).standard_normal(shape)
    changes = np.array([view(rows + delta[:, features.owner]) for delta in deltas]) - view(rows)
    predicted_changes = np.einsum("nrp,rpo->nro", deltas[..., : slopes.shape[1]], slopes)
    squared_error = np.sum((predicted_changes - changes) ** 2, axis=(0, 1))
    return float(1 - np.mean(squared_error / np.maximum(np.sum(changes**2, axis=(0, 1)), 1e-300)))


def _compute_recovery(
    estimator: Any, X: Any, y: Any = None, sample_weight: Any = None, *, truth: Any
) -> float:
    estimator, X, y, _ = _read_arguments(estimator, X, y, None)
    explanation = estimator.explain(X, y)
    if isinstance(truth, Mapping):
        if not hasattr(explanation, "kernel"):
            raise _make_not_applicable_error(explanation, "kernels")
        errors = [_compute_kernel_error(explanation, *item) for item in truth.items()]
        return float(1 - np.mean(errors))
    if not _has_feature_ranking(explanation):
        raise _make_not_applicable_error(explanation, "ranking of features")
    importances = explanation.signature()
    features = getattr(explanation, "players", None) or FeatureGroups.from_terms(
        explanation.terms, 0
    )
    labels = zip(importances.index, features.inputs, features.coordinates.tolist(), strict=True)
    aliases = [(name, lag, (input_name, lag), input_name) for name, input_name, lag in labels]
    matches = np.array([[feature in names for names in aliases] for feature in truth])
    if not matches.any():
        return 0.0
    # A true feature that the explanation omits is a false negative.
    coverage = matches.any(axis=1).mean()
    return float(average_precision_score(matches.any(axis=0), importances) * coverage)


def _compute_kernel_error(series: Any, key: Any, expected: Any) -> float:
    """Return the relative error of one kernel, counting absent coefficients as zero."""
    order, expected = int(str(key).lstrip("h")), np.asarray(expected, dtype=float)
    if order > series.order:
        return 1.0
    terms = series.terms
    has_one_input = len(terms.lags_per_input) == 1
    if not has_one_input and len(expected) != len(terms):
        raise ValueError(f"truth[{key!r}] has {len(expected)} terms; the series has {len(terms)}.")
    indices = terms.lags if has_one_input else np.arange(len(expected))
    difference = np.pad(expected, (0, max(int(indices.max()) + 1 - len(expected), 0)))
    difference[np.ix_(*[indices] * order)] -= series.kernel(order, around=0)
    return float(np.linalg.norm(difference) / np.linalg.norm(expected))


def recovery_scorer(truth: Any) -> Callable[..., float]:
    """Make a scorer that compares an explanation with the ground truth.

    Parameters
    ----------
    truth : list or dict
        The relevant features, as names, lags, inputs or (input, lag) pairs; the score is
        the average precision. Or kernels, as `{1: h1, 2: h2}` or `{"h1": h1}`; the score is 1
        minus their mean relative error.

    Returns
    -------
    scorer : callable
        It accepts and ignores `sample_weight`, because it scores features and not rows.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx import ExplainedModel, LimeExplainer, TDNNRegressor, metrics
    >>> u = np.random.default_rng(0).normal(size=(99, 1))
    >>> fitted = ExplainedModel(TDNNRegressor(5, ()), LimeExplainer()).fit(u, np.roll(u, 3))
    >>> metrics.recovery_scorer([3])(fitted, u)
    1.0
    """
    return RoutedScorer(partial(_compute_recovery, truth=truth))

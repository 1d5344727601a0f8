"""Apply a scikit-learn scorer to a batch of variants of the same rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from sklearn_dynx.base._compat import get_scorer_definition
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.containers import select_rows
from sklearn_dynx.inspection.view import ModelView


class _EstimatorProxy(BaseEstimator):
    """The estimator that a scorer receives when X holds windows or precomputed outputs."""

    def __init__(self, view: ModelView, compute_outputs: Callable[[Array], Array]) -> None:
        self.view, self.compute_outputs = view, compute_outputs

    @property
    def classes_(self) -> Array:
        return np.asarray(self.view.model.classes_)

    def predict(self, X: Array) -> Array:
        outputs = self.compute_outputs(X)
        if self.view.classifies:
            return self.classes_[_predict_class_indices(outputs)]
        return outputs[:, 0] if self.view.flat_output else outputs

    @available_if(lambda self: hasattr(self.view.model, "predict_proba"))
    def predict_proba(self, X: Array) -> Array:
        return self.compute_outputs(X)

    @available_if(lambda self: self.view.classifies and not hasattr(self, "predict_proba"))
    def decision_function(self, X: Array) -> Array:
        outputs = self.compute_outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.view.model) if self.view.classifies else super().__sklearn_tags__()


def _predict_class_indices(outputs: Array) -> Array:
    if outputs.shape[-1] > 2:
        return outputs.argmax(axis=-1)
    return (outputs[..., -1] > (outputs[..., 0] if outputs.shape[-1] == 2 else 0)).astype(int)


class BatchScorer:
    """A scorer bound to `y[positions]`. Its scores have the shape (n_variants, n_targets).

    y is a result of `ModelView.align_target`.

    Common metrics are vectorized over variants and targets, because a scikit-learn scorer
    spends most of its time on input validation.

    Attributes
    ----------
    name : str
        The name of the score.
    uses_view_outputs : bool
        Whether the score is a function of the outputs of `view`.
    supports_batches : bool
        Whether one call of the model can serve several variants.
    """

    def __init__(
        self, view: ModelView, scoring: Any, y: Any, n_rows: int, positions: Array
    ) -> None:
        if y is None:
            raise ValueError(
                "Permutation importance requires y to be passed, but the target y is None. "
                "Pass y with X, or model.predict(X) if there are no measured targets."
            )
        self.view, self.positions, self.target = view, positions, view.target(y, n_rows)[positions]
        self.y = select_rows(y, positions)
        self.labels = np.asarray(self.y).reshape(len(positions), -1)
        self.variance = self.target.var(axis=0)
        scorer = scoring or ("accuracy" if view.classifies else "r2")
        self.name = scorer if isinstance(scorer, str) else getattr(scorer, "__name__", "score")
        self.scorer = metrics.get_scorer(scorer)
        if hasattr(self.scorer, "to_sklearn_scorer"):
            # A simulation scorer: the rows are already simulated, and exclude the warm-up.
            self.scorer = self.scorer.to_sklearn_scorer()
        definition: tuple[Any, ...] | None = get_scorer_definition(self.scorer)
        self.metric, self.sign, metric_params, response = definition or (None, 1, {}, "predict")
        is_single_label = view.classifies and np.asarray(y).size == n_rows
        self.uses_view_outputs = view.kind == "signals" or (
            self.metric is not None
            and (not view.classifies or (is_single_label and _has_response(view, response)))
        )
        if view.classifies:
            has_known_labels = is_single_label and bool(self.target.any(axis=1).all())
            vectorized = [metrics.accuracy_score] * (is_single_label or scoring is None)
            vectorized += [metrics.log_loss] * has_known_labels
        else:
            vectorized = [metrics.mean_squared_error, metrics.root_mean_squared_error]
            vectorized += [metrics.mean_absolute_error]
            vectorized += [metrics.r2_score] * bool(self.variance.all())
        self.is_vectorized = self.metric in vectorized and not metric_params
        self.supports_batches = self.is_vectorized or (
            self.uses_view_outputs and self.metric is not None
        )

    def score_rows(self, variants: Array) -> Array:
        """Score inputs of shape (n_variants, n_rows, n_columns)."""
        view, rows = self.view, variants.reshape(-1, variants.shape[2])
        if self.uses_view_outputs and self.metric is not None:
            return self.score_outputs(view(rows).reshape(*variants.shape[:2], -1))
        if self.is_vectorized:  # Accuracy, of labels that only `predict` determines.
            batches = (view.codec.decode(rows[batch]) for batch in view.batches(len(rows)))
            labels = np.concatenate([view.model.predict(X) for X in batches])
            is_correct = labels.reshape(len(variants), *self.labels.shape) == self.labels
            return self.sign * is_correct.mean(axis=1)
        if view.kind == "signals":
            proxy = _EstimatorProxy(view, view)
            return np.array([[self.scorer(proxy, X, self.y)] for X in variants])
        return np.array([[self.scorer(view.model, view.codec.decode(X), self.y)] for X in variants])

    def score_outputs(self, outputs: Array) -> Array:
        """Score outputs of shape (n_variants, n_rows, n_outputs)."""
        if not self.is_vectorized:
            identity = _EstimatorProxy(self.view, np.asarray)
            return np.array([[self.scorer(identity, variant, self.y)] for variant in outputs])
        return self.sign * self._compute_metric(outputs)

    def _compute_metric(self, outputs: Array) -> Array:
        if self.metric is metrics.accuracy_score:
            one_hot = np.asarray(self.view.model.classes_) == self.labels
            is_correct = one_hot[np.arange(len(one_hot)), _predict_class_indices(outputs)]
            return is_correct.mean(axis=1, keepdims=True)
        if self.metric is metrics.log_loss:
            likelihoods, eps = np.einsum("vro,ro->vr", outputs, self.target), np.finfo(float).eps
            return -np.log(np.clip(likelihoods, eps, 1 - eps)).mean(axis=1, keepdims=True)
        errors = outputs - self.target
        if self.metric is metrics.mean_absolute_error:
            return np.abs(errors).mean(axis=1)
        mse = np.einsum("vro,vro->vo", errors, errors) / errors.shape[1]
        if self.metric is metrics.r2_score:
            return 1 - mse / self.variance
        return mse if self.metric is metrics.mean_squared_error else np.sqrt(mse)


def _has_response(view: ModelView, response_method: Any) -> bool:
    """Return True if the view's outputs determine the classifier's `response_method`."""
    view_method = "predict_proba" if hasattr(view.model, "predict_proba") else "decision_function"
    # Only a network is known to predict its most probable class.
    return response_method == view_method or (
        view.network is not None
        and (response_method == "predict" or not hasattr(view.model, "decision_function"))
    )

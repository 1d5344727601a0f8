"""A meta-estimator that gives any explainer the `fit(X, y)` signature."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import (
    AutoRequestMixin,
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.base._compat import HasMethods, enable_estimator_checks
from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.explanation import Explanation
from sklearn_dynx.base.fitting import atomic_fit
from sklearn_dynx.data.fingerprint import record_training_data
from sklearn_dynx.inspection.inputs import align_data, align_input
from sklearn_dynx.inspection.view import ModelView
from sklearn_dynx.model_selection.routing import is_routing_enabled
from sklearn_dynx.model_selection.scorers import score_explainer


def _has_model_method(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "model_", self.model), method)


def fit_clone(model: Any, X: Any, y: Any, **fit_params: Any) -> Any:
    """Fit a clone and store the fingerprint of X on it. A frozen model is not modified."""
    fitted_model = clone(model).fit(X, y, **fit_params)
    if not isinstance(model, FrozenEstimator):
        record_training_data(fitted_model, X, y)
    return fitted_model


class ExplainedModel(AutoRequestMixin, MetaEstimatorMixin, BaseEstimator):
    """A model with its explainer, for `Pipeline`, `GridSearchCV` and `cross_validate`.

    `predict` and the tags are the model's; `explain` and `score` are the explainer's.
    A preprocessing pipeline belongs inside it, so that explanations are in your units.

    Parameters
    ----------
    model : estimator
        It is cloned and fitted. A `FrozenEstimator` is not refitted.
    explainer : BaseExplainer
        It is cloned, and fitted on the fitted model.

    Attributes
    ----------
    model_ : estimator
        The fitted model.
    explainer_ : BaseExplainer
        The fitted explainer.

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
    >>> from sklearn_dynx import ExplainedModel, TDNNRegressor, VolterraExplainer
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> X, y = make_feedback_system(1200, random_state=0)
    >>> explained = ExplainedModel(TDNNRegressor(30, 3, random_state=0), VolterraExplainer())
    >>> search = GridSearchCV(explained, {"explainer__order": [1, 2]}, cv=TimeSeriesSplit(2))
    >>> search.fit(X, y).best_estimator_.explain().order
    2
    """

    parameter_constraints: ClassVar = {"model": [HasMethods(["fit"])], "explainer": [BaseExplainer]}

    def __init__(self, model: Any, explainer: BaseExplainer) -> None:
        self.model = model
        self.explainer = explainer

    @atomic_fit
    def fit(self, X: Any, y: Any = None, **fit_params: Any) -> Self:
        """Fit the model, then the explainer.

        Parameters
        ----------
        X : array-like
            The model's input.
        y : array-like, default=None
            The model's target. If it and X have an index, they are aligned by it.
        **fit_params
            Passed to the model's `fit`, such as `sample_weight`. With metadata routing, the
            model must request them with `set_fit_request`.

        Returns
        -------
        self : ExplainedModel
        """
        if not self.explainer.supports(self.model):
            self.explainer.check_model(self.model)
        X, y, fit_params = align_data(clone(self.model), X, y, **fit_params)
        self.model_ = fit_clone(self.model, X, y, **self._route_params("fit", fit_params))
        self.explainer_ = clone(self.explainer).fit(self.model_, X, y)
        return self

    def explain(self, X: Any = None, y: Any = None) -> Explanation:
        """Return the explainer's explanation of X; by default, of the data given to `fit`."""
        check_is_fitted(self)
        if X is not None:
            X, y, _ = align_data(self.model_, X, y)
        return self.explainer_.explain(X, y)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the explainer's score, with the rows weighted by `sample_weight`."""
        check_is_fitted(self)
        return score_explainer(self, X, y, sample_weight)

    def view(self, X: Any) -> ModelView:
        """Return the explainer's `ModelView`, for scorers that perturb the model's input."""
        check_is_fitted(self)
        return getattr(self.explainer_, "view_", None) or ModelView(self.model_, X)

    def predict(self, X: Any, **params: Any) -> Any:
        """Return the model's predictions."""
        check_is_fitted(self)
        params = self._route_params("predict", params)
        return self.model_.predict(align_input(self.model_, X), **params)

    @available_if(_has_model_method("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """Return the model's probabilities."""
        check_is_fitted(self)
        return self.model_.predict_proba(align_input(self.model_, X))

    @available_if(_has_model_method("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """Return the model's decision function."""
        check_is_fitted(self)
        return self.model_.decision_function(align_input(self.model_, X))

    @property
    def classes_(self) -> Any:
        """The model's classes."""
        return self.model_.classes_

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model was fitted on."""
        return self.model_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        """The column names that the model was fitted on, if X had any."""
        return self.model_.feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Route the metadata of `fit` and `predict` to the model. `score` consumes its own."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        mapping.add(caller="predict", callee="predict")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(model=self.model, method_mapping=mapping)

    def _route_params(self, method: str, params: dict[str, Any]) -> Any:
        if not is_routing_enabled():
            return params
        return process_routing(self, method, **params)["model"][method]

    def __sklearn_tags__(self) -> Tags:
        tags = deepcopy(get_tags(self.model))
        tags.requires_fit = True
        enable_estimator_checks(tags)
        tags.input_tags.sparse = tags.array_api_support = False
        return tags

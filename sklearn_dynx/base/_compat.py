"""The only module that uses private names of scikit-learn.

A release of scikit-learn that changes one of them requires a change here and nowhere else.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple, Self

from sklearn.ensemble._forest import BaseForest
from sklearn.linear_model._base import LinearModel
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import Tags
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    StrOptions,
    validate_parameter_constraints,
    validate_params,
)
from sklearn.utils._set_output import _get_output_config as get_output_config
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import _check_feature_names_in as check_feature_names_in

__all__ = [
    "BaseForest",
    "BaseSearchCV",
    "HasMethods",
    "Interval",
    "LinearModel",
    "RoutedScorer",
    "ScorerDefinition",
    "StrOptions",
    "add_scorer_routing",
    "check_feature_names_in",
    "enable_estimator_checks",
    "get_output_config",
    "get_scorer_definition",
    "get_voting_weights",
    "safe_indexing",
    "validate_parameter_constraints",
    "validate_params",
]


class ScorerDefinition(NamedTuple):
    """The arguments from which `make_scorer` built a scorer."""

    metric: Callable[..., float]
    sign: int
    metric_params: dict[str, Any]
    response_method: Any


def get_scorer_definition(scorer: Any) -> ScorerDefinition | None:
    """Return the definition of a scorer from `make_scorer`, or None for any other callable."""
    if not hasattr(scorer, "_score_func"):
        return None
    return ScorerDefinition(
        scorer._score_func, scorer._sign, scorer._kwargs, scorer._response_method
    )


def get_voting_weights(ensemble: Any) -> Any:
    """Return the weights of the members of a voting ensemble that were not dropped."""
    return ensemble._weights_not_none


def enable_estimator_checks(tags: Tags) -> None:
    """Clear the tag with which `FrozenEstimator` opts out of the estimator checks."""
    tags._skip_test = False


class RoutedScorer:
    """A scoring function with the interface through which scikit-learn passes `sample_weight`."""

    def __init__(self, function: Callable[..., float]) -> None:
        self.function = function
        self.requests: dict[str, Any] = {}

    def __call__(self, estimator: Any, X: Any, y: Any = None, **params: Any) -> float:
        """Call the function."""
        return self.function(estimator, X, y, **params)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Request `sample_weight` (True), decline it (False), or request it under an alias."""
        self.requests = {"sample_weight": sample_weight}
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the requests. As in scikit-learn's scorers, the default is to take weights."""
        routing = MetadataRequest(owner=self)
        if self._accept_sample_weight():
            routing.score.requests["sample_weight"] = None
            routing.score.add_auto_request("sample_weight")
        for name, alias in self.requests.items():
            routing.score.add_request(param=name, alias=alias)
        return routing

    def _accept_sample_weight(self) -> bool:
        # scikit-learn's searches call this method if metadata routing is disabled.
        return "sample_weight" in signature(self.function).parameters


def add_scorer_routing[Function: Callable[..., float]](function: Function) -> Function:
    """Give a scoring function the methods of `RoutedScorer`.

    The function is shared by all callers, so its `set_score_request` returns a new scorer.
    """
    vars(function).update(
        _accept_sample_weight=lambda: True,
        get_metadata_routing=RoutedScorer(function).get_metadata_routing,
        set_score_request=lambda **requests: RoutedScorer(function).set_score_request(**requests),
    )
    return function

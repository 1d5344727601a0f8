"""The abstract base class of explainers."""

from abc import ABC, abstractmethod
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.base.explanation import Explanation


class BaseExplainer(BaseEstimator, ABC):
    """Base class of built-in and plugin explainers.

    Parameters go in `__init__`, as for any scikit-learn estimator. `fit` takes a model
    that is already fitted, and does not modify it.

    Attributes
    ----------
    requires_y : bool
        Whether `fit` needs y. `report` skips such an explainer if y is None.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression, LogisticRegression
    >>> from sklearn_dynx import BaseExplainer, VolterraExplainer
    >>> issubclass(VolterraExplainer, BaseExplainer)
    True
    >>> VolterraExplainer.supports(LinearRegression())
    True
    >>> VolterraExplainer.why_unsupported(LogisticRegression())
    'it explains regressors of signals or tables'
    """

    requires_y = False

    @abstractmethod
    def fit(self, model: Any, X: Any, y: Any = None) -> Self:
        """Fit the explainer to a fitted model and the data X."""

    @abstractmethod
    def explain(self, X: Any = None, y: Any = None) -> Explanation:
        """Explain the model on X; by default on the data given to `fit`."""

    @abstractmethod
    def score(self, X: Any, y: Any = None) -> float:
        """Return the explanation's quality on held-out X; higher is better.

        The target is y, or the model's output if y is None.
        """

    @classmethod
    def why_unsupported(cls, model: Any) -> str | None:
        """Return why `model` cannot be explained, or None if it can."""
        return None if hasattr(model, "predict") else "it needs a model that has `predict`"

    @classmethod
    def supports(cls, model: Any) -> bool:
        """Return True if this explainer can explain `model`, which need not be fitted."""
        return cls.why_unsupported(model) is None

    def check_model(self, model: Any) -> None:
        """Raise unless `model` is supported and fitted. Call it first in `fit`."""
        name = type(self).__name__
        if not self.supports(model):
            reason = self.why_unsupported(model) or "it does not support this kind of model"
            raise ValueError(
                f"{name} cannot explain {type(model).__name__}: {reason}. "
                "list_explainers(model) returns the explainers that support it."
            )
        if isinstance(model, BaseEstimator):
            try:
                check_is_fitted(model)
            except NotFittedError as error:
                raise NotFittedError(
                    f"The {type(model).__name__} given to {name} is not fitted. Fit it first, "
                    "or let ExplainedModel(model, explainer) fit both."
                ) from error

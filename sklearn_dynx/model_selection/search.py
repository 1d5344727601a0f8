"""Search an explainer's parameters, with one fit of the model for each fold."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils.metadata_routing import AutoRequestMixin, MetadataRouter, get_routing_for_object
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.base._compat import HasMethods, StrOptions
from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.explanation import Explanation
from sklearn_dynx.base.fitting import atomic_fit
from sklearn_dynx.inspection.inputs import align_data
from sklearn_dynx.model_selection.cross_validation import cross_validate_explainers, make_splits
from sklearn_dynx.model_selection.explained_model import ExplainedModel
from sklearn_dynx.model_selection.routing import is_routing_enabled, make_router
from sklearn_dynx.model_selection.scorers import score_explainer


class ExplainerSearchCV(AutoRequestMixin, MetaEstimatorMixin, BaseEstimator):
    """Like `GridSearchCV` over an explainer, but all candidates share each fold's model.

    Parameters
    ----------
    model : estimator
        It is cloned and fitted. A `FrozenEstimator` is not refitted.
    explainer : BaseExplainer
    param_grid : dict or list of dict
        The values of the explainer's parameters, each list ordered from simple to complex.
    scoring : callable, default=None
        A scorer of an `ExplainedModel`; by default the explainer's `score`.
    cv : int or splitter, default=None
        As in `compare_explainers`.
    select : {"simplest", "best"}, default="simplest"
        The first candidate within one standard error of the best, or the best.
    refit : bool, default=True
        Whether to fit the model and the selected explainer on all the data.
    n_jobs : int, default=None
        The number of joblib workers for the model fits and the candidates.

    Attributes
    ----------
    cv_results_ : pandas.DataFrame
        For each candidate: its parameters, `mean_test_score`, `standard_error` and `mean_time`.
    best_params_ : dict
    best_score_ : float
    best_estimator_ : ExplainedModel
        Only with `refit`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx import ExplainerSearchCV, TDNNRegressor, VolterraExplainer
    >>> u, noise = np.random.default_rng(0).uniform(-1, 1, (2, 600, 1))
    >>> y = u + np.roll(u, 1) ** 2 + 0.1 * noise
    >>> model, grid = TDNNRegressor(2, 4, random_state=0), {"order": [1, 2, 3]}
    >>> ExplainerSearchCV(model, VolterraExplainer(), grid, cv=3).fit(u, y).best_params_
    {'order': 2}
    """

    parameter_constraints: ClassVar = {
        "model": [HasMethods(["fit"])],
        "explainer": [BaseExplainer],
        "param_grid": [dict, list],
        "scoring": [None, callable],
        "cv": ["cv_object"],
        "select": [StrOptions({"simplest", "best"})],
        "refit": ["boolean"],
        "n_jobs": [None, Integral],
    }

    def __init__(
        self,
        model: Any,
        explainer: BaseExplainer,
        param_grid: Any,
        *,
        scoring: Any = None,
        cv: Any = None,
        select: str = "simplest",
        refit: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.explainer = explainer
        self.param_grid = param_grid
        self.scoring = scoring
        self.cv = cv
        self.select = select
        self.refit = refit
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any = None, groups: Any = None, **params: Any) -> Self:
        """Score every candidate on every fold.

        Parameters
        ----------
        X, y : array-like
        groups : array-like, default=None
            The group of each row, such as its record.
        **params
            Metadata such as `sample_weight`, as in `compare_explainers`.

        Returns
        -------
        self : ExplainerSearchCV
        """
        candidates = list(ParameterGrid(self.param_grid))
        explainers = {i: clone(self.explainer).set_params(**p) for i, p in enumerate(candidates)}
        scorers = {"score": self.scoring or score_explainer}
        X, y, params = align_data(clone(self.model), X, y, groups=groups, **params)
        splits = make_splits(self.model, X, y, params.pop("groups"), self.cv)
        options: dict[str, Any] = {"n_jobs": self.n_jobs, "return_explanations": False}
        results = cross_validate_explainers(
            self.model, lambda _: explainers, X, y, splits, scorers, params, **options
        ).groupby("explainer")
        mean_scores, standard_errors = results.score.mean(), results.score.sem().fillna(0)
        table = pd.DataFrame(candidates).add_prefix("param_").assign(params=candidates)
        self.cv_results_ = table.assign(
            mean_test_score=mean_scores,
            standard_error=standard_errors,
            mean_time=results.time.mean(),
        )
        tolerance = standard_errors[mean_scores.idxmax()] if self.select == "simplest" else 0
        self.best_index_ = int(np.argmax(mean_scores >= mean_scores.max() - tolerance))
        self.best_params_ = candidates[self.best_index_]
        self.best_score_ = float(mean_scores[self.best_index_])
        self.__dict__.pop("best_estimator_", None)
        if self.refit:
            estimator = ExplainedModel(self.model, explainers[self.best_index_])
            if is_routing_enabled():
                keys = get_routing_for_object(estimator).consumes("fit", params)
                params = {key: params[key] for key in keys}
            self.best_estimator_ = estimator.fit(X, y, **params)
        return self

    def explain(self, X: Any = None, y: Any = None) -> Explanation:
        """Return the selected explainer's explanation."""
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_.explain(X, y)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the selected explainer's score."""
        check_is_fitted(self, "best_estimator_")
        params = {} if sample_weight is None else {"sample_weight": sample_weight}
        X, y, params = align_data(self.best_estimator_.model_, X, y, **params)
        return (self.scoring or score_explainer)(self.best_estimator_, X, y, **params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Route the metadata of `fit` to the model and the scorer."""
        scorers = {"score": self.scoring or score_explainer}
        return make_router(self, self.model, scorers).add_self_request(self)

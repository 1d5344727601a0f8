"""Cross-validate many explainers with one fit of the model for each fold."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold, TimeSeriesSplit, check_cv
from sklearn.utils import check_consistent_length
from sklearn.utils.parallel import Parallel, delayed

from sklearn_dynx.adapters.lookup import get_data_kind
from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.explanation import Explanation
from sklearn_dynx.data.containers import select_rows
from sklearn_dynx.data.signal_codec import make_default_splitter
from sklearn_dynx.inspection.inputs import RowLabels, count_samples
from sklearn_dynx.model_selection.explained_model import ExplainedModel, fit_clone
from sklearn_dynx.model_selection.routing import Scorers, route_params
from sklearn_dynx.model_selection.sampling import take_rows
from sklearn_dynx.model_selection.scorers import NotApplicableError

DEFAULT_FOLD_COUNT = 5


class _CachingExplainedModel(ExplainedModel):
    """Compute the explanation of the test fold once for all scorers."""

    cache: tuple[Any, Explanation] | None = None

    def explain(self, X: Any = None, y: Any = None) -> Explanation:
        return self.cache[1] if self.cache and self.cache[0] is X else super().explain(X, y)


def make_splits(model: Any, X: Any, y: Any, groups: Any, cv: Any) -> list[Any]:
    """Return the train and test indices of each fold. An integer `cv` suits the data kind."""
    rows = np.arange(count_samples(model, X))
    check_consistent_length(rows, y, groups)
    # Any other splitter may hold indices of the user's rows.
    is_time_split = cv is None or isinstance(cv, Integral | TimeSeriesSplit)
    if is_time_split and (order := RowLabels.from_input(model, X).time_order) is not None:
        rows, y, groups = order, select_rows(y, order), select_rows(groups, order)
    if cv is None or isinstance(cv, Integral):
        if groups is None:
            cv = make_default_splitter(get_data_kind(model), int(cv or DEFAULT_FOLD_COUNT))
        else:
            cv = GroupKFold(cv or min(len(np.unique(groups)), DEFAULT_FOLD_COUNT))
    splitter = check_cv(cv, y, classifier=is_classifier(model))
    return [(rows[train], rows[test]) for train, test in splitter.split(rows, y, groups)]


def cross_validate_explainers(
    model: Any,
    make_explainers: Callable[[int], Mapping[Any, BaseExplainer]],
    X: Any,
    y: Any,
    splits: list[Any],
    scorers: Scorers,
    params: dict[str, Any],
    *,
    n_jobs: int | None,
    return_explanations: bool,
) -> pd.DataFrame:
    """Return a row of scores for each fold and each explainer of `make_explainers(fold)`.

    With `return_explanations`, a scorer that does not apply gives NaN instead of raising.
    """
    for explainer in make_explainers(0).values():
        if not explainer.supports(model):
            explainer.check_model(model)
    fit_params, score_params = route_params("cross-validation", model, scorers, params)
    folds = [[take_rows(indices, model, X, y) for indices in split] for split in splits]
    fit_jobs, fold_scorers, row_count = [], [], count_samples(model, X)
    for (train, test), (train_data, _) in zip(splits, folds, strict=True):
        train_params = _take_params(fit_params, train, row_count)
        fit_jobs.append(delayed(fit_clone)(model, *train_data, **train_params))
        test_params = {name: _take_params(score_params[name], test, row_count) for name in scorers}
        fold_scorers.append({name: partial(scorers[name], **test_params[name]) for name in scorers})
    jobs = [(fold, *item) for fold in range(len(folds)) for item in make_explainers(fold).items()]
    with Parallel(n_jobs, batch_size=1) as parallel:
        # The last folds of a time series are the largest, so they are dispatched first.
        models = parallel(fit_jobs[::-1])[::-1]
        results = parallel(
            delayed(_score_fold)(
                models[i], explainer, folds[i], fold_scorers[i], return_explanations
            )
            for i, _, explainer in jobs[::-1]
        )[::-1]
    fold_indices, names, _ = zip(*jobs, strict=True)
    return pd.DataFrame(results).assign(explainer=names, fold=fold_indices)


def _take_params(params: dict[str, Any], indices: Any, row_count: int) -> dict[str, Any]:
    """Return `params` with those that have a value for each row reduced to `indices`."""
    return {
        key: select_rows(value, indices) if np.ndim(value) and len(value) == row_count else value
        for key, value in params.items()
    }


def _score_fold(
    model: Any, explainer: BaseExplainer, fold: Any, scorers: Scorers, return_explanation: bool
) -> dict[str, Any]:
    train, test = fold
    result: dict[str, Any] = {}
    start_time = time.perf_counter()
    estimator = _CachingExplainedModel(FrozenEstimator(model), explainer)
    estimator.model_, estimator.explainer_ = model, clone(explainer).fit(model, *train)
    if return_explanation:
        result["explanation"] = estimator.explain(*test)
        estimator.cache = test[0], result["explanation"]
    result["time"] = time.perf_counter() - start_time
    for name, scorer in scorers.items():
        try:
            result[name] = scorer(estimator, *test)
        except NotApplicableError:
            if not return_explanation:
                raise
            result[name] = np.nan
    return result

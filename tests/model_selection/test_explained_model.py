"""`ExplainedModel` with every model and explainer, in scikit-learn's model selection."""

import numpy as np
import pytest
from estimator_catalog import EXPLAINERS, MODEL_BY_EXPLAINER, MODELS, get_fitted_model
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    RandomizedSearchCV,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_dynx import ExplainedModel, metrics


@pytest.mark.parametrize("name", MODELS)
def test_supports_agrees_with_fit(name):
    (unfitted_model, X, y), model = MODELS[name], get_fitted_model(name)
    for explainer in map(clone, EXPLAINERS.values()):
        assert explainer.supports(unfitted_model) == explainer.supports(model)
        if explainer.supports(model):
            assert len(str(explainer.fit(model, X, y).explain())) > 40
            assert np.isfinite(explainer.score(X, y))
        else:
            with pytest.raises(ValueError, match="cannot explain") as error:
                explainer.fit(model, X, y)
            assert explainer.why_unsupported(model) in str(error.value)


@pytest.mark.parametrize("name", EXPLAINERS)
@pytest.mark.xdist_group("workers")
def test_explained_model_in_cross_validate_and_searches(name):
    model_name = MODEL_BY_EXPLAINER.get(name, "tdnn")
    model, X, y = MODELS[model_name]
    estimator = ExplainedModel(model, EXPLAINERS[name])
    groups = np.arange(len(X)) * 4 // len(X)
    options = {"cv": GroupKFold(2), "groups": groups, "error_score": "raise"}
    serial, parallel = (cross_validate(estimator, X, y, n_jobs=n, **options) for n in (1, 2))
    assert_allclose(serial["test_score"], parallel["test_score"], atol=1e-9)

    frozen = ExplainedModel(FrozenEstimator(get_fitted_model(model_name)), EXPLAINERS[name])
    grid, cv = {"explainedmodel": [estimator, frozen]}, TimeSeriesSplit(2)
    pipeline = make_pipeline(FunctionTransformer(), estimator)
    random_search = RandomizedSearchCV(pipeline, grid, n_iter=2, cv=cv)
    for search in (GridSearchCV(pipeline, grid, cv=cv), random_search):
        assert np.isfinite(search.fit(X, y).cv_results_["mean_test_score"]).all()
        assert metrics.model_score(search, X, y) == search.best_estimator_[-1].model_.score(X, y)

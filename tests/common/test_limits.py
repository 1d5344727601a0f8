"""Absurd requests are refused before any work, and before any memory is taken."""

import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import sklearn_dynx as dynx
from sklearn_dynx import ExplainedModel

X = np.random.default_rng(0).normal(size=(60, 4))
HUGE = 10**9


@pytest.mark.parametrize(
    "estimator",
    [
        dynx.LagEmbedding(HUGE),
        dynx.TDNNRegressor(HUGE),
        dynx.TDNNRegressor(1, HUGE),
        dynx.NARXRegressor(HUGE),
        dynx.ReducedNARXRegressor(output_lags=HUGE),
        dynx.StateSpaceRegressor(10**7),
        dynx.FunctionalPCA(HUGE),
        dynx.ElasticFPCA(HUGE),
        dynx.DenseMachineRegressor(HUGE),
        dynx.TimeMachineRegressor(n_taps=HUGE),
        dynx.TimeMachineRegressor(dilation=HUGE),
        dynx.TimeMachineRegressor(n_random_units=HUGE),
        dynx.TimeMachineForecaster(HUGE),
        dynx.RecurrentLanguageModel(hidden_size=HUGE),
        ExplainedModel(Ridge(), dynx.VolterraExplainer(50)),
        ExplainedModel(Ridge(), dynx.VolterraExplainer(lags=HUGE)),
        ExplainedModel(Ridge(), dynx.ShapleyExplainer(lags=HUGE)),
        ExplainedModel(Ridge(), dynx.ShapleyExplainer(n_permutations=HUGE)),
        ExplainedModel(Ridge(), dynx.LimeExplainer(HUGE)),
        ExplainedModel(Ridge(), dynx.PermutationExplainer(HUGE)),
    ],
    ids=repr,
)
def test_oversized_request_raises_with_limit(estimator):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="past the limit of|at most|in the range|too short"):
            estimator.fit(X, X[:, 0])
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()

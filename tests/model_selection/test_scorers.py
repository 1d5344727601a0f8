"""The scorers of explanations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import TimeSeriesSplit, cross_validate
from systems import make_quadratic_kernels, make_quadratic_system

import sklearn_dynx as dynx
from sklearn_dynx import ExplainedModel, metrics


class PermutedVolterraExplainer(dynx.VolterraExplainer):
    """Assign the coefficients of the series to the wrong terms."""

    term_order = None

    def explain(self, X=None, y=None):
        series = super().explain(X, y)
        polynomial = series.polynomial.select_variables(self.term_order, series.polynomial.center)
        return replace(series, polynomial=polynomial, term_sizes=series.term_sizes[self.term_order])


@pytest.mark.parametrize(
    "scorer",
    [
        metrics.fidelity_score,
        metrics.probe_fidelity_score,
        metrics.deletion_score,
        metrics.infidelity_score,
        metrics.recovery_scorer(["a[t]", ("a", 1), "b[t-1]", "b[t-2]"]),
        metrics.recovery_scorer(dict(enumerate(make_quadratic_kernels(), start=1))),
    ],
)
def test_scorer_ranks_correct_explanation_above_permuted_ones(scorer):
    model = dynx.TDNNRegressor(2, 4, max_iter=20, random_state=0)
    estimator = ExplainedModel(model, PermutedVolterraExplainer()).fit(*make_quadratic_system(400))
    scores = []
    for term_order in ([0, 1, 2, 3, 4, 5], [2, 0, 1, 5, 3, 4], [3, 5, 0, 1, 2, 4]):
        estimator.explainer_.term_order = np.array(term_order)
        scores.append(scorer(estimator, *make_quadratic_system(300, seed=1)))
    assert scores[0] > max(*scores[1:], 0.3) + 0.2


def test_probe_fidelity_score_detects_lag_offset_on_smooth_input(trained_feedback_system):
    X, y, model, _ = trained_feedback_system
    estimator = ExplainedModel(FrozenEstimator(model), PermutedVolterraExplainer()).fit(X, y)
    estimator.explainer_.term_order = np.arange(-1, 50)
    assert metrics.fidelity_score(estimator, X) > 0.95
    assert metrics.probe_fidelity_score(estimator, X) < 0.8


def test_scorers_in_multimetric_cross_validate(trained_feedback_system):
    X, y, model, _ = trained_feedback_system
    estimator = ExplainedModel(FrozenEstimator(model), dynx.LimeExplainer(500))
    scorers = metrics.model_score, metrics.infidelity_score, metrics.probe_fidelity_score
    scoring = {scorer.__name__: scorer for scorer in scorers}
    scores = cross_validate(estimator, X[:600], y[:600], cv=TimeSeriesSplit(2), scoring=scoring)
    assert min(scores[f"test_{name}"].min() for name in scoring) > 0.95


def test_infidelity_score_rejects_explanation_without_slopes():
    X, y = make_quadratic_system(60)
    estimator = ExplainedModel(dynx.TDNNRegressor(2, ()), dynx.ShapleyExplainer(2)).fit(X, y)
    with pytest.raises(metrics.NotApplicableError, match="no slopes"):
        metrics.infidelity_score(estimator, X)


def test_deletion_score_sets_feedback_state_from_y():
    u = np.random.default_rng(0).normal(size=(400, 1))
    # The slow mode starts far from equilibrium.
    y = lfilter([1], [1, -0.5], u[:, 0]) + lfilter([0.05], [1, -0.995], u[:, 0], zi=[3.0])[0]
    model = dynx.StateSpaceRegressor(2, 0)
    estimator = ExplainedModel(model, dynx.PermutationExplainer(2, lags=10)).fit(u, y)
    assert metrics.deletion_score(estimator, u, y) == pytest.approx(estimator.score(u, y), abs=0.1)

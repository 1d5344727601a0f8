"""LIME surrogates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from systems import compute_relative_error, make_random_mlp

from sklearn_dynx import LagEmbedding, LimeExplainer


def test_slopes_match_gradient_at_small_radius(trained_feedback_system):
    X, _, model, _ = trained_feedback_system
    explainer = LimeExplainer(radius=0.05).fit(model, X)
    attribution, windows = explainer.explain(X[:300]), LagEmbedding(50).fit_transform(X)
    gradient = model.module_.to_dense_network().compute_gradient(windows[:300], 0)
    assert compute_relative_error(attribution.slopes, gradient) < 0.01
    assert_allclose(np.corrcoef(explainer.perturbations_.T), np.corrcoef(windows.T), atol=0.15)
    assert attribution.local_fidelity.min() > 0.9999
    at_large_radius = LimeExplainer(radius=1).fit(model, X).explain(X[:300])
    assert np.all(at_large_radius.local_fidelity < attribution.local_fidelity)


def test_network_path_matches_black_box_path():
    class BlackBox:
        def predict(self, X):
            return network.predict(X)

    X, network = (
        np.random.default_rng(0).normal(size=(200, 8)),
        make_random_mlp(8, (5, 3), "relu", 1),
    )
    actual = LimeExplainer().fit(network, X).explain(X[:5])
    expected = LimeExplainer().fit(BlackBox(), X).explain(X[:5])
    assert_allclose(actual.values, expected.values, atol=1e-10)
    assert_allclose(actual.local_fidelity, expected.local_fidelity)


class LinearAndOscillatingModel:
    """Output 0 is linear. Output 1 has a local R² of 0.25 / (0.25 + 1.125) = 0.18 at radius 0.5."""

    def predict(self, X):
        oscillation = np.sin(200 * X[:, 1])
        return np.column_stack([X[:, 0], X[:, 0] + 1.5 * oscillation, oscillation])


@pytest.fixture(scope="module")
def attribution():
    X = np.random.default_rng(0).normal(size=(200, 2))
    return LimeExplainer().fit(LinearAndOscillatingModel(), X).explain()


@pytest.mark.parametrize(("output", "expected_r2"), [(1, "0.1"), (2, "0.00")])
def test_summary_leads_with_poor_fit(attribution, output, expected_r2):
    summary = attribution.summary(output)
    assert summary.startswith(f"The local linear fit is poor (median R² {expected_r2}")
    assert "raising" not in summary


def test_summary_leads_with_values_if_fit_is_good(attribution):
    assert attribution.summary(0).startswith("LIME values")


@pytest.mark.parametrize("kind", ["bar", "beeswarm", "waterfall"])
def test_plot_reports_poor_fit_of_selected_output(attribution, kind):
    assert "poor local fit" not in attribution.plot(kind=kind, output=0).get_xlabel()
    assert "poor local fit" in attribution.plot(kind=kind, output=1).get_xlabel()

"""The statistics and plots of a network's layers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler
from systems import make_quadratic_system, make_random_mlp

import sklearn_dynx as dynx

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_explain_detects_saturated_and_dead_units():
    X, model = np.random.default_rng(0).normal(size=(500, 3)), make_random_mlp(3, (5,), "tanh", 0.5)
    model.coefs_[0][:, 1] *= 1000
    model.coefs_[1][3] = 0
    explainer = dynx.ActivationExplainer().fit(model, X)
    hidden = explainer.explain().layers[1]
    assert (np.flatnonzero(hidden.saturated), np.flatnonzero(hidden.dead)) == ([1], [3])
    assert_allclose(hidden.mean, np.tanh(X @ model.coefs_[0] + model.intercepts_[0]).mean(axis=0))
    assert hidden.histogram.sum() == 500 * 5
    assert "1 saturated (1) and 1 dead (3)" in str(explainer.explain())
    assert explainer.score(-X) == pytest.approx(1)


def test_supports_rejects_model_without_layers():
    assert not dynx.ActivationExplainer.supports(RandomForestRegressor())


@pytest.mark.parametrize(
    "network",
    [
        dynx.TDNNRegressor(2, (4, 3), max_iter=9),
        dynx.TDNNRegressor(2, ()),
        dynx.NARXRegressor(2, 1, 2, n_init=1, max_iter=16),
        dynx.ReducedNARXRegressor(2, 1, n_init=1, max_iter=16),
        dynx.StateSpaceRegressor(2, 2, n_init=1, max_iter=16),
    ],
    ids=lambda network: type(network).__name__,
)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_activations_reconstruct_output_of_signal_models(network, is_wrapped):
    X, y = make_quadratic_system(200)
    model = network.set_params(random_state=0)
    if is_wrapped:
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
        model = make_pipeline(PowerTransformer(), model)
    assert dynx.ActivationExplainer.supports(model)
    explainer = dynx.ActivationExplainer().fit(model.fit(X, y), X)
    assert explainer.score(X) > 0.999 > explainer.score(X, y[::-1])
    activations = explainer.explain()
    assert len(activations.loss_curve) > 0
    if not is_wrapped:
        assert len(activations.plot().figure.axes) >= 6

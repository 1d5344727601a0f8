import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_dynx as dynx
from sklearn_dynx.testing import parametrize_with_checks
from sklearn_dynx_captum import DeepLiftExplainer, IntegratedGradientsExplainer

FAST_FIT = {"n_init": 1, "max_iter": 16, "random_state": 0}


@parametrize_with_checks([IntegratedGradientsExplainer(3, 8), DeepLiftExplainer(3)])
def test_explainer_conformance(explainer, check):
    check(explainer)


@pytest.mark.parametrize("name", ["integrated_gradients", "deeplift"])
@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), dynx.TDNNRegressor(6, (3, 2), max_iter=9, random_state=0)),
        dynx.NARXRegressor(2, 2, 2, **FAST_FIT),
        dynx.StateSpaceRegressor(2, 2, **FAST_FIT),
        make_pipeline(
            dynx.LagEmbedding(3),
            MLPClassifier(
                hidden_layer_sizes=4, activation="tanh", solver="lbfgs", alpha=1, random_state=0
            ),
        ),
    ],
    ids=["tdnn", "narx", "state space", "classifier"],
)
def test_values_sum_to_change_from_baselines(name, model):
    X, y = dynx.datasets.make_feedback_system(300, random_state=0)
    model.fit(X, y > y.mean() if hasattr(model, "predict_proba") else y)
    explainer = dynx.get_explainer(name, n_background=3).fit(model, X)
    attribution = explainer.explain(X[:80])
    expected = explainer.view_(explainer.background_).mean(axis=0)
    assert_allclose(attribution.base_values - expected, 0, atol=1e-12)
    residual = attribution.prediction - expected - attribution.values.sum(axis=1)
    assert_allclose(residual, 0, atol=1e-8)


def test_deeplift_equals_shapley_values_for_linear_model():
    X, y = dynx.datasets.make_feedback_system(60, random_state=0)
    model = dynx.TDNNRegressor(5, ()).fit(X, y)
    actual, expected = (
        e.fit(model, X).explain().values for e in (DeepLiftExplainer(99), dynx.ShapleyExplainer())
    )
    assert_allclose(actual, expected, atol=1e-12)


def test_integrated_gradients_locate_cause_in_machine():
    X, y = dynx.datasets.make_signatures(80, 40, random_state=0)
    machine = dynx.DenseMachineClassifier(4, n_random_units=100, max_iter=5, random_state=0).fit(
        X, y[:, 0]
    )
    explainer = IntegratedGradientsExplainer(4).fit(machine, X)
    attribution = explainer.explain(X[:10])
    assert attribution.mean_size().argmax() in (14, 15)
    change = machine.predict_proba(X[:10]) - machine.predict_proba(explainer.background_).mean(0)
    assert_allclose(attribution.values.sum(axis=1), change, atol=1e-4)
    assert not DeepLiftExplainer.supports(machine)
    assert not IntegratedGradientsExplainer.supports(RandomForestRegressor())


@pytest.mark.parametrize("name", ["integrated_gradients", "deeplift"])
def test_failed_fit_keeps_previous_state(name):
    u = np.random.default_rng(0).normal(size=(30, 1))
    model = dynx.TDNNRegressor(2, ()).fit(u, np.roll(u, 1))
    explainer = dynx.get_explainer(name).fit(model, u).set_params(groups={"a": ["unknown"]})
    expected = dict(vars(explainer))
    with pytest.raises(ValueError, match="unknown"):
        explainer.fit(model, u)
    assert all(value is expected[key] for key, value in vars(explainer).items())


def make_classifier(n_classes, gain):
    """Return a random tanh network, whose first-layer weights are scaled by `gain`, and X."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 3))
    model = MLPClassifier(hidden_layer_sizes=4, activation="tanh")
    model.partial_fit(X, np.arange(20) % n_classes, classes=range(n_classes))
    model.coefs_ = [gain * rng.normal(size=(3, 4)), 2 * rng.normal(size=model.coefs_[1].shape)]
    return model, X


def test_integrated_gradients_converge_for_steep_classifier():
    model, X = make_classifier(2, gain=100)
    explainer = IntegratedGradientsExplainer(2).fit(model, X)
    attribution = explainer.explain(X[:5])
    # The reference is the midpoint rule on 20,000 points, with the gradient in closed form.
    (W, v), (b, c) = model.coefs_, model.intercepts_
    differences = X[:5, None] - explainer.background_
    fractions = (np.arange(20_000) + 0.5) / 20_000
    hidden = np.tanh((explainer.background_ + np.multiply.outer(fractions, differences)) @ W + b)
    probability = expit(hidden @ v + c)
    gradients = (probability * (1 - probability) * (1 - hidden**2) * v.T) @ W.T
    expected = (gradients.mean(axis=0) * differences).mean(axis=1)
    assert_allclose(attribution.values[..., 1], expected, atol=5e-3)
    base_values = model.predict_proba(explainer.background_).mean(axis=0)
    assert_allclose(attribution.base_values - base_values, 0, atol=1e-12)


def test_multiclass_deeplift_is_independent_of_other_rows_and_complete():
    model, X = make_classifier(4, gain=1)
    explainer = DeepLiftExplainer(20).fit(model, X)
    values = explainer.explain().values
    assert_allclose(explainer.explain(X[3:4]).values[0], values[3], atol=1e-12)
    probabilities = model.predict_proba(X)
    assert_allclose(values.sum(axis=1), probabilities - probabilities.mean(axis=0), atol=1e-10)
    assert_allclose(values.sum(axis=2), 0, atol=1e-10)

"""The sensitivity explainer."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from systems import make_peak_curves

import sklearn_dynx as dynx
from sklearn_dynx.datasets import make_signatures

SMALL_MACHINE = {
    "hidden_layer_sizes": (4, 4),
    "n_random_units": 128,
    "max_iter": 5,
    "random_state": 0,
}
CLASSIFIERS = [dynx.DenseMachineClassifier, dynx.TimeMachineClassifier]
REGRESSORS = [dynx.DenseMachineRegressor, dynx.TimeMachineRegressor]


@pytest.mark.parametrize("model_class", CLASSIFIERS + REGRESSORS)
def test_explain_returns_slope_and_weighted_scores_higher(model_class):
    X, y = make_signatures(120, 60, random_state=0)
    X, y = pd.DataFrame(X, columns=np.linspace(0, 1, 60)), y[:, 0]
    model = model_class(activation="logistic", **SMALL_MACHINE).fit(X[:80], y[:80])
    unweighted, weighted = (
        dynx.SensitivityExplainer(w).fit(make_pipeline(model), X[80:]) for w in (False, True)
    )
    result, branch = unweighted.explain(), model.module_.branches[0]
    curves = torch.tensor(model.standardize_inputs(X[80:]).curves)
    z = torch.sigmoid(branch.machine(branch.transform_input(curves))).detach()
    assert_allclose(result.values[:, :8], (z * (1 - z)).permute(2, 0, 1).squeeze(), atol=1e-6)
    assert_allclose(result.signal[:, 0], X[80:])
    assert weighted.score(X[80:], y[80:]) > max(unweighted.score(X[80:], y[80:]), 0.3)
    for explanation in (result, weighted.explain()):
        explanation.plot().figure.canvas.draw()
    activations = dynx.ActivationExplainer().fit(model, X).explain()
    assert [layer.name for layer in activations.layers][-2:] == ["random", "output"]
    activations.plot()


def test_explain_weighted_matches_finite_difference():
    X, _, causes = make_peak_curves(30, 20)
    model = (
        dynx.TimeMachineRegressor(**SMALL_MACHINE)
        .set_params(n_random_units=0)
        .fit(X, causes.height)
    )
    values = dynx.SensitivityExplainer(True).fit(model, X).explain().values
    baseline = model.predict(X)
    model.module_.branches[0].machine.bias.data[2] += 1e-6
    assert_allclose(
        values[:, 2].sum(axis=1),
        (model.predict(X) - baseline) / 1e-6 / causes.height.std(ddof=0),
        atol=1e-4,
    )


@pytest.mark.parametrize("model_class", CLASSIFIERS)
def test_explain_default_locates_bump(model_class):
    X, y = np.random.default_rng(0).normal(size=(160, 3, 100)), np.arange(160) % 2
    X[y == 1, 1, 40:55] += 3 * np.hanning(15)
    model = model_class(**SMALL_MACHINE).set_params(n_random_units=512).fit(X[:120], y[:120])
    explainer = dynx.SensitivityExplainer().fit(model, X[:120])
    assert 40 <= explainer.explain(X[120:]).signature().idxmax() < 55
    assert explainer.score(X[120:], y[120:]) > 0.2

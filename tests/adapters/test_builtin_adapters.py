"""Our models and the built-in adapters implement the protocols, and give the fast paths."""

import numpy as np
import pytest
import torch
from estimator_catalog import MODELS, get_fitted_model
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from skorch import NeuralNetClassifier
from torch import nn

import sklearn_dynx as dynx
from sklearn_dynx.testing import check_model

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = np.random.default_rng(0).normal(size=(60, 3))
Y = np.tanh(X[:, 0]) + X[:, 1]


def make_module(*layers):
    module, rng = nn.Sequential(*layers), np.random.default_rng(0)
    for weight in module.parameters():
        weight.data.copy_(torch.tensor(rng.normal(size=weight.shape)))
    return module


@pytest.mark.parametrize("name", MODELS)
def test_check_model_passes_for_our_models(name):
    check_model(get_fitted_model(name), MODELS[name][1])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (make_pipeline(StandardScaler(), PCA(2), MLPRegressor(max_iter=3)), Y),
        (TransformedTargetRegressor(Ridge(), transformer=MinMaxScaler()), Y),
        (MLPClassifier(3, max_iter=3), Y > 0),
        (MLPClassifier(3, max_iter=3), X > 0),
        (LogisticRegression(), np.arange(60) % 3),
        (make_pipeline(StandardScaler(), dynx.LagEmbedding(2), Ridge()), Y),
        (make_pipeline(MinMaxScaler(), dynx.NARXRegressor(1, 1, 2, n_init=1, max_iter=4)), Y),
    ],
)
def test_composite_model_has_equal_graph(model, y):
    assert hasattr(dynx.adapt_model(model), "to_graph")
    check_model(model, 100 + X, y)


def test_overridden_predict_does_not_use_graph():
    class ClippedRidge(Ridge):
        def predict(self, X):
            return np.maximum(super().predict(X), 0)

    model = ClippedRidge().fit(X, Y)
    assert_allclose(dynx.ModelView(model, X)(X)[:, 0], model.predict(X))


def test_float32_perceptron_gets_exact_shapley_values_and_keeps_its_mode():
    module = make_module(nn.Linear(3, 4), nn.Tanh(), nn.Dropout(0.5), nn.Linear(4, 1))
    check_model(module, X)
    attribution = dynx.ShapleyExplainer(5).fit(module, X).explain()
    assert module.training
    assert attribution.method == "exact"
    expected = module.eval()(torch.tensor(X).float()).detach()[:, 0]
    assert_allclose(attribution.base_values + attribution.values.sum(axis=1), expected, atol=1e-5)


def test_convolutional_module_is_differentiable_on_curves():
    module = make_module(nn.Conv1d(2, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2))
    curves = np.random.default_rng(0).normal(size=(20, 2, 6))
    check_model(module, curves)
    rows = torch.tensor(curves).flatten(1)
    expected = module(torch.tensor(curves).float()).detach()
    assert_allclose(dynx.ModelView(module, curves).to_torch()(rows).detach(), expected, atol=1e-5)
    layers = dynx.ActivationExplainer().fit(module, curves).explain().layers
    assert [layer.activation for layer in layers] == ["identity", "identity", "relu", "identity"]


def test_skorch_classifier_has_graph_with_softmax():
    module = make_module(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 3))
    options = {"max_epochs": 1, "verbose": 0, "torch_load_kwargs": {"weights_only": False}}
    net = NeuralNetClassifier(module, criterion=nn.CrossEntropyLoss, **options)
    net.fit(X.astype(np.float32), np.arange(60) % 3)
    check_model(net, X)
    assert dynx.ModelView(net, X).link.function == "softmax"

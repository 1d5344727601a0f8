"""Other libraries' recurrent models get the explainers from one adapter, by public names only."""

import inspect

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_dynx as dynx
from sklearn_dynx.graph import Activation, Affine, Delay, Graph, GraphMixin

U = np.random.default_rng(0).uniform(-0.5, 0.5, (300, 1))


class ElmanRegressor(RegressorMixin, BaseEstimator):
    """`h[t] = tanh(u[t] B + h[t-1] A + b)` and `y[t] = h[t] C`, with fixed random weights."""

    def fit(self, X, y=None):
        normal = np.random.default_rng(0).standard_normal
        self.A_, self.B_, self.C_ = 0.2 * normal((3, 3)), normal((1, 3)), normal((3, 1))
        self.b_ = 0.3 * normal(3)
        return self

    def predict(self, X):
        hidden, outputs = np.zeros(3), []
        for u in np.asarray(X):
            hidden = np.tanh(u @ self.B_ + hidden @ self.A_ + self.b_)
            outputs.append(hidden @ self.C_)
        return np.ravel(outputs)


class ElmanAdapter(GraphMixin, dynx.ModelAdapter):
    model_tags = dynx.ModelTags("signals", has_feedback=True)

    @classmethod
    def supports(cls, model):
        return type(model) is ElmanRegressor

    def to_graph(self):
        model = self.model
        nodes = {
            "previous": Delay("hidden", width=3),
            "sum": Affine({"input": model.B_, "previous": model.A_}, model.b_),
            "hidden": Activation("sum", "tanh"),
            "output": Affine({"hidden": model.C_}, np.zeros(1)),
        }
        return Graph(nodes)


class GruRegressor(RegressorMixin, BaseEstimator):
    def fit(self, X, y=None):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.gru_, self.head_ = torch.nn.GRU(1, 3).double(), torch.nn.Linear(3, 1).double()
        return self

    def predict(self, X):
        return self.head_(self.gru_(torch.tensor(np.asarray(X)))[0]).detach().numpy().ravel()


class GruStep(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.cell, self.head = torch.nn.GRUCell(1, 3, device="meta"), model.head_
        weights = {name.removesuffix("_l0"): w for name, w in model.gru_.state_dict().items()}
        self.cell.load_state_dict(weights, assign=True)

    def forward(self, state, inputs):
        state = self.cell(inputs, state)
        return state, self.head(state)


class GruAdapter(dynx.ModelAdapter):
    """A gated cell has no graph, so this adapter gives `step` and `to_torch`."""

    model_tags = dynx.ModelTags("signals", has_feedback=True)

    def __init__(self, model):
        super().__init__(model)
        self.module = self.to_torch() if hasattr(model, "gru_") else None

    @classmethod
    def supports(cls, model):
        return type(model) is GruRegressor

    def to_torch(self):
        return GruStep(self.model)

    def make_initial_state(self, inputs):
        return np.zeros((len(inputs), 3))

    def step(self, state, inputs):
        with torch.no_grad():
            return tuple(part.numpy() for part in self.module(*map(torch.tensor, (state, inputs))))


class WrongElmanRegressor(ElmanRegressor):
    pass


class WrongGradientAdapter(ElmanAdapter):
    @classmethod
    def supports(cls, model):
        return type(model) is WrongElmanRegressor

    def to_torch(self):
        return self.to_graph().chain(Graph({"relu": Activation("input", "relu")})).to_torch()


for adapter in (ElmanAdapter, GruAdapter, WrongGradientAdapter):
    dynx.register_model_adapter(adapter.__name__, adapter)

each_model = pytest.mark.parametrize(
    "model", [ElmanRegressor().fit(U), GruRegressor().fit(U)], ids=repr
)


def measure_impulse_response(model, n_lags):
    """Return the first kernel about zero, by a central difference of `predict`."""
    impulse = np.zeros((100 + n_lags, 1))
    impulse[100] = 1e-5
    return (model.predict(impulse) - model.predict(-impulse))[100:] / 2e-5


def test_adapters_are_short():
    assert len(inspect.getsource(ElmanAdapter).splitlines()) < 60
    assert len((inspect.getsource(GruAdapter) + inspect.getsource(GruStep)).splitlines()) < 60


@each_model
def test_check_model_passes(model):
    dynx.testing.check_model(model, U)


def test_check_model_names_wrong_protocol():
    with pytest.raises(AssertionError, match="check_torch") as error:
        dynx.testing.check_model(WrongElmanRegressor().fit(U), U)
    assert "check_graph" not in str(error.value)


def test_taylor_kernel_equals_impulse_response():
    model = ElmanRegressor().fit(U)
    kernel = dynx.VolterraExplainer(2, "taylor").fit(model, U).explain().kernel(1)
    assert_allclose(kernel, measure_impulse_response(model, len(kernel)), atol=1e-8)


@each_model
def test_fitted_kernel_approximates_impulse_response(model):
    kernel = dynx.VolterraExplainer(3).fit(model, U).explain().kernel(1)
    expected = measure_impulse_response(model, len(kernel))
    assert_allclose(kernel, expected, atol=0.03 * np.abs(expected).max())


@each_model
def test_integrated_gradients_sum_to_change_from_baselines(model):
    explainer = dynx.get_explainer("integrated_gradients", n_background=2).fit(model, U)
    attribution = explainer.explain(U[:30])
    change = model.predict(U[:30]) - explainer.view_(explainer.background_).mean()
    assert_allclose(attribution.values.sum(axis=1)[20:], change[20:], atol=1e-6)


def test_activations_of_graph_equal_hidden_state():
    model = ElmanRegressor().fit(U)
    _, hidden, _ = dynx.ActivationExplainer().fit(model, U).explain().layers
    assert hidden.activation == "tanh"
    assert hidden.mean @ model.C_ == pytest.approx(model.predict(U).mean(), abs=0.02)


def test_activations_of_module_show_named_layers():
    model = GruRegressor().fit(U)
    explainer = dynx.ActivationExplainer().fit(model, U)
    layers = explainer.explain().layers
    assert [layer.name for layer in layers] == ["input", "cell", "output"]
    assert_allclose(model.head_(torch.tensor(layers[1].mean)).item(), layers[2].mean)
    assert explainer.score(U) > 0.9999


def test_adapter_works_inside_pipeline():
    model = make_pipeline(StandardScaler(), ElmanRegressor()).fit(10 + U)
    attribution = dynx.ShapleyExplainer(2).fit(model, 10 + U).explain(10 + U[:20])
    total = attribution.base_values + attribution.values.sum(axis=1)
    assert_allclose(total, model.predict(10 + U[:20]), atol=1e-8)

"""The torch module and the graph of a curve model."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import is_classifier

import sklearn_dynx as dynx


@pytest.mark.parametrize(
    ("model", "n_outputs"),
    [
        (dynx.DenseMachineClassifier(), 2),
        (dynx.DenseMachineClassifier(n_random_units=0), 3),
        (dynx.DenseMachineRegressor(activation="relu"), 2),
        (dynx.TimeMachineClassifier(time_block=None), 2),
        (dynx.TimeMachineClassifier(), 3),
        (dynx.TimeMachineRegressor(time_block=None), 1),
        (dynx.TimeMachineRegressor(n_taps=4, time_block=2, dilation=1), 2),
        (dynx.TimeMachineRegressor(n_taps=40, time_block=5, dilation=1, n_random_units=0), 1),
    ],
    ids=repr,
)
def test_to_graph_and_to_torch_match_predictions(model, n_outputs):
    X = np.random.default_rng(0).normal(size=(40, 2, 23)) * [[3], [0.1]] + [[50], [-2]]
    y = np.arange(40) % n_outputs if is_classifier(model) else X[:, :n_outputs, 5]
    model.set_params(hidden_layer_sizes=(3, 2), max_iter=3, solver="adam", random_state=0)
    model.set_params(n_random_units=model.n_random_units and 64).fit(X[:30], y[:30])
    # Large weights make an error in the trained branch visible, whatever its fitted share.
    model.module_.branches[0].readout.data += 0.1
    expected = getattr(model, "predict_proba", model.predict)(X)
    rows = X.reshape(40, -1)
    assert_allclose(model.to_graph()(rows), expected, atol=1e-9)
    for module in (model.to_torch(), model.to_graph().to_torch()):
        assert_allclose(module(torch.from_numpy(rows)), expected, atol=1e-9)

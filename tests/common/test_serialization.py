"""Pickle, deepcopy and joblib preserve every fitted estimator, explainer and result."""

import copy
import inspect
import io
import pickle
import subprocess
import sys

import joblib
import pandas as pd
import pytest
import torch
from estimator_catalog import EXPLAINERS, MODEL_BY_EXPLAINER, MODELS, get_fitted_model
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone
from skorch.callbacks import EpochScoring

import sklearn_dynx as dynx

NETWORK_NAMES = [name for name, (model, _, _) in MODELS.items() if hasattr(model, "device")]
PLUGIN_MODELS = {"mapper": "time classifier"}
PLUGIN_PARAMS = {"mapper": {"cv": 2}} | {
    name: {"n_background": 1} for name in ("integrated_gradients", "deeplift", "occlusion")
}


class LanguageStep(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.cell = torch.nn.Embedding(3, 3), torch.nn.GRUCell(3, 3)

    def forward(self, codes, state):
        state = self.cell(self.embedding(codes), state)
        return state, state


def compute_output(instance, X, y):
    """Return the numbers that a fitted object stands for."""
    if isinstance(instance, dynx.Report):
        return compute_output(instance.explanations["volterra"], X, y)
    if isinstance(instance, dynx.Explanation):
        return instance.to_frame()
    if hasattr(instance, "explain"):
        return instance.explain(X, y).to_frame()
    method = next(
        name for name in ("predict_proba", "predict", "transform") if hasattr(instance, name)
    )
    return pd.DataFrame(getattr(instance, method)(X))


@pytest.fixture(scope="module")
def cases():
    """Return (fitted object, X, y) by name."""
    cases = {name: (get_fitted_model(name), X, y) for name, (_, X, y) in MODELS.items()}
    for name in ("forest", "fpca", "elastic"):
        cases[f"{name} transformer"] = get_fitted_model(name)[0], *MODELS[name][1:]
    curves = MODELS["fpca"][1]
    cases["alignment"] = dynx.ElasticAlignment().fit(curves), curves, None
    cases["torch"] = dynx.TorchLanguageModel(LanguageStep(), "ab"), *MODELS["language"][1:]
    for name, explainer_class in dynx.list_explainers().items():
        params = PLUGIN_PARAMS.get(name, {})
        model_name = (MODEL_BY_EXPLAINER | PLUGIN_MODELS).get(name, "tdnn")
        explainer, data = (
            clone(EXPLAINERS.get(name, explainer_class(**params))),
            MODELS[model_name][1:],
        )
        cases[name] = explainer.fit(get_fitted_model(model_name), *data), *data
        cases[f"{name} result"] = explainer.explain(), *data
    model, X, y = MODELS["tdnn"]
    volterra = EXPLAINERS["volterra"]
    cases["explained"] = dynx.ExplainedModel(model, volterra).fit(X, y), X, y
    search = dynx.ExplainerSearchCV(model, volterra, {"order": [1, 2]}, cv=2)
    cases["search"] = search.fit(X, y), X, y
    cases["report"] = dynx.report(get_fitted_model("tdnn"), X, y, explainers=["volterra"]), X, y
    return cases


def copy_with_pickle(instances, directory):
    return pickle.loads(pickle.dumps(instances))


def copy_with_deepcopy(instances, directory):
    return copy.deepcopy(instances)


def copy_with_joblib_in_subprocess(instances, directory):
    path = directory / "instances.joblib"
    # The subprocess cannot import this module, in which LanguageStep is defined.
    joblib.dump({name: value for name, value in instances.items() if name != "torch"}, path)
    code = "import joblib, sys; joblib.dump(joblib.load(sys.argv[1]), sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, path], check=True)
    return joblib.load(path)


@pytest.mark.xdist_group("umap")
def test_cases_cover_every_public_class(cases):
    public_classes = {
        value
        for value in (getattr(dynx, name) for name in dynx.__all__)
        if inspect.isclass(value)
        and issubclass(value, BaseEstimator | dynx.Explanation | dynx.Report)
        and not inspect.isabstract(value)
    }
    assert public_classes - {type(instance) for instance, _, _ in cases.values()} == set()


@pytest.mark.xdist_group("umap")
@pytest.mark.parametrize(
    "copy_instances", [copy_with_pickle, copy_with_deepcopy, copy_with_joblib_in_subprocess]
)
def test_copy_gives_same_output(cases, copy_instances, tmp_path):
    copies = copy_instances({name: case[0] for name, case in cases.items()}, tmp_path)
    for name, copied in copies.items():
        original, X, y = cases[name]
        expected = compute_output(original, X, y)
        pd.testing.assert_frame_equal(compute_output(copied, X, y), expected, rtol=1e-9, obj=name)


def test_optimizer_shares_parameters_with_module_after_loading():
    net = pickle.loads(pickle.dumps(get_fitted_model("language"))).net_
    parameters = net.optimizer_.param_groups[0]["params"]
    assert list(map(id, parameters)) == list(map(id, net.module_.parameters()))


def test_deepcopy_supports_lambda_in_callback():
    model, X, y = MODELS["tdnn"]
    callback = EpochScoring(lambda net, X, y: 7.0, name="constant", on_train=True)
    model = clone(model).set_params(solver="adam", callbacks=[callback]).fit(X, y)
    assert copy.deepcopy(model).net_.history[-1, "constant"] == 7.0


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_model_from_unavailable_gpu_loads_on_cpu(name, monkeypatch):
    device, X = "cuda:63", MODELS[name][1]
    model, buffer = copy.deepcopy(get_fitted_model(name)), io.BytesIO()
    model.device = model.net_.device = device
    with monkeypatch.context() as patch:
        # Tag the stored tensors as a fit on that device would.
        patch.setattr(torch.serialization, "location_tag", lambda storage: device)
        joblib.dump(model, buffer)
    buffer.seek(0)
    loaded = joblib.load(buffer)
    assert loaded.net_.device == "cpu"
    assert_allclose(
        compute_output(loaded, X, None), compute_output(get_fitted_model(name), X, None)
    )

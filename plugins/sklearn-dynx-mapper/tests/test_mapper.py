import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score

import sklearn_dynx as dynx
from sklearn_dynx_mapper import MapperExplainer

# UMAP recompiles in each process.
pytestmark = pytest.mark.xdist_group("umap")


def make_curves(n_curves, seed):
    """Return curves of three shapes, labels, and a mask of the shape with random labels."""
    rng, time = np.random.default_rng(seed), np.linspace(0, 1, 30)
    shape = rng.integers(3, size=n_curves)
    X = np.sin(np.outer(4 * (shape + 1), time)) + 0.1 * rng.normal(size=(n_curves, 30))
    return X, np.where(shape == 2, rng.integers(2, size=n_curves), shape), shape == 2


@pytest.mark.parametrize(
    "machine_class",
    [dynx.DenseMachineClassifier, dynx.TimeMachineClassifier, dynx.TimeMachineRegressor],
)
def test_explain_detects_label_noise(machine_class):
    (X, y, is_noisy_train), (X_test, y_test, is_noisy) = make_curves(90, 0), make_curves(60, 1)
    machine = machine_class(4, n_random_units=128, max_iter=3, random_state=0).fit(X, y)
    assert dynx.list_explainers(machine)["mapper"] is MapperExplainer
    explainer = dynx.get_explainer("mapper", cv=3).fit(machine, X, y)
    explanation = pickle.loads(pickle.dumps(explainer.explain(X_test)))
    baseline_auc = (
        0.0 if explanation.confidence is None else roc_auc_score(is_noisy, -explanation.confidence)
    )
    assert roc_auc_score(is_noisy, -explanation.reliability) >= max(baseline_auc, 0.95)
    assert np.mean(is_noisy_train[explanation.similar] == is_noisy[:, None]) > 0.95
    assert explanation.graph.node_assignments.min() >= 0
    assert_allclose(explainer.explain(X_test[:1]).reliability, explanation.reliability[:1])
    assert explainer.score(X_test, y_test) > 0.5
    assert explainer.score(X_test) > 0.5
    assert "least" in str(explanation)
    assert len(explanation.plot().figure.axes) == 4


def test_fit_uses_held_out_loss():
    X, y, is_noisy = make_curves(90, 0)
    machine = dynx.DenseMachineClassifier(4, max_iter=3, random_state=0).fit(X, y)
    unfrozen, frozen = (
        MapperExplainer(cv=3).fit(model, X, y).graph_
        for model in (machine, FrozenEstimator(machine))
    )
    assert_allclose(frozen.loss, unfrozen.loss)
    assert unfrozen.loss[is_noisy].mean() > 0.4
    X_test, y_test, _ = make_curves(40, 2)
    held_out = MapperExplainer().fit(FrozenEstimator(machine), X_test, y_test).graph_
    assert_allclose(held_out.loss, 1 - machine.predict_proba(X_test)[np.arange(40), y_test])
    with pytest.raises(ValueError, match="requires y"):
        MapperExplainer().fit(machine, X)
    assert not MapperExplainer.supports(dynx.TDNNRegressor())


@dynx.testing.parametrize_with_checks([MapperExplainer(cv=2)])
def test_mapper_passes_explainer_checks(explainer, check):
    check(explainer)

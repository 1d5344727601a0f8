"""The curve classifiers and regressors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss, recall_score
from systems import make_peak_curves

import sklearn_dynx as dynx
from sklearn_dynx.datasets import make_signatures

SMALL_MACHINE = {
    "hidden_layer_sizes": (4, 4),
    "n_random_units": 128,
    "max_iter": 5,
    "random_state": 0,
}
CLASSIFIERS = [
    dynx.DenseMachineClassifier(**SMALL_MACHINE),
    dynx.TimeMachineClassifier(**SMALL_MACHINE),
]
REGRESSORS = [
    dynx.DenseMachineRegressor(**SMALL_MACHINE),
    dynx.TimeMachineRegressor(**SMALL_MACHINE),
]


def parametrize_models(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)


@parametrize_models(CLASSIFIERS)
def test_fit_smoothness_reduces_roughness(model):
    X, y = make_signatures(60, 40, noise=1, random_state=0)
    model = clone(model).set_params(solver="lbfgs", n_random_units=0)
    rough, smooth = (
        clone(model).set_params(smoothness=s).fit(X, y[:, 0]).module_ for s in (0, 0.1)
    )
    assert smooth.branches[0].compute_roughness() < 0.1 * rough.branches[0].compute_roughness()


@parametrize_models(CLASSIFIERS)
@pytest.mark.parametrize("labels", [["normal", "ischemia"], ["1", "2"], [-1, 1], [True, False]])
def test_predict_preserves_label_dtype(model, labels):
    X, y = make_signatures(80, 40, random_state=0)
    y = np.array(labels)[y[:, 1].astype(int)]
    assert_array_equal(clone(model).fit(X[:50], y[:50]).predict(X[50:]), y[50:], strict=True)


@parametrize_models(CLASSIFIERS)
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_fit_without_random_units(model, solver):
    X, y = make_signatures(160, 40, random_state=0)
    model = clone(model).set_params(
        n_random_units=0, solver=solver, max_iter=40 if solver == "adam" else 3
    )
    assert model.fit(X[:120], y[:120, 0]).score(X[120:], y[120:, 0]) > 0.9


@parametrize_models(CLASSIFIERS)
def test_predict_proba_is_calibrated_and_follows_class_weight(model):
    rng = np.random.default_rng(0)
    y = rng.random(1000) < 0.2
    X = rng.normal(size=(1000, 12)) + 0.45 * y[:, None]
    unweighted = clone(model).fit(X[:300], y[:300])
    probabilities = unweighted.predict_proba(X[300:])[:, 1]
    assert log_loss(y[300:], probabilities) < 0.46
    assert probabilities.mean() == pytest.approx(y[300:].mean(), abs=0.06)
    balanced = clone(model).set_params(class_weight="balanced").fit(X[:300], y[:300])
    assert (
        recall_score(y[300:], balanced.predict(X[300:]))
        > recall_score(y[300:], probabilities > 0.5) + 0.15
    )


def test_dense_classifier_detects_local_difference_in_noise():
    rng, time, y = np.random.default_rng(0), np.linspace(0, 1, 200), np.arange(240) % 2
    X = rng.normal(size=(240, 200))
    # One class has a notch or a spike, so the classes' means are equal.
    X += (3 * y * rng.choice([-1, 1], 240))[:, None] * np.exp(-(((time - 0.6) / 0.02) ** 2))
    model = dynx.DenseMachineClassifier(max_iter=3, random_state=0).fit(X[:60], y[:60])
    assert model.score(X[60:], y[60:]) > 0.85


@parametrize_models(CLASSIFIERS)
def test_fit_balanced_class_weight_equalizes_recall(model):
    rng = np.random.default_rng(0)
    y = rng.random(3000) < 0.15
    X = rng.normal(size=(3000, 12)) + 0.45 * y[:, None]
    balanced = clone(model).set_params(class_weight="balanced").fit(X[:600], y[:600])
    assert np.ptp(recall_score(y[600:], balanced.predict(X[600:]), average=None)) < 0.2


def test_time_classifier_accepts_channels_gaps_and_unequal_lengths():
    rng = np.random.default_rng(0)
    y, curves = rng.integers(3, size=90), []
    for label in y:
        curve = 0.2 * rng.normal(size=(2, rng.integers(25, 60)))
        curve[1] += np.sin(np.arange(curve.shape[1]) * (0.3 + 0.5 * label) + rng.uniform(0, 6))
        curve[0, 5] = np.nan
        curves.append(curve)
    padded = np.array(
        [np.pad(c, ((0, 0), (0, 70 - c.shape[1])), constant_values=np.nan) for c in curves]
    )
    list_model, array_model = (clone(CLASSIFIERS[1]).fit(X[:60], y[:60]) for X in (curves, padded))
    assert list_model.score(curves[60:], y[60:]) > 0.95
    assert_allclose(array_model.predict_proba(padded), list_model.predict_proba(curves), atol=1e-9)
    assert_allclose(
        list_model.predict_proba(curves[:1]), list_model.predict_proba(curves)[:1], atol=1e-9
    )
    short_rows = [n for n, curve in enumerate(curves) if curve.shape[1] < 45]
    shapley = dynx.ShapleyExplainer(2, n_permutations=4).fit(
        list_model, [curves[n] for n in short_rows]
    )
    result = shapley.explain([max(curves, key=lambda curve: curve.shape[1])])
    assert_allclose(result.values.sum(axis=1) + result.base_values, result.prediction, atol=1e-9)
    values = dynx.SensitivityExplainer().fit(list_model, curves).explain().values
    assert_array_equal(np.isfinite(values[:, 0]).sum(axis=1), [c.shape[1] for c in curves])
    with pytest.raises(ValueError, match="1 channel.*fitted on 2"):
        list_model.predict(padded[:, 0])
    with pytest.raises(ValueError, match="only one class"):
        list_model.fit(curves, 0 * y)


@parametrize_models(REGRESSORS)
def test_regressor_fits_multiple_targets(model):
    X, _, causes = make_peak_curves(140)
    assert clone(model).fit(X[:100], causes[:100]).score(X[100:], causes[100:]) > 0.98


@parametrize_models(CLASSIFIERS)
def test_fit_and_score_reject_missing_labels(model):
    X = np.random.default_rng(0).normal(size=(4, 10))
    model = clone(model).fit(X, ["a", "b", "a", "b"])
    incomplete_labels = [["a", "b", missing, "b"] for missing in (None, np.nan, pd.NA)]
    incomplete_labels += [pd.Series(incomplete_labels[0], dtype=d) for d in ("string", "category")]
    incomplete_labels += [pd.Series([0, 1, None, 1], dtype=d) for d in ("Int64", float)]
    for y in incomplete_labels:
        for method in (model.fit, model.score):
            with pytest.raises(ValueError, match="1 missing label.*row 2"):
                method(X, y)

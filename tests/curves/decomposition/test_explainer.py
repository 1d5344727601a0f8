"""ComponentExplainer, and the general explainers on an fPCA pipeline."""

import pickle
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from skfda import FDataGrid
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from systems import make_peak_curves

import sklearn_dynx as dynx
from sklearn_dynx import ComponentExplainer, ElasticFPCA, FunctionalPCA
from sklearn_dynx.datasets import make_signatures

PLOT_KINDS = ["all", "bar", "time", "scree", "eigenfunctions", "means", "correlation"]
PLOT_KINDS += ["amplitude", "phase", "extremes"]


@pytest.fixture(scope="module")
def signatures():
    X, y = make_signatures(600, 101, random_state=0)
    X = pd.DataFrame(X, columns=np.linspace(0, 1, 101))
    return X, pd.DataFrame(y, columns=["extra", "late", "$height$"])


def test_explain_localizes_each_target(signatures):
    X, y = signatures
    regressor = make_pipeline(FunctionalPCA(20), Ridge(1e-3))
    model = TransformedTargetRegressor(regressor, transformer=StandardScaler()).fit(
        X[:400], y[:400]
    )
    explainer = ComponentExplainer().fit(model, X[400:], y[400:])
    explanation = pickle.loads(pickle.dumps(explainer.explain()))
    for name, (start, stop) in zip(y, [(0.7, 0.8), (0.28, 0.47), (0.09, 0.15)], strict=True):
        importance = explanation.for_target(name)
        assert start < importance.grid[importance.time_importance.argmax()] < stop
        assert np.trapezoid(importance.time_importance, importance.grid) == pytest.approx(
            2, rel=0.2
        )
        lower, _, upper = importance.curves(importance.importances_mean.argmax())
        assert start < importance.grid[np.abs(upper - lower).argmax()] < stop
    assert list(explanation.to_frame())[:3] == ["feature", "variance_share", "importance"]
    assert not explanation.on_training_rows
    assert explainer.score(X[400:], y[400:]) > 0.8
    for kind in PLOT_KINDS:
        explanation.plot(kind=kind, target="$height$").figure.canvas.draw()


def test_time_importance_localizes_high_frequency_components():
    rng, time = np.random.default_rng(0), np.arange(128)
    harmonics = product(range(1, 25), (np.sin, np.cos))
    waves = np.array([wave(2 * np.pi * k * time / 128) / k for k, wave in harmonics])
    X = rng.normal(size=(1500, 48)) @ waves
    y = 2 * X[:, 90] - X[:, 87] - X[:, 93]
    model = make_pipeline(FunctionalPCA(), Ridge(1e-6)).fit(X, y)
    explanation = ComponentExplainer(3).fit(model, X, y).explain()
    assert explanation.importances_mean.argmax() > 8
    assert explanation.time_importance[84:97].sum() > 0.9 * explanation.time_importance.sum()
    assert explanation.time_importance.argmax() == 90
    assert re.search(r"importance lies at time .*\b(89|90) to 9[01]", str(explanation))


def test_curves_inverts_preprocessing(signatures):
    X, y = signatures
    model = make_pipeline(StandardScaler(), FunctionalPCA(6), Ridge()).fit(X.to_numpy(), y.late)
    explanation = ComponentExplainer(2).fit(model, X.to_numpy(), y.late).explain()
    for component in range(6):
        assert_allclose(explanation.curves(component)[1], X.mean())
    scores = model[:-1].transform(explanation.curves("fpc3", k=1.5))
    assert_allclose(
        scores[:, 2] / np.sqrt(model[1].explained_variance_[2]), [-1.5, 0, 1.5], atol=1e-9
    )


@pytest.mark.parametrize(
    "ensemble",
    [BaggingClassifier(LogisticRegression(), 6, max_features=0.6), RandomForestClassifier(6)],
    ids=repr,
)
def test_interval_includes_ensemble_variance(ensemble, signatures):
    X, y = signatures[0], signatures[1].extra.map({0: "two", 1: "three"})
    model = make_pipeline(FunctionalPCA(5), ensemble.set_params(random_state=0)).fit(
        X[:400], y[:400]
    )
    explanation = ComponentExplainer(5).fit(model, X[400:], y[400:]).explain()
    scores = model[0].transform(X[400:])
    baseline = dynx.PermutationExplainer(5).fit(model[-1], scores, y[400:]).explain()
    assert_allclose(explanation.importances, baseline.importances)
    assert explanation.members.shape == (6, 5)
    assert explanation.members.max() > 0.3
    assert np.all(np.ptp(explanation.interval, axis=1) >= np.ptp(baseline.interval, axis=1))
    assert (
        np.ptp(explanation.interval, axis=1).sum() > 1.5 * np.ptp(baseline.interval, axis=1).sum()
    )


def test_explain_multioutput_classifier(signatures):
    X, y = signatures[0], signatures[1][["extra", "late"]].astype(int)
    model = make_pipeline(FunctionalPCA(6), MultiOutputClassifier(LogisticRegression())).fit(X, y)
    explanation = ComponentExplainer(3).fit(model, X, y).explain()
    assert 70 < explanation.for_target("extra").time_importance.argmax() < 80
    assert 28 < explanation.for_target("late").time_importance.argmax() < 47
    assert "training rows" in str(explanation)


def test_curves_of_horizontal_component_span_peak_shift():
    X, grid, factors = make_peak_curves(80)
    y, curves = np.where(factors.center > 0.5, "late", "early"), FDataGrid(X, grid)
    model = make_pipeline(ElasticFPCA(4, "horizontal"), LogisticRegression(alpha=1 / 100)).fit(
        curves, y
    )
    explanation = ComponentExplainer().fit(model, curves, y).explain()
    centers = grid[explanation.curves(0).argmax(axis=1)]
    assert np.ptp(centers) == pytest.approx(4 * factors.center.std(), abs=0.06)
    assert len(explanation.plot().figure.axes) == 6
    with pytest.raises(ValueError, match="k must be 1, 2 or 3; got component=0, k=1.5"):
        explanation.curves(0, k=1.5)


def test_lime_ignores_low_variance_directions():
    X, y = make_signatures(200, 80, random_state=0)
    model = make_pipeline(FunctionalPCA(10), LogisticRegression()).fit(X, y[:, 0])
    magnitudes = dynx.LimeExplainer().fit(model, X).explain(X[:40]).mean_size()
    assert magnitudes[13:17].sum() > 0.7 * magnitudes.sum()


def test_explain_after_grid_search(signatures):
    X, y = signatures[0], signatures[1].iloc[:, 2]
    estimator = dynx.ExplainedModel(
        make_pipeline(FunctionalPCA(), Ridge(1e-3)), ComponentExplainer(2)
    )
    search = GridSearchCV(estimator, {"model__functionalpca__n_components": [1, 8]}, cv=2).fit(X, y)
    assert len(search.best_estimator_.explain(X, y).feature_names) == 8


def test_fit_rejects_pipeline_without_fpca(signatures):
    X, y = signatures
    model = make_pipeline(StandardScaler(), Ridge()).fit(X.to_numpy(), y)
    with pytest.raises(ValueError, match="fPCA step"):
        ComponentExplainer().fit(model, X, y)


@pytest.mark.parametrize(
    "explainer",
    [
        dynx.ShapleyExplainer(8, n_permutations=16),
        dynx.LimeExplainer(400),
        dynx.PermutationExplainer(3),
    ],
    ids=repr,
)
@pytest.mark.parametrize("input_format", ["frame", "channels", "list", "FDataGrid"])
def test_general_explainers_use_time_segments(explainer, input_format, signatures):
    frame, y = signatures[0][:80], signatures[1].extra[:80]
    X = {
        "frame": frame,
        "channels": np.stack([frame.to_numpy()[::-1], frame.to_numpy()], axis=1),
        "list": [curve[: 95 + row % 6] for row, curve in enumerate(frame.to_numpy())],
        "FDataGrid": FDataGrid(frame.to_numpy(), frame.columns.to_numpy()),
    }[input_format]
    model = make_pipeline(FunctionalPCA(12), Ridge(1e-3)).fit(X, y)
    explanation = explainer.fit(model, X, y).explain()
    magnitudes = (
        explanation.importances_mean
        if hasattr(explanation, "importances")
        else explanation.mean_size()
    )
    assert len(magnitudes) == (40 if input_format == "channels" else 20)
    assert magnitudes.argmax() - len(magnitudes) in (-5, -6)
    assert getattr(explanation, "method", "") != "sampling" or input_format == "list"
    assert explanation.plot(kind="lags").get_xlabel() == "time"

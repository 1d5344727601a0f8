import pickle
from math import factorial

import numpy as np
import pandas as pd
import pytest
import sympy
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingRegressor, HistGradientBoostingRegressor, VotingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    PolynomialFeatures,
    StandardScaler,
)
from systems import (
    compute_relative_error,
    delay_signal,
    make_quadratic_kernels,
    make_quadratic_system,
    make_wiener_system,
)

from sklearn_dynx import ExplainedModel, LagEmbedding, TDNNRegressor, VolterraExplainer
from sklearn_dynx.datasets import make_feedback_system

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def extract_series(model, X, *args, **params):
    return VolterraExplainer(*args, **params).fit(model, X).explain()


def make_polynomial_model(lags=2, degree=2, **params):
    steps = LagEmbedding(lags, **params), PolynomialFeatures(degree), LinearRegression()
    return make_pipeline(*steps)


@pytest.fixture(scope="module")
def quadratic_series():
    X, y = make_quadratic_system()
    return extract_series(make_polynomial_model().fit(X, y), X)


def test_fit_recovers_feedback_system_kernels(trained_feedback_system):
    X, _, model, true_kernels = trained_feedback_system
    X_new, _ = make_feedback_system(random_state=1)
    linear, cubic = (VolterraExplainer(n).fit(model, X).explain(X_new) for n in (1, 3))
    assert linear.relative_error > 30 * cubic.relative_error
    assert compute_relative_error(cubic.kernel(1), true_kernels.h1) < 0.01
    assert compute_relative_error(cubic.kernel(2), true_kernels.h2) < 0.15
    residuals = (cubic.predict(X_new) - model.predict(X_new))[50:]
    expected_error = np.sqrt(np.mean(residuals**2)) / model.predict(X_new)[50:].std()
    assert cubic.relative_error == pytest.approx(expected_error)


@pytest.mark.parametrize("hidden", [(), (4,), (7, 3), (3, 3, 2)])
@pytest.mark.parametrize(("activation", "around"), [("tanh", 0.0), ("logistic", [0.3, -0.2])])
def test_fit_taylor_matches_autograd(hidden, activation, around):
    X, y = make_quadratic_system(200)
    model = TDNNRegressor(1, hidden, activation, max_iter=8, random_state=0)
    model.fit(X * [1, 2], np.column_stack([y, y**2]))
    series = extract_series(model, X, 3, "taylor", around=around)
    point = torch.tensor(np.repeat(np.broadcast_to(around, 2), 2))
    derivative = lambda window: model.module_(window[None])[0, 1]  # noqa: E731
    for n in range(4):
        assert_allclose(series.kernel(n, 1), derivative(point).detach() / factorial(n), atol=1e-10)
        derivative = torch.func.jacrev(derivative)


def test_fit_taylor_converges_for_scaled_mlp():
    X, y = make_quadratic_system(300)
    X = X * [10, 0.1]
    mlp = MLPRegressor(
        hidden_layer_sizes=(5,), activation="tanh", solver="lbfgs", max_iter=30, random_state=0
    )
    scaled = TransformedTargetRegressor(mlp, transformer=MinMaxScaler())
    model = make_pipeline(MinMaxScaler(), LagEmbedding(2), StandardScaler(), PCA(5), scaled)
    model.fit(X, y)
    errors = [
        np.abs(
            extract_series(model, X, n, "taylor").predict(X / 100) - model.predict(X / 100)
        ).max()
        for n in (1, 2, 4)
    ]
    assert errors[0] > 10 * errors[1] > 1e4 * errors[2]


def test_fit_recovers_polynomial_model_exactly(quadratic_series):
    h1, h2 = make_quadratic_kernels()
    assert quadratic_series.kernel(0) == pytest.approx(1)
    assert_allclose(quadratic_series.kernel(1), h1, atol=1e-8)
    assert_allclose(quadratic_series.kernel(2), h2, atol=1e-8)
    assert_allclose(quadratic_series.cross_kernel("a", "b"), h2[:3, 3:], atol=1e-8)
    assert_allclose(quadratic_series.to_frame().h2, np.diag(h2), atol=1e-8)
    assert quadratic_series.fidelity == pytest.approx(1)
    variances = np.array([4 / 3 + 1 / 3, 0.25 * 4 / 45 + 0.64 / 9])
    assert_allclose(quadratic_series.order_shares, variances / variances.sum(), atol=0.02)


@pytest.mark.parametrize(
    ("values", "is_zero"),
    [
        (np.linspace(-0.3, 1, 200), True),
        (np.r_[-1, 2, np.zeros(198)], True),
        (np.linspace(0.1, 0.7, 200), False),
        (np.linspace(-7, -1, 200), False),
        (np.arange(200) % 2, False),
        (np.r_[-0.1, np.linspace(0.1, 0.7, 199)], False),
    ],
    ids=["both signs", "sparse pulses", "positive", "negative", "binary", "one outlier"],
)
def test_fit_selects_expansion_point_per_input(values, is_zero):
    X, y = make_quadratic_system(200)
    X["b"] = values
    model = LinearRegression().fit(X, y)
    assert_allclose(extract_series(model, X, 1).around, [0, 0 if is_zero else values.mean()])
    assert_allclose(extract_series(model, X, 1, around=0).around, 0)


@pytest.mark.parametrize("around", [None, 0])
def test_series_results_agree_with_expansion_point(around):
    u = np.random.default_rng(0).uniform(0.1, 0.7, (2000, 1))
    y = (3 * delay_signal(u, 2) - 5 * delay_signal(u, 2) ** 2 - 2 * u)[:, 0]
    series = extract_series(make_polynomial_model().fit(u, y), u, around=around)
    point = u.mean() if around is None else 0
    h1 = np.array([-2, 0, 3 - 10 * point])
    assert_allclose([series.around, series.operating_point], point)
    assert series.kernel(0) == pytest.approx(point - 5 * point**2, abs=1e-7)
    for values in series.kernel(1), series.to_frame().h1, series.plot().lines[1].get_ydata():
        assert_allclose(values, h1, atol=1e-7)
    assert series.frequency_response(0) == pytest.approx(h1.sum())
    linear_part = series.predict(u, order=1)
    assert series.order_shares[0] == pytest.approx(np.corrcoef(linear_part, y)[0, 1] ** 2, abs=0.01)
    strongest_term = "x0[t]" if around is None else "x0[t-2]"
    assert f"{strongest_term}; the steady gain from x0 is {h1.sum():.4g}." in series.summary()
    assert f"about x0 = {point:.4g}." in series.summary()
    assert (f"about x0 = {point:.4g}" in series.plot().get_title()) == (around is None)


def test_fit_recovers_sparse_terms_with_many_lags():
    u = np.random.default_rng(0).normal(size=(1500, 1))
    product = FunctionTransformer(lambda w: np.column_stack([w[:, 3] * w[:, 70], w[:, 9] ** 3]))
    model = make_pipeline(LagEmbedding(80), product, LinearRegression())
    model.fit(u, delay_signal(u, 3) * delay_signal(u, 70) + delay_signal(u, 9) ** 3)
    series = extract_series(model, u, 3)
    assert series.kernel(2)[3, 70] == pytest.approx(0.5)
    assert series.kernel(3)[9, 9, 9] == pytest.approx(1)


def test_fit_recovers_kernels_of_gradient_boosting():
    X, y = make_quadratic_system(3000)
    model = make_pipeline(LagEmbedding(2), HistGradientBoostingRegressor(random_state=0)).fit(X, y)
    series = extract_series(model, X)
    h1, h2 = make_quadratic_kernels()
    assert compute_relative_error(series.kernel(1), h1) < 0.03
    assert compute_relative_error(series.kernel(2), h2) < 0.15
    with pytest.raises(ValueError, match='Use method="fitted"'):
        extract_series(model, X, method="taylor")


@pytest.mark.parametrize("method", ["fitted", "taylor"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_kernel_uses_input_units(method, scale, offset):
    X, y = make_quadratic_system()
    X = X * scale + offset
    series = extract_series(TDNNRegressor(2, random_state=0).fit(X, y), X, 2, method)
    h1, h2 = make_quadratic_kernels()
    assert series.fidelity > 0.999
    assert compute_relative_error(series.kernel(1, around=offset) * scale, h1) < 0.02
    assert compute_relative_error(series.kernel(2) * scale**2, h2) < 0.05
    assert ("about a = 1e+06" in str(series)) == bool(offset)


def make_tdnn(lags=2, **params):
    return TDNNRegressor(lags, 4, random_state=0, **params)


META_ESTIMATORS = {
    "scaled": make_pipeline(StandardScaler(), make_tdnn()),
    "pca": make_pipeline(PCA(), make_tdnn()),
    "nonlinear step": make_pipeline(PolynomialFeatures(include_bias=False), make_tdnn()),
    "embedded": make_pipeline(LagEmbedding(2), make_tdnn("auto")),
    "stacked lags": make_pipeline(LagEmbedding(1), make_tdnn(1)),
    "target": TransformedTargetRegressor(make_tdnn(), transformer=StandardScaler()),
    "bagged": BaggingRegressor(make_tdnn(), n_estimators=2, random_state=0),
    "voting": VotingRegressor([("net", make_tdnn()), ("polynomial", make_polynomial_model())]),
    "search": GridSearchCV(make_tdnn(), {"lags": [0, 2]}, cv=TimeSeriesSplit(2)),
    "explained": ExplainedModel(make_tdnn(), VolterraExplainer(1)),
    "column transformer": make_pipeline(
        ColumnTransformer([("lags", LagEmbedding(2), ["a", "b"])]), make_tdnn(0)
    ),
}


@pytest.mark.parametrize("model", META_ESTIMATORS.values(), ids=META_ESTIMATORS)
def test_fit_recovers_kernels_of_meta_estimators(model):
    X, y = make_quadratic_system()
    model = clone(model).fit(X, y)
    series = extract_series(FrozenEstimator(model), X)
    h1, h2 = make_quadratic_kernels()
    assert series.feature_names == ["a[t]", "a[t-1]", "a[t-2]", "b[t]", "b[t-1]", "b[t-2]"]
    assert compute_relative_error(series.kernel(1), h1) < 0.02
    assert compute_relative_error(series.kernel(2), h2) < 0.1


def test_fit_requires_pipeline_to_preserve_records():
    (X, y), (X2, y2) = make_quadratic_system(200), make_quadratic_system(200, seed=1)
    concatenated, y = pd.concat([X, X2]), np.append(y, y2)
    pipeline = make_pipeline(StandardScaler(), make_polynomial_model())
    with pytest.raises(ValueError, match="loses them.*set_output"):
        extract_series(pipeline.fit(concatenated, y), concatenated)
    pipeline[0].set_output(transform="pandas")
    assert_allclose(
        extract_series(pipeline.fit(concatenated, y), concatenated).predict(concatenated),
        y,
        atol=1e-8,
    )

    labeled = concatenated.reset_index(drop=True)
    labeled.insert(0, "run", ["x"] * 200 + ["z"] * 200)
    scaler = ColumnTransformer([("scale", StandardScaler(), ["a", "b"])], remainder="passthrough")
    model = make_pipeline(
        scaler.set_output(transform="pandas"), make_polynomial_model(record_column=-1)
    )
    series = extract_series(model.fit(labeled, y), labeled)
    assert_allclose(series.kernel(2), make_quadratic_kernels()[1], atol=1e-8)
    assert_allclose(series.predict(labeled), y, atol=1e-8)


def test_fit_requires_lags_for_undeclared_memory():
    X, _ = make_wiener_system(200)
    model = make_pipeline(FunctionTransformer(lambda u: delay_signal(u, 2)), LinearRegression())
    model.fit(X, 3 * delay_signal(X[:, 0], 2))
    with pytest.raises(ValueError, match="pass lags="):
        extract_series(model, X)
    assert_allclose(extract_series(model, X, lags=3).kernel(1), [0, 0, 3, 0], atol=1e-8)


@pytest.mark.parametrize("method", ["fitted", "taylor"])
def test_fit_with_lags_different_from_model(method):
    X, _ = make_wiener_system()
    model = make_pipeline(LagEmbedding(2), LinearRegression()).fit(
        X, X[:, 0] + delay_signal(X[:, 0], 2)
    )
    assert_allclose(extract_series(model, X, 1, method, 4).kernel(1), [1, 0, 1, 0, 0], atol=1e-8)
    truncated = extract_series(model, X, 1, method, 1)
    assert_allclose(truncated.kernel(1), [1, 0], atol=0.15)
    assert truncated.fidelity == pytest.approx(0.5, abs=0.15)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("n_rows", [10, 12, 15])
def test_fit_uses_table_columns_as_terms(n_rows):
    X, _ = make_quadratic_system(n_rows)
    model = make_pipeline(PolynomialFeatures(), LinearRegression()).fit(X, X.a * X.b)
    series = extract_series(model, X)
    assert series.feature_names == ["a", "b"]
    assert_allclose(series.kernel(2), [[0, 0.5], [0.5, 0]], atol=1e-7)
    assert series.fidelity == pytest.approx(1)
    assert series.plot().get_xlabel() == "input"


def test_frequency_response_matches_closed_form(quadratic_series):
    f = np.array([0.0, 0.1, 0.37])
    delay = np.exp(-2j * np.pi * f)
    assert_allclose(quadratic_series.frequency_response(f, inputs="b"), -(delay**2), atol=1e-8)
    assert_allclose(
        quadratic_series.frequency_response(f / 4, inputs=1, sampling_time=4), -(delay**2), 1e-8
    )
    assert_allclose(
        quadratic_series.frequency_response(f[:, None], f), 0.5 * np.outer(delay, delay), 1e-7
    )
    assert_allclose(
        quadratic_series.frequency_response(0.2, f, inputs=["a", "b"]), 0.4 * delay, 1e-7
    )


def test_formula_matches_system_and_truncates(quadratic_series, trained_feedback_system):
    formula = quadratic_series.formula()
    symbols = {symbol.name: symbol for symbol in formula.free_symbols}
    assert sorted(symbols) == ["a[t-1]", "a[t]", "b[t-1]", "b[t-2]"]
    values = dict(zip(map(symbols.get, sorted(symbols)), [2, 3, 5, 7], strict=True))
    assert float(formula.subs(values)) == pytest.approx(1 + 6 - 7 + 2 + 12)
    assert r"0.5 \text{a}[t-1]^{2}" in sympy.latex(formula)
    truncated = extract_series(trained_feedback_system[2], trained_feedback_system[0]).formula()
    assert len(truncated.args) <= 14
    assert "…" in str(truncated)


def test_series_escapes_feature_names():
    X, y = make_quadratic_system(100)
    X.columns = [r"$\bad{x_1$", "<script>"]
    series = pickle.loads(pickle.dumps(extract_series(make_polynomial_model().fit(X, y), X)))
    for kind in ["all", "h1", "h2", "diagonal", "response", "frequency"]:
        series.plot(kind=kind).figure.canvas.draw()
    assert "<script>" not in series._repr_html_()
    assert "&lt;script&gt;" in series._repr_html_()
    assert r"\text{\$\textbackslash{}bad\{x\_1\$}[t]" in sympy.latex(series.formula())


def test_plot_response_shows_partial_sums(quadratic_series):
    model, linear, full_sum = quadratic_series.plot(kind="response").lines
    assert_allclose(full_sum.get_ydata(), model.get_ydata(), atol=1e-8)
    X, _ = make_quadratic_system()
    assert_allclose(linear.get_ydata(), (1 + 2 * X.a - delay_signal(X.b, 2))[2:302], atol=1e-8)
    assert_allclose(quadratic_series.predict(X, order=1)[2:302], linear.get_ydata())


def test_score_uses_y_if_provided():
    X, y = make_quadratic_system(noise=0.5)
    explained = ExplainedModel(make_polynomial_model(), VolterraExplainer()).fit(X, y)
    assert explained.score(X) == pytest.approx(1)
    assert explained.score(X, y) == pytest.approx(explained.model_.score(X, y), abs=0.01)


def test_explained_model_does_not_refit_frozen_estimator():
    X, y = make_quadratic_system()
    frozen = FrozenEstimator(make_polynomial_model().fit(X, y))
    explained = ExplainedModel(frozen, VolterraExplainer()).fit(X, -y)
    assert_allclose(explained.predict(X), y, atol=1e-8)


def test_invalid_arguments_raise(trained_feedback_system, quadratic_series):
    X, y, model, _ = trained_feedback_system
    series = extract_series(model, X, 6, "taylor")
    with pytest.raises(ValueError, match=r"17,596,287,801 numbers \(131.1 GiB\)"):
        series.kernel(6)
    with pytest.raises(ValueError, match="limit of 12"):
        extract_series(model, X, 50)
    with pytest.raises(NotFittedError, match="Fit it first"):
        extract_series(TDNNRegressor(), X)
    with pytest.raises(ValueError, match="cannot explain LogisticRegression"):
        extract_series(LogisticRegression().fit(X, y > 0.1), X)
    with pytest.raises(ValueError, match="relu"):
        extract_series(
            TDNNRegressor(1, activation="relu", max_iter=1).fit(X, y), X, method="taylor"
        )
    with pytest.raises(ValueError, match="shorter than the memory"):
        extract_series(model, X[:30])
    with pytest.raises(ValueError, match="orders 0 to 2"):
        quadratic_series.kernel(3)
    with pytest.raises(ValueError, match="no output 'z'"):
        quadratic_series.kernel(1, "z")


def test_fit_constant_model_gives_zero_kernels():
    X, _ = make_wiener_system(100)
    series = extract_series(make_polynomial_model().fit(X, np.full(100, 2.0)), X, 3)
    assert series.kernel(0) == pytest.approx(2)
    assert_allclose(series.kernel(3), 0, atol=1e-9)
    assert series.fidelity == pytest.approx(1)

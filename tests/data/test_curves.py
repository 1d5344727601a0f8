"""Curves are read by their labels, from every container."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skfda import FDataGrid
from skfda.representation import FDataIrregular
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sklearn_dynx as dynx
from sklearn_dynx.data.curve_codec import CurveCodec
from sklearn_dynx.data.curves import read_curves

SMALL_MACHINE = {"hidden_layer_sizes": 2, "n_random_units": 64, "max_iter": 1, "random_state": 0}
TRANSFORMERS = [dynx.FunctionalPCA(2), dynx.ElasticAlignment(), dynx.ElasticFPCA(2)]
MACHINES = [
    dynx.DenseMachineClassifier(**SMALL_MACHINE),
    dynx.DenseMachineRegressor(**SMALL_MACHINE),
    dynx.TimeMachineClassifier(**SMALL_MACHINE),
    dynx.TimeMachineRegressor(**SMALL_MACHINE),
]
GRID = np.linspace(0, 1, 12) ** 1.5
Y = np.arange(14) % 2
X = np.random.default_rng(0).normal(size=(14, 2, 12)) + 3 * Y[:, None, None] * np.sin(5 * GRID)
CASES = pd.Index([f"case {n:02}" for n in range(14)], name="case")
WIDE = pd.DataFrame(X.reshape(14, -1), CASES, pd.MultiIndex.from_product([["a", "b"], GRID]))
FLAT = WIDE["a"]


class Reader(BaseEstimator):
    def __init__(self, grid=None):
        self.grid = grid

    def fit(self, X):
        self.curves_ = read_curves(self, X, reset=True)
        return self

    def read(self, X):
        return read_curves(self, X, reset=False).values


def make_panel(values=X, times=GRID, names=("case", "time"), columns=("a", "b")):
    index = pd.MultiIndex.from_product([CASES, times], names=names)
    return pd.DataFrame(values.transpose(0, 2, 1).reshape(len(index), -1), index, columns)


def make_nested(make_cell, values=X):
    return {name: [make_cell(x) for x in values[:, c]] for c, name in enumerate("ab")}


def shuffle(frame, axis=0):
    return frame.sample(frac=1, axis=axis, random_state=0)


def compute_output(model, curves):
    methods = (getattr(model, name, None) for name in ("predict_proba", "predict", "transform"))
    return np.asarray(next(filter(None, methods))(curves))


DATES = pd.date_range("2024-02-20", periods=12)
CONTAINERS = {
    "array": X,
    "float32": X.astype(np.float32),
    "list": list(X),
    "wide": WIDE,
    "wide shuffled": shuffle(WIDE, 1),
    "wide (time, channel)": WIDE.swaplevel(axis=1).sort_index(axis=1),
    "wide nullable": WIDE.astype("Float64"),
    "panel": make_panel(),
    "panel float32": make_panel().astype(np.float32),
    "panel shuffled": shuffle(make_panel()),
    "panel (time, case)": make_panel().swaplevel().sort_index(),
    "panel unnamed": make_panel(times=range(12), names=None, columns=[0, 1]),
    "panel dates": make_panel(times=DATES, names=["id", "when"]),
    "panel text dates": shuffle(make_panel(times=DATES.astype(str))),
    "nested arrays": pd.DataFrame(make_nested(np.array)),
    "nested series": pd.DataFrame(make_nested(lambda x: pd.Series(x, GRID)[::-1])),
    "nested polars": pl.DataFrame(make_nested(np.ndarray.tolist)),
    "nested polars arrays": pl.DataFrame(make_nested(list)).cast(pl.Array(pl.Float32, 12)),
    "nested pyarrow": pa.table(make_nested(list)),
    "frames": [pd.DataFrame(x.T, columns=["a", "b"]) for x in X],
    "FDataGrid": FDataGrid(X.transpose(0, 2, 1), GRID, domain_range=(-1, 2)),
    "FDataIrregular": FDataIrregular.from_fdatagrid(FDataGrid(X.transpose(0, 2, 1), GRID)),
}
FLAT_CONTAINERS = {
    "polars": pl.from_pandas(FLAT.rename(columns=str)),
    "polars float32": pl.from_pandas(FLAT.rename(columns=str)).cast(pl.Float32),
    "pyarrow": pa.table(shuffle(FLAT, 1).rename(columns=str).to_dict("list")),
    "polars series": pl.Series("curve", X[:, 0].tolist()),
    "series of arrays": pd.Series(list(X[:, 0])),
    "list of series": [shuffle(pd.Series(x)) for x in X[:, 0]],
    "pieces of a table": [x for _, x in make_panel().reset_index().groupby("case").a],
    "panel series": make_panel().a,
    "rows (subject, trial)": FLAT.set_axis(range(12), axis=1).set_axis(
        pd.MultiIndex.from_product([["s"], range(14)], names=["subject", "trial"])
    ),
}


@pytest.mark.parametrize("name", CONTAINERS | FLAT_CONTAINERS)
def test_read_curves_and_codec_round_trip_each_container(name):
    curves = (CONTAINERS | FLAT_CONTAINERS)[name]
    expected = X if name in CONTAINERS else X[:, :1]
    reader = pickle.loads(pickle.dumps(Reader().fit(curves)))
    assert_allclose(reader.curves_.values, expected, rtol=1e-6)
    assert dynx.was_trained_on(dynx.FunctionalPCA(1).fit(curves), curves)
    codec = CurveCodec(curves, reader.layout_)
    decoded = codec.decode(2 * codec.encode(curves)[[3, 3, 5]])
    assert_allclose(reader.read(decoded), 2 * expected[[3, 3, 5]], rtol=1e-6)
    assert type(decoded) is type(curves)
    for attribute in ("columns", "dtypes", "dtype", "schema", "domain_range"):
        if attribute in ("columns", "dtype") and name in ("pyarrow", "nested pyarrow", "FDataGrid"):
            continue
        if name != "FDataIrregular" and hasattr(curves, attribute):
            assert str(getattr(decoded, attribute)) == str(getattr(curves, attribute))


@pytest.mark.parametrize("estimator", TRANSFORMERS + MACHINES, ids=lambda e: type(e).__name__)
def test_estimators_align_channels_times_and_targets(estimator):
    y = pd.Series(Y, CASES)
    fitted = clone(estimator).fit(WIDE, Y)
    expected = compute_output(fitted, WIDE)
    for curves in (WIDE[["b", "a"]], WIDE.iloc[:, ::-1], shuffle(make_panel())[["b", "a"]]):
        assert_allclose(compute_output(fitted, curves), expected, atol=1e-9)
    for curves in (shuffle(WIDE, 1), shuffle(make_panel())):
        assert_allclose(
            compute_output(clone(estimator).fit(curves, y[::-1]), X), expected, atol=1e-9
        )
    with pytest.raises(ValueError, match=r"channels \['a', 'c'\].*\['a', 'b'\]"):
        compute_output(fitted, WIDE.rename(columns={"b": "c"}))
    with pytest.raises(ValueError, match=r"labels \[7.0\], and lacks \[1.0\]"):
        compute_output(fitted, WIDE.rename(columns={1.0: 7.0}))


@pytest.mark.parametrize("estimator", MACHINES[:2], ids=lambda e: type(e).__name__)
def test_fit_and_score_align_weights_by_index(estimator):
    y, weight = pd.Series(Y, CASES), pd.Series(np.arange(1.0, 15), CASES)
    expected = clone(estimator).fit(X, Y, weight.to_numpy())
    fitted = clone(estimator).fit(WIDE, shuffle(y), weight[::-1])
    assert_allclose(compute_output(fitted, X), compute_output(expected, X))
    y.iloc[:3] = 1 - y.iloc[:3]
    residuals = y - expected.predict(X)
    variance = 1 if is_classifier(estimator) else np.cov(y, aweights=weight, ddof=0)
    score = 1 - np.average(residuals**2, weights=weight) / variance
    assert fitted.score(make_panel(), y[::-1], shuffle(weight)) == pytest.approx(score)
    with pytest.raises(ValueError, match="only X has.*case 13"):
        fitted.score(WIDE.iloc[1:], y.iloc[:-1])


def test_explainer_aligns_y_with_cases_of_time_first_panel():
    model = clone(MACHINES[1]).fit(WIDE, Y)
    inputs = [(WIDE, Y), (CONTAINERS["panel (time, case)"], pd.Series(Y, CASES)[::-1])]
    explainer = dynx.PermutationExplainer(2, random_state=0)
    expected, actual = (explainer.fit(model, *data).explain(*data).importances for data in inputs)
    assert_allclose(actual, expected, atol=1e-9)


def test_score_aligns_outputs_by_name():
    y = pd.DataFrame({"low": Y, "high": 100 - 9 * Y}, CASES)
    model = clone(MACHINES[1]).fit(WIDE, y)
    assert model.score(WIDE, y.iloc[::-1, ::-1]) == model.score(X, y.to_numpy()) > 0.5


def test_search_over_pipeline_ignores_column_order():
    pipeline = make_pipeline(dynx.ElasticAlignment(), MACHINES[1])
    grid = {"elasticalignment__penalty": [0.5]}
    expected = GridSearchCV(pipeline, grid, cv=2).fit(WIDE, Y)
    search = GridSearchCV(clone(pipeline).set_output(transform="pandas"), grid, cv=2)
    assert search.fit(shuffle(WIDE, 1), Y).best_score_ == pytest.approx(expected.best_score_)
    assert_allclose(search.predict(make_panel()), expected.predict(X))


def test_read_curves_matches_labels_to_grid_parameter():
    reader = Reader(GRID).fit(X[:, 0])
    default_labels = pd.DataFrame(X[:, 0])
    for frame in (FLAT, FLAT.rename(columns="{:.3f}".format), default_labels):
        assert_array_equal(reader.read(frame.iloc[:, ::-1]), X[:, :1])
    assert_array_equal(Reader(GRID).fit(FLAT.iloc[:, ::-1]).curves_.values, X[:, :1])
    with pytest.raises(ValueError, match=r"labels \[5.0, "):
        reader.read(FLAT.set_axis(GRID + 5, axis=1))


def test_read_curves_matches_names_and_later_dates():
    named = pd.DataFrame(X[:, 0]).add_prefix("c")
    assert_array_equal(Reader().fit(named).read(shuffle(named, 1)), X[:, :1])
    later = FLAT.set_axis(DATES + pd.Timedelta(days=3), axis=1)
    reader = Reader().fit(FLAT.set_axis(DATES, axis=1))
    assert_array_equal(reader.read(shuffle(later, 1)), X[:, :1])


def test_read_curves_counts_consecutive_cases_from_their_starts():
    times = pd.date_range("2024-01-01", periods=14 * 12, freq="h")
    panel = make_panel().set_axis(pd.MultiIndex.from_arrays([CASES.repeat(12), times]))
    reader = Reader().fit(panel)
    assert_allclose(reader.layout_.grid, np.arange(12) / 24)
    assert_array_equal(reader.read(panel.loc[["case 05"]]), X[5:6])
    assert_array_equal(reader.read(reader.layout_.restore_input_format(X)), X)


def test_read_curves_keeps_a_curve_for_each_meter_and_date():
    index = pd.MultiIndex.from_product([["m1"], pd.date_range("2024", periods=14)])
    profiles = pd.DataFrame(X.reshape(14, 24), index).add_prefix("h")
    assert_array_equal(Reader().fit(profiles).curves_.values[:, 0], profiles)


def test_read_curves_treats_absent_panel_rows_as_missing():
    panel, expected = make_panel().drop([("case 00", GRID[4]), ("case 01", 1.0)]), X.copy()
    expected[0, :, 4] = expected[1, :, -1] = np.nan
    assert_array_equal(Reader().fit(panel).curves_.values, expected)
    assert_array_equal(Reader().fit(WIDE).read(panel.loc[["case 00"]]), expected[:1])
    shorter = Reader().fit(panel.drop(1.0, level="time").iloc[:-1])
    assert_array_equal(shorter.read(make_panel()), X)
    with pytest.raises(ValueError, match="Curve 0 repeats the time 0.0"):
        Reader().fit(pd.concat([panel.iloc[:1], panel]))


def test_read_curves_interpolates_irregular_curves_within_their_range():
    times = np.sort(np.random.default_rng(0).random((300, 8)))
    slopes = np.arange(300.0)[:, None]
    curves = FDataIrregular(np.arange(300) * 8, times.ravel(), (slopes * times).ravel())
    reader = Reader().fit(curves)
    grid, values = reader.layout_.grid, reader.curves_.values[:, 0]
    is_inside = (grid >= times[:, :1]) & (grid <= times[:, -1:])
    assert len(grid) == 201
    assert_allclose(values[is_inside], (slopes * grid)[is_inside])
    assert np.isnan(values[(grid < times[:, :1] - 0.01) | (grid > times[:, -1:] + 0.01)]).all()
    assert_array_equal(reader.read(curves[7:8])[0, 0], values[7])


def test_read_curves_does_not_extrapolate_to_domain_range():
    curves = FDataGrid(X[:, 0], GRID, domain_range=(-1, 2))
    with pytest.raises(ValueError, match="known only from 0 to 1"):
        Reader(np.linspace(-1, 2, 9)).fit(curves)
    fpca = dynx.FunctionalPCA().fit(curves)
    assert fpca.inverse_transform(fpca.transform(curves)).domain_range == ((0, 1),)


def test_inverse_transform_returns_evaluable_curves_for_falling_grid():
    curves = FDataGrid(X[:, 0], GRID)
    fpca = dynx.FunctionalPCA(grid=GRID[::-1]).fit(curves)
    assert_allclose(fpca.mean_[0], X[:, 0, ::-1].mean(axis=0))
    assert_allclose(fpca.inverse_transform(fpca.transform(curves))(GRID)[..., 0], X[:, 0])


@pytest.mark.parametrize("container", ["pandas", "polars"])
@pytest.mark.parametrize("name", ["array", "panel", "FDataGrid"])
def test_set_output_keeps_channels_and_grid_for_next_step(container, name):
    pipeline = make_pipeline(dynx.ElasticAlignment(GRID), dynx.FunctionalPCA(2))
    expected = clone(pipeline).set_params(functionalpca__grid=GRID).fit_transform(X)
    scores = pipeline.set_output(transform=container).fit_transform(CONTAINERS[name])
    assert_allclose(scores.to_numpy(), expected, atol=1e-9)
    if (container, name) == ("pandas", "panel"):
        assert scores.index.equals(CASES)


def test_read_curves_converts_every_missing_marker_to_nan():
    expected = np.where(np.eye(14, 12, dtype=bool), np.nan, X[:, 0])
    masked = np.ma.array(X[:, 0], mask=np.isnan(expected))
    rows = masked.tolist()
    columns = {f"c{n}": column for n, column in enumerate(masked.T.tolist())}
    with_na = np.where(masked.mask, pd.NA, X[:, 0])
    for curves in [
        *(masked, list(masked), rows, with_na, list(with_na), pd.DataFrame(with_na)),
        *(pd.DataFrame(columns).convert_dtypes(), pl.DataFrame(columns), pa.table(columns)),
        *(pl.Series(rows), pa.table({"curve": rows})),
    ]:
        assert_array_equal(Reader().fit(curves).curves_.values[:, 0], expected)


@pytest.mark.parametrize("estimator", TRANSFORMERS + MACHINES[1::2], ids=lambda e: type(e).__name__)
def test_other_width_is_refused_unless_model_takes_any_length(estimator):
    padded = X[:, 0].copy()
    padded[0, -3:] = np.nan
    fitted = clone(estimator).fit(padded, Y)
    expected = compute_output(fitted, list(padded[:, :10]))
    if isinstance(estimator, dynx.FunctionalPCA | dynx.DenseMachineRegressor):
        for curves in (padded[:, :10], np.hstack([padded, padded])):
            with pytest.raises(ValueError, match="expecting 12 features"):
                compute_output(fitted, curves)
    else:
        assert_allclose(compute_output(fitted, padded[:, :10]), expected)

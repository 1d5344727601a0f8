"""Invariants of every estimator and explainer, under hypothesis."""

import copy
import functools

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from common_cases import CASES, make_signals, parametrize_cases, to_named_frame
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier

CASES_BY_NAME = {case.name: case for case in CASES}
CONTAINERS = {
    "float32": lambda X: X.astype(np.float32),
    "integers": lambda X: X.astype(int),
    "read-only": lambda X: np.broadcast_to(X, X.shape),
    "Fortran order": np.asfortranarray,
    "masked": np.ma.masked_invalid,
    "objects": lambda X: X.astype(object),
    "lists": lambda X: X.tolist(),
    "pandas": to_named_frame,
    "nullable": lambda X: to_named_frame(X).convert_dtypes(),
    "Arrow-backed": lambda X: to_named_frame(X).convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda X: pl.from_pandas(to_named_frame(X)),
    "pyarrow": lambda X: pa.Table.from_pandas(to_named_frame(X)),
}
# To save time, each other container is passed to the estimator that was fitted before it.
REFITTED_CONTAINERS = {"float32", "lists", "pandas", "polars", "pyarrow"}
# The powers of the units of X and of y in each output. The others are in the units of y.
UNIT_POWERS = {
    "fpca": (1, 0),
    "alignment": (1, 0),
    "embedding": (1, 0),
    "forecaster": (1, 0),
    **dict.fromkeys(["permutation", "activations", "components", "sensitivity"], (0, 0)),
    **dict.fromkeys(["dense-classes", "time-classes"], (0, 0)),
}
# These outputs have a row for each row of X.
ROW_WISE = [case for case in CASES if case.name not in ("permutation", "activations", "components")]
seeds = st.integers(0, 2**32 - 1)
few_examples = settings(max_examples=2)


@functools.cache
def fit_on_labeled_data(name):
    case = CASES_BY_NAME[name]
    X, y = case.make_data()
    index = pd.Index([f"curve {i}" for i in range(len(X))])
    if case.make_data is make_signals:
        index = pd.date_range("2024-01-01", periods=len(X), freq="min")
    X, y = to_named_frame(X).set_axis(index), pd.Series(y, index)
    fitted = clone(case.estimator).fit(X, y)
    return X, y, fitted, np.asarray(case.compute_output(fitted, X))


@parametrize_cases(CASES)
def test_every_container_gives_same_result(case):
    X, y = case.make_data()
    expected = fit_on_labeled_data(case.name)[3]
    for name, convert in CONTAINERS.items():
        if name in REFITTED_CONTAINERS:
            fitted = clone(case.estimator).fit(convert(X), y)
        result = case.compute_output(fitted, convert(X))
        assert_allclose(result, expected, rtol=1e-7, atol=1e-9, err_msg=name)


@parametrize_cases(CASES)
@few_examples
@given(seed=seeds)
def test_column_order_changes_nothing(case, seed):
    X, _, fitted, expected = fit_on_labeled_data(case.name)
    columns = np.roll(np.random.default_rng(seed).permutation(X.columns), seed % 2)
    for reordered in (X[columns], X.iloc[:, ::-1]):
        assert_allclose(case.compute_output(fitted, reordered), expected, rtol=1e-7, atol=1e-9)


@parametrize_cases([case for case in CASES if case.name != "embedding"])
@few_examples
@given(seed=seeds)
def test_row_order_of_y_changes_nothing(case, seed):
    X, y, _, expected = fit_on_labeled_data(case.name)
    result = case.fit_and_compute(X, y.sample(frac=1, random_state=seed))
    assert_allclose(result, expected, rtol=1e-7, atol=1e-9)


@parametrize_cases(ROW_WISE)
@few_examples
@given(seed=seeds)
def test_row_order_of_x_only_reorders_result(case, seed):
    X, y, fitted, expected = fit_on_labeled_data(case.name)
    order = np.random.default_rng(seed).permutation(len(X))
    if case.make_data is make_signals:
        fitted = clone(case.estimator).fit(X.iloc[order], y.iloc[order])
    result = case.compute_output(fitted, X.iloc[order])
    assert_allclose(result, expected[order], rtol=1e-6, atol=1e-8)


# The square-root velocity is not linear in X, so elastic scores have no single unit.
@parametrize_cases([case for case in CASES if case.name != "elastic"])
@few_examples
@given(x_exponent=st.integers(-20, 20), y_exponent=st.integers(-20, 20))
def test_change_of_units_scales_result(case, x_exponent, y_exponent):
    # Powers of two scale exactly, so training cannot amplify a rounding error.
    X, y, _, expected = fit_on_labeled_data(case.name)
    x_unit, y_unit = 4.0**x_exponent, 4.0**y_exponent
    if case.name == "components":
        x_unit = 1  # The penalty of scikit-learn's Ridge has units.
    result = case.fit_and_compute(X * x_unit, y if is_classifier(case.estimator) else y * y_unit)
    x_power, y_power = UNIT_POWERS.get(case.name, (0, 1))
    tolerance = 1e-4 * np.abs(expected).max()
    assert_allclose(result / x_unit**x_power / y_unit**y_power, expected, atol=tolerance)


@parametrize_cases(CASES)
@few_examples
@given(row=st.integers(0, 39), value=st.sampled_from([np.inf, -np.inf, "text"]))
def test_failed_fit_changes_nothing(case, row, value):
    X, y, fitted, _ = fit_on_labeled_data(case.name)
    fitted, invalid = copy.copy(fitted), X.assign(extra=1.0).astype(object)
    invalid.iloc[row, 1] = value
    attributes, data_hash = dict(vars(fitted)), joblib.hash((invalid.to_numpy(), y.to_numpy()))
    with pytest.raises(ValueError, match="infinity|'text'"):
        fitted.fit(invalid, y)
    assert vars(fitted).keys() == attributes.keys()
    assert all(vars(fitted)[name] is value for name, value in attributes.items())
    assert joblib.hash((invalid.to_numpy(), y.to_numpy())) == data_hash

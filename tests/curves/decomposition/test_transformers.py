"""Behavior that all curve transformers share."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from skfda import FDataGrid
from sklearn.base import clone
from systems import compute_relative_error, make_peak_curves

from sklearn_dynx import ElasticAlignment, ElasticFPCA, FunctionalPCA

NONUNIFORM_GRID = np.array([0, 0.1, 1, 1.1, 2, 2.1, 3])
TRANSFORMERS = [
    FunctionalPCA(3),
    FunctionalPCA(3, smoothing=1e-3),
    ElasticAlignment(),
    ElasticFPCA(3),
]
parametrize_transformers = pytest.mark.parametrize("step", TRANSFORMERS, ids=repr)


def fit_transform_clone(step, X, **params):
    transformed = clone(step).set_params(**params).fit_transform(X)
    return transformed.data_matrix[..., 0] if isinstance(transformed, FDataGrid) else transformed


@parametrize_transformers
def test_fit_transform_is_invariant_to_input_format(step):
    X, grid, _ = make_peak_curves()
    expected = fit_transform_clone(step, X, grid=grid)
    frame = pd.DataFrame(X, columns=grid)
    for X_other in [frame, frame.rename(columns=repr), FDataGrid(X, grid)]:
        assert_allclose(fit_transform_clone(step, X_other), expected, atol=1e-9)
    for X_other in [list(X), pd.Series(list(X)), X[:, None]]:
        assert_allclose(
            fit_transform_clone(step, X_other, grid=grid).squeeze(), expected, atol=1e-9
        )
    X_two_channels = np.stack([X, X[::-1]], axis=1)
    wide_frame = pd.DataFrame(
        X_two_channels.reshape(len(X), -1), columns=pd.MultiIndex.from_product([["a", "b"], grid])
    )
    assert_allclose(
        fit_transform_clone(step, wide_frame),
        fit_transform_clone(step, X_two_channels, grid=grid),
        atol=1e-9,
    )
    assert_allclose(clone(step).fit(frame).transform(frame.iloc[:, ::-1]), expected, atol=1e-9)
    with pytest.raises(ValueError, match="2 channel"):
        clone(step).fit(X).transform(X_two_channels)


@parametrize_transformers
def test_fit_transform_is_invariant_to_grid_direction(step):
    X, grid, _ = make_peak_curves()
    ascending, descending = (
        fit_transform_clone(step, X, grid=grid),
        fit_transform_clone(step, X[:, ::-1], grid=grid[::-1]),
    )
    if isinstance(step, ElasticAlignment):
        descending = descending[:, ::-1]
    assert compute_relative_error(np.abs(descending), np.abs(ascending)) < 0.02


@parametrize_transformers
def test_transform_is_rowwise_with_missing_points_and_ragged_input(step):
    X, _, _ = make_peak_curves()
    rng = np.random.default_rng(0)
    X_missing = np.where(rng.random(X.shape) < 0.05, np.nan, X)
    complete_model, imputing_model = (clone(step).fit(curves) for curves in (X, X_missing))
    reconstructed = imputing_model.inverse_transform(imputing_model.transform(X_missing))
    assert (
        compute_relative_error(
            reconstructed, complete_model.inverse_transform(complete_model.transform(X))
        )
        < 0.1
    )
    X_ragged = [curve[: rng.integers(45, 58)] for curve in X_missing]
    padded = np.array([np.pad(row, (0, 60 - len(row)), constant_values=np.nan) for row in X_ragged])
    fitted, expected = clone(step).fit(X_ragged), fit_transform_clone(step, padded)
    assert np.isfinite(expected).all()
    assert_allclose(fitted.transform(X_ragged), expected, atol=1e-9)
    assert_allclose(fitted.transform(X_ragged[3:4]), expected[3:4], atol=1e-9)
    assert fitted.transform([X[0]]).shape == expected[:1].shape


@parametrize_transformers
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_reconstruction_is_equivariant_to_scale_and_offset(step, scale, offset):
    X, _, _ = make_peak_curves()
    baseline, rescaled = clone(step).fit(X), clone(step).fit(X * scale + offset)
    reconstructed = (
        rescaled.inverse_transform(rescaled.transform(X * scale + offset)) - offset
    ) / scale
    assert (
        compute_relative_error(reconstructed, baseline.inverse_transform(baseline.transform(X)))
        < 0.01
    )


@parametrize_transformers
@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (np.arange(6), "curves have 7 points"),
        (NONUNIFORM_GRID.round(), "repeats 0"),
        (NONUNIFORM_GRID[[0, 2, 1, 3, 4, 5, 6]], "rise or fall"),
    ],
)
def test_fit_rejects_invalid_grid_and_empty_curve(step, grid, message):
    X = np.random.default_rng(0).normal(size=(9, 7))
    with pytest.raises(ValueError, match=message):
        fit_transform_clone(step, X, grid=grid)
    assert np.isfinite(fit_transform_clone(step, X, grid=NONUNIFORM_GRID)).all()
    X[4] = np.nan
    with pytest.raises(ValueError, match="Curve 4 is all missing"):
        fit_transform_clone(step, X)


@pytest.mark.parametrize("step", [FunctionalPCA(41), ElasticFPCA(41)], ids=repr)
def test_fit_rejects_too_many_components(step):
    with pytest.raises(ValueError, match="at most 40 components"):
        step.fit(make_peak_curves()[0])


@pytest.mark.parametrize("step", [FunctionalPCA(), ElasticAlignment(), ElasticFPCA()], ids=repr)
@pytest.mark.parametrize("levels", [[2.0] * 5, [0.0, 1, 2, 3, 4]])
@pytest.mark.kernels
def test_transform_round_trips_constant_curves(step, levels):
    X = np.outer(levels, np.ones(20))
    assert_allclose(step.fit(X).inverse_transform(step.transform(X)), X, atol=1e-12)

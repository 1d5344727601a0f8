"""FunctionalPCA."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from skfda import FDataGrid
from skfda.preprocessing.dim_reduction import FPCA
from skfda.representation.basis import FourierBasis
from systems import compute_relative_error, make_peak_curves

from sklearn_dynx import FunctionalPCA
from sklearn_dynx.data.grids import compute_trapezoid_weights

NONUNIFORM_GRID = np.array([0, 0.1, 1, 1.1, 2, 2.1, 3])


@pytest.mark.parametrize("n_curves", [5, 40])
def test_transform_matches_scikit_fda_on_nonuniform_grid(n_curves):
    X = np.random.default_rng(0).normal(size=(n_curves, 7))
    fpca = FunctionalPCA(4, NONUNIFORM_GRID).fit(X)
    peer = FPCA(4, _weights=compute_trapezoid_weights(NONUNIFORM_GRID)).fit(
        FDataGrid(X, NONUNIFORM_GRID)
    )
    assert_allclose(
        np.abs(fpca.transform(X)), np.abs(peer.transform(FDataGrid(X, NONUNIFORM_GRID)))
    )
    assert_allclose(fpca.explained_variance_ratio_, peer.explained_variance_ratio_)
    assert_allclose(
        np.trapezoid(fpca.components_[:, None] * fpca.components_, NONUNIFORM_GRID),
        np.eye(4),
        atol=1e-12,
    )


@given(st.integers(2, 30), st.integers(1, 3), st.integers(1, 12), st.integers(0, 99))
def test_fit_with_all_components_preserves_variance(n_curves, n_channels, n_times, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_curves, n_channels, n_times))
    grid = np.cumsum(rng.uniform(0.1, 2, n_times))
    fpca = FunctionalPCA(grid=grid).fit(X)
    assert fpca.n_components_ == min(n_curves - 1, n_channels * n_times)
    assert fpca.explained_variance_ratio_.sum() == pytest.approx(1)
    assert_allclose(fpca.transform(X).var(axis=0, ddof=1), fpca.explained_variance_, rtol=1e-6)
    assert_allclose(fpca.inverse_transform(fpca.transform(X)), X, atol=1e-9)
    ratios = FunctionalPCA(0.8, grid).fit(X).explained_variance_ratio_
    assert ratios[:-1].sum() < 0.8 <= ratios.sum()


def test_smoothing_reduces_noise_and_tends_to_linear_component():
    rng, grid = np.random.default_rng(0), np.sort(np.random.default_rng(1).uniform(0, 50, 80))
    eigenfunction = np.sin(grid / 8) / np.sqrt(np.trapezoid(np.sin(grid / 8) ** 2, grid))
    X = rng.normal(size=(60, 1)) * eigenfunction + 0.15 * rng.normal(size=(60, 80))
    unsmoothed, smoothed = (
        np.abs(FunctionalPCA(1, grid, smoothing).fit(X).components_[0]) for smoothing in (0, 30)
    )
    assert compute_relative_error(smoothed, np.abs(eigenfunction)) < 0.5 * compute_relative_error(
        unsmoothed, np.abs(eigenfunction)
    )
    line = FunctionalPCA(1, grid, 1e12).fit(X).components_[0]
    assert_allclose(line, np.polyval(np.polyfit(grid, line, 1), grid), atol=1e-5)


def test_transform_round_trips_scikit_fda_basis():
    X, grid, _ = make_peak_curves()
    curves = FDataGrid(X, grid).to_basis(FourierBasis((0, 1), 5))
    fpca = FunctionalPCA().fit(curves)
    assert_allclose(
        fpca.explained_variance_[:3], FPCA(3).fit(curves).explained_variance_, rtol=1e-3
    )
    reconstructed = fpca.inverse_transform(fpca.transform(curves))
    assert_allclose(reconstructed(grid), curves(grid), atol=2e-3)
    assert_allclose(
        fpca.transform(curves.to_grid(np.linspace(0, 1, 999))), fpca.transform(curves), atol=1e-4
    )


def test_fit_does_not_copy_input():
    X = np.random.default_rng(0).normal(size=(150_000, 100))
    tracemalloc.start()
    FunctionalPCA().fit(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < X.nbytes / 2


@pytest.mark.parametrize("noise", [0.01, 30.0])
def test_subspace_iteration_matches_full_decomposition(noise):
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 500)
    X = rng.normal(size=(600, 3)) @ np.sin(np.pi * np.outer([1, 2, 3], time))
    X += noise * rng.normal(size=X.shape)
    truncated, full_rank = FunctionalPCA(3).fit(X), FunctionalPCA().fit(X)
    assert_allclose(truncated.components_, full_rank.components_[:3], atol=1e-7)
    assert_allclose(truncated.explained_variance_, full_rank.explained_variance_[:3])

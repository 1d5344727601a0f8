"""ElasticAlignment and ElasticFPCA."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from systems import compute_relative_error, make_peak_curves

from sklearn_dynx import ElasticAlignment, ElasticFPCA, FunctionalPCA


@pytest.mark.parametrize("n_times", [40, 150, 1000])
@pytest.mark.parametrize("power", [1, 1.5])
def test_alignment_inverts_known_warps(n_times, power):
    grid, strengths = np.linspace(0, 1, n_times) ** power, np.linspace(-0.7, 0.7, 9)[:, None]
    inverse_warps = grid + strengths * np.sin(np.pi * grid) / np.pi
    X = np.sin(9 * inverse_warps) + inverse_warps
    aligner = ElasticAlignment(grid).fit(X)
    warps, aligned = aligner.warpings(X), aligner.transform(X)
    assert aligned.var(axis=0).mean() < 2e-3 * X.var(axis=0).mean()
    assert np.std(warps + strengths * np.sin(np.pi * warps) / np.pi, axis=0).max() < 0.015
    mean_warp = np.cumsum(np.sqrt(np.diff(warps)).mean(axis=0) ** 2)
    assert_allclose(mean_warp / mean_warp[-1], grid[1:], atol=0.015)
    assert compute_relative_error(aligner.template_, aligned[4]) < 0.04
    assert compute_relative_error(aligner.inverse_transform(aligned, warps), X) < 0.04


def test_alignment_does_not_alias_high_frequencies():
    grid = np.linspace(0, 1, 1500)
    X = np.sin(2 * np.pi * 30 * (grid + np.linspace(-0.1, 0.1, 5)[:, None] * np.sin(np.pi * grid)))
    assert ElasticAlignment().fit_transform(X).var(axis=0).mean() < 0.01


@given(st.integers(2, 90), st.integers(1, 2), st.integers(0, 99))
def test_warpings_are_monotone_and_preserve_endpoints(n_times, n_channels, seed):
    rng = np.random.default_rng(seed)
    X, grid = rng.normal(size=(4, n_channels, n_times)), -np.cumsum(rng.uniform(0.1, 2, n_times))
    X[0] = 3
    aligner = ElasticAlignment(grid).fit(X)
    warps = aligner.warpings(X)
    assert np.all(np.diff(warps) < 0)
    assert_array_equal(warps[:, [0, -1]], np.tile(grid[[0, -1]], (4, 1)))
    assert_allclose(warps[0], grid)
    assert_array_equal(aligner.transform(X)[0], 3)


def test_elastic_fpca_separates_amplitude_and_phase():
    X, grid, factors = make_peak_curves(80, 120)
    for kind, factor in [("vertical", factors.height), ("horizontal", factors.center)]:
        scores = ElasticFPCA(1, kind, grid).fit(X[:60]).transform(X[60:])
        assert abs(np.corrcoef(scores[:, 0], factor[60:])[0, 1]) > 0.98
    elastic_error, linear_error = (
        compute_relative_error(step.fit(X[:60]).inverse_transform(step.transform(X[60:])), X[60:])
        for step in (ElasticFPCA(2, grid=grid), FunctionalPCA(2, grid))
    )
    assert elastic_error < 0.5 * linear_error
    full_rank = ElasticFPCA(grid=grid).fit(X)
    assert compute_relative_error(full_rank.inverse_transform(full_rank.transform(X)), X) < 0.01


def test_alignment_passes_grid_to_next_pipeline_step():
    X, grid, _ = make_peak_curves()
    steps = make_pipeline(ElasticAlignment(), FunctionalPCA(2)).set_output(transform="pandas")
    assert list(steps.fit_transform(pd.DataFrame(X, columns=grid))) == ["fpc1", "fpc2"]
    assert_allclose(steps[-1].grid_, grid)


def test_alignment_preserves_mean_warp_and_peak_width():
    time = np.linspace(0, 1, 120) ** 1.2
    X = np.exp(-(((time - np.linspace(0.3, 0.6, 12)[:, None]) / 0.05) ** 2))
    alignment = ElasticAlignment(time).fit(X)
    assert_allclose(alignment.warpings(X).mean(axis=0), time, atol=1e-4)
    areas = [np.trapezoid(curves, time).mean() for curves in (alignment.transform(X), X)]
    assert_allclose(*areas, rtol=0.005)

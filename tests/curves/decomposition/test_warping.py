"""The search for optimal warps."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from systems import make_peak_curves

from sklearn_dynx.curves.decomposition import warping
from sklearn_dynx.curves.decomposition.warping_kernels import find_optimal_warps


def test_find_optimal_paths_matches_unrestricted_search():
    srvf = warping.compute_srvf(make_peak_curves(n_times=200)[0][:8, None])
    template, integrals = (srvf[0] / np.linalg.norm(srvf[0]), warping.accumulate_increments(srvf))
    unrestricted_paths = 199 * find_optimal_warps(
        warping.accumulate_increments(template), integrals, np.array([199]), 0.0
    )
    banded_paths = warping.find_optimal_paths(template, srvf, 0.0, None)
    optimum, banded_objective = (
        np.sum(warping.warp_srvf(srvf, paths) * template, axis=(1, 2))
        for paths in (unrestricted_paths, banded_paths)
    )
    assert np.all((0.998 * optimum < banded_objective) & (banded_objective < optimum + 1e-9))


@pytest.mark.parametrize("penalty", [0.0, 0.3])
@pytest.mark.kernels
def test_find_optimal_warps_matches_brute_force(penalty):
    template, srvf = np.random.default_rng(0).normal(size=(2, 2, 3))
    # Every increasing path on 4 points whose interior knots are multiples of 1/8.
    paths = np.array([[0, *knots, 24] for knots in combinations(range(1, 24), 2)]) / 8
    warped = warping.warp_srvf(np.tile(srvf, (len(paths), 1, 1)), paths)
    costs = penalty * np.mean((np.sqrt(np.diff(paths)) - 1) ** 2, axis=1)
    expected = paths[np.argmax(np.sum(warped * template, axis=(1, 2)) - costs)]
    integrals = warping.accumulate_increments(template), warping.accumulate_increments(srvf[None])
    assert_allclose(3 * find_optimal_warps(*integrals, np.array([3]), penalty)[0], expected)

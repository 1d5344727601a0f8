"""Metrics of next-symbol probabilities."""

import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.metrics import ndcg_score

from sklearn_dynx import metrics

P, Q = np.random.default_rng(0).dirichlet(np.ones(9), (2, 50))


def test_ndcg_matches_scikit_learn():
    assert metrics.ndcg(P, Q) == pytest.approx(ndcg_score(P, Q, k=5))


def test_kl_divergence_matches_scipy():
    assert metrics.kl_divergence(P, Q) == pytest.approx(entropy(P, Q, axis=1).mean())


def test_pautomac_perplexity_normalizes_predictions():
    expected = 2 ** -(P[0] @ np.log2(Q[0]))
    assert metrics.pautomac_perplexity(P[0], np.log(7 * Q[0])) == pytest.approx(expected)

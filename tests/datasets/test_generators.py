"""The generators of synthetic sequences and curves."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_dynx.datasets import make_automaton_sequences, make_feedback_system, make_signatures


def test_make_automaton_sequences_follows_reber_grammar():
    words = make_automaton_sequences(2000, random_state=0)
    grammar = re.compile("B(TS*XS|(TS*XX|P)(T*VPX)*T*V(V|PS))E")
    assert all(map(grammar.fullmatch, words))
    assert_allclose(words.count("BTXSE") / 2000, 1 / 8, atol=0.025)


def test_make_signatures_matches_generating_factors():
    X, y = make_signatures(200, 201, noise=0, random_state=0)
    assert_array_equal(X[:, 150] > 1.2, y[:, 0])
    assert_array_equal(50 + X[:, 50:110].argmax(axis=1) > 74, y[:, 1])
    assert np.corrcoef(X[:, :50].max(axis=1), y[:, 2])[0, 1] > 0.95


@pytest.mark.parametrize(
    ("generate", "params"),
    [
        (make_automaton_sequences, {"n_sequences": 10**11}),
        (make_automaton_sequences, {"n_states": 10**11}),
        (make_feedback_system, {"n_samples": 10**11}),
        (make_signatures, {"n_samples": 5 * 10**8, "n_times": 2}),
        (make_signatures, {"n_samples": 1, "n_times": 10**9}),
        (make_signatures, {"n_samples": np.int64(2**32), "n_times": np.int64(2**32)}),
    ],
)
def test_generators_reject_oversized_counts(generate, params):
    with pytest.raises(ValueError, match="limit|in the range"):
        generate(**params)

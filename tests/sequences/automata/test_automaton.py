"""Automaton: probabilities, statistics and diagrams."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sklearn_dynx.datasets import make_automaton_sequences
from sklearn_dynx.datasets.automata import build_true_automaton


def make_two_state_automaton(symbols):
    emissions = np.array([[0.5, 0, 0.5], [0, 1, 0]])
    edges = [(0, 0, 1, 1), (1, 1, 0, 0.75), (1, 1, 1, 0.25)]
    return build_true_automaton(symbols, np.array([1.0, 0]), emissions, edges)


@given(st.integers(1, 5), st.integers(1, 3), st.integers(0, 99))
@pytest.mark.kernels
def test_score_samples_equals_matrix_product(n_states, n_symbols, seed):
    options = {"n_states": n_states, "n_symbols": n_symbols, "deterministic": False}
    _, a = make_automaton_sequences(
        1, "random", return_automaton=True, random_state=seed, **options
    )
    transitions = a.transitions.toarray().reshape(n_symbols, n_states, -1)
    matrices = a.emissions.T[:-1, :, None] * transitions
    words = [list(word) for n in range(4) for word in product(range(n_symbols), repeat=n)]
    expected = [np.linalg.multi_dot([a.initial, *matrices[w], a.emissions[:, -1]]) for w in words]
    assert_allclose(np.exp(a.score_samples(words)), expected, rtol=1e-9)


def test_step_updates_belief_and_validates_arguments():
    automaton = make_two_state_automaton(["a", "b"])
    state = automaton.make_initial_state(np.array([[2]]))
    for code, expected in [(2, [0.5, 0, 0.5]), (0, [0, 1, 0]), (1, [0.375, 0.25, 0.375])]:
        state, proba = automaton.step(state, np.array([[code]]))
        assert_allclose(proba, [expected])
    with pytest.raises(ValueError, match="from 0 to 2, got 3"):
        automaton.step(state, np.array([[3]]))
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        automaton.step(state, np.array([[0], [1]]))


def test_entropy_and_determinism_match_closed_form():
    automaton = make_two_state_automaton(["a", "b"])
    automaton.occupancy = np.array([0.6, 0.4])
    assert_allclose(automaton.entropy, [0, 2 - 0.75 * np.log2(3)])
    assert automaton.determinism == pytest.approx((0.3 + 0.4 * 0.75) / (0.3 + 0.4))


def test_diagrams_escape_symbols():
    automaton = make_two_state_automaton(['"<b>\\', "$x_1$ &lt;"])
    assert r'0 -> 1 [label="\"<b>\\ 0.5"];' in automaton.to_dot()
    assert "&amp;lt;" in automaton.to_dot()
    assert r"\$x_1\$ &lt;: 75%" in [text.get_text() for text in automaton.plot().texts]
    assert "<b>" not in automaton._repr_html_()

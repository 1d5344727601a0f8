"""Generate sequences from a known automaton."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from sklearn_dynx.base._compat import Interval, StrOptions, validate_params
from sklearn_dynx.base.fitting import make_rng
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.data.sequences import SequenceCodec
from sklearn_dynx.sequences.automata.automaton import Automaton
from sklearn_dynx.sequences.automata.weighted_automaton import WeightedAutomaton
from sklearn_dynx.sequences.runner import SequenceRunner

# Each entry is a state, a symbol and the next state. State 7 ends the sequence.
REBER_EDGES = ["0B1", "1T2", "1P3", "2S2", "2X4", "3T3", "3V5", "4X3", "4S6", "5P4", "5V6", "6E7"]


def build_true_automaton(
    symbols: list[Hashable], initial: Array, emissions: Array, edges: list, is_text: bool = False
) -> Automaton:
    """Build an automaton from edges (state, symbol code, next state, probability)."""
    states, codes, targets, proba = np.reshape(edges, (-1, 4)).T
    n_states, fallback = len(initial), np.zeros(len(symbols), int)
    indices = (codes * n_states + states).astype(int), targets.astype(int)
    transitions = csr_array((proba, indices), (len(symbols) * n_states, n_states))
    automaton = WeightedAutomaton(symbols, initial, emissions, transitions, fallback)
    runner = SequenceRunner(automaton, SequenceCodec(symbols))
    sequences = runner.sample_sequences(300, 200, np.random.default_rng(0))
    return Automaton.described(automaton, sequences, is_text, method="true")


@validate_params(
    {
        "n_sequences": [Interval(Integral, 1, 10**7, closed="both")],
        "machine": [StrOptions({"reber", "random"})],
        "n_states": [Interval(Integral, 1, 1000, closed="both")],
        "n_symbols": [Interval(Integral, 1, 1000, closed="both")],
        "deterministic": ["boolean"],
        "return_automaton": ["boolean"],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def make_automaton_sequences(
    n_sequences: int = 2000,
    machine: str = "reber",
    *,
    n_states: int = 6,
    n_symbols: int = 4,
    deterministic: bool = True,
    return_automaton: bool = False,
    random_state: Seed = None,
) -> Any:
    """Sample sequences from Reber's grammar or from a random automaton.

    Parameters
    ----------
    n_sequences : int, default=2000
    machine : {"reber", "random"}, default="reber"
        Reber's (1967) grammar gives strings such as "BTSXSE", from 8 states. A random
        automaton gives lists of integers, with a mean length of about 10.
    n_states, n_symbols : int, default=6 and 4
        The size of a random automaton.
    deterministic : bool, default=True
        Whether its states have one successor for each symbol, or two.
    return_automaton : bool, default=False
        Whether to return the true automaton too.
    random_state : int, RandomState or None, default=None

    Returns
    -------
    sequences : list
    automaton : Automaton
        Only if `return_automaton`.

    Examples
    --------
    >>> from sklearn_dynx.datasets import make_automaton_sequences
    >>> {word[0] + word[-1] for word in make_automaton_sequences(50)}
    {'BE'}
    """
    rng = make_rng(random_state)
    symbols: list[Any]
    if is_reber := machine == "reber":
        symbols = sorted({edge[1] for edge in REBER_EDGES})
        edges = [(int(edge[0]), symbols.index(edge[1]), int(edge[2]), 1.0) for edge in REBER_EDGES]
        emissions = np.zeros((8, len(symbols) + 1))
        emissions[[edge[0] for edge in edges] + [7], [edge[1] for edge in edges] + [-1]] = 1
    else:
        symbols, edges = list(range(n_symbols)), []
        emissions = rng.dirichlet(np.full(n_symbols, min(1.0, 3 / n_symbols)), n_states)
        emissions = np.column_stack([emissions, rng.uniform(0.03, 0.17, n_states)])
        for state in range(n_states):
            for code in symbols:
                targets = rng.integers(n_states, size=1 if deterministic else 2)
                # A cycle through each state's most probable symbol makes every state reachable.
                if code == emissions[state, :-1].argmax():
                    targets[0] = (state + 1) % n_states
                proba = rng.dirichlet(np.full(len(targets), 2.0))
                edges += [(state, code, *pair) for pair in zip(targets, proba, strict=True)]
    emissions /= emissions.sum(axis=1, keepdims=True)
    automaton = build_true_automaton(symbols, np.eye(len(emissions))[0], emissions, edges, is_reber)
    sequences = automaton.sample(n_sequences, random_state=int(rng.integers(2**31)))
    return (sequences, automaton) if return_automaton else sequences

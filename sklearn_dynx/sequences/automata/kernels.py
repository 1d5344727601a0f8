"""Compiled kernels of an automaton's forward algorithm.

A belief is a weight for each state, given the prefix. `parameters` is the tuple that
`WeightedAutomaton._pack_parameters` returns. A signed automaton has the emission weights inside
its transitions, so its `factors` are 1. Beliefs are normalized so that `belief @ mass` is 1.
"""

from typing import Any

import numpy as np

from sklearn_dynx.base.compilation import compile_kernel
from sklearn_dynx.base.types import Array

# A state with a smaller fraction of the belief is pruned.
MIN_BELIEF = 1e-12


@compile_kernel
def _update_belief(parameters: tuple[Any, ...], belief: Array, code: int, out: Array) -> float:
    """Write the next belief to `out`. Return the probability of `code`, unless signed."""
    initial, factors, mass, indptr, targets, weights, fallback = parameters
    n_states, probability, total = len(belief), 0.0, 0.0
    for state in range(n_states):
        out[state] = 0.0
        probability += belief[state] * factors[code, state]
    if code < len(fallback):
        threshold = MIN_BELIEF * abs(probability)
        for state in range(n_states):
            joint, row = belief[state] * factors[code, state], code * n_states + state
            if abs(joint) > threshold:
                if indptr[row] == indptr[row + 1]:
                    out[fallback[code]] += joint
                for entry in range(indptr[row], indptr[row + 1]):
                    out[targets[entry]] += joint * weights[entry]
        for state in range(n_states):
            total += out[state] * mass[state]
    if abs(total) > 1e-250:
        scale = 1 / total
        for state in range(n_states):
            out[state] *= scale
    else:
        for state in range(n_states):
            out[state] = initial[state]
    return probability


@compile_kernel
def update_beliefs(parameters: tuple[Any, ...], beliefs: Array, codes: Array) -> Array:
    """Return each row of `beliefs` after its code."""
    next_beliefs = np.empty_like(beliefs)
    for row in range(len(codes)):
        _update_belief(parameters, beliefs[row], codes[row], next_beliefs[row])
    return next_beliefs


@compile_kernel
def filter_codes(parameters: tuple[Any, ...], codes: Array, beliefs: Array) -> Array:
    """Return the probability of each code. The end code resets the belief.

    `beliefs` is a ring buffer. Its first row is the input; the belief after each code follows.
    """
    proba, row = np.empty(len(codes)), 0
    for index in range(len(codes)):
        next_row = row + 1 if row + 1 < len(beliefs) else 0
        proba[index] = _update_belief(parameters, beliefs[row], codes[index], beliefs[next_row])
        row = next_row
    return proba

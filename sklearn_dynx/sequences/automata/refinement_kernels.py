"""Compiled forward and backward passes through an automaton's beliefs.

Each state has the same number of candidate targets for each symbol. `targets` and `transitions`
have shape (n_symbols, n_states, n_candidates), and `emissions` (n_symbols + 1, n_states).
"""

import numpy as np

from sklearn_dynx.base.compilation import compile_kernel
from sklearn_dynx.base.types import Array

# A state with a smaller posterior probability is pruned.
MIN_POSTERIOR = 1e-4


@compile_kernel
def run_forward(
    codes: Array, initial: Array, emissions: Array, targets: Array, transitions: Array
) -> tuple[Array, Array]:
    """Return the belief at each position, and the probability of the code there."""
    beliefs = np.zeros((len(codes), len(initial)), np.float32)
    proba = np.zeros(len(codes), np.float32)
    for position in range(len(codes)):
        belief = beliefs[position]
        if position == 0 or codes[position - 1] == len(transitions):
            for state in range(len(initial)):
                belief[state] = initial[state]
        code, probability = codes[position], np.float32(0)
        if code == len(transitions) or position + 1 == len(codes):
            continue
        for state in range(len(initial)):
            probability += belief[state] * emissions[code, state]
        proba[position], next_belief = probability, beliefs[position + 1]
        for state in range(len(initial)):
            posterior = belief[state] * emissions[code, state] / probability
            if posterior > MIN_POSTERIOR:
                for k in range(transitions.shape[2]):
                    next_belief[targets[code, state, k]] += posterior * transitions[code, state, k]
    return beliefs, proba


@compile_kernel
def run_backward(
    codes: Array,
    emissions: Array,
    targets: Array,
    transitions: Array,
    beliefs: Array,
    proba: Array,
    belief_grad: Array,
    emission_grad: Array,
    transition_grad: Array,
) -> None:
    """Backpropagate `belief_grad` through time, and accumulate all three gradients in place."""
    for position in range(len(codes) - 2, -1, -1):
        code = codes[position]
        if code == len(transitions):
            continue
        belief, next_grad, mean_grad = beliefs[position], belief_grad[position + 1], np.float32(0)
        for state in range(len(belief)):
            mean_grad += next_grad[state] * beliefs[position + 1, state]
        for state in range(len(belief)):
            posterior = belief[state] * emissions[code, state] / proba[position]
            if posterior > MIN_POSTERIOR:
                grad = -mean_grad
                for k in range(transitions.shape[2]):
                    target_grad = next_grad[targets[code, state, k]]
                    grad += transitions[code, state, k] * target_grad
                    transition_grad[code, state, k] += posterior * target_grad
                belief_grad[position, state] += grad * emissions[code, state] / proba[position]
                emission_grad[code, state] += grad * belief[state] / proba[position]

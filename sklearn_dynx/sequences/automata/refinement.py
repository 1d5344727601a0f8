"""Minimize an automaton's KL divergence from the model by gradient descent."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax
from tqdm.auto import tqdm

from sklearn_dynx.base.types import Array
from sklearn_dynx.sequences.automata.clustering import smooth_emissions
from sklearn_dynx.sequences.automata.queries import LabeledSequences
from sklearn_dynx.sequences.automata.weighted_automaton import WeightedAutomaton

BATCH_SIZE = 1_024  # consecutive positions
LEARNING_RATE = 0.15  # of Adam, on logits
MAX_CANDIDATES = 40  # targets per state and symbol; keeps the transitions sparse
MAX_TRANSITIONS = 400_000  # candidates in total; bounds the cost of an optimizer step
MAX_OPERATIONS = 1.5e11  # positions times emissions, over all steps; bounds the run time
MIN_TRANSITION_FREQUENCY = 2e-6  # per position; rarer transitions are pruned after training
MIN_TRANSITION_PROBABILITY = 0.003  # given the state and the symbol; pruned likewise


def refine_automaton(
    automaton: WeightedAutomaton,
    sample: LabeledSequences,
    n_steps: int,
    rng: np.random.Generator,
    verbose: bool,
) -> WeightedAutomaton:
    """Train `automaton` on the model's next-symbol distributions, keeping its number of states.

    Clustering assigns each prefix to one state. Here the belief is a distribution over states, so
    the states become mixture components and represent many more distinct predictions.
    """
    import torch

    codes, offsets = sample.sequences.codes, sample.sequences.offsets
    targets, transitions = _select_candidates(automaton)
    parameters = [0.9 * automaton.initial + 0.1 / automaton.n_states, automaton.emissions]
    logits = [torch.tensor(np.log(p), dtype=torch.float32) for p in (*parameters, transitions)]
    optimizer = torch.optim.Adam(logits, LEARNING_RATE, betas=(0.9, 0.99), eps=1e-7, fused=True)
    n_steps = int(min(n_steps, max(MAX_OPERATIONS / (BATCH_SIZE * automaton.emissions.size), 30)))
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, n_steps)
    starts = offsets[: max(np.searchsorted(offsets, len(codes) - BATCH_SIZE), 1)]
    for start in tqdm(rng.choice(starts, n_steps), "Refining", disable=not verbose, leave=False):
        parameters = [logit.softmax(-1).numpy() for logit in logits]
        grads = compute_gradients(parameters, targets, sample, slice(start, start + BATCH_SIZE))
        for logit, parameter, grad in zip(logits, parameters, grads, strict=True):
            grad = parameter * grad
            grad = grad - parameter * grad.sum(axis=-1, keepdims=True)  # through the softmax
            logit.grad = torch.from_numpy(grad / np.float32(BATCH_SIZE)).contiguous()
        optimizer.step()
        scheduler.step()

    initial, emissions, transitions = (softmax(a.numpy().astype(float), axis=-1) for a in logits)
    automaton = replace(automaton, initial=initial, emissions=smooth_emissions(emissions))
    automaton.transitions = _make_sparse_transitions(targets, transitions)
    subsample = sample.sequences.truncate(50_000)
    occupancy = automaton.compute_state_visits(subsample) / len(subsample.codes)
    frequency = (occupancy * emissions.T[:-1])[..., None] * transitions
    is_kept = (frequency > MIN_TRANSITION_FREQUENCY) & (transitions > MIN_TRANSITION_PROBABILITY)
    is_kept |= transitions == transitions.max(axis=2, keepdims=True)
    is_kept &= frequency.sum(axis=2, keepdims=True) > 0.1 * MIN_TRANSITION_FREQUENCY
    initial = initial * (initial > 1e-3 * initial.max())
    pruned = _make_sparse_transitions(targets, transitions * is_kept)
    return replace(automaton, initial=initial / initial.sum(), transitions=pruned)


def compute_gradients(
    parameters: list[Array], targets: Array, sample: LabeledSequences, batch: slice
) -> tuple[Array, Array, Array]:
    """Return the gradients of the summed cross-entropy by (initial, emissions, transitions)."""
    from sklearn_dynx.sequences.automata.refinement_kernels import run_backward, run_forward

    (initial, emissions, transitions), codes = parameters, sample.sequences.codes[batch]
    emissions = np.ascontiguousarray(emissions.T) + np.float32(1e-12)
    beliefs, proba = run_forward(codes, initial, emissions, targets, transitions)
    outputs = beliefs @ emissions.T
    output_grad = 1 / outputs.sum(axis=1, keepdims=True) - sample.proba[batch] / outputs
    grads = output_grad @ emissions, output_grad.T @ beliefs, np.zeros_like(transitions)
    run_backward(codes, emissions, targets, transitions, beliefs, proba, *grads)
    belief_grad, emission_grad, transition_grad = grads
    initial_grad = belief_grad[sample.sequences.prefix_lengths[batch] == 0].sum(axis=0)
    return initial_grad, emission_grad.T, transition_grad


def _select_candidates(automaton: WeightedAutomaton) -> tuple[Array, Array]:
    """Return targets and their weights: the observed targets, then the symbol's frequent ones."""
    n_symbols, n_states = len(automaton.symbols_), automaton.n_states
    budget = MAX_TRANSITIONS // max(n_symbols * n_states, 1)
    n_candidates = min(int(np.clip(budget, 2, MAX_CANDIDATES)), n_states)
    shape = n_symbols, n_states, n_candidates
    targets, weights = np.empty(shape, np.uint32), np.empty(shape)
    for code in range(n_symbols):
        matrix = automaton.transitions[code * n_states : (code + 1) * n_states].toarray()
        marginal = automaton.emissions[:, code] @ matrix + 1e-9
        matrix += 0.1 * marginal / marginal.sum()
        targets[code] = np.argpartition(-matrix, n_candidates - 1, axis=1)[:, :n_candidates]
        weights[code] = np.take_along_axis(matrix, targets[code], axis=1) + 0.002
    return targets, weights


def _make_sparse_transitions(targets: Array, weights: Array) -> csr_array:
    weights = weights / np.maximum(weights.sum(axis=2, keepdims=True), 1e-300)
    codes, states, _ = nonzero = np.nonzero(weights)
    n_symbols, n_states, _ = weights.shape
    indices = codes * n_states + states, targets[nonzero]
    return csr_array((weights[nonzero], indices), (n_symbols * n_states, n_states))

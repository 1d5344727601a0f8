"""The gradients that refine an automaton."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_dynx.data.sequences import SequenceCodec
from sklearn_dynx.sequences.automata.queries import LabeledSequences
from sklearn_dynx.sequences.automata.refinement import compute_gradients


@pytest.mark.kernels
def test_compute_gradients_matches_autograd():
    rng = np.random.default_rng(0)

    def sample_distributions(*shape):
        return rng.dirichlet(np.full(shape[-1], 5.0), shape[:-1]).astype(np.float32)

    sequences = SequenceCodec(list("abcd")).encode(["abcdab", "", "dca"])
    sample = LabeledSequences(sequences, sample_distributions(len(sequences.codes), 5))
    parameters = [sample_distributions(*shape) for shape in [(3,), (3, 5), (4, 3, 3)]]
    targets = np.tile(np.arange(3, dtype=np.uint32), (4, 3, 1))
    grads = compute_gradients(parameters, targets, sample, slice(None))

    tensors = [torch.tensor(parameter, requires_grad=True) for parameter in parameters]
    initial, emissions, transitions = tensors
    belief, loss = initial, 0
    for code, target in zip(sequences.codes, torch.tensor(sample.proba), strict=True):
        outputs, joint = belief @ emissions, belief * emissions[:, code]
        loss = loss - target @ torch.log(outputs / outputs.sum())
        belief = initial if code == 4 else joint @ transitions[code] / joint.sum()
    for grad, expected in zip(grads, torch.autograd.grad(loss, tensors), strict=True):
        assert_allclose(grad, expected.numpy(), atol=1e-4)

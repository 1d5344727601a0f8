"""The 2nn-2-1 network of Romero Ugalde et al. (2015), in its tied and reduced forms.

For each output, with `J_u` the past inputs and `J_ŷ` the past simulated outputs::

    r_b = Σ_i V_bi φ1(J_u · W_bi)       r_a = Σ_i V_ai φ1(J_ŷ · W_ai)
    ŷ = X φ3(Z_b φ2(r_b) + Z_a φ2(r_a) + Z_h)

Units that start equal stay equal, so one unit represents the nn of its branch.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from sklearn_dynx.base.scaling import compute_principal_axes
from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.dense import DenseNetwork, Layer
from sklearn_dynx.signals.feedback.network import NetworkStructure


def make_tied_network(
    linear: NetworkStructure, activations: tuple[str, ...], input_scale: Array
) -> NetworkStructure:
    """Return the 2-2-1 network that starts close to a linear ARX model.

    Its V are the sums over each branch. `input_scale`, of shape (2, n_outputs), scales the
    pre-activation of each branch: the network tends to `linear` as it tends to zero.
    """
    n_outputs, n_states = linear.n_outputs, linear.n_states
    ((weight, bias, _),) = linear.template.layers
    coefficients = linear.projection @ weight
    covariance = np.linalg.pinv(
        linear.projection @ linear.projection.T, rcond=1e-15, hermitian=True
    )
    whitenings, branch_weights = [], []
    for branch in (slice(n_states), slice(n_states, None)):
        variances, axes = compute_principal_axes(covariance[branch, branch], 1e-14)
        whitenings.append(axes / np.sqrt(variances))
        branch_weights.append((axes * np.sqrt(variances)).T @ coefficients[branch])
    # Units are ordered a, ..., a, b, ..., b; each pre-activation has deviation `input_scale`.
    norms = np.concatenate([np.maximum(np.linalg.norm(w, axis=0), 1e-9) for w in branch_weights])
    input_gain, output_gain = input_scale.ravel() / norms, np.abs(input_scale).mean(axis=0)
    eye, zeros = np.eye(2 * n_outputs), np.zeros(2 * n_outputs)
    branch_sum = np.vstack([np.eye(n_outputs)] * 2)
    layers = [
        Layer(block_diag(*branch_weights) * input_gain, zeros, activations[0]),
        Layer(eye, zeros, activations[1]),
        Layer(branch_sum * output_gain / input_gain[:, None], bias * output_gain, activations[2]),
        Layer(np.diag(1 / output_gain), zeros[:n_outputs]),
    ]
    masks = [block_diag(*map(np.ones_like, branch_weights)), eye, branch_sum, np.eye(n_outputs)]
    return _make_masked_structure(
        replace(linear, projection=block_diag(*whitenings)), layers, masks, 2
    )


def fold_linear_layer(tied: NetworkStructure) -> NetworkStructure:
    """Return the equivalent network in which a linear layer is merged with its neighbor."""
    first, second, third, last = tied.template.layers
    flat_mask = np.zeros(len(tied.template.get_flat_weights()))
    flat_mask[tied.trainable] = 1
    masks = [layer.weight for layer in tied.template.with_flat_weights(flat_mask).layers]
    if first.activation == "identity":
        layers = [second._replace(weight=first.weight @ second.weight), third, last]
    elif second.activation == "identity":
        layers = [first, third._replace(weight=second.weight @ third.weight), last]
    else:
        layers = [first, second, Layer(third.weight @ last.weight, third.bias @ last.weight)]
        return _make_masked_structure(tied, layers, masks[:3], 2)
    return _make_masked_structure(tied, layers, [masks[0], *masks[2:]], 1)


def parameterize_tied_units(
    tied: NetworkStructure, n_neurons: int
) -> tuple[NetworkStructure, Array]:
    """Make each V the weight of one of `n_neurons` equal units.

    Returns the network, whose sums are multiplied by nn, and the factors that turn its
    gradient into the full network's: 1/nn for W and V.
    """
    sizes = [matrix.size for matrix in tied.template.get_weight_matrices()]
    depth = np.repeat(np.arange(len(sizes)), sizes)[tied.trainable]
    weight_scale = np.where(depth == 1, float(n_neurons), 1.0)
    return replace(tied, weight_scale=weight_scale), np.where(depth <= 1, 1 / n_neurons, 1.0)


def _make_masked_structure(
    base: NetworkStructure, layers: list[Layer], masks: list[Array], bias_depth: int
) -> NetworkStructure:
    """Train only the masked weights, and the bias of layer `bias_depth`."""
    center = np.zeros(len(layers[0].weight))
    mask_layers = [
        Layer(m, np.full(m.shape[1], depth == bias_depth)) for depth, m in enumerate(masks)
    ]
    trainable = np.flatnonzero(DenseNetwork(mask_layers, center).get_flat_weights())
    return replace(
        base, template=DenseNetwork(layers, center), trainable=trainable, weight_scale=1.0
    )

"""Score a model with each player's columns shuffled between rows."""

from functools import partial
from math import ceil

import numpy as np

from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.parallel import run_jobs
from sklearn_dynx.base.scaling import compute_cosine_similarity
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.graph.dense import DenseNetwork
from sklearn_dynx.inspection.direction import estimate_effect_signs
from sklearn_dynx.inspection.permutation.scoring import BatchScorer
from sklearn_dynx.inspection.view import ModelView, is_finite

MAX_BATCH_ELEMENTS = 2**21
MAX_CACHE_ELEMENTS = 2**16
MAX_RELU_KERNEL_OUTPUTS = 2**24
MAX_TASKS = 16
# With fewer columns, a permutation switches so many units that the ReLU kernel is no faster.
MIN_RELU_KERNEL_COLUMNS = 200
MAX_DIRECTION_ROWS = 300


def compute_score_losses(
    scorer: BatchScorer,
    players: FeatureGroups,
    rows: Array,
    permutations: Array,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> tuple[Array, Array]:
    """Return the baseline score, and its decreases as (n_players, n_repeats, n_targets)."""
    baseline = scorer.score_rows(rows[None])[0]
    has_fast_path = scorer.uses_view_outputs and scorer.supports_batches and is_finite(rows)
    network = scorer.view.network if has_fast_path else None
    arguments = scorer, players, rows, permutations
    n_evaluations = permutations.size * len(players)
    if network is None:
        task = partial(_score_by_prediction, *arguments)
        # Each task copies the rows, which pays only for parallelism or a progress bar.
        is_large = rows.size > MAX_BATCH_ELEMENTS
        n_tasks = 1 if n_jobs == 1 or (n_jobs is None and is_large and not verbose) else MAX_TASKS
    elif {layer.activation for layer in network.hidden} == {"relu"} and (
        len(players) == rows.shape[1] >= MIN_RELU_KERNEL_COLUMNS
    ):
        task = partial(_score_by_relu_kernel, *arguments, flatten_network(network, rows))
        # Each task computes the Jacobian of every row, so it needs many columns to amortize that.
        n_outputs = n_evaluations * len(network.layers[-1].bias)
        n_tasks = min(2 * ceil(n_outputs / MAX_RELU_KERNEL_OUTPUTS), len(players) // 32)
    else:
        task = partial(_score_by_low_rank_update, *arguments, network.compute_input_sums(rows))
        n_tasks = min(n_evaluations // 200_000 + 1, MAX_TASKS)
    jobs = np.array_split(np.arange(len(players)), min(n_tasks, len(players)))
    scores = run_jobs(task, jobs, n_jobs, verbose, releases_gil=network is not None)
    losses = baseline - np.concatenate(list(scores))
    # The baseline is scored outside the batches, so its rounding error differs.
    return baseline, np.where(np.abs(losses) <= 1e-14 * np.abs(baseline), 0.0, losses)


def _score_by_prediction(
    scorer: BatchScorer, players: FeatureGroups, rows: Array, permutations: Array, indices: Array
) -> Array:
    """Score the players `indices` by calling the model, on several permutations at a time."""
    shuffles = [(players.get_columns(index), order) for index in indices for order in permutations]
    batch_size = MAX_BATCH_ELEMENTS if scorer.supports_batches else 0
    batches = split_into_blocks(len(shuffles), rows.size, batch_size)
    buffers, scores = np.repeat(rows[None], batches[0].stop, axis=0), []
    for batch in batches:
        for buffer, (columns, permutation) in zip(buffers, shuffles[batch], strict=False):
            buffer[:, columns] = rows[:, columns][permutation]
        scores.append(scorer.score_rows(buffers[: len(shuffles[batch])]))
        for buffer, (columns, _) in zip(buffers, shuffles[batch], strict=False):
            buffer[:, columns] = rows[:, columns]
    return np.concatenate(scores).reshape(len(indices), len(permutations), -1)


def _score_by_low_rank_update(
    scorer: BatchScorer,
    players: FeatureGroups,
    rows: Array,
    permutations: Array,
    sums: Array,
    indices: Array,
) -> Array:
    """Score the players `indices` by updating the first layer's `sums`, by rank one per column."""
    network, scores = scorer.view.network, []
    assert network is not None
    n_blocks = len(split_into_blocks(len(rows), len(sums), size=MAX_CACHE_ELEMENTS))
    blocks = [slice(i[0], i[-1] + 1) for i in np.array_split(np.arange(len(rows)), n_blocks)]
    block_sums = [np.ascontiguousarray(sums[:, block]) for block in blocks]
    outputs = np.empty((len(permutations), len(rows), len(network.layers[-1].bias)))
    for player in indices:
        columns = players.get_columns(player)
        weight, values = network.input_weights[columns].T, rows[:, columns].T.copy()
        multiply = np.multiply if len(columns) == 1 else np.matmul
        fits_in_batch = values.size * len(permutations) < MAX_BATCH_ELEMENTS
        deltas = values[:, permutations] - values[:, None] if fits_in_batch else None
        for repeat, permutation in enumerate(permutations):
            delta = values[:, permutation] - values if deltas is None else deltas[:, repeat]
            for block, original_sums in zip(blocks, block_sums, strict=True):
                updated_sums = multiply(weight, delta[:, block])
                updated_sums += original_sums
                outputs[repeat, block] = network.forward_from_sums(updated_sums)
        scores.append(scorer.score_outputs(scorer.view.finish(outputs)))
    return np.array(scores)


def flatten_network(network: DenseNetwork, rows: Array) -> tuple[Array, Array, Array, Array]:
    """Return the `input_weights`, `weights`, `offsets` and `sums` of `predict_permuted`."""
    offsets = np.cumsum([0] + [len(layer.bias) for layer in network.layers])
    n_hidden, n_units = offsets[-2:]
    input_weights, weights = np.zeros((rows.shape[1], n_units)), np.zeros((n_hidden, n_units))
    input_weights[:, : offsets[1]] = network.layers[0].weight
    for depth, layer in enumerate(network.layers[1:]):
        start, middle, stop = offsets[depth : depth + 3]
        weights[start:middle, middle:stop] = layer.weight
    layer_inputs = network.compute_layer_values(rows - network.center)[:-1]
    pairs = zip(layer_inputs, network.layers, strict=True)
    sums = np.hstack([inputs @ layer.weight + layer.bias for inputs, layer in pairs])
    if network.bypass is not None:
        input_weights[:, n_hidden:] = network.bypass
        sums[:, n_hidden:] += layer_inputs[0] @ network.bypass
    return input_weights, weights, offsets, sums


def _score_by_relu_kernel(
    scorer: BatchScorer,
    players: FeatureGroups,
    rows: Array,
    permutations: Array,
    flat_network: tuple[Array, ...],
    indices: Array,
) -> Array:
    """Score the single-column players `indices` by updating only the ReLU units that switch."""
    from sklearn_dynx.inspection.permutation.relu_kernels import predict_permuted

    input_weights, weights, offsets, sums = flat_network
    columns = np.argsort(players.owner)[indices]
    values = np.ascontiguousarray(rows[:, columns])
    outputs = predict_permuted(input_weights[columns], weights, offsets, sums, values, permutations)
    return np.array([scorer.score_outputs(scorer.view.finish(batch)) for batch in outputs])


def compute_directions(
    view: ModelView, players: FeatureGroups, rows: Array, indices: Array
) -> tuple[Array, Array]:
    """Return the correlations of output changes with player changes, and the effects' signs.

    Each is (n_players, n_outputs), and NaN for the players that are not in `indices`.
    """
    rows = rows[:: ceil(len(rows) / MAX_DIRECTION_ROWS)]
    shuffled = rows[np.random.default_rng(0).permutation(len(rows))]
    deltas = players.compute_mean_values(shuffled) - players.compute_mean_values(rows)
    inputs = np.where(players.owner == indices[:, None, None], shuffled, rows)
    outputs = view(np.concatenate([rows, *inputs])).reshape(len(indices) + 1, len(rows), -1)
    directions, signs = np.full((2, len(players), view.n_outputs), np.nan)
    for player, output_deltas in zip(indices, outputs[1:] - outputs[0], strict=True):
        directions[player] = compute_cosine_similarity(deltas[:, player, None], output_deltas)
        signs[player] = estimate_effect_signs(deltas[:, player], output_deltas, is_paired=True)
    return directions, signs

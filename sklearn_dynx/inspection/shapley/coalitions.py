"""Shapley values from a model's outputs on sampled or enumerated coalitions."""

import numpy as np
from scipy.special import beta

from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.inspection.view import ModelView

MAX_BATCH_ELEMENTS = 2**22


def sample_shapley_values(
    view: ModelView, players: FeatureGroups, background: Array, ranks: Array, rows: Array
) -> tuple[Array, Array]:
    """Return the values and their standard errors, each (n_rows, n_players, n_outputs).

    `ranks`, (n_rounds, n_background, n_players), is each player's rank in each permutation.
    Independent permutations for each background row cost no more than shared ones and have less
    variance. Each is also reversed (antithetic sampling), which is exact for pairwise interactions.
    """
    n_rounds, n_background, n_players = ranks.shape
    ranks, n_steps = ranks.reshape(-1, n_players), n_players - 1
    # The output on the first k players of each permutation, minus that on their complement.
    contrasts = np.empty((len(rows), len(ranks), n_players + 1, view.n_outputs))
    contrasts[:, :, -1] = view(rows)[:, None] - np.tile(view(background), (n_rounds, 1))
    contrasts[:, :, 0] = -contrasts[:, :, -1]
    for block in split_into_blocks(len(ranks) * n_steps, 2 * rows.size, size=MAX_BATCH_ELEMENTS):
        permutation, step = np.divmod(np.arange(block.start, block.stop), n_steps)
        is_member = ranks[permutation][:, players.owner] <= step[:, None]
        masks = np.stack([is_member, ~is_member])
        inputs = np.where(masks, rows[:, None, None], background[permutation % n_background])
        outputs = view(inputs.reshape(-1, rows.shape[1])).reshape(*inputs.shape[:3], -1)
        contrasts[:, permutation, step + 1] = outputs[:, 0] - outputs[:, 1]
    marginals = np.take_along_axis(np.diff(contrasts, axis=2) / 2, ranks[None, :, :, None], axis=2)
    marginals = marginals.reshape(len(rows), n_rounds, n_background, n_players, -1)
    variance = marginals.var(axis=1, ddof=1).mean(axis=1) / len(ranks)
    return marginals.mean(axis=(1, 2)), np.sqrt(variance)


def enumerate_shapley_values(
    view: ModelView, players: FeatureGroups, background: Array, rows: Array
) -> Array:
    """Return the values, (n_rows, n_players, n_outputs), as a sum over all coalitions."""
    n_players = len(players)
    is_member = (np.arange(2**n_players)[:, None] >> np.arange(n_players) & 1).astype(bool)
    n_others = is_member.sum(axis=1, keepdims=True) - is_member
    weights = np.where(is_member, 1, -1) * beta(n_others + 1, n_players - n_others)
    masks = is_member[:, players.owner]
    payoffs = np.zeros((len(rows), len(masks), view.n_outputs))
    for payoff, row in zip(payoffs, rows, strict=True):
        for block in split_into_blocks(len(background), masks.size, size=MAX_BATCH_ELEMENTS):
            inputs = np.where(masks, row, background[block, None])
            payoff += view(inputs.reshape(-1, len(row))).reshape(-1, *payoff.shape).sum(axis=0)
    return weights.T @ (payoffs - payoffs[:, :1]) / len(background)

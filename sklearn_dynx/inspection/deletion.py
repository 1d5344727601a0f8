"""The deletion test of a feature ranking."""

from collections.abc import Callable
from math import ceil

import numpy as np

from sklearn_dynx.base.types import Array

DELETED_FRACTIONS = (0.1, 0.2, 0.3, 0.4, 0.5)


def compute_deletion_gain(
    predict: Callable[[Array], Array],
    owner: Array,
    rows: Array,
    target: Array,
    importances: Array,
    n_draws: int = 600,
) -> float:
    """Return the skill lost by deleting the top players, minus that for the bottom players.

    `owner` is the player of each column. A deleted player takes its values from another row.
    Skill is `1 - MSE / (2 var(target))`, which is 0 when all players are deleted. It is clipped
    at 0, so a model that diverges off the data gains nothing. `importances` is (n_ranked,) or
    (n_rows, n_ranked); players from index n_ranked on are never deleted.
    """
    n_rows, n_ranked = len(rows), importances.shape[-1]
    if n_rows < 2:
        raise ValueError(f"A deletion score needs at least 2 rows of X; got {n_rows}.")
    rng, indices = np.random.default_rng(0), np.tile(np.arange(n_rows), ceil(n_draws / n_rows))
    replacements = rows[(indices + rng.integers(1, n_rows, len(indices))) % n_rows]
    importances = np.broadcast_to(importances, (n_rows, n_ranked))[indices]
    # Ties are broken at random, so that the column order does not act as a ranking.
    ranks = np.lexsort((rng.random(importances.shape), -importances)).argsort(axis=1).astype(float)
    ranks = np.pad(ranks, ((0, 0), (0, owner.max() + 1 - n_ranked)), constant_values=np.nan)
    ranks, rows, baseline_mse = ranks[:, owner], rows[indices], 2 * target.var(axis=0)

    def compute_skill(is_deleted: Array) -> float:
        errors = predict(np.where(is_deleted, replacements, rows)) - target[indices]
        skill = 1 - np.mean(errors**2, axis=0) / np.maximum(baseline_mse, 1e-300)
        return float(np.mean(np.maximum(skill, 0)))

    counts = np.unique(np.maximum(np.multiply(DELETED_FRACTIONS, n_ranked).astype(int), 1))
    # A single player is compared with deleting nothing.
    bottom_skills = [compute_skill(ranks >= max(n_ranked - count, 1)) for count in counts]
    return float(np.mean(np.subtract(bottom_skills, [compute_skill(ranks < n) for n in counts])))

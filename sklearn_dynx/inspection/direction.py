"""Test whether the rows support a direction for a feature's effect."""

import numpy as np
from scipy.stats import rankdata

from sklearn_dynx.base.scaling import compute_cosine_similarity
from sklearn_dynx.base.types import Array

# Monotonic effects in tree ensembles exceed this. A skewed U, with a correlation of 0.6, has 0.7.
MIN_CONSISTENCY = 0.85
# Below this, at least 15% of the effect has each direction. Between the two, it may be noise.
MAX_MIXED_CONSISTENCY = 0.7
# Spearman's test at p = 0.005. It needs 9 rows, and a few large effects cannot pass it.
MIN_Z_SCORE = 2.8


def estimate_effect_signs(deltas: Array, effects: Array, *, is_paired: bool) -> Array:
    """Return, for each output, the sign of the effect of raising a feature.

    `deltas`, (n_rows,), are the feature's differences from a reference, and `effects`,
    (n_rows, n_outputs), the resulting differences of the outputs. The sign is 0 if the effects
    have both directions, and NaN if the rows support neither statement.

    If `is_paired`, each effect is a slope times its delta, so their signs are compared. Otherwise
    the effects have an arbitrary offset, as Shapley values do, and only their order is compared.
    """
    is_valid = np.isfinite(deltas)
    deltas, effects = deltas[is_valid, None], effects[is_valid]
    if len(deltas) < 2 or not np.ptp(deltas):
        return np.full(effects.shape[1], np.nan)
    delta_ranks, effect_ranks = (rankdata(a, axis=0) - (len(a) + 1) / 2 for a in (deltas, effects))
    z_scores = compute_cosine_similarity(delta_ranks, effect_ranks) * np.sqrt(len(deltas) - 1)
    if is_paired:  # 1 if all slopes are positive, even if the effect saturates or interacts.
        total, maximum = np.sum(np.sign(deltas) * effects, axis=0), np.abs(effects).sum(axis=0)
    else:  # The Gini correlation: 1 if the effects increase with the deltas.
        total = np.sum(delta_ranks * effects, axis=0)
        maximum = np.sum(np.sort(delta_ranks, axis=0) * np.sort(effects, axis=0), axis=0)
    consistency = total / np.where(maximum > 0, maximum, np.nan)
    signs, consistency = np.sign(consistency), np.abs(consistency)
    is_supported = (consistency >= MIN_CONSISTENCY) & (signs * z_scores >= MIN_Z_SCORE)
    return np.select([is_supported, consistency < MAX_MIXED_CONSISTENCY], [signs, 0.0], np.nan)

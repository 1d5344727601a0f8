"""The Shapley explainer."""

from collections.abc import Callable
from functools import partial
from math import ceil
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.fitting import atomic_fit, make_rng
from sklearn_dynx.base.limits import MAX_KERNEL_BYTES, check_memory, split_into_blocks
from sklearn_dynx.base.parallel import run_jobs
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.inspection.attribution import check_attribution_size
from sklearn_dynx.inspection.feature_explainer import POSITIVE_INTEGER, AttributionExplainer
from sklearn_dynx.inspection.shapley.coalitions import (
    MAX_BATCH_ELEMENTS,
    enumerate_shapley_values,
    sample_shapley_values,
)
from sklearn_dynx.inspection.shapley.exact import RidgeSum
from sklearn_dynx.inspection.view import Rows, is_finite

MAX_ENUMERATED_PLAYERS = 14
# A tanh unit needs Fourier terms in proportion to its largest preactivation. Above these bounds,
# sampling and enumeration, respectively, are faster.
MAX_PREACTIVATION = 3_000
MAX_PREACTIVATION_IF_ENUMERABLE = 200
MAX_CALIBRATION_ROWS = 500


class ShapleyExplainer(AttributionExplainer):
    """Attribute each prediction to the features by interventional Shapley values.

    The values are exact for linear models, a `VolterraSeries`, and regressors with one tanh or
    logistic hidden layer, with or without scalers. For any other model they are sampled, and
    have a standard error. The result's `method` names the algorithm.

    Parameters
    ----------
    n_background : int, default=100
        The number of rows, drawn in `fit`, that supply the values of absent features.
    groups : None, "input", "lag", "point", int, dict or list, default=None
        The players. None is each input at each lag for signals, 20 time segments for
        curves, and each column for a table. "input" and "lag" merge those. For curves, an
        int is the number of segments and "point" is each point. A dict maps names to members:
        columns of X by name or index, feature names, or (input, lag) pairs. A feature
        in no group is a separate player.
    method : {"auto", "exact", "sampling"}, default="auto"
        For a model with no closed form, "exact" enumerates the coalitions of at most 14 players.
    n_permutations : int, default=200
        The number of sampled permutations, each evaluated forward and in reverse. It is rounded
        up to a multiple of the number of background rows, with at least two for each.
    tol : float, default=1e-6
        The relative tolerance of the exact values of a hidden layer.
    kind : {"signals", "curves", "table"}, default=None
        The kind of X, for a model that declares none.
    lags : int, default=None
        The largest lag that such a model reads. For a model with feedback, the largest lag
        that is not part of "earlier history"; by default up to 50.
    n_jobs : int, default=None
        The number of joblib workers, parallel over rows.
    random_state : int, RandomState or None, default=0
        Seeds the background and the permutations.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    background_ : ndarray of shape (n_background, n_columns)
        The background rows; for signals, their windows.

    Examples
    --------
    >>> from sklearn_dynx import ShapleyExplainer, TDNNRegressor
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> X, y = make_feedback_system(600, random_state=0)
    >>> model = TDNNRegressor(20, 3, random_state=0).fit(X, y)
    >>> attribution = ShapleyExplainer().fit(model, X).explain(X[:100])
    >>> attribution.method, attribution.values.shape
    ('exact', (100, 21))
    >>> total = attribution.base_values + attribution.values.sum(axis=1)
    >>> bool(abs(total - model.predict(X[:100])).max() < 1e-7)
    True
    """

    parameter_constraints: ClassVar = AttributionExplainer.parameter_constraints | {
        "n_background": POSITIVE_INTEGER,
        "method": [StrOptions({"auto", "exact", "sampling"})],
        "n_permutations": POSITIVE_INTEGER,
        "tol": [Interval(Real, 0, 0.1, closed="right")],
    }

    def __init__(
        self,
        n_background: int = 100,
        *,
        groups: Any = None,
        method: str = "auto",
        n_permutations: int = 200,
        tol: float = 1e-6,
        kind: str | None = None,
        lags: int | None = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.n_background = n_background
        self.groups = groups
        self.method = method
        self.n_permutations = n_permutations
        self.tol = tol
        self.kind = kind
        self.lags = lags
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, model: Any, X: Any, y: Any = None) -> Self:
        """Sample the background from X.

        Parameters
        ----------
        model : fitted estimator or VolterraSeries
            It is not modified. For a classifier, the probabilities are explained.
        X : array-like
            Representative inputs.
        y : array-like, default=None
            Only its column names are used, to align the y of `score`.

        Returns
        -------
        self : ShapleyExplainer
        """
        self.look_at(model, X, y)
        rng = make_rng(self.random_state)
        self.background_ = self.rows_[self.rows_.sample(self.n_background, rng)]
        self._seed = rng.integers(2**31)
        n_rounds = max(ceil(self.n_permutations / len(self.background_)), 2)
        self._ranks_shape = n_rounds, len(self.background_), len(self.players_)
        size = n_rounds * len(self.background_) * len(self.players_) * self.view_.n_outputs
        check_memory("The permutations of a row", size, MAX_KERNEL_BYTES, "Reduce n_permutations.")
        return self

    def attribute(self, rows: Rows, positions: Array) -> dict[str, Any]:
        """Return the `Attribution` fields for `rows[positions]`."""
        view = self.view_
        shape = len(positions), len(self.players_), view.n_outputs
        check_attribution_size(shape)
        method, algorithm, blocks = self._select_algorithm(rows, positions)
        values, errors = np.empty(shape), np.zeros(shape)
        is_compiled = method == "exact" or view.network is not None
        task = partial(_apply_to_block, algorithm, rows, positions)
        results = run_jobs(task, blocks, self.n_jobs, self.verbose, releases_gil=is_compiled)
        for result, block in zip(results, blocks, strict=True):
            if method == "exact":
                values[block] = result
            else:
                values[block], errors[block] = result
        base = np.tile(view(self.background_).mean(axis=0), (len(positions), 1))
        return {"values": values, "base_values": base, "standard_error": errors, "method": method}

    def _find_ridge_sum(self, rows: Rows, positions: Array) -> RidgeSum | None:
        """Return the model as a ridge sum with tolerances calibrated on `rows`, or None."""
        if not (is_finite(self.background_) and all(map(is_finite, rows.iterate_blocks()))):
            return None
        extremes = np.append(rows.output.argmax(axis=0), rows.output.argmin(axis=0))
        subsample = positions[:: ceil(len(positions) / MAX_CALIBRATION_ROWS)]
        calibration_rows = np.vstack([self.background_, rows[extremes], rows[subsample]])
        return RidgeSum.from_view(self.view_, calibration_rows, self.tol)

    def _select_algorithm(self, rows: Rows, positions: Array) -> tuple[str, Callable, list[slice]]:
        """Return the method's name, its function of rows, and a slice of `positions` per job."""
        view, players, background = self.view_, self.players_, self.background_
        n_rows, is_enumerable = len(positions), len(players) <= MAX_ENUMERATED_PLAYERS
        ridge_sum = None if self.method == "sampling" else self._find_ridge_sum(rows, positions)
        limit = MAX_PREACTIVATION_IF_ENUMERABLE if is_enumerable else MAX_PREACTIVATION
        if ridge_sum is not None and ridge_sum.max_preactivation < limit:
            row_cost = max(len(background) * bool(ridge_sum.ridges), view.width // 4)
            block_cost = min(max(n_rows * row_cost // 2, 2**7), 2**13)
            blocks = split_into_blocks(n_rows, row_cost, block_cost)
            return "exact", partial(ridge_sum.compute_values, players, background), blocks
        if is_enumerable and (ridge_sum is not None or self.method == "exact"):
            row_cost = 2 ** len(players) * len(background)
            blocks = split_into_blocks(n_rows, row_cost, MAX_BATCH_ELEMENTS)
            return "exact", partial(enumerate_shapley_values, view, players, background), blocks
        if self.method == "exact":
            raise ValueError(
                f'method="exact" needs a closed form or at most {MAX_ENUMERATED_PLAYERS} players; '
                f'got {len(players)} players and no closed form. Use method="auto", or groups.'
            )
        ranks = np.random.default_rng(self._seed).random(self._ranks_shape).argsort(axis=-1)
        blocks = split_into_blocks(n_rows, 2 * ranks.size * view.width, MAX_BATCH_ELEMENTS)
        return "sampling", partial(sample_shapley_values, view, players, background, ranks), blocks


def _apply_to_block(function: Callable, rows: Rows, positions: Array, block: slice) -> Any:
    return function(rows[positions[block]])

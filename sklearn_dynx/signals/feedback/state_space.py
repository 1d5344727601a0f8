"""The state-space network."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.limits import MAX_LM_WEIGHTS, check_limit
from sklearn_dynx.base.types import Seed
from sklearn_dynx.data.lags import LagsLike, Terms
from sklearn_dynx.signals.estimator import TrainingData
from sklearn_dynx.signals.feedback.candidates import StructureSearch
from sklearn_dynx.signals.feedback.constants import SEARCH
from sklearn_dynx.signals.feedback.linear_initialization import truncate_linear_model, whiten_states
from sklearn_dynx.signals.feedback.network import NetworkStructure
from sklearn_dynx.signals.feedback.search import (
    list_arx_orders,
    refine_linear_model,
    select_model_order,
)
from sklearn_dynx.signals.feedback.simulation_problem import SimulationProblem
from sklearn_dynx.signals.feedback.training import COUNT_OR_AUTO, FeedbackRegressor, LinearModels


class StateSpaceRegressor(FeedbackRegressor):
    """`[x⁺; y] = L z + V tanh(W z)` with `z = [x; u; 1]`, trained on its free-run error.

    The linear part is kept stable, so bounded inputs give bounded outputs.

    Parameters
    ----------
    n_states : "auto" or int, default="auto"
        The length of the state. "auto" takes up to 12, by held-out error.
    n_hidden : "auto" or int, default="auto"
        The number of tanh units; 0 is a linear model. "auto" is 6 to 12, growing with the
        record, or 0 if units do not help on held-out data.
    input_lags : "auto", int, list of int or dict, default="auto"
        The lags at which the inputs enter. "auto" is the present, or just before the
        end of a long dead time, which then costs no states.
    record_column : str or int, default=None
        The column of X that labels each row's record. It is never an input.
    loss : {"squared_error", "huber"}, default="squared_error"
        "huber" is robust to outliers in y.
    n_init : "auto" or int, default="auto"
        The maximum number of random starts. "auto" is 8 for up to 3,000 rows, else 4.
    max_iter : int, default=None
        The maximum number of epochs of the selected start, over all stages; None is 200.
    callbacks : list, default=None
        skorch callbacks. They are called for every start and stage.
    device : str, default="cpu"
        The device of `module_`. Training and simulation are compiled for the CPU.
    random_state : int, RandomState or None, default=None
        Seeds the starts.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    warm_up_ : int
        The number of leading rows of each record that set its state in `score`.
    n_iter_ : int
        The number of epochs of the selected start.
    net_ : skorch.NeuralNet
        The net that trained `module_`.

    Examples
    --------
    >>> from sklearn_dynx import StateSpaceRegressor
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> X, y = make_feedback_system(800, random_state=0)
    >>> model = StateSpaceRegressor(1, 3, n_init=1, random_state=0).fit(X, y)
    >>> print(model.linearize(at=0.0).poles.round(2))  # exp(-2.64 * 0.05)
    [0.88]
    """

    parameter_constraints: ClassVar = FeedbackRegressor.parameter_constraints | {
        "n_states": COUNT_OR_AUTO,
        "n_hidden": [Interval(Integral, 0, None, closed="left"), StrOptions({"auto"})],
    }

    def __init__(
        self,
        n_states: int | str = "auto",
        n_hidden: int | str = "auto",
        *,
        input_lags: LagsLike | str = "auto",
        record_column: str | int | None = None,
        loss: str = "squared_error",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.n_states = n_states
        self.n_hidden = n_hidden
        self.input_lags = input_lags
        self.record_column = record_column
        self.loss = loss
        self.n_init = n_init
        self.max_iter = max_iter
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @property
    def n_states_(self) -> int:
        """The length of the state."""
        return int(self.module_.structure.n_states)

    def _check_parameters(self, data: TrainingData) -> None:
        if not isinstance(self.n_states, str):
            size = int(self.n_states) + 1 + len(data.signals.names)
            n_weights = size * (int(self.n_states) + self.n_outputs_)
            check_limit("The number of weights", n_weights, MAX_LM_WEIGHTS, "Use fewer n_states.")

    def _list_orders(self, max_order: int, data: TrainingData) -> list[int]:
        if isinstance(self.n_states, str):
            return [order for order in SEARCH.orders if order <= max_order * self.n_outputs_]
        return [self.n_states]

    def _list_differenced_orders(self, orders: list[int], n_integrators: int) -> list[int]:
        if isinstance(self.n_states, str):
            return [order for order in orders if order + n_integrators <= orders[-1]]
        return [self.n_states - n_integrators] if self.n_states > n_integrators else []

    def _count_warm_up_rows(self, order: int) -> int:
        max_lag = max(lag for lags in self._get_input_lags(0) for lag in lags)
        return max_lag + -(-order // self.n_outputs_)

    def _fit_arx(self, order: int, search: StructureSearch) -> NetworkStructure:
        """Return the ARX model that extends each input lag by `order` further lags."""
        sums = (np.add.outer(lags, range(order + 1)) for lags in self._get_input_lags(0))
        input_lags = tuple(tuple(np.unique(lags).tolist()) for lags in sums)
        return search.fit_arx(input_lags, tuple(range(1, order + 1)))

    def _select_arx_order(self, search: StructureSearch) -> tuple[list[int], int]:
        """Return the ARX orders that fit in the warm-up, and the best of them."""
        orders = list_arx_orders(self.warm_up_ - self._count_warm_up_rows(0), search.data)
        return orders, select_model_order(
            orders, lambda n: search.compute_error(self._fit_arx(n, search)), search.threshold
        )

    def _select_start(
        self, index: int, order: int, max_order: int, linear: LinearModels, search: StructureSearch
    ) -> NetworkStructure:
        """With a fixed `n_states`, every second start reserves one state for the hidden units.

        A linear fit uses a redundant state to fit noise, which is a poor local minimum.
        """
        if isinstance(self.n_states, str) or index % 2 == 0 or order == 1:
            return super()._select_start(index, order, max_order, linear, search)
        if search.compute_error(linear(order)) < 0.5 * search.compute_error(linear(order - 1)):
            return linear(order)
        source = SimulationProblem(linear(order - 1), search.split.training)
        return truncate_linear_model(source, order, source.structure.terms)

    def _compute_target_error(self, search: StructureSearch) -> float:
        return search.compute_error(self._fit_arx(self._select_arx_order(search)[1], search))

    def _fit_linear_model(self, order: int, search: StructureSearch) -> NetworkStructure:
        """Truncate the best ARX model and the smallest sufficient one, and return the better."""
        arx_orders, best = self._select_arx_order(search)
        sufficient = next((n for n in arx_orders if n * self.n_outputs_ >= order), arx_orders[-1])
        input_lags = [np.array(lags, dtype=int) for lags in self._get_input_lags(0)]
        terms, data = Terms(search.data.signals.names, input_lags), search.split.training
        models = []
        for arx_order in sorted({best, sufficient}):
            source = SimulationProblem(self._fit_arx(arx_order, search), data)
            truncated = truncate_linear_model(source, order, terms)
            models.append(refine_linear_model(truncated, data, search.robust))
        # Within 10%, prefer the higher ARX order, all of whose states are estimated from data.
        prefer_higher = search.compute_error(models[-1]) < 1.1 * search.compute_error(models[0])
        return whiten_states(SimulationProblem(models[-1 if prefer_higher else 0], data))

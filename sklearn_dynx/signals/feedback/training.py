"""The training procedure that the three feedback models share."""

from collections.abc import Callable
from copy import copy
from functools import cache
from numbers import Integral
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np

from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.fitting import atomic_fit, limit_blas_threads, make_rng
from sklearn_dynx.base.limits import MAX_LM_WEIGHTS, check_limit
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.data.columns import get_input_columns
from sklearn_dynx.data.lags import LAG_CONSTRAINTS, Terms
from sklearn_dynx.signals.estimator import TrainingData
from sklearn_dynx.signals.feedback.candidates import Candidate, InputLags, StructureSearch
from sklearn_dynx.signals.feedback.constants import SEARCH
from sklearn_dynx.signals.feedback.estimator import FeedbackModel
from sklearn_dynx.signals.feedback.integrators import difference_outputs, find_integrating_outputs
from sklearn_dynx.signals.feedback.linear_initialization import compute_max_lag, estimate_dead_times
from sklearn_dynx.signals.feedback.network import FeedbackNetwork, NetworkStructure
from sklearn_dynx.signals.feedback.pseudo_observations import PseudoObservations
from sklearn_dynx.signals.feedback.search import (
    add_hidden_layer,
    compute_simulation_error,
    make_decay_groups,
    precondition_weights,
    select_model_order,
)
from sklearn_dynx.signals.feedback.segments import find_outliers, perturb_inputs
from sklearn_dynx.signals.feedback.simulation_problem import SimulationProblem

DEFAULT_MAX_ITER = 200
MAX_RETRIES = 3
COUNT_OR_AUTO = [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})]

type LinearModels = Callable[[int], NetworkStructure]  # by order


class FeedbackRegressor(FeedbackModel):
    """Base of the regressors that are trained on their simulation error.

    Training has four stages. Linear models of increasing order are compared on validation
    segments. Hidden units are added to the best, from several random starts and also at higher
    orders, since a linear fit can miss states. The better half of the starts is trained further.
    The best is trained on all rows. If the linear model integrates, models of the differenced
    outputs are candidates too.
    """

    input_lags: Any
    loss: str
    max_iter: int | None
    n_init: int | str
    random_state: Seed

    parameter_constraints: ClassVar = FeedbackModel.parameter_constraints | {
        "loss": [StrOptions({"squared_error", "huber"})],
        "n_init": COUNT_OR_AUTO,
        "input_lags": [*LAG_CONSTRAINTS, StrOptions({"auto"})],
    }

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the model to simulate y from X.

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns)
            The inputs, in time order.
        y : array-like of shape (n_times,) or (n_times, n_outputs)
            The measured outputs.
        sample_weight : array-like of shape (n_times,), default=None
            The weight of each row's error.

        Returns
        -------
        self : object
        """
        data = self._read_training_data(X, y, sample_weight)
        signals, robust = data.signals, self.loss == "huber"
        signals.check_order(SEARCH.warm_up_rows)
        self._check_parameters(data)
        with limit_blas_threads():
            self._terms = None
            if not isinstance(self.input_lags, str):
                columns = get_input_columns(self)
                self._terms = Terms.from_lags(self.input_lags, signals.names, "input_lags", columns)
            if robust:
                weight = data.measurement_weight * ~find_outliers(data.y)
                data = data._replace(measurement_weight=weight)
                data = self._refit_output_scaling(np.flatnonzero(weight), data)
            self._dead_times = estimate_dead_times(signals, data.y, data.measurement_weight)
            warm_up = min(SEARCH.warm_up_rows, int(signals.lengths.max()) // 4)
            max_lag = compute_max_lag(signals, len(signals.names) + self.n_outputs_)
            orders = self._list_orders(max(min(max_lag, warm_up), 1), data)
            self.warm_up_ = max(warm_up, self._count_warm_up_rows(orders[-1]), 1)
            rows, rng = data.select_training_rows(self.warm_up_), make_rng(self.random_state)
            direct = StructureSearch(data, rows, self.warm_up_, robust)
            self._run_search(direct, orders, rng)
            search = self._search_differenced_models(direct, rows, orders, rng)
            self._distill_finalists(search)
            best = self._train_final_model(search, rng)
            if (differencing := search.differencing) is not None:
                model, self._prior = differencing.integrate_model(best, direct.split.training)
                self.net_.module_.set_structure(model)
            self._noise_ratio = self._select_noise_ratio(data)
        self.n_iter_ = len(self.net_.history)
        return self

    @property
    def _max_epochs(self) -> int:
        return self.max_iter or DEFAULT_MAX_ITER

    @property
    def _allows_linear_model(self) -> bool:
        return getattr(self, "n_hidden", None) == "auto"

    def _check_parameters(self, data: TrainingData) -> None:
        """Raise a ValueError for parameters that exceed a size limit or conflict."""

    def _list_orders(self, max_order: int, data: TrainingData) -> list[int]:
        """Return the orders that the parameters allow, in ascending order."""
        raise NotImplementedError

    def _list_differenced_orders(self, orders: list[int], n_integrators: int) -> list[int]:
        """Return the orders that the parameters still allow once the integrators are added."""
        return []

    def _count_warm_up_rows(self, order: int) -> int:
        """Return the number of leading rows that a model of this order cannot predict."""
        raise NotImplementedError

    def _compute_target_error(self, search: StructureSearch) -> float | None:
        """Return the error of a linear model of sufficient order, or None if it is unknown."""
        return None

    def _fit_linear_model(self, order: int, search: StructureSearch) -> NetworkStructure:
        """Return the linear model of this order, fitted to the training segments."""
        raise NotImplementedError

    def _initialize_network(
        self, linear: NetworkStructure, search: StructureSearch, rng: np.random.Generator
    ) -> NetworkStructure | None:
        """Return a network that is initialized from `linear`, or None if `n_hidden` is 0."""
        n_hidden = self.n_hidden
        if isinstance(n_hidden, str):
            n_hidden = int(np.clip(np.sqrt(len(search.data.y)) / 18, 6, 12))
        if n_hidden == 0:
            return None
        n_features, n_targets = linear.template.layers[0].weight.shape
        n_weights = (n_hidden + n_features + 1) * n_targets + (n_features + 1) * n_hidden
        check_limit("The number of weights", n_weights, MAX_LM_WEIGHTS, "Use fewer hidden units.")
        return add_hidden_layer(linear, n_hidden, rng, search.is_input_affine)

    def _make_candidate(self, structure: NetworkStructure, search: StructureSearch) -> Candidate:
        structure = precondition_weights(structure, search.split.training)
        net = self._make_net(
            FeedbackNetwork(structure),
            "lm",
            [],
            optimizer__decay=0.3 * search.compute_error(structure) + 1e-12,
            optimizer__n_warmup_steps=8,
            optimizer__robust=search.robust,
            optimizer__tolerance=2e-3,
            optimizer__groups=make_decay_groups(structure),
        )
        return Candidate(net)

    def _select_start(
        self, index: int, order: int, max_order: int, linear: LinearModels, search: StructureSearch
    ) -> NetworkStructure:
        """Return the linear model that initializes the random start `index`."""
        orders = [n for n in (order, -(-3 * order // 2), 5 * order // 2) if n <= max_order]
        return linear(orders[(0, 1, 2, 1)[index % 4] % len(orders)])

    def _attach_validation(self, candidate: Candidate, search: StructureSearch) -> None:
        if self._callbacks_need_validation():
            structure = candidate.net.module_.structure
            candidate.validation_problem = SimulationProblem(structure, search.split.validation)

    def _run_search(
        self, search: StructureSearch, orders: list[int], rng: np.random.Generator
    ) -> None:
        """Set the linear model and the finalists of `search`."""
        linear = cache(lambda order: self._fit_linear_model(order, search))
        target_error, n_rows = self._compute_target_error(search), len(search.data.y)
        order = select_model_order(
            orders, lambda n: search.compute_error(linear(n)), search.threshold, target_error
        )
        search.linear, linear_error = linear(order), search.compute_error(linear(order))
        max_error = search.threshold * linear_error - 1e-12
        n_starts = 4 if n_rows > SEARCH.extra_starts_max_rows else 8
        n_starts = n_starts if isinstance(self.n_init, str) else self.n_init

        def train_candidate(candidate: Candidate, epochs: int) -> None:
            self._attach_validation(candidate, search)
            candidate.train(search.split.training, epochs, search.pseudo_data)
            candidate.error = search.compute_error(candidate.structure, candidate.prior)

        if n_rows <= SEARCH.short_record_rows or search.differencing is not None:
            search.pseudo_data = PseudoObservations.from_linear_model(
                search.linear.to_recurrence(), linear_error, search.split.full, rng
            )
        candidates: list[Candidate] = []
        for index in range(n_starts):
            start = self._select_start(index, order, orders[-1], linear, search)
            network = self._initialize_network(start, search, rng)
            if index and network and len(network.get_weights()) > SEARCH.max_restart_weights:
                network = self._initialize_network(search.linear, search, rng)
            if network is None:
                break
            candidates.append(self._make_candidate(network, search))
            train_candidate(candidates[-1], self._max_epochs // 8)
            if len(candidates) >= 3 and min(map(attrgetter("error"), candidates)) > max_error:
                break
        candidates.sort(key=attrgetter("error"))
        n_finalists = max(n_starts // 2, 1)
        finalists, search.eliminated = candidates[:n_finalists], candidates[n_finalists:]
        for candidate in finalists:
            train_candidate(candidate, self._max_epochs // 4)
        search.finalists = sorted(finalists, key=attrgetter("error"))
        if not finalists or (search.finalists[0].error > max_error and self._allows_linear_model):
            search.pseudo_data, search.eliminated = None, []
            search.finalists = [self._make_candidate(search.linear, search)]

    def _search_differenced_models(
        self, direct: StructureSearch, rows: Array, orders: list[int], rng: np.random.Generator
    ) -> StructureSearch:
        """Return a search on the differenced outputs, or `direct` if its risk is clearly lower.

        The order is raised from the lowest for as long as that lowers the risk.
        """
        mask = find_integrating_outputs(direct.linear, int(direct.data.signals.lengths.max()))
        orders = self._list_differenced_orders(orders, int(mask.sum()))
        weight = direct.data.measurement_weight
        rows = rows[weight[rows - 1] * weight[rows] > 0]
        if not (mask.any() and orders and len(rows) and self.n_hidden):
            return direct
        differencing, data = difference_outputs(direct.data, mask)
        prototype = StructureSearch(data, rows, self.warm_up_, direct.robust, differencing)
        estimate_risk = cache(direct.estimate_risk)

        def search_order(order: int, is_input_affine: bool) -> StructureSearch:
            search = copy(prototype)
            search.is_input_affine = is_input_affine
            self._run_search(search, [order], rng)
            return search

        best = min(search_order(orders[0], True), search_order(orders[0], False), key=estimate_risk)
        for order in orders[1:]:
            larger = search_order(order, best.is_input_affine)
            if estimate_risk(larger) > direct.threshold * estimate_risk(best):
                break
            best = larger
        return direct if estimate_risk(direct) < direct.threshold * estimate_risk(best) else best

    def _distill_finalists(self, search: StructureSearch) -> None:
        """Make the median of the finalists the teacher of the pseudo-observations."""
        pseudo_data, data, best = search.pseudo_data, search.split.full, search.finalists[0]
        if pseudo_data is None or len(search.finalists) < 2:
            return
        outputs = []
        for candidate in search.finalists:
            candidate.train(data, self._max_epochs // 8, pseudo_data)
            assert candidate.prior is not None
            model = candidate.net.module_.to_recurrence()
            outputs.append(pseudo_data.simulate_model(model, candidate.prior, data.warm_up))
        variance = compute_simulation_error(best.structure, best.prior, data, search.robust)
        search.pseudo_data = pseudo_data.with_ensemble_teacher(np.array(outputs), variance)

    def _train_final_model(
        self, search: StructureSearch, rng: np.random.Generator
    ) -> NetworkStructure:
        """Train the best finalist on all rows. If it diverges, retry from a new start."""
        self._train_on_all_rows(candidate := search.finalists[0], search)
        for retry in range(MAX_RETRIES):
            if not self._has_diverged(candidate, search):
                break
            start = self._initialize_network(search.linear, search, rng)
            if retry == MAX_RETRIES - 1 and self._allows_linear_model:
                start, search.pseudo_data = None, None
            candidate = self._make_candidate(start or search.linear, search)
            self._train_on_all_rows(candidate, search)
        return candidate.structure

    def _train_on_all_rows(self, candidate: Candidate, search: StructureSearch) -> None:
        """Train on a subsample and then on the full records, and set `net_`."""
        self._attach_validation(candidate, search)
        data, epochs = search.split.full, self._max_epochs
        subsample = data.subsample_rows(30_000)
        if len(subsample.bounds) != len(data.bounds):
            candidate.train(subsample, 3 * epochs // 8)
        candidate.train(data, min(epochs // 4, epochs * 15_000 // len(data.y)), search.pseudo_data)
        assert candidate.prior is not None
        self.net_, self._prior = candidate.net, candidate.prior

    def _has_diverged(self, candidate: Candidate, search: StructureSearch) -> bool:
        """Return True if the error on the full records far exceeds that of the linear model.

        The input is perturbed, because an unstable network can still fit a single trajectory.
        """
        data = search.split.full._replace(u=perturb_inputs(search.split.full.u, 0.05))
        error = compute_simulation_error(candidate.structure, candidate.prior, data, search.robust)
        linear_error = compute_simulation_error(search.linear, None, data, search.robust)
        return error > SEARCH.divergence_ratio * linear_error + 1e-10

    def _select_noise_ratio(self, data: TrainingData) -> float:
        """Return the largest noise ratio whose one-step error is within 2% of the minimum."""
        signals = data.signals.head(3000)
        y, errors = data.y[: len(signals)], []
        weight = data.measurement_weight[: len(signals)] * (signals.record_offsets > self.warm_up_)
        for ratio in SEARCH.noise_ratios:
            with np.errstate(all="ignore"):
                predicted = self._predict_ahead_standardized(signals, y, 1, ratio)
                error = weight @ np.sum((predicted - y) ** 2, axis=1)
            errors.append(np.nan_to_num(error, nan=np.inf))
        return SEARCH.noise_ratios[int(np.argmax(errors <= 1.02 * np.min(errors) + 1e-10 * len(y)))]

    def _get_input_lags(self, order: int) -> InputLags:
        """Return each input's lags: `input_lags`, or else 0 to `order` after its dead time."""
        if self._terms is not None:
            return tuple(tuple(lags.tolist()) for lags in self._terms.lags_per_input)
        return tuple(tuple(range(lag, lag + order + 1)) for lag in self._dead_times.tolist())

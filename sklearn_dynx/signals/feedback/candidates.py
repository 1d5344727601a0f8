"""The state of one structure search, and the candidate networks that it trains."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Terms
from sklearn_dynx.signals.estimator import TrainingData
from sklearn_dynx.signals.feedback.error_whitening import whiten_errors
from sklearn_dynx.signals.feedback.initial_states import StatePrior
from sklearn_dynx.signals.feedback.integrators import OutputDifferencing
from sklearn_dynx.signals.feedback.linear_initialization import fit_arx
from sklearn_dynx.signals.feedback.network import NetworkStructure
from sklearn_dynx.signals.feedback.pseudo_observations import PseudoObservations
from sklearn_dynx.signals.feedback.search import (
    compute_improvement_threshold,
    compute_simulation_error,
    refine_linear_model,
    simulate_segments,
)
from sklearn_dynx.signals.feedback.segments import SimulationSegments, add_square_wave, split_rows
from sklearn_dynx.signals.feedback.simulation_problem import SimulationProblem
from sklearn_dynx.training.levenberg_marquardt import LevenbergMarquardt, get_flat_weights
from sklearn_dynx.training.net import Net

type InputLags = tuple[tuple[int, ...], ...]


@dataclass
class Candidate:
    """A network in training, and its error on the validation segments."""

    net: Net
    prior: StatePrior | None = None
    error: float = np.inf
    validation_problem: SimulationProblem | None = None  # only for the user's callbacks

    @property
    def structure(self) -> NetworkStructure:
        """The network with its current weights."""
        module = self.net.module_
        return module.structure.with_weights(get_flat_weights(module.parameters()))

    def train(
        self, data: SimulationSegments, epochs: int, pseudo_data: PseudoObservations | None = None
    ) -> None:
        """Train for `epochs` more epochs, at least one, and update the state prior."""
        module, optimizer = self.net.module_, self.net.optimizer_
        robust = getattr(optimizer, "robust", False)
        if pseudo_data is not None:
            variance = compute_simulation_error(self.structure, self.prior, data, robust)
            data = pseudo_data.append_to_segments(data, variance)
        problem = SimulationProblem(module.structure, data)
        theta = get_flat_weights(module.parameters())
        # A filter would spread outliers, and steepest descent uses the paper's unfiltered loss.
        unfiltered = robust or not isinstance(optimizer, LevenbergMarquardt)
        loss = problem if unfiltered else whiten_errors(problem, theta)
        self.net.fit_batches(loss, self.validation_problem, max(epochs, 1))
        problem.accept_weights(get_flat_weights(module.parameters()))
        self.prior = problem.prior


class StructureSearch:
    """The data of one search, and the models fitted to it so far.

    With `differencing`, `data.y` holds first differences. With `is_input_affine`, the hidden
    units read only the state, so that the inputs act linearly.
    """

    linear: NetworkStructure
    finalists: list[Candidate]  # in ascending order of error
    eliminated: list[Candidate]

    def __init__(
        self,
        data: TrainingData,
        rows: Array,
        warm_up: int,
        robust: bool,
        differencing: OutputDifferencing | None = None,
    ) -> None:
        self.data, self.robust, self.differencing = data, robust, differencing
        self.is_input_affine = False
        self.split = split_rows(data, rows, warm_up)
        self.threshold = compute_improvement_threshold(self.split.validation)
        self.fit_arx = cache(self._fit_arx)
        self.pseudo_data: PseudoObservations | None = None

    def _fit_arx(self, input_lags: InputLags, output_lags: tuple[int, ...]) -> NetworkStructure:
        """Return the ARX model that minimizes the simulation error."""
        data = self.data
        terms = Terms(data.signals.names, [np.array(lags, dtype=int) for lags in input_lags])
        lags = np.array(output_lags, dtype=int)
        one_step_model = fit_arx(data.signals, data.y, data.measurement_weight, terms, lags)
        return refine_linear_model(one_step_model, self.split.training, self.robust)

    def compute_error(self, structure: NetworkStructure, prior: StatePrior | None = None) -> float:
        """Return the simulation error on the validation segments."""
        return compute_simulation_error(structure, prior, self.split.validation, self.robust)

    def estimate_risk(self, search: StructureSearch) -> float:
        """Return the expected error of the best finalist of `search` on a new input.

        It is the validation error plus the variance between the starts on a perturbed input.
        If the records repeat one trajectory, only that variance reveals what is undetermined.
        """
        models = [(start.structure, start.prior) for start in search.finalists + search.eliminated]
        if search.differencing is not None:
            integrate_model = search.differencing.integrate_model
            models = [integrate_model(model, self.split.training) for model, _ in models]
        data = self.split.validation
        u = add_square_wave(data.u)
        with np.errstate(all="ignore"):
            best, *others = (simulate_segments(*model, data, u)[0] for model in models)
            variance = np.median([np.mean((other - best) ** 2) / 2 for other in others] or 0)
        return float(np.nan_to_num(self.compute_error(*models[0]) + variance, nan=np.inf))

"""The simulation error of a network with feedback, as a least-squares problem."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import eig

from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.recurrence import compute_spectral_radius, concatenate_ranges
from sklearn_dynx.signals.feedback.initial_states import StatePrior, fit_initial_states
from sklearn_dynx.signals.feedback.network import NetworkStructure
from sklearn_dynx.signals.feedback.segments import SimulationSegments
from sklearn_dynx.training.levenberg_marquardt import LeastSquares

JACOBIAN_BLOCK_ROWS = 1024
MIN_BARRIER_RADIUS = 0.5


class SimulationProblem(LeastSquares):
    """The free-run error on the segments `data`.

    The initial state of each segment is estimated from its first rows, as in prediction. It is
    thus a function of the weights, which the Jacobian includes, and records add no unknowns.

    Attributes
    ----------
    prior : StatePrior
        This and the other attributes belong to the weights of the last `accept_weights` call.
    initial_states : ndarray of shape (n_segments, n_states)
    trajectory : ndarray of shape (n_rows, n_states)
        The state before each row.
    """

    def __init__(self, structure: NetworkStructure, data: SimulationSegments) -> None:
        self.structure, self.data = structure, data
        runs, model = data.bounds.copy(), structure.to_recurrence()
        runs[:, 1] = np.maximum(runs[:, 1], runs[:, 0] + model.n_lead_rows)
        self.runs = runs = runs[runs[:, 1] < runs[:, 2]]
        min_rows = 0 if model.has_output_state else model.min_rows_for_state
        lengths = np.minimum(
            runs[:, 2] - runs[:, 1], max(data.warm_up - model.n_lead_rows, min_rows)
        )
        self.warm_up_runs = np.column_stack([runs[:, :2], runs[:, 1] + lengths])
        self._warm_up_mask = np.arange(lengths.max()) < lengths[:, None]
        rows = concatenate_ranges(runs[:, 1], runs[:, 2])
        self.target, weight = data.y[rows], data.loss_weight[rows]
        self.weight = weight * weight.sum() / (weight @ weight) if weight.any() else weight
        self.prior = StatePrior.from_size(model.n_states)
        self._last_evaluation: tuple[Array, Array] | None = None  # theta and its initial states
        # An integrator has radius 1, so allow growth that is too slow to be visible in the data.
        self.max_radius = 1 + 0.5 / max(data.n_measured_rows, 1000)

    def accept_weights(self, theta: Array) -> Array:
        """Refit the initial states and their prior, and return the simulated outputs."""
        if self._last_evaluation is None:
            self._refit_states(theta, None)
        assert self._last_evaluation is not None
        last_theta, states = self._last_evaluation
        return self._refit_states(theta, states if np.array_equal(theta, last_theta) else None)

    def _refit_states(self, theta: Array, guess: Array | None) -> Array:
        model, u = self.structure.to_recurrence(theta), self.data.u
        fit = fit_initial_states(model, self.prior, self.data[:3], self.warm_up_runs, guess)
        self.initial_states, self._gains, variance = fit
        self._warm_up_outputs = model.simulate(u, self.warm_up_runs, fit.states.copy())
        self.trajectory = np.empty((len(self), model.n_states))
        outputs = model.simulate(u, self.runs, fit.states.copy(), trajectory=self.trajectory)
        if np.all(np.abs(outputs) < 1e6):
            self.prior = StatePrior.from_states(self.trajectory[:: -(-len(self) // 2000)], variance)
        self._last_evaluation = theta, fit.states
        return outputs

    def compute_outputs(self, theta: Array) -> Array:
        """Simulate with `theta` near the accepted weights. An unstable model gives infinity."""
        model, u = self.structure.to_recurrence(theta), self.data.u
        if compute_spectral_radius(model.compute_saturated_transition()) >= self.max_radius:
            return np.full_like(self.target, np.inf)
        # Correct the initial states to first order: a full refit would make the loss discontinuous.
        change = np.zeros((*self._warm_up_mask.shape, model.n_outputs))
        with np.errstate(all="ignore"):
            outputs = model.simulate(u, self.warm_up_runs, self.initial_states.copy())
            change[self._warm_up_mask] = outputs - self._warm_up_outputs
            correction = np.einsum("rij,rj->ri", self._gains, change.reshape(len(change), -1))
        self._last_evaluation = theta, self.initial_states - correction
        return model.simulate(u, self.runs, self.initial_states - correction)

    def compute_barrier(self, theta: Array) -> tuple[Array, Array]:
        """Return the log stability margins of the linear path's slow poles, and their Jacobian."""
        structure, template = self.structure, self.structure.template
        transition = structure.to_recurrence(theta).compute_saturated_transition()
        if (template.hidden and template.bypass is None) or not len(transition):
            return super().compute_barrier(theta)
        poles, left, right = eig(transition, left=True, check_finite=False)
        is_slow = np.abs(poles) > MIN_BARRIER_RADIUS
        poles, left, right = poles[is_slow], left[:, is_slow].conj(), right[:, is_slow]
        margins = np.maximum(self.max_radius - np.abs(poles), 1e-300)
        # d(pole) = left · dA · right / (left · right), and d|pole| is its radial component.
        dot = np.sum(left * right, axis=0)
        scale = -poles.conj() / np.abs(poles) / margins * dot.conj() / (np.abs(dot) ** 2 + 1e-24)
        n_units = len(template.layers[-1].bias)
        unit_factors = np.pad(left * scale, ((0, n_units), (0, 0)))[:n_units]
        feature_factors = structure.projection[: len(transition)].T @ right
        if template.bypass is None:
            feature_factors = np.pad(feature_factors, ((0, 1), (0, 0)))
        jacobian = np.einsum("up,fp->puf", unit_factors, feature_factors).real
        jacobian = jacobian.reshape(len(poles), n_units * len(feature_factors))
        n_other_weights = len(template.get_flat_weights()) - jacobian.shape[1]
        jacobian = structure.select_trainable(np.pad(jacobian, ((0, 0), (n_other_weights, 0))))
        log_margins = np.log(margins / (self.max_radius - MIN_BARRIER_RADIUS))
        return log_margins, jacobian * structure.weight_scale

    def compute_trajectory(self) -> Array:
        """Return the state before each simulated row, for the weights of the template."""
        self.accept_weights(self.structure.get_weights())
        return self.trajectory

    def iterate_jacobian(self, theta: Array) -> Iterator[Array]:
        """Yield row blocks of the Jacobian at the accepted weights; short segments share one."""
        pending: list[Array] = []
        for block in self._iterate_sensitivities(theta):
            pending.append(block)
            if sum(map(len, pending)) >= JACOBIAN_BLOCK_ROWS:
                yield self._flush_blocks(pending)
        if pending:
            yield self._flush_blocks(pending)

    def _flush_blocks(self, pending: list[Array]) -> Array:
        block = pending[0] if len(pending) == 1 else np.concatenate(pending)
        pending.clear()
        block = self.structure.select_trainable(block)
        block *= self.structure.weight_scale
        return block

    def _iterate_sensitivities(self, theta: Array) -> Iterator[Array]:
        model, u = self.structure.to_recurrence(theta), self.data.u
        projection = np.array(self.structure.projection, order="C")
        shape = 1, model.n_states, len(self.structure.template.get_flat_weights())
        block_rows = max(JACOBIAN_BLOCK_ROWS // model.n_outputs, 128)
        segments = zip(self.runs, self.warm_up_runs, self.initial_states, self._gains, strict=True)
        for run, warm_up_run, state, gain in segments:
            states = state[None].copy()
            _, warm_up_jacobian = model.compute_sensitivities(
                u, warm_up_run[None], states.copy(), np.zeros(shape), projection
            )
            state_jacobians = -(gain[:, : len(warm_up_jacobian)] @ warm_up_jacobian)[None]
            for begin in range(run[1], run[2], block_rows):
                runs = np.array([[run[0], begin, min(begin + block_rows, run[2])]])
                yield model.compute_sensitivities(u, runs, states, state_jacobians, projection)[1]

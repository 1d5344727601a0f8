"""Estimate the initial state of a run from the outputs measured along it."""

from typing import NamedTuple

import numpy as np

from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.recurrence import Recurrence, concatenate_ranges

MAX_ITERATIONS = 15
N_RESTARTS = 6


class StatePrior(NamedTuple):
    """A Gaussian prior on the state, and the residual variance of an initial-state fit.

    It keeps the estimate from a few noisy rows inside the distribution of simulated states.
    """

    mean: Array
    precision: Array
    noise_variance: float
    restart_states: Array  # (n_restarts, n_states): further starting points of the fit

    @classmethod
    def from_size(cls, n_states: int) -> StatePrior:
        """Return the standard normal prior."""
        return cls(np.zeros(n_states), np.eye(n_states), 1e-4, np.zeros((0, n_states)))

    @classmethod
    def from_states(cls, states: Array, noise_variance: float) -> StatePrior:
        """Return the prior with the mean of `states` and twice their standard deviation."""
        mean = states.mean(axis=0)
        covariance = 4 * (states - mean).T @ (states - mean) / len(states)
        restart_states = states[np.linspace(0, len(states) - 1, N_RESTARTS).astype(int)]
        jitter = 1e-10 * np.trace(covariance) + 1e-12
        precision = np.linalg.inv(covariance + jitter * np.eye(len(mean)))
        return cls(mean, precision, noise_variance, restart_states)

    def marginalize_directions(self, directions: Array) -> StatePrior:
        """Return the prior that is flat along the columns of `directions`."""
        cross = self.precision @ directions
        reduction = (1 - 1e-12) * cross @ np.linalg.solve(directions.T @ cross, cross.T)
        return self._replace(precision=self.precision - reduction)


class InitialStateFit(NamedTuple):
    """Estimated states, their derivatives with respect to the outputs, and the median MSE."""

    states: Array  # (n_runs, n_states)
    gains: Array  # (n_runs, n_states, longest run × n_outputs)
    residual_variance: float


def fit_initial_states(
    model: Recurrence,
    prior: StatePrior,
    signals: tuple[Array, Array, Array],
    runs: Array,
    guess: Array | None = None,
) -> InitialStateFit:
    """Estimate each run's initial state from `signals`: inputs, outputs and measurement weights.

    Without a `guess`, a nonlinear model is fitted from several starts, and the best is kept.
    """
    restarts = prior.restart_states[: None if guess is None and model.network.hidden else 0]
    repeated_runs = np.tile(runs, (1 + len(restarts), 1))
    *results, costs = _run_gauss_newton(model, prior, signals, repeated_runs, guess, restarts)
    # A restart replaces the first start only if it is significantly better.
    costs[len(runs) :] += 1
    best = costs.reshape(-1, len(runs)).argmin(axis=0) * len(runs) + np.arange(len(runs))
    states, gains, errors = (result[best] for result in results)
    return InitialStateFit(states, gains, float(np.median(errors)))


def _run_gauss_newton(
    model: Recurrence,
    prior: StatePrior,
    signals: tuple[Array, Array, Array],
    runs: Array,
    guess: Array | None,
    restarts: Array,
) -> tuple[Array, Array, Array, Array]:
    """Return the states, gains, mean squared errors and costs of all runs, fitted as a batch.

    `runs` has one more copy of the original runs for each starting state in `restarts`.
    """
    u, y, weight = signals
    n_states, n_outputs, identity = model.n_states, model.n_outputs, np.eye(model.n_states)
    lengths, rows = runs[:, 2] - runs[:, 1], concatenate_ranges(runs[:, 1], runs[:, 2])
    mask = np.arange(lengths.max()) < lengths[:, None]
    sqrt_weight = np.zeros(mask.shape)
    sqrt_weight[mask] = np.sqrt(weight[rows])
    # The state of a NARX model is the outputs before the run, so it is measured directly.
    measured, state_weight = np.zeros((2, len(runs), n_states))
    if model.has_output_state:
        past_rows = runs[:, 1, None] - np.arange(1, n_states // n_outputs + 1)
        measured = y[past_rows].reshape(state_weight.shape)
        state_weight = weight[past_rows].repeat(n_outputs, axis=1)
    n_values = np.maximum(n_outputs * np.sum(sqrt_weight**2, axis=1) + state_weight.sum(axis=1), 1)
    noise = prior.noise_variance + 1e-18
    if guess is None:
        hessian = state_weight[..., None] * identity + noise * prior.precision
        descent = state_weight * (measured - prior.mean)
        guess = prior.mean + np.linalg.solve(hessian, descent[..., None])[..., 0]
        n_runs = len(runs) // (1 + len(restarts))
        guess[n_runs:] = restarts.repeat(n_runs, axis=0)

    # The weighted [Jacobian, residual] of each run, padded with zeros, and a view of it.
    padded = np.zeros((*mask.shape, n_outputs, n_states + 1))
    design = padded.reshape(len(runs), mask.shape[1] * n_outputs, n_states + 1)
    best, step, best_cost = guess.copy(), np.zeros_like(guess), np.full(len(runs), np.inf)
    gains, best_error = np.zeros((len(runs), n_states, design.shape[1])), np.full(len(runs), noise)
    with np.errstate(all="ignore"):
        for _ in range(MAX_ITERATIONS if n_states else 0):
            trial = best + step
            state_jacobians = np.tile(identity, (len(runs), 1, 1))
            output, jacobian = model.compute_sensitivities(u, runs, trial.copy(), state_jacobians)
            padded[mask, :, :-1] = jacobian.reshape(len(rows), n_outputs, n_states)
            padded[mask, :, -1] = y[rows] - output
            padded *= sqrt_weight[..., None, None]
            gram = design.transpose(0, 2, 1) @ design
            error = (gram[:, -1, -1] + np.sum(state_weight * (measured - trial) ** 2, 1)) / n_values
            # The variance includes the current error, so the prior dominates until the outputs fit.
            variance, prior_score = noise + error, (prior.mean - trial) @ prior.precision
            cost = n_values * np.log(variance) + np.sum(prior_score * (prior.mean - trial), axis=1)
            accepted = (cost <= best_cost) & np.isfinite(gram).all(axis=(1, 2))
            hessian = gram[:, :-1, :-1] + state_weight[..., None] * identity
            hessian += variance[:, None, None] * prior.precision
            hessian += 1e-14 * np.trace(hessian, axis1=1, axis2=2)[:, None, None] * identity
            descent = gram[:, :-1, -1] + state_weight * (measured - trial)
            descent += variance[:, None] * prior_score
            inverse = np.linalg.inv(hessian[accepted])
            best[accepted], best_cost[accepted] = trial[accepted], cost[accepted]
            best_error[accepted] = error[accepted]
            step /= 4
            step[accepted] = np.einsum("rij,rj->ri", inverse, descent[accepted])
            gains[accepted] = inverse @ design[accepted, :, :-1].transpose(0, 2, 1)
            if np.all(np.abs(np.sum(step * descent, axis=1)) <= 0.01 * variance):
                best[accepted] += step[accepted]
                break
    gains *= sqrt_weight.repeat(n_outputs, axis=1)[:, None]
    return best, gains, best_error, best_cost

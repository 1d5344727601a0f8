"""The Levenberg-Marquardt optimizer, and the least-squares problems that it solves."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from scipy.linalg import lapack
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from sklearn_dynx.base.fitting import limit_blas_threads
from sklearn_dynx.base.types import Array

MAX_CACHED_JACOBIAN_BYTES = 2**28
MAX_DAMPING_TRIALS = 10
# The barrier's weight relative to the error: enough to steer steps along a constraint.
BARRIER_WEIGHT = 1e-3
# The finite-difference step for the geodesic acceleration, as a fraction of the velocity.
CURVATURE_STEP = 0.1
# The evidence rule alone can shrink one layer's weights and grow the next one's without bound.
# Standardized data never needs a larger prior variance of the weights than this.
MAX_PRIOR_VARIANCE = 1.0
# The decay changes slowly, so that new units become useful before it prunes them.
MAX_DECAY_DECREASE, MAX_DECAY_INCREASE = 4, 3
# Huber's threshold for 95% efficiency under Gaussian noise, in median absolute residuals.
HUBER_THRESHOLD = 1.345 * 1.4826
# Limits the correlation time of the residuals to 99 samples.
MAX_AUTOCORRELATION = 0.98


class LeastSquares(ABC):
    """A network and its data, as a function of the flat weight vector.

    Attributes
    ----------
    target : ndarray of shape (n_rows, n_outputs)
        The target outputs, in time order.
    weight : ndarray of shape (n_rows,) or None
        The weight of each row, averaging 1.
    """

    target: Array
    weight: Array | None

    def __len__(self) -> int:
        return len(self.target)

    @abstractmethod
    def compute_outputs(self, theta: Array) -> Array:
        """Return the outputs, shaped like `target`; not finite if `theta` is infeasible."""

    @abstractmethod
    def iterate_jacobian(self, theta: Array) -> Iterator[Array]:
        """Yield the derivative of the flattened outputs, in consecutive blocks of rows."""

    def accept_weights(self, theta: Array) -> Array:
        """Return the outputs at an accepted iterate. A subclass may update its state here."""
        return self.compute_outputs(theta)

    def compute_barrier(self, theta: Array) -> tuple[Array, Array]:
        """Return the logarithms of margins that must stay positive, and their Jacobian."""
        return np.zeros(0), np.zeros((0, len(theta)))

    def compute_error(self, outputs: Array, huber: float | None = None) -> float:
        """Return the weighted sum of squared errors, or Huber's loss with threshold `huber`."""
        with np.errstate(over="ignore", invalid="ignore"):
            magnitude = np.abs(outputs - self.target)
            clipped = magnitude if huber is None else np.minimum(magnitude, huber)
            per_row = np.einsum("ij,ij->i", clipped, 2 * magnitude - clipped)
            total = float(per_row.sum() if self.weight is None else per_row @ self.weight)
        return total if np.isfinite(total) else np.inf


class _Linearization:
    """`JᵀJ` and products with `Jᵀ`, accumulated blockwise to bound the memory."""

    def __init__(
        self, problem: LeastSquares, theta: Array, sqrt_weight: Array | None, residual: Array
    ) -> None:
        self.problem, self.theta, self.sqrt_weight = problem, theta, sqrt_weight
        self.cached_blocks: list[tuple[slice, Array]] | None = []
        self.gram = np.zeros((len(theta), len(theta)))
        self.gradient = np.zeros(len(theta))
        if sqrt_weight is not None:
            residual = residual * sqrt_weight
        pending: deque[Future[Array]] = deque()
        with limit_blas_threads() as n_threads, ThreadPoolExecutor(n_threads) as pool:
            for rows, block in self._iterate_blocks():
                pending.append(pool.submit(np.matmul, block.T, block))
                self.gradient += residual[rows].astype(block.dtype) @ block
                self.epsilon = float(np.finfo(block.dtype).eps)
                if rows.stop * len(theta) * block.itemsize > MAX_CACHED_JACOBIAN_BYTES:
                    self.cached_blocks = None
                if self.cached_blocks is not None:
                    self.cached_blocks.append((rows, block))
                if len(pending) > n_threads:
                    self.gram += pending.popleft().result()
            for future in pending:
                self.gram += future.result()

    def _iterate_blocks(self) -> Iterator[tuple[slice, Array]]:
        start = 0
        for block in self.problem.iterate_jacobian(self.theta):
            rows = slice(start, start := start + len(block))
            if self.sqrt_weight is not None:
                block *= self.sqrt_weight[rows, None].astype(block.dtype)
            yield rows, block

    def multiply_transposed(self, vector: Array) -> Array:
        """Return `Jᵀ W vector`, where W holds the weights of the residuals."""
        if self.sqrt_weight is not None:
            vector = vector * self.sqrt_weight
        total = np.zeros(len(self.theta))
        for rows, block in self.cached_blocks or self._iterate_blocks():
            total += vector[rows].astype(block.dtype) @ block
        return total


class LevenbergMarquardt(torch.optim.Optimizer):
    """Damped Gauss-Newton steps with geodesic acceleration and learned weight decay.

    It minimizes `Σ error² + Σ decay θ²` over the weights θ. Geodesic acceleration (Transtrum
    and Sethna 2012) adds a second-order correction to each step. Each group of weights has
    one decay, which MacKay's (1992) evidence rule re-estimates. The computation runs on the
    CPU, regardless of the module's device.

    Parameters
    ----------
    params : iterable of Parameter
        The weights, in the order of the problem's flat vector.
    lr : float
        Unused; skorch passes it to every optimizer.
    groups : ndarray of shape (n_weights,)
        The group of each weight, or -1 for a weight without decay.
    decay : float
        The initial decay of every group.
    learn_decay : bool
        Whether the evidence rule updates the decays.
    n_warmup_steps : int
        The number of steps before the first update of the decays.
    robust : bool
        Whether to use Huber's loss, with a threshold of 1.345 robust standard deviations.
    tolerance : float
        The relative decrease of the loss below which the optimizer has converged.
    window : int
        The number of steps over which that decrease is summed.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1.0,
        *,
        groups: Array,
        decay: float = 3.0,
        learn_decay: bool = True,
        n_warmup_steps: int = 1,
        robust: bool = False,
        tolerance: float = 5e-3,
        window: int = 5,
    ) -> None:
        super().__init__(params, {"lr": lr})
        self.groups, self.learn_decay, self.robust = groups, learn_decay, robust
        self.tolerance, self.window, self.n_warmup_steps = tolerance, window, n_warmup_steps
        self.decays = np.full(self.groups.max(initial=-1) + 1, decay)
        self.damping, self.n_steps = 1e-2, 0
        self.relative_gains: list[float] = []
        self.huber: float | None = None

    @property
    def has_converged(self) -> bool:
        """Whether the last `window` steps lowered the loss by less than `tolerance` in total."""
        recent_gains = self.relative_gains[-self.window :]
        return len(recent_gains) >= self.window and sum(recent_gains) < self.tolerance

    def step(self, problem: LeastSquares) -> Array:  # type: ignore[override]
        """Take one step that lowers the loss, if there is one; return the new outputs."""
        params = [p for group in self.param_groups for p in group["params"]]
        theta = get_flat_weights(params)
        outputs = problem.accept_weights(theta)
        residual = outputs - problem.target
        sqrt_weight = self._compute_sqrt_weights(problem, residual)
        linearization = _Linearization(problem, theta, sqrt_weight, residual.ravel())
        error = problem.compute_error(outputs, self.huber)
        self.n_steps += 1
        # With many rows per weight the decay has little effect, so it is updated less often.
        update_interval = 1 if len(problem) < 10 * len(theta) else 2
        if (
            self.learn_decay
            and self.n_steps > self.n_warmup_steps
            and self.n_steps % update_interval == 0
        ):
            self._update_decays(linearization, theta, residual, error)
        decay = self._get_weight_decays()
        log_margins, barrier_jacobian = problem.compute_barrier(theta)
        barrier_weight = BARRIER_WEIGHT * error
        linearization.gram += barrier_weight * barrier_jacobian.T @ barrier_jacobian
        loss = error + decay @ theta**2
        gradient = (
            linearization.gradient + decay * theta - barrier_weight * barrier_jacobian.sum(axis=0)
        )

        self.relative_gains.append(0.0)
        damping, damping_growth = self.damping, 2.0
        # The geometric mean of Levenberg's uniform damping and Marquardt's diagonal scaling.
        metric = np.sqrt(len(problem) * np.maximum(np.diag(linearization.gram), len(problem)))
        for _ in range(MAX_DAMPING_TRIALS):
            factor = _factorize_cholesky(linearization.gram, decay + damping * metric)
            if factor is not None:
                velocity = -_solve_cholesky(factor, gradient)
                acceleration = _compute_geodesic_acceleration(
                    linearization, factor, velocity, outputs
                )
                trial_theta = theta + velocity + acceleration
                trial_outputs = problem.compute_outputs(trial_theta)
                gain = (
                    loss - problem.compute_error(trial_outputs, self.huber) - decay @ trial_theta**2
                )
                if np.isfinite(gain):
                    trial_margins = problem.compute_barrier(trial_theta)[0]
                    gain += 2 * barrier_weight * (trial_margins.sum() - log_margins.sum())
                if gain > 0:
                    predicted_gain = velocity @ (damping * metric * velocity - gradient)
                    ratio = min(gain / predicted_gain, 1.0)
                    self.damping = max(damping * max(0.2, 1 - (2 * ratio - 1) ** 3), 1e-14)
                    # A decrease of less than half a row's mean loss is not significant.
                    self.relative_gains[-1] = gain / loss - 0.5 / len(problem)
                    set_flat_weights(params, trial_theta)
                    return trial_outputs
            damping *= damping_growth
            damping_growth *= 1.5
        return outputs

    def _get_weight_decays(self) -> Array:
        return np.append(self.decays, 0.0)[self.groups]

    def _compute_sqrt_weights(self, problem: LeastSquares, residual: Array) -> Array | None:
        """Return the square root of each residual's weight, Huber's reweighting included."""
        if problem.weight is None and not self.robust:
            return None
        weight = np.ones_like(residual)
        if problem.weight is not None:
            weight *= problem.weight[:, None]
        if self.robust:
            magnitude = np.abs(residual)
            self.huber = max(HUBER_THRESHOLD * float(np.median(magnitude[weight > 0])), 1e-9)
            weight *= self.huber / np.maximum(magnitude, self.huber)
        return np.sqrt(weight).ravel()

    def _update_decays(
        self, linearization: _Linearization, theta: Array, residual: Array, error: float
    ) -> None:
        """Apply MacKay's rule: decay = noise variance × effective parameter count / Σ θ²."""
        decay = self._get_weight_decays()
        jitter = 4 * linearization.epsilon * np.diag(linearization.gram) + 1e-12
        factor = _factorize_cholesky(linearization.gram, decay + jitter)
        if factor is None:
            return
        inverse = lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]
        posterior_variance = np.einsum("ij,ij->i", inverse.T, inverse.T)
        # MacKay's γ: the fraction of each weight that the data determines.
        gamma = np.clip(1 - (decay + jitter) * posterior_variance, 0, 1)
        weight, n_values = linearization.problem.weight, residual.size
        if weight is not None:
            n_values = weight.sum() ** 2 / (weight @ weight) * residual.shape[1]
            residual = residual[weight > 0]
        # Autocorrelated residuals reduce the effective sample size.
        degrees_of_freedom = max(n_values - gamma.sum(), 0.1 * n_values)
        noise_variance = _estimate_correlation_time(residual) * error / degrees_of_freedom
        has_decay = self.groups >= 0
        n_effective = np.bincount(self.groups[has_decay], gamma[has_decay], len(self.decays))
        squared_norm = np.bincount(self.groups[has_decay], theta[has_decay] ** 2, len(self.decays))
        precision = n_effective / np.maximum(squared_norm, 1e-300)
        estimate = noise_variance * np.maximum(precision, 1 / MAX_PRIOR_VARIANCE)
        bounds = self.decays / MAX_DECAY_DECREASE, self.decays * MAX_DECAY_INCREASE
        self.decays = np.clip(np.clip(estimate, *bounds), 1e-12, 1e9)

    def __getstate__(self) -> dict[str, Any]:
        # The base method drops a subclass's attributes. The private ones are unpicklable hooks.
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def get_flat_weights(params: Iterable[torch.Tensor]) -> Array:
    """Copy parameters into one vector."""
    return parameters_to_vector(params).detach().cpu().numpy()


def set_flat_weights(params: Iterable[torch.Tensor], theta: Array) -> None:
    """Copy the vector `theta` into parameters."""
    params = list(params)
    vector_to_parameters(torch.tensor(theta).to(params[0]), params)


def _compute_geodesic_acceleration(
    linearization: _Linearization, factor: Array, velocity: Array, outputs: Array
) -> Array:
    """Return the second-order correction of a step, or zero if it exceeds the velocity."""
    forward = linearization.problem.compute_outputs(linearization.theta + CURVATURE_STEP * velocity)
    backward = linearization.problem.compute_outputs(
        linearization.theta - CURVATURE_STEP * velocity
    )
    with np.errstate(over="ignore", invalid="ignore"):
        curvature = (forward + backward - 2 * outputs).ravel() / CURVATURE_STEP**2
        correction = -0.5 * _solve_cholesky(factor, linearization.multiply_transposed(curvature))
        is_small = correction @ correction < velocity @ velocity
    return correction if is_small else np.zeros_like(correction)


def _factorize_cholesky(gram: Array, diagonal: Array) -> Array | None:
    matrix = gram.T.copy(order="F")
    matrix[np.diag_indices_from(matrix)] += diagonal
    factor, info = lapack.dpotrf(matrix, lower=1, overwrite_a=1)
    return factor if info == 0 and np.isfinite(factor[-1, -1]) else None


def _solve_cholesky(factor: Array, vector: Array) -> Array:
    return lapack.dpotrs(factor, vector, lower=1)[0]


def _estimate_correlation_time(residual: Array) -> float:
    """Return the integrated autocorrelation time of an AR(1) model of the residuals."""
    power = float(np.sum(residual**2))
    rho = float(np.sum(residual[1:] * residual[:-1])) / power if power else 0.0
    rho = min(max(rho, 0.0), MAX_AUTOCORRELATION)
    return (1 + rho) / (1 - rho)

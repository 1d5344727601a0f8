"""Synthetic inputs on which a network is regularized towards a teacher model.

A short record covers little of the state space, and hidden units that fit it may diverge just
outside. The teacher's outputs on synthetic inputs count as measurements of low weight. The
teacher is first the linear model, and finally the median of the best starts.
"""

from typing import NamedTuple

import numpy as np

from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.recurrence import Recurrence, concatenate_ranges
from sklearn_dynx.signals.feedback.constants import SEARCH
from sklearn_dynx.signals.feedback.initial_states import StatePrior, fit_initial_states
from sklearn_dynx.signals.feedback.segments import SimulationSegments

SEGMENT_ROWS = 400
N_SEGMENTS = 6


class PseudoObservations(NamedTuple):
    """Synthetic inputs, the teacher's outputs for them, and the assumed variance of each row."""

    u: Array
    runs: Array
    y: Array
    variance: Array

    @classmethod
    def from_linear_model(
        cls, model: Recurrence, error: float, data: SimulationSegments, rng: np.random.Generator
    ) -> PseudoObservations:
        """Simulate `model` on reversed or negated, amplified and clipped slices of `data.u`."""
        length = min(SEGMENT_ROWS + data.warm_up, len(data.u))
        segments = []
        for index in range(N_SEGMENTS):
            begin = rng.integers(len(data.u) - length + 1)
            segment = data.u[begin : begin + length] * rng.uniform(1.0, 1.3)
            if index % 2:
                # Imitate actuator saturation, of which a smooth record has no example.
                segment = segment.clip(*np.quantile(segment, [0.05, 0.95], axis=0))
            segments.append([segment[::-1], -segment, -segment[::-1]][index % 3])
        starts = length * np.arange(N_SEGMENTS)
        u, runs = np.vstack(segments), np.column_stack([starts, starts, starts + length])
        y = model.simulate(u, runs, np.zeros((len(runs), model.n_states)))
        # The error of the linear model grows with the amplitude.
        variance = (error + 1e-12) * np.maximum(np.mean(y**2, axis=1), 1)
        return cls(u, runs, y, variance / SEARCH.linear_teacher_weight)

    def simulate_model(self, model: Recurrence, prior: StatePrior, warm_up: int) -> Array:
        """Simulate `model` from initial states that are fitted to the teacher's first outputs."""
        runs, y = self.runs + np.array([0, model.n_lead_rows, 0]), self.y.copy()
        warm_ups = np.column_stack([runs[:, :2], np.maximum(runs[:, 0] + warm_up, runs[:, 1] + 1)])
        states = fit_initial_states(model, prior, (self.u, y, np.ones(len(y))), warm_ups).states
        y[concatenate_ranges(runs[:, 1], runs[:, 2])] = model.simulate(self.u, runs, states)
        return y

    def with_ensemble_teacher(self, outputs: Array, noise_variance: float) -> PseudoObservations:
        """Use the median of several models' `outputs`, with the variance between them."""
        y = np.median(outputs, axis=0)
        variance = np.median(np.mean((outputs - y) ** 2, axis=(0, 2))) + noise_variance + 1e-12
        variances = np.full(len(y), variance / SEARCH.ensemble_teacher_weight)
        return self._replace(y=y, variance=variances)

    def append_to_segments(self, data: SimulationSegments, variance: float) -> SimulationSegments:
        """Return the measured segments `data`, of error `variance`, followed by these rows."""
        mean_weight = data.loss_weight[data.loss_weight > 0].mean()
        weight = np.minimum(np.nan_to_num(variance) / self.variance, 1) * mean_weight
        starts, _, ends = self.runs.T
        weight[concatenate_ranges(starts, np.minimum(starts + data.warm_up, ends))] = 0
        return data._replace(
            n_synthetic_rows=len(self.u),
            u=np.vstack([data.u, self.u]),
            y=np.vstack([data.y, self.y]),
            measurement_weight=np.append(data.measurement_weight, np.ones(len(self.u))),
            loss_weight=np.append(data.loss_weight, weight),
            bounds=np.vstack([data.bounds, self.runs + len(data.u)]),
        )

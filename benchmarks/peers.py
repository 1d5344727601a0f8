"""Other models with feedback, with the interface `fit` and `predict(X, y_init)`."""

import numpy as np
from numba import njit


class FastCan:
    """A cubic NARX of 25 terms and 8 lags, fitted to its simulation error."""

    def fit(self, u, y):
        from fastcan.narx import make_narx

        self.model = make_narx(u, y, 25, max_delay=8, poly_degree=3, verbose=0)
        self.model.fit(u, y, coef_init="one_step_ahead")
        self.n_parameters_ = self.model.coef_.size + 1
        return self

    def predict(self, u, y_init):
        n_skipped = len(y_init) - self.model.max_delay_
        return np.append(
            y_init[:n_skipped], self.model.predict(u[n_skipped:], y_init=y_init[n_skipped:])
        )


class RigidBody:
    """The EMPS as a mass with viscous and dry friction, fitted to its simulation."""

    def fit(self, u, y):
        from scipy.optimize import least_squares

        # The initial guess, in kg, N s/m, N and N.
        self.parameters = least_squares(
            lambda parameters: _simulate_rigid_body(parameters, u[:, 0], y[0], y[1]) - y,
            [95.0, 203.0, 20.0, -3.0],
        ).x
        return self

    def predict(self, u, y_init):
        return _simulate_rigid_body(self.parameters, u[:, 0], y_init[0], y_init[1])


@njit
def _simulate_rigid_body(parameters, voltage, y0, y1):
    mass, viscous, dry, offset = parameters
    y, speed = np.full(len(voltage), y0), (y1 - y0) / 1e-3
    for t in range(len(voltage) - 1):
        force = 35.15 * voltage[t] - viscous * speed - dry * np.tanh(speed / 2e-3) - offset
        speed += 1e-3 * force / mass
        y[t + 1] = y[t] + 1e-3 * speed
    return y

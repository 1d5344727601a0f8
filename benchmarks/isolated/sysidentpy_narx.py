# /// script
# requires-python = "==3.14.*"
# dependencies = ["sysidentpy>=0.9"]
# ///
"""Fit a cubic NARX of 25 terms and 5 lags by FROLS. SysIdentPy caps NumPy, so it runs in isolation.

It returns the simulation of each test record, the term count, and the seconds to fit and to
simulate the first record.
"""

import pickle
import sys
import timeit

import numpy as np
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

N_TERMS = 25

u_train, y_train, test_records, n_init = pickle.load(sys.stdin.buffer)
model = FROLS(
    ylag=5,
    xlag=5,
    order_selection=False,
    n_terms=N_TERMS,
    estimator=LeastSquares(),
    basis_function=Polynomial(degree=3),
)


def simulate_record(u, y):
    start = n_init - model.max_lag
    with np.errstate(all="ignore"):
        return np.append(y[:start], model.predict(X=u[start:], y=y[start:n_init, None]))


fit_time = timeit.timeit(lambda: model.fit(X=u_train, y=y_train[:, None]), number=1)
simulation_time = min(timeit.repeat(lambda: simulate_record(*test_records[0]), number=1, repeat=2))
simulations = [simulate_record(*record) for record in test_records]
pickle.dump((simulations, N_TERMS, fit_time, simulation_time), sys.stdout.buffer)

"""
Simulate a plant, and check the model
=====================================

The ``nonlinear_benchmarks`` package loads real sets, such as Silverbox and the cascaded tanks.
"""

import matplotlib.pyplot as plt

from sklearn_dynx import ReducedNARXRegressor, StateSpaceRegressor
from sklearn_dynx.datasets import make_feedback_system
from sklearn_dynx.metrics import ResidualCorrelationDisplay, SimulationDisplay

X, y = make_feedback_system(1500, noise=0.003, random_state=0)
model = StateSpaceRegressor(random_state=0).fit(X[:1000], y[:1000])
SimulationDisplay.from_estimator(model, X[1000:], y[1000:])
ResidualCorrelationDisplay.from_estimator(model, X[1000:], y[1000:])
print("Poles at a low and a high input:", model.linearize(0.0).poles, model.linearize(0.8).poles)

# %%
# The reduced network is less accurate, but fits on a line.
print(ReducedNARXRegressor(0, 1, random_state=0).fit(X, y).formula(digits=3))
plt.show()

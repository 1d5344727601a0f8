"""
Forecast households that the model never saw
============================================

For real load, pass an ``.npz`` file whose ``load`` has a household in each row, at 15 minutes,
such as that of the R package ResidentialEnergyConsumption.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from sklearn_dynx import TimeMachineForecaster

WEEK = 672
rng, hours = np.random.default_rng(0), np.arange(7 * WEEK) / 4
daily_profiles = np.exp(1.5 * np.cos(2 * np.pi * (hours - rng.normal(19, 2, (40, 1))) / 24))
load = rng.lognormal(size=(40, 1)) * daily_profiles * rng.gamma(4, size=daily_profiles.shape)
for path in sys.argv[1:]:
    load = np.load(path)["load"]

past, future = load[:, :-WEEK], load[:, -WEEK:]
model = TimeMachineForecaster(WEEK, random_state=0).fit(past[:10])
print(
    f"Periods {model.periods_}; score on the test series {model.score(past[10:], future[10:]):.2f}"
)

_, ax = plt.subplots(figsize=(10, 3.5), layout="constrained")
ax.plot(hours[:WEEK] / 24, future[-1], color="0.7", label="measured")
ax.plot(hours[:WEEK] / 24, model.predict(past[-1:])[0], label="forecast")
ax.set(xlabel="days ahead", ylabel="load")
ax.legend()
plt.show()

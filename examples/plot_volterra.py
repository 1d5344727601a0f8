"""
A formula for a measured system
===============================

Fit a time-delay network, and extract its Volterra series. For real data, pass
``WienerHammerBenchMark.mat`` (nonlinearbenchmark.org) or the hair dryer's ``dryer.dat`` (DaISy).
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy.io import loadmat

from sklearn_dynx import TDNNRegressor, VolterraExplainer
from sklearn_dynx.datasets import make_feedback_system

X, y = make_feedback_system(4000, random_state=0)
for path in sys.argv[1:]:
    if path.endswith(".mat"):
        X, y = (loadmat(path)[name][5200:184000] for name in ("uBenchMark", "yBenchMark"))
    else:
        X, y = np.hsplit(np.loadtxt(path), 2)

n_train = len(X) // 2
model = TDNNRegressor(random_state=0).fit(X[:n_train], y[:n_train])
score = model.score(X[n_train:], y[n_train:])
print(f"With {model.lags_} lags, R² on the second half is {score:.5f}.")

series = VolterraExplainer(order=3).fit(model, X[:n_train]).explain(X[n_train:])
print(series)
series.plot()
plt.show()

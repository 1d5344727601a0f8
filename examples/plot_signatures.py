"""
Which shapes of a flash give its cause away
===========================================

The study of Goode et al. (2020): all components, a 50-40-30 network for each characteristic,
and ten shuffles. It uses a third of the paper's curves and points; ``make_signatures()`` gives
them all.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

from sklearn_dynx import ComponentExplainer, FunctionalPCA
from sklearn_dynx.datasets import make_signatures

X, y = make_signatures(3300, 330, random_state=0)
causes = {"third peak": MLPClassifier, "delay": MLPClassifier, "height": MLPRegressor}
kinds = ["means", "beeswarm", "component", "time"]
_, rows = plt.subplots(3, 4, figsize=(16, 9), layout="constrained")
for target, (name, kind), axes in zip(y.T, causes.items(), rows, strict=True):
    network = kind(hidden_layer_sizes=(50, 40, 30), random_state=0)
    model = make_pipeline(FunctionalPCA(grid=np.linspace(0, 1, 330)), network)
    model.fit(X[:2800], target[:2800])
    importance = ComponentExplainer().fit(model, X[2800:], target[2800:]).explain()
    print(f"{name}: {importance}\n")
    for ax, plot in zip(axes, kinds, strict=True):
        importance.plot(ax, plot)

# %%
# The paper's other plots, for the last characteristic.
kinds = ["correlation", "scree", "eigenfunctions", "scores", "extremes", "bar"]
_, axes = plt.subplots(2, 3, figsize=(14, 7), layout="constrained")
for ax, plot in zip(axes.ravel(), kinds, strict=True):
    importance.plot(ax, plot)
plt.show()

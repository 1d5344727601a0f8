"""
Peaks that move, spectra and growth
===================================

Elastic components part a curve's timing from its size. For real curves, pass an ``.npz`` file
with ``X``, ``y`` and ``grid``: shifted_peaks (R package veesa), or what scikit-fda's
``fetch_growth`` and ``fetch_tecator`` give. Spectra do not move, so a continuous target gets
plain components.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import type_of_target

from sklearn_dynx import ComponentExplainer, ElasticFPCA, FunctionalPCA

rng, grid = np.random.default_rng(0), np.linspace(-15, 15, 150)
y = rng.integers(2, size=300)
center, height = rng.normal(6 * y - 3, 1)[:, None], rng.normal(1 + y / 4, 0.05)[:, None]
X = height * np.exp(-((grid - center) ** 2) / 2)
for path in sys.argv[1:]:
    X, y, grid = (np.load(path)[name] for name in ("X", "y", "grid"))

steps = ElasticFPCA(6, grid=grid), StandardScaler(), BaggingClassifier(LogisticRegression())
if type_of_target(y) == "continuous":
    steps = FunctionalPCA(12, grid), StandardScaler(), RidgeCV()
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = make_pipeline(*steps).fit(X_train, y_train)
importance = ComponentExplainer().fit(model, X_test, y_test).explain()
print(importance)
importance.plot()
plt.show()

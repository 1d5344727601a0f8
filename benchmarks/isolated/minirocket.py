# /// script
# requires-python = "==3.14.*"
# dependencies = ["numba", "sktime>=1.3"]
# ///
"""Time MiniRocket with a ridge classifier. sktime caps scikit-learn, so it runs in isolation."""

import pickle
import sys
import timeit

import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sktime.transformations.rocket import MiniRocket

X, y = pickle.load(sys.stdin.buffer)


def fit_classifier():
    ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 3, 10)))
    ridge.fit(np.asarray(MiniRocket().fit_transform(X)), y)


pickle.dump(min(timeit.repeat(fit_classifier, number=1, repeat=2)), sys.stdout.buffer)

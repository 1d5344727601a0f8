"""
Classify heartbeats and estimate each prediction's reliability
==============================================================

From a time machine to its sensitivity and its reliability graph, after Garavaglia (2023). For
real beats, pass the UCR archive's ``ECG200_TRAIN.tsv`` and ``ECG200_TEST.tsv``. It needs the
plugin ``sklearn-dynx-mapper``.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from sklearn_dynx import SensitivityExplainer, TimeMachineClassifier, get_explainer
from sklearn_dynx.datasets import make_signatures

X, causes = make_signatures(200, 96, warping=0.3, noise=0.9, random_state=0)
tables = [np.loadtxt(path) for path in sys.argv[1:]] or np.split(np.c_[causes[:, 0], X], 2)
(X_train, y_train), (X_test, y_test) = ((table[:, 1:], table[:, 0]) for table in tables)

model = TimeMachineClassifier(random_state=0).fit(X_train, y_train)
print(f"Test accuracy: {model.score(X_test, y_test):.2f}")
SensitivityExplainer().fit(model, X_train).explain(X_test).plot(curve=0)

# %%
reliability = get_explainer("mapper").fit(model, X_train, y_train).explain(X_test)
print(reliability)
reliability.plot()
plt.show()

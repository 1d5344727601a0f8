"""
Volterra, LIME and SHAP side by side
====================================

The comparison of Krykun (2023), cross-validated. The network is fitted once for each fold.
"""

import matplotlib.pyplot as plt

import sklearn_dynx as dynx

X, y = dynx.datasets.make_feedback_system(2400, noise=0.001, random_state=0)
model = dynx.TDNNRegressor(30, random_state=0)
explainers = {
    "linear": dynx.VolterraExplainer(1),
    "Volterra, order 3": dynx.VolterraExplainer(3),
    "LIME": dynx.LimeExplainer(),
    "SHAP": dynx.ShapleyExplainer(),
}
table = dynx.compare_explainers(model, explainers, X, y, cv=3, return_explanations=True)
print(table.groupby("explainer", sort=False).mean(numeric_only=True).round(4).to_string())
dynx.plot_comparison(table)

# %%
# The Shapley values of the last test fold, and the network's layers.
attribution = table[table.explainer == "SHAP"].explanation.iloc[-1]
print(attribution)
_, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
for ax, kind in zip(axes, ["lags", "beeswarm", "waterfall"], strict=True):
    attribution.plot(ax, kind, max_features=8)
dynx.ActivationExplainer().fit(model.fit(X, y), X).explain().plot()
plt.show()

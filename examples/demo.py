"""The main job: fit a network to signals, read it out as a series, and write a report."""

from pathlib import Path

from sklearn_dynx import TDNNRegressor, VolterraExplainer, report
from sklearn_dynx.datasets import make_feedback_system

X, y = make_feedback_system(6000, random_state=0)
X_new, y_new = make_feedback_system(2000, random_state=1)

model = TDNNRegressor(lags=50, random_state=0).fit(X, y)
print(f"The network's R² on new input is {model.score(X_new, y_new):.7f}.\n")

series = VolterraExplainer(order=3).fit(model, X).explain(X_new)
print(series, series.formula(max_terms=6, digits=3), sep="\n\n", end="\n\n")

output = Path("output")
output.mkdir(exist_ok=True)
series.plot().figure.savefig(output / "volterra.png", dpi=80)
page = report(model, X_new, y_new, path=output / "report.html")
print(page)
if page.failures:
    raise SystemExit(page.failures)

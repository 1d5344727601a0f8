"""Run the README's first example, a parallel search over an explainer, and the report."""

import re
from pathlib import Path

from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from sklearn_dynx import ExplainedModel, VolterraExplainer, report

if __name__ == "__main__":
    namespace = {}
    readme = Path("README.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], namespace)
    model, u, y = namespace["model"], namespace["u"], namespace["y"]

    search = GridSearchCV(
        ExplainedModel(model, VolterraExplainer()),
        {"explainer__order": [1, 3]},
        cv=TimeSeriesSplit(2),
        n_jobs=2,
        error_score="raise",
    ).fit(u, y)
    assert search.best_params_ == {"explainer__order": 3}, search.cv_results_

    page = report(search.best_estimator_.model_, u[2000:], y[2000:], path="search.html")
    assert not page.failures, page.failures

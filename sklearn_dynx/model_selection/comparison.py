"""Compare explainers by cross-validation."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import get_tags

from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.inspection.inputs import align_data
from sklearn_dynx.model_selection.baselines import random_explainer
from sklearn_dynx.model_selection.cross_validation import cross_validate_explainers, make_splits
from sklearn_dynx.model_selection.routing import Scorers
from sklearn_dynx.model_selection.scorers import (
    deletion_score,
    fidelity_score,
    infidelity_score,
    model_score,
    score_explainer,
)
from sklearn_dynx.registry.discovery import get_explainer, list_explainers

DEFAULT_SCORERS: Scorers = {
    "score": score_explainer,
    "fidelity": fidelity_score,
    "deletion": deletion_score,
    "infidelity": infidelity_score,
    "model_score": model_score,
}


def resolve_explainers(explainers: Any) -> dict[str, BaseExplainer]:
    """Convert names, classes, instances or a dict of them to instances with unique names."""
    if isinstance(explainers, str | BaseExplainer):
        explainers = [explainers]
    entries = explainers.values() if isinstance(explainers, Mapping) else explainers
    instances = [_create_explainer(entry) for entry in entries]
    if not instances or not all(isinstance(instance, BaseExplainer) for instance in instances):
        raise ValueError(f"explainers must be explainers or their names, got {explainers!r}.")
    if isinstance(explainers, Mapping):
        return dict(zip(map(str, explainers), instances, strict=True))
    class_counts = Counter(map(type, instances))
    short_names = {cls: name for name, cls in list_explainers().items() if class_counts[cls] == 1}
    names = [short_names.get(type(instance), repr(instance)) for instance in instances]
    if len(set(names)) < len(names):
        raise ValueError(f"explainers has duplicates: {names}. Pass a dict to name each one.")
    return dict(zip(names, instances, strict=True))


def _create_explainer(entry: Any) -> Any:
    if isinstance(entry, str):
        return get_explainer(entry)
    return entry() if isinstance(entry, type) else entry


def compare_explainers(
    model: Any,
    explainers: Any,
    X: Any,
    y: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    *,
    scoring: Scorers | None = None,
    groups: Any = None,
    return_explanations: bool = False,
    **params: Any,
) -> pd.DataFrame:
    """Cross-validate several explainers, fitting the model once for each fold.

    Each explainer is fitted on the training fold. Its explanation and its scores are those
    of the test fold. An explainer named "random" is added as the baseline.

    Parameters
    ----------
    model : estimator
        It is cloned and fitted. A `FrozenEstimator` is not refitted.
    explainers : list or dict
        Explainers, or their names.
    X, y : array-like
    cv : int or splitter, default=None
        By default 5 folds: of `groups` if given, in time order for signals, and else as in
        scikit-learn.
    n_jobs : int, default=None
        The number of joblib workers for the model fits and the explainers.
    scoring : dict of str to scorer, default=None
        By default the explainer's "score", "fidelity", "deletion", "infidelity" and
        "model_score".
    groups : array-like, default=None
        The group of each row, such as its record.
    return_explanations : bool, default=False
        Whether to add a column of the explanations.
    **params
        Metadata for the model's `fit`, such as `sample_weight`, which also weights the scores.
        With metadata routing, each goes to the model and the scorers that request it.

    Returns
    -------
    table : pandas.DataFrame
        A row for each explainer and fold, and a column for each score; NaN where one does
        not apply. "time" is the seconds to fit and explain. "stability" is the mean
        correlation with the other folds' explanations. A constant explainer maximizes it,
        so do not use it for selection.

    Examples
    --------
    >>> from sklearn_dynx import TDNNRegressor, compare_explainers
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> X, y = make_feedback_system(900, random_state=0)
    >>> table = compare_explainers(TDNNRegressor(20, ()), ["volterra", "shapley"], X, y, cv=2)
    >>> table.groupby("explainer").deletion.mean().idxmin()
    'random'
    """
    named_explainers = resolve_explainers(explainers)
    if callable(scoring):
        scoring = {getattr(scoring, "__name__", "score"): scoring}
    scorers = dict(scoring or DEFAULT_SCORERS)
    if y is None and scoring is None and get_tags(model).target_tags.required:
        del scorers["model_score"]
    baseline_name = "random_" if "random" in named_explainers else "random"

    def make_explainers(fold: int) -> dict[str, BaseExplainer]:
        return named_explainers | {baseline_name: random_explainer(model, fold)}

    X, y, params = align_data(clone(model), X, y, groups=groups, **params)
    splits = make_splits(model, X, y, params.pop("groups"), cv)
    options: dict[str, Any] = {"n_jobs": n_jobs, "return_explanations": True}
    table = cross_validate_explainers(
        model, make_explainers, X, y, splits, scorers, params, **options
    )
    explanations = table.groupby("explainer").explanation
    table["stability"] = explanations.transform(_compute_stability).astype(float)
    table = table.iloc[np.argsort(pd.factorize(table.explainer)[0], kind="stable")]
    columns = ["explainer", "fold", *scorers, "stability", "time"]
    if return_explanations:
        columns.append("explanation")
    return table[columns].reset_index(drop=True)


def _compute_stability(explanations: pd.Series) -> Any:
    """Return the mean correlation of each fold's signature with those of the other folds."""
    signatures = [explanation.signature() for explanation in explanations]
    if any(signature is None for signature in signatures):
        return np.nan
    # A feature that is absent from the model of one fold has zero importance in that fold.
    correlation = pd.concat(signatures, axis=1, ignore_index=True).fillna(0).corr()
    return correlation.mask(np.eye(len(correlation), dtype=bool)).mean().to_numpy()

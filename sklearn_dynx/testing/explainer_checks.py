"""The conformance checks. Each takes an unfitted explainer and one or several `Problem`s."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import StandardScaler

from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.explanation import Explanation
from sklearn_dynx.data.alignment import align_columns
from sklearn_dynx.data.containers import get_column_labels
from sklearn_dynx.inspection.inputs import count_samples
from sklearn_dynx.inspection.view import ModelView
from sklearn_dynx.model_selection.explained_model import ExplainedModel
from sklearn_dynx.model_selection.sampling import take_rows
from sklearn_dynx.testing.explainer_problems import Problem


def _assert_true(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _assert_raises(call: Callable[[], Any], error_type: type[Exception], case: str) -> None:
    message = f"{case} must raise {error_type.__name__}"
    try:
        call()
    except error_type:
        return
    except Exception as error:
        raise AssertionError(f"{message}; it raised {error!r}") from error
    raise AssertionError(message)


def _assert_equal(actual: Explanation, expected: Explanation, message: str) -> None:
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame(), rtol=1e-7, obj=message)


def _clone_with_seed(explainer: BaseExplainer) -> BaseExplainer:
    seeds = {name: 0 for name in explainer.get_params() if name.endswith("random_state")}
    return clone(explainer).set_params(**seeds)


def _fit_explainer(explainer: BaseExplainer, problem: Problem) -> Any:
    return _clone_with_seed(explainer).fit(problem.model, problem.X, problem.y)


def _take_second_half(problem: Problem) -> tuple[Any, ...]:
    model, X, y, _ = problem
    second_half = slice(count_samples(model, X) // 2, None)
    return take_rows(second_half, model, X, y)


def check_cloning(explainer: BaseExplainer, problem: Problem) -> None:
    """Check that `fit` returns the explainer and does not modify its parameters."""
    _assert_true(isinstance(explainer, BaseExplainer), "an explainer must subclass BaseExplainer")
    cloned = clone(explainer)
    params_hash = joblib.hash(cloned.get_params())
    _assert_true(cloned.fit(problem.model, problem.X, problem.y) is cloned, "fit must return self")
    is_unchanged = joblib.hash(cloned.get_params()) == params_hash
    _assert_true(is_unchanged, "fit must not change the parameters")


def check_arguments_unmodified(explainer: BaseExplainer, problem: Problem) -> None:
    """Check that the model, X and y are not modified."""
    model, X, y, _ = problem
    model_hash, data_hash = joblib.hash(model), joblib.hash((X, y))
    fitted = clone(explainer).fit(model, X, y)
    fitted.explain()
    fitted.score(X, y)
    _assert_true(joblib.hash(model) == model_hash, "the model must be left untouched")
    _assert_true(joblib.hash((X, y)) == data_hash, "X and y must be left untouched")


def check_seeding(explainer: BaseExplainer, problem: Problem) -> None:
    """Check that a seed determines the result, and that the global generators are not used."""
    import torch

    def hash_global_state() -> Any:
        return joblib.hash((np.random.get_state(), torch.get_rng_state().numpy()))  # noqa: NPY002

    initial_state = hash_global_state()
    first, second = (_fit_explainer(explainer, problem) for _ in range(2))
    expected = first.explain()
    _assert_equal(second.explain(), expected, "the same random_state must give the same result")
    first.explain(*_take_second_half(problem))
    _assert_equal(first.explain(), expected, "explain must not change the fitted state")
    is_unchanged = hash_global_state() == initial_state
    _assert_true(is_unchanged, "the global NumPy and torch generators must not be used")


def check_pickling(explainer: BaseExplainer, problem: Problem) -> None:
    """Check that the fitted explainer and its explanation can be pickled."""
    fitted = _fit_explainer(explainer, problem)
    expected = fitted.explain()
    _assert_equal(pickle.loads(pickle.dumps(expected)), expected, "the unpickled explanation")
    _assert_equal(pickle.loads(pickle.dumps(fitted)).explain(), expected, "the unpickled explainer")


def check_shapes(explainer: BaseExplainer, problem: Problem) -> None:
    """Check the types and shapes of the explanation and the score."""
    X, y = _take_second_half(problem)
    fitted = _fit_explainer(explainer, problem)
    explanation = fitted.explain(X, y)
    _assert_true(isinstance(explanation, Explanation), "explain must return an Explanation")
    summary, frame = explanation.summary(), explanation.to_frame()
    _assert_true(isinstance(summary, str) and summary.strip(), "summary must return text")
    _assert_true(isinstance(frame, pd.DataFrame) and frame.size, "to_frame must return a table")
    if isinstance(values := getattr(explanation, "values", None), np.ndarray):
        _assert_true(
            len(values) == count_samples(problem.model, X),
            "values must have a row for each row of X",
        )
        _assert_true(np.nan_to_num(values).any(), "values must not be all zeros")
        names = getattr(explanation, "feature_names", None)
        _assert_true(names is None or len(names) == values.shape[1], "each feature needs one name")
    for score in (fitted.score(X, y), fitted.score(X)):
        _assert_true(np.ndim(score) == 0 and np.isfinite(score), "score must be a finite number")


def check_plots(explainer: BaseExplainer, problem: Problem) -> None:
    """Check that the explanation draws on `ax` and renders in a notebook."""
    import matplotlib.pyplot as plt

    explanation = _fit_explainer(explainer, problem).explain()
    initial_figures = set(plt.get_fignums())
    figure, ax = plt.subplots()
    try:
        _assert_true(explanation.plot(ax=ax) is ax, "plot must return ax")
        _assert_true(ax.has_data() or ax.texts, "plot must draw on ax")
        figure.canvas.draw()
        _assert_true("<img" in explanation._repr_html_(), "_repr_html_ must contain an image")
        new_figures = set(plt.get_fignums()) - initial_figures
        _assert_true(new_figures == {figure.number}, "plot must not leave another figure open")
    finally:
        for number in set(plt.get_fignums()) - initial_figures:
            plt.close(number)


def check_errors(explainer: BaseExplainer, problem: Problem) -> None:
    """Check that invalid calls raise the documented exceptions."""
    model, X, y, _ = problem
    cloned = clone(explainer)
    _assert_raises(cloned.explain, NotFittedError, "explain before fit")
    _assert_true(not cloned.supports(StandardScaler()), "supports must be False for a transformer")
    _assert_raises(lambda: cloned.fit(StandardScaler(), X, y), ValueError, "an unsupported model")
    if not isinstance(model, FrozenEstimator) and not hasattr(type(model), "__sklearn_is_fitted__"):
        _assert_raises(lambda: cloned.fit(clone(model), X, y), NotFittedError, "an unfitted model")
    if cloned.requires_y:
        _assert_raises(lambda: cloned.fit(model, X), ValueError, "a missing y")
    if (labels := get_column_labels(X)) is not None and len(labels) > 1:
        fitted = _fit_explainer(explainer, problem)
        expected = fitted.explain(X, y)
        message = "reordered columns must give the same result or raise ValueError"
        with suppress(ValueError):
            _assert_equal(fitted.explain(align_columns(X, labels[::-1]), y), expected, message)


def check_in_explained_model(explainer: BaseExplainer, problem: Problem) -> None:
    """Check that `ExplainedModel` with a frozen model gives the same explanation."""
    wrapper = ExplainedModel(FrozenEstimator(problem.model), _clone_with_seed(explainer))
    expected = _fit_explainer(explainer, problem).explain()
    actual = wrapper.fit(problem.X, problem.y).explain()
    _assert_equal(actual, expected, "FrozenEstimator must not change the explanation")


def check_depends_on_model(explainer: BaseExplainer, problems: list[Problem]) -> None:
    """Check that two different models have different explanations on the same X and y."""
    first = _fit_explainer(explainer, problems[0]).explain()
    second = _fit_explainer(explainer, problems[0]._replace(model=problems[1].model)).explain()
    try:
        _assert_equal(first, second, "explanation")
    except AssertionError:
        return
    raise AssertionError("the explanation must depend on the model, but two models give the same")


def check_known_cause(explainer: BaseExplainer, problems: list[Problem]) -> None:
    """Check that the feature that determines each model's output has the largest importance.

    It applies if the labels of the explanation identify the model's features.
    """
    for problem in problems:
        if not problem.cause_columns:
            continue
        view = ModelView(problem.model, problem.X)
        explanation = _fit_explainer(explainer, problem).explain()
        importances = _get_importances(explanation, view)
        if importances is None:
            return
        is_cause_by_label = _label_causes(explanation, view, problem.cause_columns)
        # A tuple is a channel and a time, and the built-in curves have one channel.
        labels = [key[-1] if isinstance(key, tuple) else key for key in importances.index]
        if not set(labels) <= is_cause_by_label.keys():
            return
        is_cause = np.array([is_cause_by_label[label] for label in labels])
        causes, others = importances[is_cause], importances[~is_cause]
        if len(causes) and len(others) and not causes.max() > others.max():
            raise AssertionError(
                f"the known cause must rank first: the model's output depends only on "
                f"{list(causes.index)}, with importance {causes.max():.3g}, but "
                f"{others.idxmax()!r} has {others.max():.3g}"
            )


def _get_importances(explanation: Any, view: ModelView) -> pd.Series | None:
    """Return the magnitude of `signature()`, or else the mean magnitude of `values`."""
    if (signature := explanation.signature()) is not None:
        return signature.abs()
    values = getattr(explanation, "values", None)
    if not isinstance(values, np.ndarray) or values.ndim < 2:
        return None
    magnitudes = np.nanmean(np.abs(values), axis=(0, *range(2, values.ndim)))
    for names in (
        getattr(explanation, "feature_names", []),
        view.names,
        view.players("input").names,
    ):
        if len(names) == len(magnitudes):
            return pd.Series(magnitudes, names)
    return None


def _label_causes(explanation: Any, view: ModelView, cause_columns: Any) -> dict[Any, bool]:
    """Map each name of a feature or a group, and each time of a curve, to whether it is a cause."""
    is_cause = np.isin(np.arange(view.width), cause_columns)
    labels: dict[Any, bool] = dict(enumerate(is_cause)) if view.kind == "curves" else {}
    partitions = [view.players(groups) for groups in (None, "point", "input")]
    for features in [*partitions, getattr(explanation, "players", None)]:
        if features is not None and len(features.owner) == view.width:
            labels |= zip(features.names, np.bincount(features.owner, is_cause) > 0, strict=True)
    return labels


CONTRACT_CHECKS = [
    check_cloning,
    check_arguments_unmodified,
    check_seeding,
    check_pickling,
    check_shapes,
    check_plots,
    check_errors,
    check_in_explained_model,
]
CAUSE_CHECKS = [check_depends_on_model, check_known_cause]

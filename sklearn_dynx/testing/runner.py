"""Run the conformance checks on an explainer."""

import warnings
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from typing import Any

from sklearn.exceptions import SkipTestWarning

from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.testing.explainer_checks import CAUSE_CHECKS, CONTRACT_CHECKS
from sklearn_dynx.testing.explainer_problems import Problem, get_contract_problem, get_problems

CHECKS: list[Callable[..., None]] = [*CONTRACT_CHECKS, *CAUSE_CHECKS]


def _run_check(
    check: Callable[..., None], explainer: BaseExplainer, problem: Problem | None = None
) -> None:
    """Run `check` on the user's `problem`, or on the built-in problems."""
    if check in CONTRACT_CHECKS:
        check(explainer, deepcopy(problem or get_contract_problem(explainer)))
        return
    try:
        check(explainer, deepcopy(get_problems(explainer)))
    except Exception as error:
        # An explainer that is configured for the user's model may reject the built-in ones.
        if problem is None or isinstance(error, AssertionError):
            raise
        message = f"Skipped {check.__name__}, which needs a built-in model: {error!r}"
        warnings.warn(message, SkipTestWarning, stacklevel=3)


def check_explainer(explainer: Any, model: Any = None, X: Any = None, y: Any = None) -> None:
    """Check that an explainer conforms to the contract of `BaseExplainer`.

    It covers cloning, pickling, seeding, side effects, shapes, plots and errors. On built-in
    models whose output depends on one known input, lag or time segment, the explanation must
    also rank that cause first, and it must change when the model does.

    Parameters
    ----------
    explainer : BaseExplainer, or its class
    model : fitted estimator, default=None
        By default the first built-in model that the explainer supports. The cause of your
        model's output is unknown, so the last two checks always use the built-in models. If
        the explainer cannot run on them, these are skipped with a `SkipTestWarning`.
    X, y : array-like, default=None
        The data for `model`.

    Raises
    ------
    AssertionError
        With the name and the error of every failed check.

    Examples
    --------
    >>> from sklearn_dynx import VolterraExplainer
    >>> from sklearn_dynx.testing import check_explainer
    >>> check_explainer(VolterraExplainer(order=1))
    """
    explainer = explainer() if isinstance(explainer, type) else explainer
    problem, failures = None if model is None else Problem(model, X, y), {}
    for check in CHECKS:
        try:
            _run_check(check, explainer, problem)
        except Exception as error:
            failures[check.__name__] = error
    if failures:
        lines = [f"- {name}: {type(error).__name__}: {error}" for name, error in failures.items()]
        message = "\n".join([f"{explainer!r} fails {len(lines)} check(s):", *lines])
        raise AssertionError(message) from next(iter(failures.values()))


def parametrize_with_checks(explainers: Iterable[BaseExplainer]) -> Any:
    """Return a pytest mark that parametrizes a test over `explainer` and `check`.

    Parameters
    ----------
    explainers : list of BaseExplainer

    Returns
    -------
    decorator : pytest.MarkDecorator

    Examples
    --------
    >>> from sklearn_dynx import LimeExplainer
    >>> from sklearn_dynx.testing import parametrize_with_checks
    >>> @parametrize_with_checks([LimeExplainer()])
    ... def test_contract(explainer, check):
    ...     check(explainer)
    """
    import pytest

    cases = [
        pytest.param(explainer, partial(_run_check, check), id=f"{explainer!r}-{check.__name__}")
        for explainer in explainers
        for check in CHECKS
    ]
    return pytest.mark.parametrize(("explainer", "check"), cases)

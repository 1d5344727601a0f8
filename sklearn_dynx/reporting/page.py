"""Render the HTML report."""

import base64
import html
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from sklearn_dynx import __version__
from sklearn_dynx.adapters.lookup import get_data_kind, get_model_tags, get_predictor
from sklearn_dynx.base.composition import find_final_estimator
from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.explanation import Explanation, render_png
from sklearn_dynx.base.formatting import format_count, format_score
from sklearn_dynx.inspection.feature_explainer import AttributionExplainer, FeatureExplainer
from sklearn_dynx.inspection.inputs import align_data, count_samples
from sklearn_dynx.model_selection.comparison import resolve_explainers
from sklearn_dynx.model_selection.sampling import take_rows
from sklearn_dynx.registry.discovery import list_explainers
from sklearn_dynx.reporting.accuracy import measure_accuracy

# The rows that get attributions: from a network's layers, and from calls of `predict`.
MAX_NETWORK_ROWS, MAX_BLACK_BOX_ROWS = 200, 10
# Added for a feedback model, whose score excludes the rows that set its initial state.
EXTRA_WARM_UP_ROWS = 20
MAX_CURVES = 300
DEFAULT_PARAMS = {"max_samples": 3_000}
# For models with the `is_expensive` tag.
LOW_COST_PARAMS = {"n_background": 8, "n_permutations": 16, "n_samples": 400, "n_repeats": 3}


class Section(NamedTuple):
    """One section of the page. If `error` is set, it has only a name and a description."""

    name: str
    description: str
    explanation: Explanation | None = None
    summary: str = ""
    png_base64: str = ""
    score_text: str = ""
    error: str = ""


@dataclass(repr=False)
class Report:
    """A self-contained HTML page; `report` returns it. It renders in a notebook.

    Attributes
    ----------
    html : str
    explanations : dict of str to Explanation
        By the explainer's name.
    failures : dict of str to str
        The error of each section that failed.
    path : pathlib.Path or None

    Examples
    --------
    >>> from sklearn_dynx import Report
    >>> Report("<p></p>", {}, {"lime": "ValueError: ..."}, None)
    A report of 0 explanations; failed: lime.
    """

    html: str
    explanations: dict[str, Explanation]
    failures: dict[str, str]
    path: Path | None

    def __repr__(self) -> str:
        count = format_count(len(self.explanations), "explanation")
        location = f", in {self.path}" if self.path else ""
        failures = f"; failed: {', '.join(self.failures)}" if self.failures else ""
        return f"A report of {count}{location}{failures}."

    def _repr_html_(self) -> str:
        style = "width:100%;height:80vh;border:0"
        return f'<iframe sandbox srcdoc="{html.escape(self.html)}" style="{style}"></iframe>'


def report(
    model: Any,
    X: Any,
    y: Any = None,
    path: str | PathLike[str] | None = None,
    *,
    explainers: Any = None,
    verbose: bool = False,
) -> Report:
    """Write one HTML page with a model's accuracy and every explainer that supports it.

    If an explainer fails, its section shows the error, and the others are unaffected. Local
    explainers get a subset of X, whose size their section states. For machines and models with
    feedback they also draw fewer samples, unless you pass instances.

    Parameters
    ----------
    model : fitted estimator
    X, y : array-like
        Preferably held-out data. If y is None, the explainers that require it are skipped.
    path : path, default=None
        The file to write, if any.
    explainers : list or dict, default=None
        Explainers or their names; by default all that are installed, with their defaults.
    verbose : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    report : Report

    Examples
    --------
    >>> from sklearn_dynx import TDNNRegressor, report
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> X, y = make_feedback_system(300, random_state=0)
    >>> report(TDNNRegressor(20, ()).fit(X, y), X, y, explainers=["volterra"])
    A report of 1 explanation.
    """
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    X, y, _ = align_data(model, X, y)
    if y is not None and len(y) != (row_count := count_samples(model, X)):
        raise ValueError(
            f"X has {row_count} rows and y has {len(y)}: inconsistent numbers of samples."
        )
    # An X that the model rejects must raise here, and not be reported as an explainer's failure.
    get_predictor(model).predict(X)
    output_path = None if path is None else Path(path)
    if output_path is not None and not output_path.parent.is_dir():
        raise FileNotFoundError(f"The directory of path, {output_path.parent}, does not exist.")
    selected, skipped = _select_explainers(model, explainers, has_target=y is not None)
    description = "The predictive performance of the model."
    sections = [
        _build_section("accuracy", description, lambda: (measure_accuracy(model, X, y), ""))
    ]
    for name, explainer in tqdm(selected.items(), disable=not verbose, leave=False):
        run = partial(_run_explainer, explainer, model, X, y)
        sections.append(_build_section(name, _get_docstring_summary(explainer), run))
    environment = Environment(loader=PackageLoader(__package__ or "", "."), autoescape=True)
    title = type(find_final_estimator(model).estimator).__name__
    page = environment.get_template("page.jinja").render(
        title=title, model=repr(model), sections=sections, skipped=skipped, version=__version__
    )
    if output_path is not None:
        output_path.write_text(page, encoding="utf-8")
    explanations = {s.name: s.explanation for s in sections[1:] if s.explanation is not None}
    return Report(page, explanations, {s.name: s.error for s in sections if s.error}, output_path)


def _select_explainers(
    model: Any, explainers: Any, has_target: bool
) -> tuple[dict[str, Any], list[str]]:
    """Return the explainers by name, and the names of those skipped because y is None.

    An explainer that the user did not configure is returned as a class.
    """
    if explainers is None:
        classes = list_explainers(model)
        skipped = [name for name, cls in classes.items() if cls.requires_y and not has_target]
        return {name: cls for name, cls in classes.items() if name not in skipped}, skipped
    entries = explainers if isinstance(explainers, list | tuple) else [explainers]
    instances = resolve_explainers(explainers).items()
    return {name: type(value) if name in entries else value for name, value in instances}, []


def _get_docstring_summary(obj: Any) -> str:
    return (inspect.getdoc(obj) or "").partition("\n")[0]


def _build_section(
    name: str, description: str, run: Callable[[], tuple[Explanation, str]]
) -> Section:
    """Return the section for the result of `run`, or for the exception that it raises."""
    try:
        explanation, score_text = run()
        png = base64.b64encode(render_png(explanation)).decode()
        return Section(name, description, explanation, explanation.summary(), png, score_text)
    except Exception as error:
        return Section(name, description, error=f"{type(error).__name__}: {error}")


def _run_explainer(template: Any, model: Any, X: Any, y: Any) -> tuple[Explanation, str]:
    """Fit an explainer class or instance. Return its explanation and a sentence on its score."""
    explainer: BaseExplainer = template() if isinstance(template, type) else clone(template)
    if isinstance(template, type) and isinstance(explainer, FeatureExplainer):
        is_expensive = get_model_tags(find_final_estimator(model).estimator).is_expensive
        params = DEFAULT_PARAMS | (LOW_COST_PARAMS if is_expensive else {})
        explainer.set_params(**{key: params[key] for key in params.keys() & explainer.get_params()})
    explainer.fit(model, X, y)
    if (rows := _select_rows(explainer, model, count_samples(model, X))) is None:
        explanation = explainer.explain()
    else:
        X, y = take_rows(rows, model, X, y)
        explanation = explainer.explain(X, y)
    score = format_score(explainer.score(X, y))
    reference = "the model's output" if y is None else "the measured y"
    definition = _get_docstring_summary(explainer.score).removeprefix("Return ")
    return explanation, f"Its score against {reference} is {score}. The score is {definition}"


def _select_rows(explainer: BaseExplainer, model: Any, row_count: int) -> Any:
    """Return the indices of the rows to explain, or None for all rows."""
    is_curve_model = get_data_kind(model) == "curves"
    max_rows = MAX_CURVES if is_curve_model and not explainer.requires_y else row_count
    if isinstance(explainer, AttributionExplainer):
        view = explainer.view_
        max_rows = MAX_BLACK_BOX_ROWS if view.network is None else MAX_NETWORK_ROWS
        if view.kind == "signals":
            # The rows of a signal must be contiguous and include the warm-up.
            max_rows += EXTRA_WARM_UP_ROWS if view.n_history else 0
            rows = explainer.rows_
            return rows.source_rows[: rows.settled[:max_rows][-1] + 1]
    if max_rows >= row_count:
        return None
    return np.sort(np.random.default_rng(0).permutation(row_count)[:max_rows])

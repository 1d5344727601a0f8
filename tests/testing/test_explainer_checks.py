"""The conformance checks accept the built-in explainers and reject faulty ones."""

import numpy as np
import pandas as pd
import pytest
from estimator_catalog import EXPLAINERS
from sklearn.exceptions import SkipTestWarning
from sklearn.linear_model import Ridge
from systems import make_quadratic_system

import sklearn_dynx as dynx
from sklearn_dynx.testing import check_explainer, parametrize_with_checks
from sklearn_dynx.testing.explainer_checks import check_depends_on_model, check_known_cause
from sklearn_dynx.testing.explainer_problems import PROBLEM_FACTORIES, fit_problems, get_problems


@parametrize_with_checks(EXPLAINERS.values())
def test_built_in_explainers_pass_checks(explainer, check):
    check(explainer)


@pytest.mark.parametrize(
    "explainer",
    [
        dynx.SensitivityExplainer(weighted=True),
        dynx.SensitivityExplainer(weighted=False),
        dynx.VolterraExplainer(1, lags=0),
        dynx.PermutationExplainer(2, groups="input"),
        dynx.ShapleyExplainer(2, groups="lag"),
    ],
    ids=repr,
)
def test_check_known_cause_accepts_non_default_parameters(explainer):
    check_known_cause(explainer, get_problems(explainer))


class FitReturnsNone(dynx.LimeExplainer):
    def fit(self, model, X, y=None):
        super().fit(model, X, y)


class FitChangesParameters(dynx.LimeExplainer):
    def fit(self, model, X, y=None):
        return super().fit(model, X, y).set_params(radius=2)


class FitModifiesModel(dynx.LimeExplainer):
    def fit(self, model, X, y=None):
        model.was_explained_ = True
        return super().fit(model, X, y)


class ExplainIgnoresSeed(dynx.LimeExplainer):
    def explain(self, X=None, y=None):
        explanation = super().explain(X, y)
        explanation.values = explanation.values + np.random.default_rng().normal()
        return explanation


class ExplainReturnsArray(dynx.LimeExplainer):
    def explain(self, X=None, y=None):
        return super().explain(X, y).values


class ExplainIgnoresX(dynx.LimeExplainer):
    def explain(self, X=None, y=None):
        return super().explain()


class PlotReturnsNone(dynx.LimeExplainer):
    def explain(self, X=None, y=None):
        explanation = super().explain(X, y)
        explanation.plot = lambda ax=None: None
        return explanation


class ScoreReturnsNan(dynx.LimeExplainer):
    def score(self, X, y=None):
        return np.nan


@pytest.mark.parametrize(
    ("explainer_class", "message"),
    [
        (FitReturnsNone, "fit must return self"),
        (FitChangesParameters, "must not change the parameters"),
        (FitModifiesModel, "model must be left untouched"),
        (ExplainIgnoresSeed, "same random_state"),
        (ExplainReturnsArray, "must return an Explanation"),
        (ExplainIgnoresX, "a row for each row"),
        (PlotReturnsNone, "(?s)check_pickling.*plot must return"),
        (ScoreReturnsNan, "finite number"),
    ],
)
def test_check_explainer_rejects_contract_violation(explainer_class, message):
    with pytest.raises(AssertionError, match=message):
        check_explainer(explainer_class(40))


class UninformativeExplainer(dynx.AttributionExplainer):
    """Return seeded noise, or ones if `seed` is None, scaled by the model's output."""

    def __init__(self, seed=None):
        self.seed = seed

    def fit(self, model, X, y=None):
        self.look_at(model, X)
        self.background_ = self.rows_[:20]
        return self

    def attribute(self, rows, positions):
        output = rows.output[positions]
        shape = len(output), len(self.players_), output.shape[1]
        rng = np.random.default_rng(self.seed)
        values = (np.ones(shape) if self.seed is None else rng.normal(size=shape)) * output[:, None]
        return {"values": values, "base_values": output - values.sum(axis=1), "method": "Noise"}


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("has_user_model", [False, True])
def test_check_explainer_rejects_constants_and_noise(seed, has_user_model):
    X, y = make_quadratic_system(60)
    arguments = (Ridge().fit(X, y), X, y) if has_user_model else ()
    with pytest.raises(AssertionError, match="fails 1 check.*\n.*known cause must rank first"):
        check_explainer(UninformativeExplainer(seed), *arguments)


@pytest.mark.parametrize("model", [*filter(dynx.LimeExplainer.supports, PROBLEM_FACTORIES)])
def test_check_known_cause_separates_lime_from_noise(model):
    problems = fit_problems(model)
    for problem in problems:
        view = dynx.ModelView(problem.model, problem.X)
        rows = view.read(problem.X)[:]
        is_cause = np.isin(np.arange(view.width), problem.cause_columns)
        change = view(np.where(is_cause, rows, rows[::-1])) - view(rows)
        assert change.std() < 0.2 * view(rows).std(axis=0).min()
    check_known_cause(dynx.LimeExplainer(60), problems)
    for seed in [None, *range(10)]:
        with pytest.raises(AssertionError, match="known cause must rank first"):
            check_known_cause(UninformativeExplainer(seed), problems)


class ArrayExplanation(dynx.Explanation):
    """An explanation without `signature`, with its array in the attribute `attribute_name`."""

    def __init__(self, array, attribute_name):
        self.frame = pd.DataFrame(array)
        setattr(self, attribute_name, array)

    def summary(self):
        return "Random numbers."

    def to_frame(self):
        return self.frame

    def plot(self, ax=None):
        return self.frame.plot(ax=ax)


class NoiseArrayExplainer(UninformativeExplainer):
    def __init__(self, seed=0, attribute_name="values"):
        self.seed = seed
        self.attribute_name = attribute_name

    def explain(self, X=None, y=None):
        array = np.random.default_rng(self.seed).normal(size=self.rows_[:].shape)
        return ArrayExplanation(array, self.attribute_name)


@pytest.mark.parametrize("seed", range(5))
def test_cause_checks_reject_noise_without_signature(seed):
    problems = get_problems(NoiseArrayExplainer())
    with pytest.raises(AssertionError, match="known cause must rank first"):
        check_known_cause(NoiseArrayExplainer(seed), problems)
    with pytest.raises(AssertionError, match="must depend on the model"):
        check_depends_on_model(NoiseArrayExplainer(seed, "weights"), problems)


def test_check_explainer_skips_cause_checks_if_parameters_need_user_model():
    X, y = make_quadratic_system(60)
    explainer = dynx.ShapleyExplainer(2, groups={"first": ["a"]})
    with pytest.warns(SkipTestWarning) as records:
        check_explainer(explainer, Ridge().fit(X, y), X, y)
    assert any("Skipped check_known_cause" in str(record.message) for record in records)

"""RecurrentLanguageModel."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, cross_val_score

from sklearn_dynx import ActivationExplainer, AutomatonExplainer, ExplainedModel, metrics


def test_fit_learns_reber_grammar(reber):
    model, words, true = reber
    expected, predicted = (np.vstack(m.predict_proba_along(words)) for m in (true, model))
    assert metrics.kl_divergence(expected, predicted) < 0.02
    assert np.isfinite(true.score_samples(model.sample(200))).mean() > 0.9
    assert all(word.startswith("BPV") for word in model.sample(5, "BPV"))
    assert model.predict(["BTXS", "BTXSE"]).tolist() == ["E", None]
    assert ActivationExplainer().fit(model, words).score(words) > 0.95


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_prediction_methods_match_step(make_model, cell):
    sequences = [[], [("x", 1), 7], [7] * 40, ["<b>"]] * 5
    model = make_model(cell=cell, n_layers=2).fit(sequences)
    codes = [model.symbols_.index(("x", 1)), model.symbols_.index(7), len(model.symbols_)]
    inputs = np.roll(codes, 1)[:, None]
    state, expected = model.make_initial_state(inputs[:1]), np.empty((3, 4))
    for t in range(3):
        state, (expected[t],) = model.step(state, inputs[[t]])
    assert_allclose(expected.sum(axis=1), 1)
    assert_allclose(model.predict_proba_along(sequences)[1], expected, atol=1e-6)
    assert_allclose(model.predict_proba(sequences)[1], expected[-1], atol=1e-6)
    log_proba = np.log(expected[range(3), codes]).sum()
    assert_allclose(model.score_samples(sequences)[1], log_proba, atol=1e-5)


def test_fit_is_not_biased_by_sequence_length(make_model):
    torch_state = torch.get_rng_state()
    model = make_model(max_iter=10).fit([""] * 440 + ["a"] * 280 + ["a" * 30] * 280)
    assert torch.equal(torch_state, torch.get_rng_state())
    assert_allclose(model.predict_proba(["", "a"])[:, 1], [0.44, 0.5], atol=0.05)


def test_fit_on_one_long_sequence_and_sampling_terminates(make_model):
    text = "abc" * 33_334
    model = make_model(max_iter=1).fit([text])
    assert model.predict([text, text + "a"]).tolist() == ["a", "b"]
    assert [len(word) for word in model.sample(2, max_length=50)] == [50, 50]
    automaton = AutomatonExplainer(4, n_samples=6000, max_iter=150).fit(model).explain()
    assert automaton.score_samples([text])[0] > -0.05 * len(text)


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("symbols", [[1, 4, 9], ["a", "b", "c"]])
def test_fit_rejects_column_of_symbols(make_model, container, symbols):
    with pytest.raises(ValueError, match="30 sequences of one symbol each"):
        make_model().fit(container(np.tile(symbols, 10)[:, None]))


def test_score_assigns_small_probability_to_unseen_symbol(make_model):
    model = make_model().fit(["ab", "ba"])
    expected = (model.score_samples(["ab", ""]).sum() + 2 * np.log(1e-6)) / 6
    assert model.score(["azb", "z"]) == pytest.approx(expected)
    with pytest.raises(ValueError, match="unseen symbol 'z'"):
        model.predict(["az"])
    with pytest.raises(ValueError, match="unseen symbol 'z'"):
        make_model(symbols="ab").fit(["ab", "ba"]).score(["az"])


def test_cross_validation_with_rare_symbol(make_model):
    words, model = ["azb"] + ["ab", "abab"] * 5, make_model()
    explainers = AutomatonExplainer(3, n_samples=300, max_iter=0), ActivationExplainer()
    for estimator in [model, *(ExplainedModel(model, explainer) for explainer in explainers)]:
        assert np.isfinite(cross_val_score(estimator, words, cv=2, error_score="raise")).all()


def test_sample_rejects_oversized_count(reber):
    with pytest.raises(ValueError, match="must be <= 10000000"):
        reber[0].sample(10**8)


def test_grid_search_prefers_longer_training(make_model, reber):
    assert GridSearchCV(make_model(), {"max_iter": [1, 6]}, cv=2).fit(reber[1]).best_index_ == 1

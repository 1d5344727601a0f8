"""AutomatonExplainer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from sklearn_dynx import Automaton, AutomatonExplainer, ExplainedModel
from sklearn_dynx.base.tags import ModelTags

METHODS = ["refined", "clusters", "spectral"]


class ParityModel:
    """A third-party model whose predictions depend on the parity of the number of "a"."""

    model_tags = ModelTags("sequences")
    symbols_ = ("a", "b")
    proba = np.array([[0.6, 0.1, 0.3], [0.2, 0.7, 0.1]])

    def make_initial_state(self, inputs):
        return np.zeros((len(inputs), 1), int)

    def step(self, state, inputs):
        state = (state + (inputs == 0)) % 2
        return state, self.proba[state[:, 0]]


@pytest.mark.parametrize("method", METHODS)
def test_fit_recovers_third_party_stateful_model(method):
    explainer = AutomatonExplainer(5, method, n_samples=5000, max_iter=20).fit(ParityModel())
    automaton = explainer.explain(["abba", "b"])
    assert automaton.n_states == 2
    predicted = automaton.predict_proba(["", "ab", "abba", "baaa"])
    assert_allclose(predicted, ParityModel.proba[[0, 1, 0, 1]], atol=0.04)


def test_fit_uses_whole_sequence_fast_path():
    class FastParityModel(ParityModel):
        n_positions = 0

        def iterate_proba(self, sequences):
            self.n_positions += len(sequences.codes)
            for positions in sequences.split_values(np.arange(len(sequences.codes))):
                counts = np.append(0, np.cumsum(sequences.codes[positions[:-1]] == 0))
                yield positions, self.proba[counts % 2]

    model = FastParityModel()
    assert AutomatonExplainer(2, n_samples=500, max_iter=0).fit(model).explain().fidelity.kl < 1e-5
    assert model.n_positions == 1000


def test_fit_rejects_step_that_returns_logits():
    model = ParityModel()
    model.proba = np.log(model.proba)
    with pytest.raises(ValueError, match="step must return probabilities"):
        AutomatonExplainer().fit(model)


def test_fit_recovers_reber_grammar(reber):
    model, words, true = reber
    explainer = AutomatonExplainer("auto", deterministic=True, max_loss=0.01, n_samples=6000)
    automaton = explainer.fit(model).explain(words)
    assert (automaton.n_states, automaton.determinism, automaton.entropy.max()) == (8, 1, 0)
    assert automaton.fidelity.ndcg > 0.995
    paths = (np.concatenate(a.states(words)) for a in (automaton, true))
    assert len(set(zip(*paths, strict=True))) == 8
    assert automaton.typical_prefixes[automaton.states(["B"])[0][-1]][0] == "B"
    assert np.isfinite(automaton.score_samples(["EEEB", "XVXV" * 50])).all()
    assert_array_equal(automaton.states(["BTXXVV"])[0][:4], automaton.states(["BTXS"])[0][:4])
    for kind in ("diagram", "hidden", "fidelity"):
        automaton.plot(kind=kind).figure.canvas.draw()


def test_fit_methods_on_hidden_markov_model(hidden_markov):
    sequences, true = hidden_markov
    explainers = [AutomatonExplainer(6, m, n_samples=20_000, max_iter=400) for m in METHODS]
    refined, clusters, spectral = automata = [e.fit(true).explain(sequences) for e in explainers]
    assert spectral.n_states == 5
    assert spectral.fidelity.kl < 1e-3
    assert refined.fidelity.kl < clusters.fidelity.kl / 3
    assert 0.3 < refined.determinism < 1
    for automaton in automata:
        assert_allclose(automaton.predict_proba(sequences).sum(axis=1), 1)
        loaded = Automaton.from_json(automaton.to_json())
        assert_allclose(loaded.score_samples(sequences), automaton.score_samples(sequences))
        assert str(loaded) == str(automaton)
        assert automaton.sample(3, [1], random_state=0) == loaded.sample(3, [1], random_state=0)


def test_fit_with_large_alphabet(make_model):
    rng = np.random.default_rng(0)
    words = [[symbol, (symbol + 1) % 700] for symbol in rng.permutation(700).tolist()]
    network = make_model(max_iter=1).fit(words)
    automaton = AutomatonExplainer(5, n_samples=1000, max_iter=2).fit(network, words).explain()
    for model in (network, automaton):
        proba = model.predict_proba([[], [3, 600, 3]])
        assert proba.shape == (2, 701)
        assert proba.min() > 0
        assert_allclose(proba.sum(axis=1), 1, rtol=1e-6)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("words", [["a"] * 9, [""] * 9])
def test_fit_with_n_states_above_distinct_states(make_model, words):
    model = make_model(max_iter=30).fit(words)
    for method in METHODS:
        explainer = AutomatonExplainer(500, method, n_samples=500, max_iter=20).fit(model, words)
        assert explainer.explain().n_states < 20
        assert explainer.score(words) > 0.99


@pytest.mark.parametrize("name", ["n_states", "n_samples", "max_iter"])
def test_fit_rejects_oversized_count(name):
    with pytest.raises(ValueError, match=f"{name} is 100,000,000,000.* limit"):
        AutomatonExplainer(**{name: 10**11}).fit(ParityModel())


def test_fit_rejects_nondeterministic_model():
    model, rng = ParityModel(), np.random.default_rng(0)
    model.make_initial_state = lambda inputs: rng.integers(2, size=(len(inputs), 1))
    with pytest.raises(ValueError, match="step must be deterministic"):
        AutomatonExplainer().fit(model)


def test_explain_skips_unseen_symbols():
    explainer = AutomatonExplainer(1, n_samples=300, max_iter=0).fit(ParityModel())
    assert explainer.explain(["azb", "z"]).fidelity == explainer.explain(["ab", ""]).fidelity
    with pytest.raises(ValueError, match="only unseen symbols"):
        explainer.score([[0, 1]])


def test_grid_search_prefers_more_states(make_model, reber):
    model = ExplainedModel(make_model(max_iter=6), AutomatonExplainer(n_samples=2000, max_iter=0))
    search = GridSearchCV(model, {"explainer__n_states": [1, 12]}, cv=2)
    assert search.fit(reber[1]).best_index_ == 1

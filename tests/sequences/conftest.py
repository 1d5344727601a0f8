import pytest

from sklearn_dynx import RecurrentLanguageModel
from sklearn_dynx.datasets import make_automaton_sequences


@pytest.fixture(scope="session")
def make_model():
    """A factory of small, seeded language models."""
    defaults = {"hidden_size": 8, "max_iter": 2, "random_state": 0}
    return lambda **params: RecurrentLanguageModel(**defaults | params)


@pytest.fixture(scope="session")
def reber(make_model):
    """A network trained on Reber's grammar, test words, and the true automaton."""
    words, true = make_automaton_sequences(1500, return_automaton=True, random_state=0)
    return make_model(hidden_size=24, max_iter=8).fit(words[:1200]), words[1200:], true


@pytest.fixture(scope="session")
def hidden_markov():
    """Sequences, and the nondeterministic automaton of 5 states that generated them."""
    options = {"n_states": 5, "deterministic": False, "return_automaton": True, "random_state": 1}
    return make_automaton_sequences(200, "random", **options)

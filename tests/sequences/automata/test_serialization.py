"""The JSON format and the Serializable state of an automaton."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_dynx import Automaton, AutomatonExplainer

# Written by the first release. It must load in every later one.
RELEASED_JSON = Path(__file__).with_name("released_automaton.json").read_text()


def test_from_json_loads_released_file():
    automaton = Automaton.from_json(RELEASED_JSON)
    assert automaton.symbols_ == ["a", ("b", 2)]
    expected = [
        [0.60932658, 0.25081567, 0.13985776],
        [0.38716134, 0.54827815, 0.06456051],
        [0.38716134, 0.54827815, 0.06456051],
    ]
    assert_allclose(automaton.predict_proba([[], ["a"], ["a", ("b", 2)]]), expected, atol=1e-8)
    assert automaton.to_json() == RELEASED_JSON.strip()


def iterate_paths(node, path=()):
    """Yield the keys that lead to each value of a JSON document."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*path, key)
            yield from iterate_paths(node[key], (*path, key))


def replace_value(path, *value):
    """Return the released file with `value` at `path`, or with that item deleted."""
    parent = document = json.loads(RELEASED_JSON)
    for key in path[:-1]:
        parent = parent[key]
    if value:
        (parent[path[-1]],) = value
    else:
        del parent[path[-1]]
    return json.dumps(document)


def test_from_json_names_each_damaged_field():
    for path in iterate_paths(json.loads(RELEASED_JSON)):
        if path[0] in {"symbols", "typical_prefixes"} and len(path) > 1:
            continue
        is_entry = isinstance(path[-1], int)
        damages = [[{}], [[[0], [], [0]]]] + [[None]] * (path != ("fidelity",))
        damages += [[-0.11], [9], [0.3], ["n/a"], [np.inf], [10**400]] if is_entry else [[]]
        for damage in damages:
            with pytest.raises(ValueError, match=f'field "{path[0]}'):
                Automaton.from_json(replace_value(path, *damage))
        if is_entry:
            with pytest.raises(ValueError, match='field "'):
                Automaton.from_json(replace_value(path))


@pytest.mark.parametrize("symbol", [None, "a", {}])
def test_from_json_rejects_invalid_symbol(symbol):
    with pytest.raises(ValueError, match='field "symbols"'):
        Automaton.from_json(replace_value(("symbols", 1), symbol))


def test_from_json_fuzz_gives_located_error_or_valid_automaton():
    rng, messages = np.random.default_rng(0), []
    for _ in range(400):
        start, insertion = rng.integers(len(RELEASED_JSON)), rng.choice(["", *'-9e."[]{},'])
        text = RELEASED_JSON[:start] + insertion + RELEASED_JSON[start + rng.integers(4) :]
        try:
            automaton = Automaton.from_json(text)
        except ValueError as error:
            messages.append(str(error))
        else:
            assert automaton.predict_proba([automaton.symbols_]).min() >= 0
            assert automaton.summary()
    assert len(messages) > 200
    assert [message for message in messages if not re.search(r'line \d|field "', message)] == []


def test_from_json_accepts_byte_order_mark():
    for text in ("\ufeff" + RELEASED_JSON, RELEASED_JSON.encode("utf-16")):
        assert Automaton.from_json(text).to_json() == RELEASED_JSON.strip()


def test_from_state_restores_plot_data(hidden_markov):
    automaton = AutomatonExplainer(3, n_samples=300, max_iter=0).fit(hidden_markov[1]).explain()
    arrays, metadata = automaton.to_state()
    restored = Automaton.from_state(arrays, json.loads(json.dumps(metadata)))
    assert restored.to_json() == automaton.to_json()
    pd.testing.assert_frame_equal(restored.hidden, automaton.hidden)
    pd.testing.assert_series_equal(restored.size_curve, automaton.size_curve)

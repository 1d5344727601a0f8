"""The JSON format of an automaton. The nested field `a: {b: ...}` has the flat name "a.b"."""

import json
import reprlib
from collections import Counter
from itertools import chain
from typing import Any, NoReturn

import numpy as np
from scipy.sparse import csr_array

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.sequences import check_symbols

FORMAT = "sklearn_dynx automaton 1"
DENSE_FIELDS = "initial", "emissions", "fallback", "occupancy"
TRANSITION_FIELDS = [f"transitions.{name}" for name in ("symbol", "state", "next_state", "weight")]
# How far the sum of a stored distribution may be from 1, to allow for rounded decimals.
MAX_SUM_ERROR = 1e-4


def format_json(arrays: dict[str, Array], metadata: dict[str, Any]) -> str:
    """Return the result of `Automaton.to_state` as JSON."""
    document = metadata | {name: arrays[name].tolist() for name in DENSE_FIELDS}
    transitions = {name.partition(".")[2]: arrays[name].tolist() for name in TRANSITION_FIELDS}
    return json.dumps(document | {"transitions": transitions})


def parse_json(text: str | bytes) -> dict[str, Any]:
    """Return the fields of a JSON document by their flat names."""
    try:
        # json accepts a byte order mark only in bytes.
        data = text.encode() if isinstance(text, str) else text
        document = json.loads(data, object_pairs_hook=_make_object)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"The automaton is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise ValueError(f"The automaton must be a JSON object, got {reprlib.repr(document)}.")
    _check_format(document)
    transitions = _get_field(document, "transitions", dict)
    return document | {f"transitions.{name}": values for name, values in transitions.items()}


def parse_state(state: dict[str, Any]) -> dict[str, Any]:
    """Validate fields by flat name, and convert them to the arguments of `Automaton`."""
    _check_format(state)
    is_signed, is_text = (_get_field(state, name, bool) for name in ("signed", "text"))
    symbols = _get_symbols(state, is_text)
    initial = _get_array(state, "initial", (None,))
    n_states, n_symbols = len(initial), len(symbols)
    if not initial.any():
        _raise_invalid("initial", "have a nonzero entry", initial.tolist())
    emissions = _get_array(state, "emissions", (n_states, n_symbols + 1))
    occupancy = _get_array(state, "occupancy", (n_states,))
    weights = _get_array(state, "transitions.weight", (None,))
    codes, sources, targets = (
        _get_indices(state, name, len(weights), stop)
        for name, stop in zip(TRANSITION_FIELDS[:3], (n_symbols, n_states, n_states), strict=True)
    )
    rows = codes * n_states + sources
    transitions = csr_array((weights, (rows, targets)), (n_symbols * n_states, n_states))
    if (n_duplicates := len(weights) - transitions.nnz) > 0:
        _raise_invalid("transitions", "have 0 duplicate entries", n_duplicates)
    _check_distributions("occupancy", occupancy, occupancy.sum())
    if not is_signed:
        _check_distributions("initial", initial, initial.sum())
        _check_distributions("emissions", emissions, emissions.sum(axis=1))
        _check_distributions("transitions.weight", weights, transitions.sum(axis=1)[rows])
    return {
        "symbols_": symbols,
        "initial": initial,
        "emissions": emissions,
        "transitions": transitions,
        "fallback": _get_indices(state, "fallback", n_symbols, n_states),
        "signed": is_signed,
        "is_text_": is_text,
        "method": _get_field(state, "method", str),
        "occupancy": occupancy,
        "typical_prefixes": _get_prefixes(state, n_states),
        "fidelity": _get_fidelity(state),
    }


def _make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f'The automaton has {count} fields named "{name}"; expected one.')
    return dict(pairs)


def _raise_invalid(name: str, requirement: str, value: Any) -> NoReturn:
    message = f'The automaton\'s field "{name}" must {requirement}, got {reprlib.repr(value)}.'
    raise ValueError(message) from None


def _get_field(state: dict[str, Any], name: str, expected_type: Any = object) -> Any:
    if name not in state:
        raise ValueError(f'The automaton\'s field "{name}" is missing.')
    if not isinstance(state[name], expected_type):
        _raise_invalid(name, f"be a {expected_type.__name__}", state[name])
    return state[name]


def _check_format(state: dict[str, Any]) -> None:
    if _get_field(state, "format") != FORMAT:
        _raise_invalid("format", f'be "{FORMAT}"', state["format"])


def _get_array(state: dict[str, Any], name: str, shape: tuple[int | None, ...]) -> Array:
    """Return a field as finite floats of `shape`, where `(None,)` allows any length."""
    value = _get_field(state, name)
    try:
        array = np.array(value, float)
    except ValueError, TypeError, OverflowError:
        _raise_invalid(name, "be an array of numbers", value)
    if array.shape != (expected := (array.size,) if shape == (None,) else shape):
        _raise_invalid(name, f"have shape {expected}", array.shape)
    if not np.isfinite(array).all():
        _raise_invalid(name, "contain only finite numbers", value)
    return array


def _get_indices(state: dict[str, Any], name: str, length: int, stop: int) -> Array:
    array = _get_array(state, name, (length,))
    if len(invalid := array[(array < 0) | (array >= stop) | (array % 1 != 0)]):
        _raise_invalid(name, f"contain integers from 0 to {stop - 1}", float(invalid[0]))
    return array.astype(int)


def _check_distributions(name: str, values: Array, sums: Array) -> None:
    if (values < 0).any():
        _raise_invalid(name, "not contain a negative probability", float(values.min()))
    if len(invalid := np.extract(np.abs(sums - 1) > MAX_SUM_ERROR, sums)):
        _raise_invalid(name, "contain distributions whose sum is 1", float(invalid[0]))


def _get_symbols(state: dict[str, Any], is_text: bool) -> list[Any]:
    symbols = _parse_symbols(_get_field(state, "symbols", list))
    try:
        is_valid = len(check_symbols(symbols)) == len(symbols)
    except ValueError:
        is_valid = False
    if not is_valid or (is_text and not all(isinstance(symbol, str) for symbol in symbols)):
        kinds = 'strings, as "text" is true' if is_text else "strings, numbers or lists"
        _raise_invalid("symbols", f"contain distinct {kinds}", symbols)
    return symbols


def _get_prefixes(state: dict[str, Any], n_states: int) -> list[list[Any]]:
    rows, is_text = _get_field(state, "typical_prefixes", list), state["text"]
    if len(rows) != n_states or not all(isinstance(row, list) for row in rows):
        _raise_invalid("typical_prefixes", f"contain {n_states} lists", rows)
    for prefix in chain.from_iterable(rows):
        if not isinstance(prefix, str if is_text else list):
            _raise_invalid(
                "typical_prefixes", f"contain {'strings' if is_text else 'lists'}", prefix
            )
    return [[prefix if is_text else _parse_symbols(prefix) for prefix in row] for row in rows]


def _get_fidelity(state: dict[str, Any]) -> dict[str, Any] | None:
    if _get_field(state, "fidelity") is None:
        return None
    fields = {f"fidelity.{k}": v for k, v in _get_field(state, "fidelity", dict).items()}
    names = "ndcg", "kl", "disagreement", "n_prefixes"
    fidelity = {name: float(_get_array(fields, f"fidelity.{name}", ())) for name in names}
    return fidelity | {"n_prefixes": int(fidelity["n_prefixes"])}


def _parse_symbols(values: list[Any]) -> list[Any]:
    """Restore the tuples that JSON stores as lists."""
    return [tuple(_parse_symbols(value)) if isinstance(value, list) else value for value in values]

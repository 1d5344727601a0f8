"""Validate symbol sequences, and convert them to and from integer codes."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NoReturn

import narwhals as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse

from sklearn_dynx.base.limits import check_limit
from sklearn_dynx.base.types import Array

MAX_SYMBOLS = 20_000


@dataclass(frozen=True, eq=False)
class Sequences:
    """Concatenated sequences of symbol codes, each terminated by the end code, `n_symbols`.

    A *position* is an index into `codes`. It identifies the prefix that precedes it, and
    `codes[position]` is the code that follows that prefix.

    Attributes
    ----------
    codes : ndarray of shape (n_positions,)
    offsets : ndarray of shape (n_sequences + 1,)
        The first position of each sequence, followed by `n_positions`.
    """

    codes: Array
    offsets: Array

    @classmethod
    def from_codes(cls, codes: Array, lengths: Array, end_code: int) -> Sequences:
        """Insert `end_code` after each of the concatenated sequences in `codes`."""
        codes = np.insert(codes.astype(np.int32), np.cumsum(lengths), end_code)
        return cls(codes, np.append(0, np.cumsum(lengths + 1)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        """The number of symbols in each sequence, excluding the end code."""
        return np.diff(self.offsets) - 1

    @cached_property
    def prefix_lengths(self) -> Array:
        """The length of the prefix at each position."""
        return np.arange(len(self.codes)) - np.repeat(self.offsets[:-1], self.lengths + 1)

    def truncate(self, n_positions: int) -> Sequences:
        """Return the first `n_positions` positions, with the last one set to the end code."""
        codes = self.codes[:n_positions].copy()
        codes[-1] = self.codes[-1]
        return Sequences(codes, np.append(self.offsets[self.offsets < len(codes)], len(codes)))

    def __add__(self, other: Sequences) -> Sequences:
        offsets = np.append(self.offsets, other.offsets[1:] + len(self.codes))
        return Sequences(np.append(self.codes, other.codes), offsets)

    def split_values(self, values: Array) -> list[Array]:
        """Split an array with a row for each position into an array for each sequence."""
        return [values[start:stop] for start, stop in pairwise(self.offsets)]


@dataclass(frozen=True)
class SequenceCodec:
    """The `DataCodec` of sequences. The code of a symbol is its index in `symbols`.

    Attributes
    ----------
    symbols : list
    is_text : bool, default=False
        Whether sequences are decoded as strings rather than as lists.

    Examples
    --------
    >>> codec = SequenceCodec.from_sequences(["ba", ""])
    >>> codec.encode(["ba", ""]).codes.tolist(), codec.decode(codec.encode([["a", "a"]]))
    ([1, 0, 2, 2], ['aa'])
    """

    symbols: list[Hashable]
    is_text: bool = False

    @classmethod
    def from_sequences(cls, X: Any, symbols: Any = None) -> SequenceCodec:
        """Use `symbols` in the given order; by default, the sorted symbols of X."""
        sequences = check_sequences(X)
        is_text = all(isinstance(sequence, str) for sequence in sequences)
        if symbols is None:
            symbols = sorted(_find_symbols(sequences), key=_get_sort_key)
        symbols = check_symbols(symbols)
        return cls(symbols, is_text and all(isinstance(symbol, str) for symbol in symbols))

    def encode(self, X: Any) -> Sequences:
        """Validate X and return its codes."""
        sequences = check_sequences(X)
        lookup = {symbol: code for code, symbol in enumerate(self.symbols)}
        lengths = np.fromiter(map(len, sequences), int, len(sequences))
        try:
            symbols = chain.from_iterable(sequences)
            codes = np.fromiter(map(lookup.__getitem__, symbols), np.int32, lengths.sum())
        except KeyError, TypeError:
            _find_symbols(sequences)  # a missing or unhashable symbol has a more specific error
            index, symbol = _locate_symbol(sequences, lambda symbol: symbol not in lookup)
            raise ValueError(
                f"Sequence {index} has the unseen symbol {symbol!r}. Expected one of "
                f"{self.symbols[:10]}{' and more' * (len(self.symbols) > 10)}; to allow others, "
                "list all of them in the model's `symbols` parameter."
            ) from None
        return Sequences.from_codes(codes, lengths, len(self.symbols))

    def encode_known(self, X: Any) -> tuple[Sequences, int]:
        """Return the codes of X without its unseen symbols, and the number of those."""
        sequences = check_sequences(X)
        if not (unseen := set(_find_symbols(sequences)).difference(self.symbols)):
            return self.encode(sequences), 0
        encoded = self.encode([[s for s in sequence if s not in unseen] for sequence in sequences])
        return encoded, sum(map(len, sequences)) - int(encoded.lengths.sum())

    def decode(self, rows: Sequences) -> list[Any]:
        """Return each sequence as a string or as a list of symbols."""
        return [self.decode_sequence(codes[:-1]) for codes in rows.split_values(rows.codes)]

    def decode_sequence(self, codes: Iterable[int]) -> Any:
        """Decode the codes of one sequence, without its end code."""
        symbols: list[Any] = [self.symbols[code] for code in codes]
        return "".join(symbols) if self.is_text else symbols

    def make_feature_groups(self, groups: Any = None) -> NoReturn:
        """Raise a ValueError: sequences have no fixed set of features."""
        raise ValueError(
            "Sequences have no fixed set of features, so feature explainers do not support "
            "them. Use AutomatonExplainer or ActivationExplainer."
        )

    @staticmethod
    def make_splitter(n_splits: int) -> int:
        """Return `n_splits`: sequences are independent, so k-fold splits do not leak."""
        return n_splits


def check_sequences(X: Any) -> list[Any]:
    """Return X as a list of strings, lists or tuples.

    A row of a table is a sequence, unless the table has one column whose cells are sequences.
    """
    if (sequences := _convert_to_list(X)) is None:
        raise ValueError(
            f"X must be a list of sequences, got {type(X).__name__}. For one sequence, pass [X]."
        )
    if not sequences:
        raise ValueError("X contains no sequence; expected at least one.")
    if _is_column(X):
        # In an array, a string or a tuple is one symbol, as it is in the equivalent nested list.
        cell_types = (list, np.ndarray, *(() if isinstance(X, np.ndarray) else (str, tuple)))
        if any(isinstance(cell, cell_types) for (cell,) in sequences):
            sequences = [cell for (cell,) in sequences]
    for index, row in enumerate(sequences):
        if not isinstance(row, str | list | tuple):
            sequences[index] = _convert_to_list(row)
            if sequences[index] is None:
                raise ValueError(
                    f"Sequence {index} is {'missing' if _is_missing(row) else repr(row)}; expected "
                    'a string or a list of symbols. An empty sequence is "" or []. '
                    "For one sequence of symbols, pass [X]."
                )
    return sequences


def check_training_sequences(X: Any) -> list[Any]:
    """Like `check_sequences`, but reject a column of single symbols, which has no transitions."""
    sequences = check_sequences(X)
    has_single_symbols = len(sequences) > 1 and all(len(row) == 1 for row in sequences)
    if has_single_symbols and (_is_column(X) or not isinstance(sequences[0], str)):
        raise ValueError(
            f"X has {len(sequences):,} sequences of one symbol each, because each row is a "
            "sequence. If the column is one sequence of symbols, pass [np.ravel(X)]; if each cell "
            "is a sequence, pass np.ravel(X)."
        )
    return sequences


def check_symbols(symbols: Any) -> list[Hashable]:
    """Return the distinct items of the `symbols` parameter, in order."""
    if isinstance(symbols, range):
        check_limit("The number of symbols", len(symbols), MAX_SYMBOLS)
    (symbols,) = check_sequences([symbols])
    if any(map(_is_missing, symbols)):
        raise ValueError("symbols must not contain a missing value.")
    symbols = _find_symbols([symbols])
    check_limit("The number of symbols", len(symbols), MAX_SYMBOLS)
    return symbols


def _convert_to_list(values: Any) -> list[Any] | None:
    """Return the items or rows of an ordered container as Python objects; None for other types."""
    if isinstance(values, list | tuple):
        return list(values)
    if isinstance(values, str | bytes | Mapping | Set) or issparse(values):
        return None
    if hasattr(values, "tolist"):  # NumPy, torch, and pandas or pyarrow arrays
        return items if isinstance(items := values.tolist(), list) else None
    if isinstance(values, pd.DataFrame):  # narwhals rejects duplicate column names
        values = values.set_axis(range(values.shape[1]), axis=1)
    wrapped = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        return None
    if isinstance(wrapped, nw.DataFrame):
        return wrapped.rows()
    if isinstance(wrapped, nw.Series):
        return wrapped.to_list()
    return list(values) if isinstance(values, Iterable) else None


def _is_column(X: Any) -> bool:
    return tuple(getattr(X, "shape", ()))[1:] == (1,)


def _is_missing(value: Any) -> bool:
    return pd.isna(value) is True


def _locate_symbol(sequences: list[Any], predicate: Callable[[Any], bool]) -> tuple[int, Any]:
    """Return the first symbol that satisfies `predicate`, after the index of its sequence."""
    return next((i, s) for i, sequence in enumerate(sequences) for s in sequence if predicate(s))


def _find_symbols(sequences: list[Any]) -> list[Hashable]:
    """Return the distinct symbols, in order of first occurrence."""
    try:
        symbols = dict.fromkeys(chain.from_iterable(sequences))
    except TypeError as error:
        raise ValueError(f"Symbols must be hashable, such as str or int: {error}.") from error
    if any(map(_is_missing, symbols)):
        raise ValueError(
            f"Sequence {_locate_symbol(sequences, _is_missing)[0]} has a missing symbol (None, "
            "NaN, NA, NaT or null). Remove it if it is padding, or replace it with a symbol."
        )
    return [symbol.item() if isinstance(symbol, np.generic) else symbol for symbol in symbols]


def _get_sort_key(symbol: Hashable) -> tuple[int, float, str]:
    """Order numbers by value, before all other symbols, which are ordered as text."""
    is_number = isinstance(symbol, int | float)
    return (0, symbol, "") if is_number else (1, 0, str(symbol) + repr(symbol))  # type: ignore[return-value]

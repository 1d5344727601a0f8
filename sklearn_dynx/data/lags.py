"""Lags, and the windows that they select from signals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sklearn_dynx.base.limits import MAX_LAG, MAX_TERMS, check_limit
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.signals import Signals

type LagsLike = int | Sequence[int] | Mapping[Any, int | Sequence[int]]

LAG_CONSTRAINTS = [Integral, "array-like", range, dict]


def read_lags(lags: Any, name: str = "lags", first: int = 0) -> Array:
    """Return a count n, meaning `first` to n, or a list as sorted lags."""
    if isinstance(lags, range) and len(lags) > MAX_LAG + 1:
        lags = len(lags)
    if isinstance(lags, Integral) and not isinstance(lags, bool):
        check_limit(name, int(lags), MAX_LAG, "Resample the signal, or use a model with feedback.")
        if int(lags) < 0:
            raise ValueError(f"{name} must not be negative, got {lags}.")
        return np.arange(first, int(lags) + 1)
    array = np.asarray(lags)
    if array.ndim != 1 or (array.size and (array.dtype.kind not in "iu" or array.min() < first)):
        raise ValueError(f"{name} must be a count or a list of integers >= {first}, got {lags!r}.")
    check_limit(f"The largest of {name}", int(array.max(initial=0)), MAX_LAG)
    return np.unique(array).astype(int)


def get_max_lag(lags: Any) -> int | None:
    """Return the largest lag in a count, a list or a dict; None stays None."""
    if lags is None:
        return None
    specs = lags.values() if isinstance(lags, Mapping) else [lags]
    return max((int(read_lags(spec).max(initial=0)) for spec in specs), default=0)


def format_term_name(name: str, lag: int) -> str:
    """Return an input at a lag as `u[t]` or `u[t-3]`."""
    return f"{name}[t-{lag}]" if lag else f"{name}[t]"


@dataclass(frozen=True, eq=False)
class Terms:
    """The columns of a window: input by input, each from the present backwards.

    Attributes
    ----------
    input_names : list of str
        The name of each input.
    lags_per_input : list of ndarray
        The rising lags of each input.
    """

    input_names: list[str]
    lags_per_input: list[Array]

    @classmethod
    def from_lags(
        cls,
        lags: Any,
        input_names: list[str],
        name: str = "lags",
        input_columns: Any = None,
    ) -> Terms:
        """Read a count, a list, or a dict whose keys are input names or `input_columns` of X."""
        if not isinstance(lags, Mapping):
            per_input = [read_lags(lags, name)] * len(input_names)
        else:
            columns = input_columns or range(len(input_names))
            input_by_key = {key: j for keys in (columns, input_names) for j, key in enumerate(keys)}
            if unknown := [key for key in lags if key not in input_by_key]:
                raise ValueError(f"{name} names {unknown}, but the inputs are {input_names}.")
            specs = {input_by_key[key]: spec for key, spec in lags.items()}
            if missing := [key for j, key in enumerate(input_names) if j not in specs]:
                raise ValueError(
                    f"{name} has no entry for {missing}. Give each input its lags: "
                    "0 for the present value alone, [] to leave the input out."
                )
            per_input = [read_lags(specs[j], name) for j in range(len(input_names))]
        n_terms = sum(map(len, per_input))
        check_limit("The number of (input, lag) terms", n_terms, MAX_TERMS, "Use fewer lags.")
        if n_terms == 0:
            raise ValueError(f"{name} selects no lag at all. Use 0 for the present input alone.")
        return cls(list(input_names), per_input)

    def __len__(self) -> int:
        return len(self.lags)

    @cached_property
    def lags(self) -> Array:
        """The lag of each term."""
        return np.concatenate(self.lags_per_input).astype(int)

    @cached_property
    def inputs(self) -> Array:
        """The input of each term."""
        return np.repeat(
            np.arange(len(self.lags_per_input)), [len(lags) for lags in self.lags_per_input]
        )

    @property
    def memory(self) -> int:
        """The largest lag."""
        return int(self.lags.max())

    @property
    def names(self) -> list[str]:
        """The name of each term."""
        pairs = zip(self.inputs, self.lags, strict=True)
        return [format_term_name(self.input_names[column], lag) for column, lag in pairs]

    def find_columns(self, inputs: Array, lags: Array) -> Array:
        """Return the column of each (input, lag) pair, or -1 if it has none."""
        span = max(self.memory, int(np.max(lags, initial=0))) + 1
        keys, queries = self.inputs * span + self.lags, inputs * span + lags
        columns = np.minimum(np.searchsorted(keys, queries), len(keys) - 1)
        return np.where(keys[columns] == queries, columns, -1)


class Windows:
    """The table of a signal's windows, built on demand: `windows[rows]`.

    Before its first sample, a record is taken to have rested at its first input.
    """

    def __init__(self, signals: Signals, terms: Terms) -> None:
        self.signals, self.terms = signals, terms
        # Stored in reverse, so that a window is contiguous in memory.
        self._reversed: Array | None = None
        if terms.memory and all(np.all(np.diff(lags) == 1) for lags in terms.lags_per_input):
            self._reversed = np.pad(signals.values.T[:, ::-1], ((0, 0), (0, terms.memory)))

    def __len__(self) -> int:
        return len(self.signals)

    def __getitem__(self, rows: slice | Array) -> Array:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        if self._reversed is None:
            return self._gather_windows(rows)
        blocks = [
            sliding_window_view(signal, len(lags))[len(self) - 1 - rows + lags[0]]
            for signal, lags in zip(self._reversed, self.terms.lags_per_input, strict=True)
            if len(lags)
        ]
        table = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)
        is_warm_up = self.signals.record_offsets[rows] < self.terms.memory
        if is_warm_up.any():
            table[is_warm_up] = self._gather_windows(rows[is_warm_up])
        return table

    def _gather_windows(self, rows: Array) -> Array:
        values = self.signals.values
        if self.terms.memory == 0:
            return values[rows][:, self.terms.inputs]
        clipped_lags = np.minimum(self.terms.lags, self.signals.record_offsets[rows, None])
        return values.take((rows[:, None] - clipped_lags) * values.shape[1] + self.terms.inputs)

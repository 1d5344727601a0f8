"""The result of `AutomatonExplainer`."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import entr

from sklearn_dynx.base.explanation import Explanation
from sklearn_dynx.base.formatting import format_count, format_percent, format_score
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.sequences import SequenceCodec, Sequences
from sklearn_dynx.sequences.automata import plotting, serialization
from sklearn_dynx.sequences.automata.weighted_automaton import WeightedAutomaton

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_TYPICAL_PREFIXES = 3
MAX_TYPICAL_PREFIX_LENGTH = 12


class Fidelity(NamedTuple):
    """NDCG5, the KL divergence and the top-symbol disagreement, relative to the model."""

    ndcg: float
    kl: float
    disagreement: float
    n_prefixes: int


@dataclass(repr=False, eq=False, kw_only=True)
class Automaton(WeightedAutomaton, Explanation):
    """A probabilistic automaton, with a language model's prediction methods.

    `AutomatonExplainer` returns it. Each state emits a symbol or the end, and then makes a
    transition. In a distilled automaton, every sequence has a positive probability.

    Attributes
    ----------
    symbols_ : list
    initial : ndarray of shape (n_states,)
        The probability of starting in each state.
    emissions : ndarray of shape (n_states, n_symbols + 1)
        Each state's probability of each symbol, and of the end.
    transitions : scipy.sparse.csr_array of shape (n_symbols * n_states, n_states)
        Row `symbol * n_states + state` is the distribution of the next state.
    fallback : ndarray of shape (n_symbols,)
        The next state for a row of `transitions` that is empty, because it was never observed.
    signed : bool
        Whether the parameters are a spectral automaton's weights rather than probabilities.
    occupancy : ndarray of shape (n_states,)
        The fraction of time spent in each state.
    typical_prefixes : list of list
        Up to three frequent prefixes that lead to each state.
    fidelity : Fidelity or None
    size_curve : pandas.Series or None
        The KL divergence by number of states, before refinement.
    hidden : pandas.DataFrame or None
        Two principal components of a sample of hidden states, and their automaton states.

    Examples
    --------
    >>> from sklearn_dynx.datasets import make_automaton_sequences
    >>> _, reber = make_automaton_sequences(1, return_automaton=True)
    >>> reber.n_states, reber.n_transitions, reber.determinism
    (8, 12, 1.0)
    >>> reber.predict(["BTXS", "BTXSE"]).tolist()
    ['E', None]
    """

    method: str
    occupancy: Array
    typical_prefixes: list[list[Any]]
    fidelity: Fidelity | None = None
    size_curve: pd.Series | None = None
    hidden: pd.DataFrame | None = None

    @classmethod
    def described(
        cls, automaton: WeightedAutomaton, sequences: Sequences, is_text: bool, **fields: Any
    ) -> Automaton:
        """Extend `automaton` with the occupancy and typical prefixes measured on `sequences`."""
        visits = automaton.compute_state_visits(sequences)
        codec = SequenceCodec(automaton.symbols_, is_text)
        prefixes = [
            [codec.decode_sequence(codes) for codes, _ in counts.most_common(MAX_TYPICAL_PREFIXES)]
            for counts in _count_short_prefixes(automaton, sequences)
        ]
        fields = vars(automaton) | {"is_text_": is_text} | fields
        return cls(occupancy=visits / visits.sum(), typical_prefixes=prefixes, **fields)

    def with_fidelity(self, fidelity: Fidelity | None) -> Automaton:
        """Return a shallow copy whose `fidelity` is replaced."""
        return replace(self, fidelity=fidelity)

    def states(self, X: Any) -> list[Array]:
        """Return the most probable state after each prefix, given only that prefix.

        Parameters
        ----------
        X : list of sequences

        Returns
        -------
        states : list of ndarray of shape (length + 1,)
        """
        sequences = self._make_codec().encode(X)
        return sequences.split_values(self.compute_state_labels(sequences))

    def _list_transitions(self) -> tuple[Array, Array, Array, Array]:
        """Return the symbol code, source, target and stored weight of each transition."""
        sparse = self.transitions.tocoo()
        return *np.divmod(sparse.row, self.n_states), sparse.col, sparse.data

    def _sum_by_source(self, values: Array) -> Array:
        """Sum a value of each transition by source state, weighted by the symbol's probability."""
        codes, sources, _, _ = self._list_transitions()
        return np.bincount(sources, self.emissions[sources, codes] * values, self.n_states)

    @property
    def entropy(self) -> Array:
        """For each state, the entropy of the next given the symbol, in bits; NaN if signed."""
        if self.signed:
            return np.full(self.n_states, np.nan)
        weights = self.transitions.data
        total = np.maximum(self._sum_by_source(weights), 1e-300)
        return self._sum_by_source(entr(weights)) / total / np.log(2)

    @property
    def determinism(self) -> float:
        """The fraction of transitions that go to the most probable target; NaN if signed."""
        if self.signed:
            return np.nan
        weights = pd.Series(self.transitions.data)
        is_mode = weights.groupby(self.transitions.tocoo().row).rank("first", ascending=False) == 1
        modal, total = (self._sum_by_source(w.to_numpy()) for w in (weights * is_mode, weights))
        return float(self.occupancy @ modal / (self.occupancy @ total)) if total.any() else 1.0

    def signature(self) -> pd.Series:
        """Return the probability of each bigram, which does not depend on the order of states."""
        codes, sources, targets, weights = self._list_transitions()
        frequency = self.occupancy[sources] * weights
        if not self.signed:
            frequency *= self.emissions[sources, codes]
        shape, names = (len(self.symbols_), self.n_states), list(map(repr, self.symbols_))
        bigrams = csr_array((frequency, (codes, targets)), shape) @ self.emissions
        return pd.Series(bigrams.ravel(), pd.MultiIndex.from_product([names, [*names, "end"]]))

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each transition, with the joint probability of symbol and target."""
        codes, sources, targets, weights = self._list_transitions()
        symbols = np.fromiter(self.symbols_, dtype=object)[codes]
        frame = pd.DataFrame({"state": sources, "symbol": symbols, "next_state": targets})
        if self.signed:
            frame["weight"] = weights
        else:
            frame["probability"] = weights * self.emissions[sources, codes]
        return frame.sort_values("state", kind="stable", ignore_index=True)

    def summary(self) -> str:
        """Describe the size, the fidelity, the determinism and the most occupied state."""
        text = (
            f"An automaton ({self.method}) of {format_count(self.n_states, 'state')} and "
            f"{format_count(self.n_transitions, 'transition')} over "
            f"{format_count(len(self.symbols_), 'symbol')}. "
        )
        if (fidelity := self.fidelity) is not None:
            text += (
                f"Against the model, on {fidelity.n_prefixes:,} prefixes, its NDCG5 is "
                f"{format_score(fidelity.ndcg)} and its KL divergence {fidelity.kl:.2g} nats per "
                f"symbol; their top symbols differ on {format_percent(fidelity.disagreement)}. "
            )
        if self.signed:
            return text + "Its weights can be negative, so its states are not interpretable."
        if (determinism := self.determinism) == 1:
            text += "It is deterministic. "
        else:
            text += f"{format_percent(determinism)} of transitions go to the most probable target. "
        state = int(self.occupancy.argmax())
        code = int(self.emissions[state].argmax())
        action = f"emits {self.symbols_[code]!r}" if code < len(self.symbols_) else "ends"
        example = "".join(f", such as after {p!r}" for p in self.typical_prefixes[state][:1])
        return text + (
            f"It spends {format_percent(self.occupancy[state])} of its time in state {state}"
            f"{example}; there it mostly {action} ({format_percent(self.emissions[state, code])})."
        )

    def to_dot(self, min_probability: float = 0.01, max_states: int | None = None) -> str:
        """Return the state diagram in Graphviz's DOT language.

        Parameters
        ----------
        min_probability : float, default=0.01
            Less probable transitions are omitted.
        max_states : int, default=None
            The maximum number of states; the most occupied ones are kept.

        Returns
        -------
        source : str
        """
        return plotting.format_dot(self, min_probability, max_states)

    def to_state(self) -> tuple[dict[str, Array], dict[str, Any]]:
        """Return the arrays by name, and the remaining values. See `Serializable`."""
        metadata = {"format": serialization.FORMAT, "symbols": self.symbols_, "text": self.is_text_}
        metadata |= {name: getattr(self, name) for name in ("signed", "method", "typical_prefixes")}
        metadata["fidelity"] = self.fidelity and self.fidelity._asdict()
        arrays = {name: getattr(self, name) for name in serialization.DENSE_FIELDS}
        arrays |= dict(zip(serialization.TRANSITION_FIELDS, self._list_transitions(), strict=True))
        if self.size_curve is not None and self.hidden is not None:
            arrays["size_curve"] = self.size_curve.reset_index().to_numpy(float)
            arrays["hidden"] = self.hidden.to_numpy(float)
        return arrays, metadata

    @classmethod
    def from_state(cls, arrays: dict[str, Array], metadata: dict[str, Any]) -> Self:
        """Rebuild the automaton from the result of `to_state`."""
        fields = serialization.parse_state(arrays | metadata)
        if fields["fidelity"] is not None:
            fields["fidelity"] = Fidelity(**fields["fidelity"])
        if "hidden" in arrays:
            sizes, losses = arrays["size_curve"].T
            index = pd.Index(sizes.astype(int), name="n_states")
            fields["size_curve"] = pd.Series(losses, index, name="kl")
            hidden = pd.DataFrame(arrays["hidden"], columns=["pc1", "pc2", "state"])
            fields["hidden"] = hidden.astype({"pc1": np.float32, "pc2": np.float32, "state": int})
        return cls(**fields)

    def to_json(self) -> str:
        """Return the automaton as JSON, without `size_curve` and `hidden`.

        Symbols must be strings, numbers, or tuples of them.
        """
        return serialization.format_json(*self.to_state())

    @classmethod
    def from_json(cls, text: str | bytes) -> Automaton:
        """Parse the result of `to_json`. An invalid field raises a ValueError that names it."""
        return cls.from_state({}, serialization.parse_json(text))

    def plot(
        self,
        ax: Axes | None = None,
        kind: str = "diagram",
        *,
        min_probability: float = 0.05,
        max_states: int = 12,
    ) -> Axes:
        """Draw the automaton.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on; by default those of a new figure.
        kind : {"diagram", "hidden", "fidelity"}, default="diagram"
            The state diagram; the network's hidden states, colored by automaton state; or the KL
            divergence against the number of states. In the diagram, the most probable initial
            state is orange, and a state that can end a sequence has a double circle.
        min_probability : float, default=0.05
            Less probable transitions are omitted, and at most the 24 most frequent are drawn.
        max_states : int, default=12
            The maximum number of states; the most occupied ones are drawn.

        Returns
        -------
        ax : Axes
        """
        return plotting.plot_automaton(self, ax, kind, min_probability, max_states)


def _count_short_prefixes(automaton: WeightedAutomaton, sequences: Sequences) -> list[Counter]:
    """Count, for each state, up to 300 prefixes at most 3 symbols longer than its shortest one."""
    lengths = sequences.prefix_lengths
    table = pd.DataFrame({"state": automaton.compute_state_labels(sequences), "length": lengths})
    min_lengths = table.groupby("state").length.transform("min")
    max_lengths = np.maximum(min_lengths, np.minimum(min_lengths + 3, MAX_TYPICAL_PREFIX_LENGTH))
    counts: list[Counter] = [Counter() for _ in range(automaton.n_states)]
    for position, state in table[lengths <= max_lengths].groupby("state").head(300).state.items():
        counts[state][tuple(sequences.codes[position - lengths[position] : position])] += 1
    return counts

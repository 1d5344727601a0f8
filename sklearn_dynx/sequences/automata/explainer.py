"""The automaton explainer."""

from collections.abc import Callable
from functools import cache, partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from sklearn_dynx.adapters.lookup import get_model_tags, get_protocol
from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.composition import find_final_estimator
from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.fitting import atomic_fit, limit_blas_threads, make_rng
from sklearn_dynx.base.limits import check_limit
from sklearn_dynx.base.protocols import StatefulModel
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.data.sequences import Sequences
from sklearn_dynx.sequences.automata import clustering, queries
from sklearn_dynx.sequences.automata.automaton import Automaton, Fidelity
from sklearn_dynx.sequences.automata.queries import LabeledSequences
from sklearn_dynx.sequences.automata.refinement import refine_automaton
from sklearn_dynx.sequences.automata.spectral import HankelFactorization
from sklearn_dynx.sequences.automata.weighted_automaton import WeightedAutomaton
from sklearn_dynx.sequences.metrics import kl_divergence, ndcg, top_symbol_disagreement
from sklearn_dynx.sequences.runner import SequenceRunner

MAX_AUTOMATON_STATES = 2_000
MAX_AUTO_STATES = 150  # the largest size that n_states="auto" evaluates
MAX_PROBABILITIES = 2**25  # bounds the memory of the training sample
MIN_CLUSTERED_POSITIONS = 40_000  # only these positions need their hidden states in memory
MAX_VALIDATION_POSITIONS = 10_000
MAX_GRADIENT_STEPS = 10**6
MAX_PLOTTED_POSITIONS = 2_000


class AutomatonExplainer(BaseExplainer):
    """Distill a language model into a probabilistic automaton (after Kalidindi 2021).

    The model is a `StatefulModel` with `symbols_` and `model_tags = ModelTags("sequences")`, or
    a `TorchLanguageModel`.

    Parameters
    ----------
    n_states : int or "auto", default=50
        The maximum number of states, up to 2,000; there are fewer if the model has fewer
        distinct states. "auto" is the smallest number whose KL divergence, before refinement, is
        within `max_loss` of the minimum over sizes up to 150.
    method : {"refined", "clusters", "spectral"}, default="refined"
        "clusters" runs k-means on the hidden states and counts the transitions between clusters.
        "refined" clusters the model's probabilities of frequent continuations, merges clusters by
        Ward's linkage, and minimizes the KL divergence by gradient descent. "spectral" factorizes
        a Hankel block; its weights can be negative, so its states are not interpretable.
    deterministic : bool, default=False
        Whether each state has exactly one successor for each symbol.
    max_loss : float, default=0.005
        The excess KL divergence that "auto" accepts, in nats per symbol.
    n_samples : int, default=200000
        The number of prefixes on which the model is queried, up to 2**25. It is reduced if needed,
        so that at most 2**25 probabilities are stored.
    max_iter : int, default=1500
        The maximum number of gradient steps, of 1,024 prefixes each.
    random_state : int, RandomState or None, default=0
        Seeds the sampling and the clustering.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    automaton_ : Automaton
        Its `fidelity` is measured on held-out samples of the model.

    Examples
    --------
    >>> from sklearn_dynx import AutomatonExplainer, RecurrentLanguageModel
    >>> words = ["ab" * n for n in (1, 1, 1, 1, 2, 2, 3, 4)] * 20
    >>> model = RecurrentLanguageModel(hidden_size=8, max_iter=10, random_state=0).fit(words)
    >>> explainer = AutomatonExplainer(3, deterministic=True, n_samples=2000).fit(model, None)
    >>> explainer.explain().states(["abab"])
    [array([0, 1, 2, 1, 2])]
    """

    parameter_constraints: ClassVar = {
        "n_states": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "method": [StrOptions({"refined", "clusters", "spectral"})],
        "deterministic": ["boolean"],
        "max_loss": [Interval(Real, 0, None, closed="left")],
        "n_samples": [Interval(Integral, 100, None, closed="left")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_states: int | str = 50,
        method: str = "refined",
        *,
        deterministic: bool = False,
        max_loss: float = 0.005,
        n_samples: int = 200_000,
        max_iter: int = 1_500,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.n_states = n_states
        self.method = method
        self.deterministic = deterministic
        self.max_loss = max_loss
        self.n_samples = n_samples
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    @classmethod
    def why_unsupported(cls, model: Any) -> str | None:
        """Return why `model` cannot be explained, or None if it can."""
        estimator = find_final_estimator(model).estimator
        is_stateful = get_protocol(estimator, StatefulModel) is not None
        is_convertible = hasattr(estimator, "to_stateful_model")
        if get_model_tags(estimator).data_kind == "sequences" and (is_stateful or is_convertible):
            return None
        return "it needs a language model; wrap a torch network in TorchLanguageModel"

    @atomic_fit
    def fit(self, model: Any, X: Any = None, y: Any = None) -> Self:
        """Extract the automaton.

        Parameters
        ----------
        model : fitted language model
            It is not modified.
        X : list of sequences, default=None
            Sequences to fit the automaton on, in addition to samples of the model.
        y : None
            Ignored.

        Returns
        -------
        self : AutomatonExplainer
        """
        max_states = MAX_AUTO_STATES if self.n_states == "auto" else int(self.n_states)
        check_limit("n_states", max_states, MAX_AUTOMATON_STATES)
        check_limit("n_samples", self.n_samples, MAX_PROBABILITIES)
        check_limit("max_iter", self.max_iter, MAX_GRADIENT_STEPS)
        if self.deterministic and self.method == "spectral":
            raise ValueError('method="spectral" cannot be deterministic. Use method="refined".')
        runner = self._set_model(model)
        # The summation order of k-means depends on the thread count, and refinement amplifies it.
        with limit_blas_threads(), threadpool_limits(1, "openmp"):
            self.automaton_ = self._extract_automaton(runner, X, max_states)
        return self

    def _set_model(self, model: Any) -> SequenceRunner:
        """Validate and store the model, and return its runner."""
        self.check_model(model)
        self._final_estimator = find_final_estimator(model)
        runner = queries.make_runner(self._final_estimator.estimator)
        runner.check_deterministic()
        return runner

    def _extract_automaton(self, runner: SequenceRunner, X: Any, max_states: int) -> Automaton:
        rng = make_rng(self.random_state)
        n_samples = min(self.n_samples, MAX_PROBABILITIES // (runner.n_symbols + 1))
        n_clustered = min(n_samples, max(MIN_CLUSTERED_POSITIONS, 50 * max_states))
        n_validation = min(MAX_VALIDATION_POSITIONS, n_samples)
        if X is None:
            sequences = queries.sample_positions(runner, n_clustered, rng)
        else:
            data = self._encode_input(runner, X).truncate(n_clustered // 2)
            sequences = queries.sample_positions(runner, n_clustered - len(data.codes), rng) + data
        states, proba = queries.compute_hidden_states(runner, sequences)
        sample = LabeledSequences(sequences, proba)
        validation = LabeledSequences.from_model(runner, n_validation, rng)

        build_automaton, max_size = self._make_builder(runner, sample, states, max_states, rng)
        compute_loss = cache(lambda n: clustering.compute_kl_loss(build_automaton(n), validation))
        sizes = np.unique(
            np.geomspace(1, min(max_states, max_size), 8).round().astype(int)
        ).tolist()
        size = self._select_size(sizes, compute_loss) if self.n_states == "auto" else sizes[-1]
        size_curve = {build_automaton(n).n_states: compute_loss(n) for n in sorted({*sizes, size})}
        automaton = build_automaton(size)

        if (
            self.method == "refined"
            and not self.deterministic
            and self.max_iter
            and runner.n_symbols
        ):
            extra = LabeledSequences.from_model(runner, max(n_samples - n_clustered, 100), rng)
            sample = LabeledSequences(sequences + extra.sequences, np.vstack([proba, extra.proba]))
            refined = refine_automaton(automaton, sample, self.max_iter, rng, self.verbose)
            if clustering.compute_kl_loss(refined, validation) < compute_loss(size):
                automaton = refined

        test_sequences = queries.sample_positions(runner, n_validation, rng)
        labels = automaton.compute_state_labels(sequences.truncate(MAX_PLOTTED_POSITIONS))
        return Automaton.described(
            automaton,
            sequences,
            runner.codec.is_text,
            method=self.method,
            fidelity=_compute_fidelity(runner, automaton, test_sequences),
            size_curve=pd.Series(size_curve, name="kl").rename_axis("n_states"),
            hidden=_project_states(states[:MAX_PLOTTED_POSITIONS], labels),
        )

    def explain(self, X: Any = None, y: Any = None) -> Automaton:
        """Return the automaton.

        Parameters
        ----------
        X : list of sequences, default=None
            Sequences on which to measure its fidelity; by default held-out samples of the model.
            Symbols that the model has not seen are skipped.
        y : None
            Ignored.

        Returns
        -------
        automaton : Automaton
        """
        check_is_fitted(self)
        if X is None:
            return self.automaton_.with_fidelity(self.automaton_.fidelity)
        runner = queries.make_runner(self._final_estimator.estimator)
        sequences, n_unseen = runner.codec.encode_known(self._final_estimator.transform_input(X))
        if n_unseen and not sequences.lengths.any():
            raise ValueError(
                f"X has only unseen symbols. Expected some of {runner.codec.symbols[:10]}."
            )
        return self.automaton_.with_fidelity(_compute_fidelity(runner, self.automaton_, sequences))

    def score(self, X: Any, y: Any = None) -> float:
        """Return NDCG5 against the model, over every prefix of held-out sequences.

        Parameters
        ----------
        X : list of sequences, or None
            None uses held-out samples of the model.
        y : None
            Ignored.

        Returns
        -------
        score : float
        """
        fidelity = self.explain(X).fidelity
        assert fidelity is not None
        return fidelity.ndcg

    def _encode_input(self, runner: SequenceRunner, X: Any) -> Sequences:
        return runner.codec.encode(self._final_estimator.transform_input(X))

    def _make_builder(
        self,
        runner: SequenceRunner,
        sample: LabeledSequences,
        states: Array,
        max_states: int,
        rng: np.random.Generator,
    ) -> tuple[Callable[[int], WeightedAutomaton], int]:
        """Return a cached function from a size to an automaton, and the largest possible size."""
        if self.method == "spectral":
            hankel = HankelFactorization.from_model(runner, sample, states, max_states, rng)
            return cache(hankel.make_automaton), len(hankel.initial)
        features, n_clusters = states, max_states
        if is_refined := self.method == "refined":
            features = clustering.compute_predictive_features(runner, sample, states)
            n_clusters = min(3 * max_states, max_states + 300)
        hierarchy = clustering.ClusterHierarchy.from_features(features, n_clusters, rng)
        estimate: Callable[..., WeightedAutomaton] = clustering.estimate_automaton
        if self.deterministic:
            estimate = partial(clustering.estimate_deterministic_automaton, features=features)

        @cache
        def build_automaton(size: int) -> WeightedAutomaton:
            return estimate(runner.codec.symbols, hierarchy.cut_tree(size), sample, is_refined)

        return build_automaton, hierarchy.n_leaves

    def _select_size(self, sizes: list[int], compute_loss: Callable[[int], float]) -> int:
        """Bisect between the first of `sizes` whose loss is acceptable and the one before it."""
        threshold = min(map(compute_loss, sizes)) + self.max_loss
        high = next(size for size in sizes if compute_loss(size) <= threshold)
        low = max((size for size in sizes if size < high), default=0)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if compute_loss(middle) <= threshold else (middle, high)
        return high


def _compute_fidelity(
    runner: SequenceRunner, automaton: WeightedAutomaton, sequences: Sequences
) -> Fidelity:
    sequences = sequences.truncate(4 * MAX_PROBABILITIES // (runner.n_symbols + 1))
    expected, totals = runner.compute_proba(sequences, dtype=np.float32), np.zeros(3)
    metrics = ndcg, kl_divergence, top_symbol_disagreement
    for positions, proba in automaton.iterate_proba(sequences):
        totals += [len(positions) * metric(expected[positions], proba) for metric in metrics]
    gain, divergence, disagreement = (totals / len(expected)).tolist()
    return Fidelity(min(gain, 1.0), divergence, disagreement, len(expected))


def _project_states(states: Array, labels: Array) -> pd.DataFrame:
    """Return the first two principal components of hidden states, and their automaton states."""
    left, singular_values, _ = np.linalg.svd(states - states.mean(axis=0), full_matrices=False)
    components = np.pad(left * singular_values, ((0, 0), (0, 2)))
    return pd.DataFrame({"pc1": components[:, 0], "pc2": components[:, 1], "state": labels})

"""The prediction methods that all language models share."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.base.fitting import make_rng
from sklearn_dynx.base.tags import ModelTags
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.data.sequences import SequenceCodec, Sequences
from sklearn_dynx.sequences.runner import SequenceRunner

MAX_SAMPLED_SEQUENCES = 10**7
# A constant, so that scores remain comparable between models with different parameters.
UNSEEN_SYMBOL_PROBABILITY = 1e-6


class LanguageModelMixin:
    """Prediction and sampling for a `StatefulModel` that has `symbols_`.

    `is_text_` is True if sequences are returned as strings rather than as lists.
    """

    symbols_: list[Hashable]
    is_text_: bool

    model_tags = ModelTags("sequences")

    def _make_codec(self) -> SequenceCodec:
        return SequenceCodec(self.symbols_, self.is_text_)

    def _make_runner(self) -> SequenceRunner:
        return SequenceRunner(self, self._make_codec())  # type: ignore[arg-type]

    def _compute_observed_proba(self, sequences: Sequences) -> Array:
        """Return the probability of the observed code at each position."""
        observed = np.empty(len(sequences.codes))
        for positions, proba in self._make_runner().iterate_proba(sequences):
            observed[positions] = proba[np.arange(len(positions)), sequences.codes[positions]]
        return observed

    def predict_proba(self, X: Any) -> Array:
        """Return the next-symbol probabilities after each prefix.

        Parameters
        ----------
        X : list of str, or list of lists of symbols
            The prefixes.

        Returns
        -------
        probabilities : ndarray of shape (n_prefixes, n_symbols + 1)
            A column for each of `symbols_`, then one for the end.
        """
        sequences = self._make_codec().encode(X)
        return self._make_runner().compute_proba(sequences, sequences.offsets[1:] - 1)

    def predict_proba_along(self, X: Any) -> list[Array]:
        """Return the probabilities after every prefix of each sequence, from the empty one.

        Parameters
        ----------
        X : list of str, or list of lists of symbols

        Returns
        -------
        probabilities : list of ndarray of shape (length + 1, n_symbols + 1)
        """
        sequences = self._make_codec().encode(X)
        return sequences.split_values(self._make_runner().compute_proba(sequences))

    def predict(self, X: Any) -> Array:
        """Return the most probable symbol after each prefix, or None for the end.

        Parameters
        ----------
        X : list of str, or list of lists of symbols

        Returns
        -------
        symbols : ndarray of object, of shape (n_prefixes,)
        """
        codes = self.predict_proba(X).argmax(axis=1)
        return np.fromiter([*self.symbols_, None], dtype=object)[codes]

    def score_samples(self, X: Any) -> Array:
        """Return the natural logarithm of each whole sequence's probability, its end included.

        Parameters
        ----------
        X : list of str, or list of lists of symbols

        Returns
        -------
        log_probabilities : ndarray of shape (n_sequences,)
        """
        sequences = self._make_codec().encode(X)
        with np.errstate(divide="ignore"):
            return np.add.reduceat(
                np.log(self._compute_observed_proba(sequences)), sequences.offsets[:-1]
            )

    def sample(
        self, n: int = 1, prefix: Any = (), *, max_length: int = 1_000, random_state: Seed = None
    ) -> list[Any]:
        """Sample sequences from the model.

        Parameters
        ----------
        n : int, default=1
            The number of sequences, up to 10,000,000.
        prefix : str or list of symbols, default=()
            The prefix of every sequence.
        max_length : int, default=1000
            The maximum number of symbols after the prefix. Longer sequences are truncated.
        random_state : int, RandomState or None, default=None
            Seeds the sampling; by default the model's `random_state`, if it has one.

        Returns
        -------
        sequences : list
            Strings if the model was fitted on strings, otherwise lists of symbols.
        """
        check_scalar(n, "n", Integral, min_val=0, max_val=MAX_SAMPLED_SEQUENCES)
        check_scalar(max_length, "max_length", Integral, min_val=0)
        runner = self._make_runner()
        prefix_codes = runner.codec.encode([prefix]).codes[:-1]
        seed = getattr(self, "random_state", None) if random_state is None else random_state
        sequences = runner.sample_sequences(n, max_length, make_rng(seed), prefix_codes)
        decoded_prefix = runner.codec.decode_sequence(prefix_codes)
        return [decoded_prefix + suffix for suffix in runner.codec.decode(sequences)]


class LanguageEstimatorMixin(LanguageModelMixin):
    """The score, the fitted check and the tags of a language model that is an estimator."""

    symbols: Any

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-probability per symbol. The end of a sequence counts as a symbol.

        If the alphabet was learned in `fit`, a symbol outside it has probability 1e-6 and leaves
        the state unchanged.

        Parameters
        ----------
        X : list of str, or list of lists of symbols
        y : None
            Ignored.

        Returns
        -------
        score : float
            In nats; `exp(-score)` is the perplexity.
        """
        sequences, n_unseen = self._encode_test_data(X)
        total = np.log(self._compute_observed_proba(sequences)).sum()
        total += n_unseen * np.log(UNSEEN_SYMBOL_PROBABILITY)
        return float(total / (len(sequences.codes) + n_unseen))

    def _encode_test_data(self, X: Any) -> tuple[Sequences, int]:
        """Encode X, and count its unseen symbols. They are an error if `symbols` is set."""
        codec = self._make_codec()
        return codec.encode_known(X) if self.symbols is None else (codec.encode(X), 0)

    def _make_codec(self) -> SequenceCodec:
        check_is_fitted(self)
        return super()._make_codec()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.two_d_array, tags.input_tags.string = False, True
        return tags

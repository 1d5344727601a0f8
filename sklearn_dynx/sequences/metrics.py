"""Metrics that compare next-symbol probabilities."""

from typing import Any

import numpy as np
from scipy.special import logsumexp, rel_entr
from sklearn.utils import check_array

from sklearn_dynx.base.types import Array


def _check_probabilities(true: Any, predicted: Any) -> tuple[Array, Array]:
    p, q = (check_array(array, dtype=[np.float64, np.float32]) for array in (true, predicted))
    if p.shape != q.shape:
        raise ValueError(f"true and predicted have different shapes: {p.shape} and {q.shape}.")
    return p, q


def ndcg(true: Any, predicted: Any, k: int = 5) -> float:
    """Return the mean normalized discounted cumulative gain of the top k predicted symbols.

    `Σ_i p(â_i) / log2(i + 1)` over the predicted ranking â, divided by the same sum over the
    true ranking. p is always the true probability. Ties go to the first column.

    Parameters
    ----------
    true, predicted : array-like of shape (n_prefixes, n_symbols + 1)
        Next-symbol probabilities, including that of the end.
    k : int, default=5

    Returns
    -------
    ndcg : float

    Examples
    --------
    >>> from sklearn_dynx.metrics import ndcg
    >>> ndcg([[0.8, 0.2]], [[0.1, 0.9]], k=1)
    0.25
    """
    p, q = _check_probabilities(true, predicted)
    if k < 1:
        raise ValueError(f"k must be at least 1, got {k}.")
    discounts = 1 / np.log2(np.arange(min(k, p.shape[1])) + 2)
    ranked = np.take_along_axis(p, np.argsort(-q, axis=1, kind="stable")[:, :k], axis=1)
    return float(np.mean((ranked @ discounts) / (-np.sort(-p, axis=1)[:, :k] @ discounts)))


def kl_divergence(true: Any, predicted: Any) -> float:
    """Return the mean of `Σ p log(p / q)` over the prefixes, in nats.

    Parameters
    ----------
    true, predicted : array-like of shape (n_prefixes, n_symbols + 1)
        p and q.

    Returns
    -------
    divergence : float

    Examples
    --------
    >>> from sklearn_dynx.metrics import kl_divergence
    >>> round(kl_divergence([[1.0, 0.0]], [[0.5, 0.5]]), 3)
    0.693
    """
    return float(rel_entr(*_check_probabilities(true, predicted)).sum(axis=1, dtype=float).mean())


def top_symbol_disagreement(true: Any, predicted: Any) -> float:
    """Return the fraction of prefixes on which the most probable symbols differ.

    Parameters
    ----------
    true, predicted : array-like of shape (n_prefixes, n_symbols + 1)

    Returns
    -------
    fraction : float

    Examples
    --------
    >>> from sklearn_dynx.metrics import top_symbol_disagreement
    >>> top_symbol_disagreement([[0.8, 0.2], [0.8, 0.2]], [[0.6, 0.4], [0.4, 0.6]])
    0.5
    """
    p, q = _check_probabilities(true, predicted)
    return float(np.mean(p.argmax(axis=1) != q.argmax(axis=1)))


def pautomac_perplexity(true: Any, log_predicted: Any) -> float:
    """Return PAutomaC's score `2 ** -Σ p log2 q`, with both normalized over the test strings.

    Parameters
    ----------
    true : array-like of shape (n_sequences,)
        Each test string's true probability.
    log_predicted : array-like of shape (n_sequences,)
        The natural logarithm of the predicted one, as `score_samples` gives it.

    Returns
    -------
    perplexity : float

    Examples
    --------
    >>> from sklearn_dynx.metrics import pautomac_perplexity
    >>> round(pautomac_perplexity([0.1, 0.1], [-7.0, -7.0]), 6)
    2.0
    """
    (p,), (log_q,) = _check_probabilities([true], [log_predicted])
    return float(np.exp(logsumexp(log_q) - p @ log_q / p.sum()))

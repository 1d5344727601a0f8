"""Detect rows that were shuffled, where no index can tell."""

import warnings

import numpy as np
from scipy import fft

from sklearn_dynx.base.exceptions import DataQualityWarning
from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.base.types import Array

MIN_ROWS = 100
MAX_ROWS = 4_000
MAX_COLUMNS = 16
MAX_LAG = 100
# Among a few thousand correlations of independent rows, one this many standard errors is rare.
MAX_Z_SCORE = 4.5


def warn_if_shuffled(inputs: Array, outputs: Array) -> None:
    """Warn if no input or output is correlated with its own past, nor y with past inputs.

    Ranks make the test independent of the distributions; their squares detect even dependence.
    """
    n_rows = min(len(inputs), MAX_ROWS)
    if n_rows < MIN_ROWS:
        return
    outputs = outputs[:n_rows, :MAX_COLUMNS]
    table = np.hstack([outputs, inputs[:n_rows, :MAX_COLUMNS]])
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in table.T])
    features = np.hstack([ranks, (ranks - ranks.mean(axis=0)) ** 2])
    size = fft.next_fast_len(n_rows + MAX_LAG)
    spectra = fft.rfft(Scaling.from_values(features).standardize(features), size, axis=0)
    cross_spectra = [spectra[:, [output]] * spectra.conj() for output in range(outputs.shape[1])]
    products = np.hstack([np.abs(spectra[:, : table.shape[1]]) ** 2, *cross_spectra])
    sums = fft.irfft(products, size, axis=0)[1 : min(MAX_LAG, n_rows // 4)]
    if np.abs(sums).max() < MAX_Z_SCORE * np.sqrt(n_rows):
        warnings.warn(
            "Neither X nor y depends on earlier rows, so the rows look shuffled, as by "
            "train_test_split or KFold(shuffle=True). Shuffling destroys a signal: keep the rows "
            "in time order, and split with shuffle=False or TimeSeriesSplit.",
            DataQualityWarning,
            stacklevel=5,
        )

"""Containers for the recorded activations of a network."""

from typing import NamedTuple

from sklearn_dynx.base.types import Array


class LayerActivations(NamedTuple):
    """The activations of one layer, and its incoming weights.

    Attributes
    ----------
    name : str
    activation : str
    values : ndarray of shape (n_samples, n_units)
    weights : dict of int to ndarray of shape (n_source_units, n_units)
        Keyed by the index of the source layer.
    units : list of str or None
        The unit names, or None for unnamed units.
    """

    name: str
    activation: str
    values: Array
    weights: dict[int, Array]
    units: list[str] | None = None


class ActivationRecord(NamedTuple):
    """The activations of all layers, ordered from input to output.

    Attributes
    ----------
    layers : list of LayerActivations
    time : ndarray of shape (n_samples,)
        The time of each sample, in units of `time_name`.
    time_name : str
    rows : ndarray of shape (n_samples,)
        The row of `output` that each sample contributes to.
    output : ndarray of shape (n_rows, n_outputs)
        The model's output.
    """

    layers: list[LayerActivations]
    time: Array
    time_name: str
    rows: Array
    output: Array

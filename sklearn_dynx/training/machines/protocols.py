"""The interface between a machine and `SensitivityExplainer`. It does not import torch."""

from typing import Any, NamedTuple, Protocol

from sklearn_dynx.base.types import Array


class MachineInputs(NamedTuple):
    """Standardized curves, (n_curves, n_channels, n_times), and the valid length of each."""

    curves: Array
    lengths: Array

    def select_rows(self, rows: slice | Array) -> MachineInputs:
        """Return the curves at `rows`."""
        return MachineInputs(self.curves[rows], self.lengths[rows])


class SensitivityModel(Protocol):
    """A model that computes the sensitivity of its units.

    `moments` selects the weighted sensitivity. It holds the mean and the variance of reference
    inputs, as (2, n_channels, n_times). None selects the unweighted ρ.
    """

    def standardize_inputs(self, X: Any) -> MachineInputs:
        """Validate X and return the input of the network."""

    def predict_standardized(self, inputs: MachineInputs) -> Array:
        """Return class probabilities, targets or standardized forecasts, a row for each curve."""

    def compute_sensitivity(self, X: Any, moments: Array | None) -> dict[str, Any]:
        """Return the fields of a `SensitivityMap` by name, except `weighted`."""

    def compute_sensitivity_profile(self, inputs: MachineInputs, moments: Array | None) -> Array:
        """Return the sensitivity at each input point, as (n_curves, n_times)."""

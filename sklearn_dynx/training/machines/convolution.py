"""A causal convolution between two sets of units, with its adjoint and its weight gradient.

States have shape (n_units, n_times, n_curves), so a time slice is a matrix without a copy.
A `window` is the slice of the source units that the targets depend on: it starts the largest
lag before the first target, and ends the smallest lag before the last one.
"""

import torch
from scipy.fft import next_fast_len
from torch import Tensor

MAX_DIRECT_TAPS = 16


class DirectConvolution:
    """A convolution computed as one matrix product for each tap."""

    def __init__(self, weight: Tensor, dilation: int) -> None:
        self.weight, self.dilation = weight, dilation
        self.matrices = weight.permute(2, 0, 1).contiguous().unbind()

    def _slice_by_tap(self, window: Tensor, n_times: int) -> list[Tensor]:
        flat, n_curves = window.flatten(1), window.shape[2]
        starts = range((len(self.matrices) - 1) * self.dilation, -1, -self.dilation)
        return [flat.narrow(1, start * n_curves, n_times * n_curves) for start in starts]

    def add_forward(self, window: Tensor, targets: Tensor) -> None:
        """Add the convolution of `window` to `targets`, in place."""
        sources, flat = self._slice_by_tap(window, targets.shape[1]), targets.flatten(1)
        if 2 * len(window) < len(targets):
            # Copying a few sources is cheaper than a pass over many targets for each tap.
            flat.addmm_(self.weight.flatten(1), torch.stack(sources, dim=1).flatten(0, 1))
            return
        for matrix, source in zip(self.matrices, sources, strict=True):
            flat.addmm_(matrix, source)

    def add_adjoint(self, targets: Tensor, window: Tensor) -> None:
        """Add the adjoint convolution of `targets` to `window`, in place."""
        sources, flat = self._slice_by_tap(window, targets.shape[1]), targets.flatten(1)
        for matrix, source in zip(self.matrices, sources, strict=True):
            source.addmm_(matrix.T, flat)

    def compute_weight_gradient(self, window: Tensor, target_grad: Tensor) -> Tensor:
        """Return the gradient with respect to the weight."""
        sources, flat = self._slice_by_tap(window, target_grad.shape[1]), target_grad.flatten(1)
        return torch.stack([flat @ source.T for source in sources], dim=2)


class FourierConvolution:
    """A convolution computed as one matrix product for each frequency.

    `max_length` is the largest number of target time steps in one call.
    """

    def __init__(self, weight: Tensor, dilation: int, max_length: int) -> None:
        self.dilation, self.span = dilation, (weight.shape[2] - 1) * dilation
        self.n_fft = next_fast_len(max_length + self.span, real=True)
        dilated = weight.new_zeros(*weight.shape[:2], self.n_fft)
        dilated[:, :, : self.span + 1 : dilation] = weight
        self.spectrum = torch.fft.rfft(dilated.roll(-self.span, 2)).permute(2, 0, 1).contiguous()

    def _apply_filter(self, spectrum: Tensor, values: Tensor, n_times: int) -> Tensor:
        product = torch.bmm(spectrum, _compute_spectrum(values, self.n_fft))
        return torch.fft.irfft(product, self.n_fft, dim=0)[:n_times].transpose(0, 1)

    def add_forward(self, window: Tensor, targets: Tensor) -> None:
        """Add the convolution of `window` to `targets`, in place."""
        targets += self._apply_filter(self.spectrum, window, targets.shape[1])

    def add_adjoint(self, targets: Tensor, window: Tensor) -> None:
        """Add the adjoint convolution of `targets` to `window`, in place."""
        window += self._apply_filter(self.spectrum.mH, targets, window.shape[1])

    def compute_weight_gradient(self, window: Tensor, target_grad: Tensor) -> Tensor:
        """Return the gradient with respect to the weight."""
        n_fft = next_fast_len(window.shape[1], real=True)
        sources, targets = _compute_spectrum(window, n_fft), _compute_spectrum(target_grad, n_fft)
        correlation = torch.fft.irfft(torch.bmm(targets.conj(), sources.mT), n_fft, dim=0)
        return correlation[: self.span + 1 : self.dilation].flip(0).permute(1, 2, 0)


def _compute_spectrum(state: Tensor, n_fft: int) -> Tensor:
    """Return the Fourier transform along time, as (n_frequencies, n_units, n_curves)."""
    return torch.fft.rfft(state, n_fft, dim=1).transpose(0, 1).contiguous()


def make_convolution(
    weight: Tensor, dilation: int, max_length: int
) -> DirectConvolution | FourierConvolution:
    """Return the faster implementation for a weight of shape (n_targets, n_sources, n_taps)."""
    if weight.shape[2] <= MAX_DIRECT_TAPS:
        return DirectConvolution(weight, dilation)
    return FourierConvolution(weight, dilation, max_length)

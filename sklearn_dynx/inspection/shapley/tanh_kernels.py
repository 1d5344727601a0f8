"""Compiled kernels for the Shapley values of one tanh unit.

A row x and a background row z define the game `tanh(s0 + Σ_{j∈S} a_j)`. Here s0 is the unit's
preactivation at z, and a_j is player j's term of `weight · (x - z)`. With a period L that
exceeds the range of the preactivation s,

    tanh(s) = 2 s / L + Σ_m 2π sin(ω s) / (L sinh(π ω / 2)),    ω = 2π m / L.

Each `exp(iωs)` is a product game. With `e_k = exp(iω a_k) - 1`, its value for j is

    ∫₀¹ u(t) e_j / (1 + t e_j) dt,    u(t) = exp(iω s0) Π_k (1 + t e_k).

The product at `1 - t` is the conjugate of that at t, up to a phase, so one product serves two
Gauss-Legendre nodes. No node equals 1/2, the only t at which `1 + t e_j` can vanish.
"""

import numpy as np

from sklearn_dynx.base.compilation import compile_kernel
from sklearn_dynx.base.types import Array

# The number of (row, background row) pairs in the innermost loops, which compile to SIMD.
BATCH_SIZE = 48


@compile_kernel
def bound_preactivation(x: Array, z: Array, background_sums: Array, log_precision: float) -> float:
    """Return a bound on |s| that a coalition exceeds with probability `exp(-log_precision)`."""
    bound = 0.0
    for row in range(len(x)):
        for z_row in range(len(z)):
            total = l1_norm = squares = 0.0
            for j in range(x.shape[1]):
                a = x[row, j] - z[z_row, j]
                total, l1_norm, squares = total + a, l1_norm + abs(a), squares + a * a
            # The tighter of Hoeffding's inequality and the triangle inequality.
            radius = min(abs(total) / 2 + np.sqrt(squares * log_precision / 2), l1_norm / 2)
            bound = max(bound, abs(background_sums[z_row] + total / 2) + radius)
    return bound


@compile_kernel
def _count_node_pairs(frequency: float, decay: float, tolerance: float, max_pairs: int) -> int:
    """Return how many node pairs integrate `exp(i frequency t - decay t (1 - t))` on [0, 1]."""
    for count in range(1, max_pairs):
        if (0.17 * (frequency + 2 * np.sqrt(decay * count)) / count) ** (4 * count) < tolerance:
            return count
    return max_pairs


@compile_kernel
def sum_fourier_values(
    x: Array,
    z: Array,
    sums: Array,
    coefficients: Array,
    tolerance: float,
    nodes: Array,
    weights: Array,
) -> Array:
    """Return the Shapley values of the sine series, summed over the background rows.

    `x` and `z` hold `exp(iω₁ ·)` of each player's term. `sums` holds that of the preactivation,
    for the rows of x and then of z. `nodes[n]` are the n nodes below 1/2 of the 2n-point rule.
    Real and imaginary parts are separate arrays, so that the loops over b vectorize.
    """
    n_players, n_row_pairs = x.shape[1], len(x) * len(z)
    values, shape = np.zeros(x.shape), (n_players, BATCH_SIZE)
    e1_re, e1_im = np.zeros(shape), np.zeros(shape)  # e at the fundamental frequency ω₁
    e_re, e_im, total = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    u_re, u_im = np.zeros(BATCH_SIZE), np.zeros(BATCH_SIZE)
    rotations = np.ones((2, BATCH_SIZE), np.complex128)
    phases = np.ones_like(rotations)
    for start in range(0, n_row_pairs, BATCH_SIZE):
        n_active = min(BATCH_SIZE, n_row_pairs - start)
        for b in range(n_active):
            row, z_row = divmod(start + b, len(z))
            rotations[0, b], rotations[1, b] = sums[len(x) + z_row], np.conj(sums[row])
            for j in range(n_players):
                e = (x[row, j] - z[z_row, j]) * np.conj(z[z_row, j])
                e1_re[j, b], e1_im[j, b] = e.real, e.imag
        e_re[:], e_im[:], total[:], phases[:] = 0.0, 0.0, 0.0, 1.0
        for coefficient in coefficients:
            # Advance to the next harmonic: 1 + e ← (1 + e)(1 + e1). u accumulates -conj(Σ_j e_j).
            phases *= rotations
            u_re[:], u_im[:] = 0.0, 0.0
            for j in range(n_players):
                for b in range(BATCH_SIZE):
                    re, im, re2, im2 = e_re[j, b], e_im[j, b], e1_re[j, b], e1_im[j, b]
                    re, im = re + re2 + re * re2 - im * im2, im + im2 + re * im2 + im * re2
                    e_re[j, b], e_im[j, b] = re, im
                    u_re[b] -= re
                    u_im[b] += im
            frequency = decay = 0.0
            for b in range(n_active):
                frequency, decay = max(frequency, abs(u_im[b])), max(decay, u_re[b])
            n_pairs = _count_node_pairs(frequency, decay, tolerance / coefficient, len(nodes) - 1)
            for node in range(n_pairs):
                t = nodes[n_pairs, node]
                for b in range(BATCH_SIZE):
                    u = coefficient * weights[n_pairs, node] * (phases[0, b] + phases[1, b])
                    u_re[b], u_im[b] = u.real, u.imag
                for j in range(n_players):
                    for b in range(BATCH_SIZE):
                        re, im, re2, im2 = u_re[b], u_im[b], 1 + t * e_re[j, b], t * e_im[j, b]
                        u_re[b], u_im[b] = re * re2 - im * im2, re * im2 + im * re2
                # Add Im(u e / (1 + t e)), simplified with |1 + e| = 1.
                linear, quadratic = 1 - 2 * t, 2 * t * (1 - t)
                for j in range(n_players):
                    for b in range(BATCH_SIZE):
                        re = e_re[j, b]
                        numerator = linear * u_im[b] * re + u_re[b] * e_im[j, b]
                        total[j, b] += numerator / (1 + quadratic * re)
        for b in range(n_active):
            row = (start + b) // len(z)
            for j in range(n_players):
                values[row, j] += total[j, b]
    return values

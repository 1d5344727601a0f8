"""Convert a Volterra series to a sympy expression."""

from math import ceil, log10
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import sympy

from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.sympy_backend import NamedSymbol
from sklearn_dynx.signals.volterra.polynomial import count_permutations, enumerate_monomials

if TYPE_CHECKING:
    from sklearn_dynx.signals.volterra.series import VolterraSeries

MAX_UNTRUNCATED_TERMS = 120
DEFAULT_TRUNCATED_TERMS = 12
# A float64 has about 16 digits, so terms that are this many times their sum leave about 5.
MAX_CANCELLATION = 1e11
MAX_DIGITS = 17


class _Terms(NamedTuple):
    """The monomials of one degree."""

    coefficients: Array  # (n_monomials,)
    factors: Array  # (n_monomials, degree)
    bounds: Array  # (n_monomials,): each term's largest absolute value on the input range


def build_formula(
    series: VolterraSeries, output: int, max_terms: int | str | None, digits: int
) -> sympy.Expr:
    """Sum the monomials of one output. The symbol `…` replaces those beyond `max_terms`."""
    ranges = np.array(list(series.input_range.values()))
    span, point = series.output_spans[output], series.around
    expansion = _expand_kernels(series, output, point, ranges)
    if sum(bounds.sum() for *_, bounds in expansion) > MAX_CANCELLATION * span > 0:
        point = ranges.mean(axis=1)
        expansion = _expand_kernels(series, output, point, ranges)

    # Terms can be far larger than their sum, so precision is relative to the output's span.
    threshold = 10.0**-digits * min(max(bounds.max() for *_, bounds in expansion), span or np.inf)
    # Interleave the orders: the largest term of each, then the second largest, and so on.
    ranked = [np.argsort(-b)[: np.count_nonzero(b > threshold)] for *_, b in expansion]
    interleaving = np.argsort(np.concatenate([np.arange(len(r)) for r in ranked]), kind="stable")
    orders = np.repeat(np.arange(len(ranked)), [len(r) for r in ranked])[interleaving]
    indices = np.concatenate(ranked)[interleaving]
    if isinstance(max_terms, str):
        max_terms = None if len(indices) <= MAX_UNTRUNCATED_TERMS else DEFAULT_TRUNCATED_TERMS

    offsets = [
        _round_number(value, abs(value), high - low, digits) if value else 0
        for value, (low, high) in zip(point, ranges, strict=True)
    ]
    pairs = zip(series.feature_names, series.terms.inputs, strict=True)
    variables = [NamedSymbol(name) - offsets[input_index] for name, input_index in pairs]
    terms = []
    for n, index in zip(orders[:max_terms], indices[:max_terms], strict=True):
        coefficient, factors, bound = (array[index] for array in expansion[n])
        monomial = sympy.Mul(*(variables[j] for j in factors))
        # Distributing c over (u - offset) would give two large terms that cancel.
        rounded = _round_number(coefficient, bound, span, digits)
        terms.append(sympy.Mul(rounded, monomial, evaluate=not monomial.is_Add))
    if len(terms) < len(indices):
        terms.append(NamedSymbol("…"))
    constant = float(series.kernel(0, output, point))
    if abs(constant) > threshold:
        terms.append(_round_number(constant, abs(constant), span, digits))
    return sympy.Add(*terms)


def _expand_kernels(
    series: VolterraSeries, output: int, point: Array, ranges: Array
) -> list[_Terms]:
    """Return the terms of each order from 1, in powers of `u - point`."""
    radius = np.abs(ranges - point[:, None]).max(axis=1)[series.terms.inputs]
    expansion = []
    # Highest order first, so that the memory check fails before any kernel is built.
    for degree in range(series.order, 0, -1):
        kernel = series.kernel(degree, output, point)
        factors = enumerate_monomials(len(radius), degree)
        coefficients = kernel[*factors.T] * count_permutations(factors)
        bounds = np.abs(coefficients) * radius[factors].prod(axis=1)
        expansion.append(_Terms(coefficients, factors, bounds))
    return expansion[::-1]


def _round_number(value: float, magnitude: float, span: float, digits: int) -> sympy.Float:
    """Round to `digits`, plus those lost if a `magnitude` over 10 `span` cancels to `span`."""
    lost_digits = ceil(log10(magnitude / span)) if magnitude > 10 * span > 0 else 0
    # Stored at full precision, so that sympy's arithmetic on the number adds no rounding error.
    text = f"{value:.{min(digits + lost_digits, MAX_DIGITS)}g}"
    return sympy.Float(text, MAX_DIGITS)

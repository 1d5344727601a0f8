"""Multivariate polynomials in factored form."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations_with_replacement, product
from math import ceil, factorial
from typing import NamedTuple

import numpy as np

from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.types import Array


class Monomials(NamedTuple):
    """The terms of one degree: `Σ_m coefficients[m] Π_k s[factors[m, k]]`, for variables s."""

    factors: Array  # (n_monomials, degree), each row sorted
    coefficients: Array  # (n_monomials, n_outputs)


def enumerate_monomials(n_variables: int, degree: int) -> Array:
    """Return the factors of every monomial of `degree`, as sorted rows of variable indices."""
    rows = combinations_with_replacement(range(n_variables), degree)
    return np.fromiter(rows, dtype=(np.intp, (degree,))).reshape(-1, degree)


def count_permutations(factors: Array) -> Array:
    """Return each monomial's multinomial coefficient: its entry count in a symmetric tensor."""
    counts = np.full(len(factors), float(factorial(factors.shape[1])))
    run_lengths = np.ones(len(factors))
    for k in range(1, factors.shape[1]):
        run_lengths = np.where(factors[:, k] == factors[:, k - 1], run_lengths + 1, 1)
        counts /= run_lengths
    return counts


def evaluate_monomials(variables: Array, factors: Array) -> Array:
    """Map `variables`, (n_variables, n_rows), to monomial values, (n_monomials, n_rows)."""
    values = variables[factors[:, 0]]
    for column in factors.T[1:]:
        values *= variables[column]
    return values


def _symmetrize_tensor(tensor: Array, degree: int) -> Array:
    """Average `tensor` over all permutations of its last `degree` axes."""
    first_axis = tensor.ndim - degree
    for last_axis in range(first_axis + 1, tensor.ndim):
        total = tensor.copy()
        for axis in range(first_axis, last_axis):
            total += tensor.swapaxes(axis, last_axis)
        total /= last_axis - first_axis + 1
        tensor = total
    return tensor


def _collect_like_terms(factors: Array, coefficients: Array) -> Monomials:
    unique_factors, inverse = np.unique(factors, axis=0, return_inverse=True)
    total = np.zeros((len(unique_factors), coefficients.shape[1]))
    np.add.at(total, inverse.ravel(), coefficients)
    return Monomials(unique_factors, total)


@dataclass(frozen=True, eq=False)
class FactoredPolynomial:
    """`constant + d @ linear + monomials of s`, with `d = x - center` and `s = d @ basis`.

    The basis holds a network's first-layer weights, or a few principal directions. Evaluation
    then costs about as much as the network, whereas dense kernels cost `n_terms ** order`.

    Attributes
    ----------
    center : ndarray of shape (n_terms,)
    constant : ndarray of shape (n_outputs,)
    linear : ndarray of shape (n_terms, n_outputs)
    basis : ndarray of shape (n_terms, n_directions)
    higher : list of Monomials
        One item for each degree from 2 to `order`.
    """

    center: Array
    constant: Array
    linear: Array
    basis: Array
    higher: list[Monomials]

    @classmethod
    def from_tensors(
        cls, center: Array, constant: Array, linear: Array, basis: Array, tensors: list[Array]
    ) -> FactoredPolynomial:
        """Build from dense tensors of shape (n_outputs, n_directions, ...), degree 2 first."""
        higher = []
        for degree, tensor in enumerate(tensors, start=2):
            factors = enumerate_monomials(basis.shape[1], degree)
            entries = _symmetrize_tensor(tensor, degree)[:, *factors.T]
            higher.append(Monomials(factors, (entries * count_permutations(factors)).T))
        return cls(center, constant, linear, basis, higher)

    @property
    def order(self) -> int:
        """The highest degree."""
        return len(self.higher) + 1

    @cached_property
    def _evaluation_plan(self) -> list[tuple[Array, Array]]:
        """For each degree, the unique prefixes `factors[:, :-1]` and a dense coefficient array.

        Its axes are (output, last factor, prefix), so that most work is one matrix product.
        """
        plan = []
        for factors, coefficients in self.higher:
            prefixes, inverse = np.unique(factors[:, :-1], axis=0, return_inverse=True)
            matrix = np.zeros((coefficients.shape[1], factors.max(initial=-1) + 1, len(prefixes)))
            np.add.at(matrix.transpose(1, 2, 0), (factors[:, -1], inverse.ravel()), coefficients)
            plan.append((prefixes, matrix))
        return plan

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_evaluation_plan"}

    def evaluate_degrees(self, x: Array) -> Array:
        """Return the value of each degree from 1 to `order`, as (order, n_rows, n_outputs)."""
        n_outputs, plan = len(self.constant), self._evaluation_plan
        projection = np.hstack([self.linear, self.basis]).T
        values = np.empty((self.order, len(x), n_outputs))
        max_width = max([len(prefixes) for prefixes, _ in plan] + [len(self.center)])
        for block in split_into_blocks(len(x), min(max_width, 2048)):
            projected = projection @ (x[block] - self.center).T
            values[0, block], s = projected[:n_outputs].T, projected[n_outputs:]
            for degree_values, (prefixes, matrix) in zip(values[1:], plan, strict=True):
                cofactors = matrix @ evaluate_monomials(s, prefixes)
                degree_values[block] = np.einsum("oar,ar->ro", cofactors, s[: matrix.shape[1]])
        return values

    def __call__(self, x: Array) -> Array:
        """Return the values at the rows of `x`, as (n_rows, n_outputs)."""
        return self.constant + self.evaluate_degrees(x).sum(axis=0)

    def compute_gradient(self, x: Array) -> Array:
        """Return the gradient at the rows of `x`, as (n_rows, n_terms, n_outputs)."""
        s = self.basis.T @ (x - self.center).T
        s_gradient = np.zeros((*s.shape, len(self.constant)))
        for factors, coefficients in self.higher:
            for block in split_into_blocks(len(factors), s_gradient[:1].size):
                for k, column in enumerate(factors[block].T):
                    cofactors = evaluate_monomials(s, np.delete(factors[block], k, axis=1))
                    np.add.at(s_gradient, column, cofactors[..., None] * coefficients[block, None])
        return self.linear + np.tensordot(self.basis, s_gradient, axes=1).transpose(1, 0, 2)

    def shift_center(self, center: Array) -> FactoredPolynomial:
        """Return the same polynomial in powers of `x - center`."""
        if np.array_equal(center, self.center):
            return self
        shift = (center - self.center) @ self.basis
        by_degree: list[list[Monomials]] = [[] for _ in range(self.order)]
        for monomials in self.higher:
            # Taylor's formula: the k-th directional derivative along `shift`, divided by k!.
            for k, degree in enumerate(range(monomials.factors.shape[1], 0, -1), start=1):
                by_degree[degree - 1].append(monomials)
                if degree > 1:
                    factors, coefficients = monomials
                    cofactors = [np.delete(factors, j, axis=1) for j in range(degree)]
                    scaled = [coefficients * shift[column, None] / k for column in factors.T]
                    monomials = _collect_like_terms(np.vstack(cofactors), np.vstack(scaled))
        merged = [
            _collect_like_terms(*map(np.vstack, zip(*m, strict=True))) for m in by_degree if m
        ]
        linear = self.linear
        if merged:
            linear = linear + self.basis[:, merged[0].factors[:, 0]] @ merged[0].coefficients
        return FactoredPolynomial(center, self(center[None])[0], linear, self.basis, merged[1:])

    def rescale_outputs(self, scale: Array, offset: Array) -> FactoredPolynomial:
        """Return `self * scale + offset`."""
        higher = [Monomials(factors, coefficients * scale) for factors, coefficients in self.higher]
        constant = self.constant * scale + offset
        return replace(self, constant=constant, linear=self.linear * scale, higher=higher)

    def select_variables(self, indices: Array, center: Array) -> FactoredPolynomial:
        """Return the polynomial of `x[indices]`. Index -1 adds an unused variable at `center`."""
        is_used = (indices >= 0)[:, None]
        linear, basis = self.linear[indices] * is_used, self.basis[indices] * is_used
        center = np.where(is_used[:, 0], self.center[indices], center)
        return replace(self, center=center, linear=linear, basis=basis)

    def compute_kernel(self, degree: int, output: int) -> Array:
        """Return the dense symmetric tensor of one degree and output."""
        if degree < 2:
            return np.array(self.linear[:, output] if degree else self.constant[output])
        factors, coefficients = self.higher[degree - 2]
        if not len(factors):
            return np.zeros((len(self.center),) * degree)
        return _symmetrize_tensor(self._build_tensor(factors, coefficients[:, output]), degree)

    def _build_tensor(self, factors: Array, coefficients: Array) -> Array:
        if factors.shape[1] == 1:
            return self.basis[:, factors[:, 0]] @ coefficients
        first_factors = np.unique(factors[:, 0])
        n_terms = len(self.center)
        tensor = np.zeros((n_terms,) * factors.shape[1])
        # Stack at most n_terms slices at a time, so that no temporary is larger than the result.
        for batch in np.array_split(first_factors, ceil(len(first_factors) / n_terms)):
            masks = [factors[:, 0] == factor for factor in batch]
            slices = np.stack([self._build_tensor(factors[m, 1:], coefficients[m]) for m in masks])
            tensor += np.tensordot(self.basis[:, batch], slices, axes=1)
        return tensor

    def compute_diagonal(self, degree: int) -> Array:
        """Return `kernel[j, ..., j]` as (n_terms, n_outputs), without building the kernel."""
        if degree == 1:
            return self.linear
        factors, coefficients = self.higher[degree - 2]
        diagonal = np.zeros_like(self.linear)
        for block in split_into_blocks(len(factors), len(self.center)):
            diagonal += evaluate_monomials(self.basis.T, factors[block]).T @ coefficients[block]
        return diagonal

    def decompose_into_ridges(self, degree: int) -> tuple[Array, Array]:
        """Decompose one degree into `Σ_i c_i (d @ w_i) ** degree`; return w (as columns) and c.

        By the polarization identity, a product of n factors is a signed sum, over the subsets
        of the factors, of the n-th power of the subset's sum.
        """
        if degree == 1:
            return self.linear, np.eye(len(self.constant))
        factors, coefficients = self.higher[degree - 2]
        zero_column = self.basis.shape[1]
        is_power = factors[:, 0] == factors[:, -1]
        subsets = [np.where(np.arange(degree) == 0, factors[is_power], zero_column)]
        weights = [coefficients[is_power]]
        for mask in () if is_power.all() else product((True, False), repeat=degree):
            if any(mask):
                subsets.append(np.sort(np.where(mask, factors[~is_power], zero_column), axis=1))
                sign = (-1) ** mask.count(False)
                weights.append(sign * coefficients[~is_power] / factorial(degree))
        summands, total_weights = _collect_like_terms(np.vstack(subsets), np.vstack(weights))
        padded_basis = np.column_stack([self.basis, np.zeros(len(self.basis))])
        return reduce(np.add, (padded_basis[:, column] for column in summands.T)), total_weights

"""Evaluate a graph on sympy symbols, which gives its formula."""

from typing import Any

import numpy as np
import sympy

from sklearn_dynx.graph.backends import NumpyBackend
from sklearn_dynx.graph.graph import Graph

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)


class NamedSymbol(sympy.Symbol):
    """A symbol whose name is the user's text, and stays text in LaTeX."""

    def _latex(self, printer: Any) -> str:
        name, bracket, time = self.name.rpartition("[t")
        if not bracket or time.strip("-0123456789") != "]":
            name, bracket, time = self.name, "", ""
        return rf"\text{{{name.translate(_LATEX_ESCAPES)}}}{bracket}{time}"


_SCALAR_FUNCTIONS = {
    "identity": lambda x: x,
    "tanh": sympy.tanh,
    "logistic": lambda x: 1 / (1 + sympy.exp(-x)),
    "relu": lambda x: sympy.Max(0, x),
}


class SympyBackend(NumpyBackend):
    """Compute on object arrays of expressions, with constants rounded to `digits` digits."""

    def __init__(self, digits: int) -> None:
        self.digits = digits

    def convert(self, constant: Any) -> Any:
        """Return an array of sympy floats."""
        return np.frompyfunc(lambda x: sympy.Float(x, self.digits), 1, 1)(constant)

    def apply_function(self, function: str, values: Any, node_name: str) -> Any:
        """Apply the named function."""
        if function == "max":
            return np.frompyfunc(sympy.Max, 2, 1).reduce(values, axis=-1)
        if function == "softmax":
            exponentials = np.frompyfunc(sympy.exp, 1, 1)(values)
            return exponentials / exponentials.sum(axis=-1, keepdims=True)
        return np.frompyfunc(_SCALAR_FUNCTIONS[function], 1, 1)(values)


def build_formulas(graph: Graph, input_names: list[str], digits: int) -> list[sympy.Expr]:
    """Return an expression for each output of a graph that has no state."""
    symbols = np.array([[NamedSymbol(name) for name in input_names]], dtype=object)
    return list(graph(symbols, SympyBackend(digits))[0])

import numpy as np
import pandas as pd
import pytest
import sympy
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from systems import delay_signal

from sklearn_dynx import LagEmbedding, VolterraExplainer


@pytest.mark.parametrize("around", [None, 0])
@pytest.mark.parametrize(
    ("offset", "scale", "output_offset"),
    [(0, 1, 0), (1013, 5, 0), (-273.15, 2, 101325), (2e-3, 1e-5, 0), (1e7 / 3, 1, 0)],
)
def test_formula_evaluates_to_system_with_offsets(offset, scale, output_offset, around):
    d = np.random.default_rng(0).uniform(-1, 1, 200)
    y = output_offset + np.pi * d - d * delay_signal(d, 1) / 3 + delay_signal(d, 2) ** 3 / 7
    X = pd.DataFrame({"p": offset + scale * d})
    steps = StandardScaler(), LagEmbedding(2), PolynomialFeatures(3), LinearRegression()
    model = make_pipeline(*steps).fit(X, y)
    formula = VolterraExplainer(3, around=around).fit(model, X).explain().formula()
    values = {name: delay_signal(X.p, lag) for lag, name in enumerate(["p[t]", "p[t-1]", "p[t-2]"])}
    symbols = list(formula.free_symbols)
    columns = [values[symbol.name] for symbol in symbols]
    # lambdify evaluates the printed digits in float64, and subs the stored numbers.
    assert_allclose(sympy.lambdify(symbols, formula)(*columns), y, rtol=0, atol=1e-4)
    last_row = {symbol: values[symbol.name][-1] for symbol in symbols}
    assert float(formula.subs(last_row)) == pytest.approx(y[-1], abs=1e-4)
    is_centered = offset != 0 and (around is None or offset > 1e6)
    assert any(term.has(sympy.Add) for term in formula.args) == is_centered

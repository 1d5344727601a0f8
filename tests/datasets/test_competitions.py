"""The readers of PAutomaC and SPiCe files."""

import gzip
import re
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_dynx import datasets

load_targets = partial(datasets.load_spice_targets, n_symbols=2)

MODEL = """I: (state)
\t(0) 1.0
F: (state)
\t(1) 0.5
S: (state,symbol)
\t(0,0) 0.25
\t(0,1) 0.75
\t(1,0) 1.0
T: (state,symbol,state)
\t(0,0,0) 0.4
\t(0,0,1) 0.6
\t(0,1,1) 1.0
\t(1,0,0) 1.0
"""
# The reader, the text and the expected result.
TABLES = [
    (datasets.load_sequences, "3 3\n2 0 2\n0\n1 1\n", [[0, 2], [], [1]]),
    (datasets.load_pautomac_solution, "2\n0.75\n2.5e-1\n", [0.75, 0.25]),
    (load_targets, "1.0 -1 1.0\n0.9 1 0.75 0 0.25\n", [[0, 0, 1], [0.25, 0.75, 0]]),
]


@pytest.mark.parametrize(
    ("load", "text", "message"),
    [
        (datasets.load_sequences, "2 3\n1 0\n\n2 1\n", "line 4: expected 2 symbols, got 1"),
        (datasets.load_sequences, "1 3\n1 3\n", "line 2: a symbol is outside"),
        (datasets.load_sequences, "1 3\n1 x\n", "line 2: .*'x'"),
        (datasets.load_sequences, "3 3\n0\n", "line 1: expected 3"),
        (datasets.load_pautomac_solution, "1\n1,5\n", "line 2"),
        (datasets.load_pautomac_model, "I:\n(0,1) 1\n", "line 2"),
        (load_targets, "1 0 1\n1 0\n", "line 2"),
        (load_targets, "1,0 1 1,0\n", "line 1: .*'1,0'"),
        (load_targets, "0.9 1 0.75\n", "line 1: .* sum to 1, got 0.75"),
        (load_targets, "0.9 1 0.5 1 1\n", "line 1: a symbol occurs twice"),
        (datasets.load_pautomac_model, MODEL + "(1,0,0) 1\n", "line 14: block T has this entry"),
        (datasets.load_pautomac_model, MODEL + "(1,1,9) 1\n", r"block S: the entries \(9,\*\)"),
    ],
)
def test_load_malformed_file_names_line(load, text, message, tmp_path):
    path = tmp_path / "file.gz"
    path.write_bytes(gzip.compress(text.replace("\n", " \r\n").encode("utf-8-sig")))
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize(("load", "text", "expected"), TABLES)
def test_load_accepts_spreadsheet_exports(load, text, expected, tmp_path):
    rows, path = [line.split() for line in text.splitlines()], tmp_path / "file.txt"
    for separator in (" ", "\t", ",", ", ", ";", "\xa0"):
        for template in ("{}", '"{}"'):
            padded = [[*row, *[""] * (6 - len(row))] for row in [*rows, []]]
            lines = [separator.join(map(template.format, row)) for row in padded]
            path.write_text("\r\n".join(lines), encoding="utf-8-sig")
            assert list(map(np.ndarray.tolist, map(np.array, load(path)))) == expected
    path.write_text(text, encoding="utf-16")
    with pytest.raises(ValueError, match="line 1: expected UTF-8"):
        load(path)


def test_load_pautomac_model_matches_closed_form(tmp_path):
    (path := tmp_path / "model.txt").write_text(MODEL)
    log_proba = datasets.load_pautomac_model(path).score_samples([[0], [1, 0, 1]])
    assert_allclose(np.exp(log_proba), [0.25 * 0.6 * 0.5, 0.75 * 0.5 * 0.75 * 0.5])


def test_load_pautomac_model_detects_missing_line(tmp_path):
    lines, path = MODEL.splitlines(keepends=True), tmp_path / "model.txt"
    for index in set(range(len(lines))) - {3}:  # block F may omit any state
        path.write_text("".join(lines[:index] + lines[index + 1 :]))
        with pytest.raises(ValueError, match=r"line \d|block [IFST]"):
            datasets.load_pautomac_model(path)


@pytest.mark.parametrize(
    ("load", "text"), [*(case[:2] for case in TABLES), (datasets.load_pautomac_model, MODEL)]
)
def test_load_fuzzed_file_names_line(load, text, tmp_path):
    rng, tokens = np.random.default_rng(0), list(re.finditer(r"(?<![\w.-])-?\d[\d.e-]*", text))
    for _ in range(60):
        token, damage = (
            rng.choice(tokens),
            rng.choice(["x", "nan", "inf", "-2", "1e999", "\0x", "é"]),
        )
        (path := tmp_path / "file").write_bytes(
            (text[: token.start()] + damage + text[token.end() :]).encode("latin-1")
        )
        line_number = text.count("\n", 0, token.start()) + 1
        with pytest.raises(ValueError, match=f"line {line_number}: "):
            load(path)
    compressed = gzip.compress(text.encode())
    for index in rng.integers(12, len(compressed), 10):
        for data in (compressed[:index], compressed[:index] + b"\xaa\x55" + compressed[index:]):
            (path := tmp_path / "file.gz").write_bytes(data)
            with pytest.raises(ValueError, match=r"line \d"):
                load(path)

"""Read the files of the PAutomaC and SPiCe competitions, plain or gzipped."""

import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Callable
from numbers import Integral
from os import PathLike, fspath
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from sklearn_dynx.base.limits import MAX_KERNEL_BYTES, check_memory
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.sequences import MAX_SYMBOLS
from sklearn_dynx.datasets.automata import build_true_automaton
from sklearn_dynx.sequences.automata.automaton import Automaton
from sklearn_dynx.sequences.automata.serialization import MAX_SUM_ERROR

type Path = str | PathLike[str]
# The probabilities of a PAutomaC model, by block name and then by indices.
type Blocks = dict[str, dict[tuple[int, ...], float]]

BLOCK_INDEX_COUNTS = {"I": 1, "F": 1, "S": 2, "T": 3}
BLANK_LINE = re.compile(r'[\s",;]*')  # including an empty row of a spreadsheet


def _parse_lines(path: Path, parse_line: Callable[[int, str], Any]) -> list[Any]:
    """Call `parse_line(index, line)` on each nonblank line. Errors give the line number."""
    opener: Any = gzip.open if fspath(path).lower().endswith(".gz") else open
    results: list[Any] = []
    number = 0
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        try:
            for number, line in enumerate(file, start=1):  # noqa: B007
                if "\0" in line:
                    raise ValueError("expected UTF-8 text, got binary data or UTF-16")
                if not BLANK_LINE.fullmatch(line):
                    results.append(parse_line(len(results), line))
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}, in {line.strip()[:60]!r}.") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path}, line {number + 1}: invalid gzip data: {error}.") from None
    if not results:
        raise ValueError(f"{path} is empty.")
    return results


def _split_fields(line: str) -> list[str]:
    """Split a line of numbers, including one that a spreadsheet has saved as CSV."""
    fields = line.replace('"', "").replace(";", " ").replace(", ", " ").strip().rstrip(",").split()
    if len(fields) == 1:  # beside another separator, a comma is a decimal mark, and an error
        fields = fields[0].split(",")
    return [field.removesuffix(".0") for field in fields]


def _check_count(path: Path, expected: int, actual: int) -> None:
    if actual != expected:
        raise ValueError(f"{path}, line 1: expected {expected:,} entries, got {actual:,}.")


def _parse_probability(token: str) -> float:
    if not 0 <= float(token) <= 1 + 1e-6:
        raise ValueError(f"{token} is not a probability")
    return min(float(token), 1.0)


def load_sequences(path: Path, *, return_symbols: bool = False) -> Any:
    r"""Read a PAutomaC or SPiCe file of sequences or prefixes.

    Its first line is `n_sequences alphabet_size`, and each other line is `length s1 s2 ...`.

    Parameters
    ----------
    path : path
    return_symbols : bool, default=False
        Whether to return the whole alphabet too, for a model's `symbols`.

    Returns
    -------
    sequences : list of list of int
    symbols : list of int
        Only if `return_symbols`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_dynx.datasets import load_sequences
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = (path := pathlib.Path(directory, "train")).write_text("2 3\n2 0 2\n0\n")
    ...     load_sequences(path)
    [[0, 2], []]
    """
    header: list[int] = []

    def parse_line(index: int, line: str) -> list[int]:
        length, *symbols = map(int, _split_fields(line))
        if index == 0:
            if len(symbols) != 1 or not 0 <= symbols[0] <= MAX_SYMBOLS:
                raise ValueError(
                    f"expected the number of sequences and of symbols, up to {MAX_SYMBOLS:,}"
                )
            header.extend([length, *symbols])
        elif length != len(symbols):
            raise ValueError(f"expected {length} symbols, got {len(symbols)}")
        elif symbols and not 0 <= min(symbols) <= max(symbols) < header[1]:
            raise ValueError(f"a symbol is outside 0 to {header[1] - 1}")
        return symbols

    sequences = _parse_lines(path, parse_line)[1:]
    _check_count(path, header[0], len(sequences))
    return (sequences, list(range(header[1]))) if return_symbols else sequences


def load_pautomac_solution(path: Path) -> Array:
    r"""Read the true probabilities of a PAutomaC problem's test strings.

    Parameters
    ----------
    path : path
        A file with the number of strings, then one probability per line.

    Returns
    -------
    probabilities : ndarray of shape (n_sequences,)

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_dynx.datasets import load_pautomac_solution
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = (path := pathlib.Path(directory, "solution")).write_text("2\n0.75\n0.25\n")
    ...     load_pautomac_solution(path).tolist()
    [0.75, 0.25]
    """

    def parse_line(index: int, line: str) -> Any:
        if len(fields := _split_fields(line)) != 1:
            raise ValueError("expected one number, with a point as its decimal mark")
        return _parse_probability(fields[0]) if index else int(fields[0])

    count, *probabilities = _parse_lines(path, parse_line)
    _check_count(path, count, len(probabilities))
    return np.array(probabilities)


def load_pautomac_model(path: Path) -> Automaton:
    r"""Read a PAutomaC problem's true automaton.

    Parameters
    ----------
    path : path
        A file of the blocks I (initial), F (final), S (symbols) and T (transitions).

    Returns
    -------
    automaton : Automaton

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_dynx.datasets import load_pautomac_model
    >>> text = "I:\n(0) 1\nF:\n(0) 0.5\nS:\n(0,0) 1\nT:\n(0,0,0) 1\n"
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = (path := pathlib.Path(directory, "model")).write_text(text)
    ...     load_pautomac_model(path).predict_proba([[0]]).tolist()
    [[0.5, 0.5]]
    """
    blocks = _parse_blocks(path)
    _check_blocks(path, blocks)
    edges = [(*indices, probability) for indices, probability in blocks["T"].items() if probability]
    states = [indices[0] for block in blocks.values() for indices in block]
    n_states = 1 + max(states + [target for _, _, target in blocks["T"]])
    n_symbols = 1 + max((indices[1] for indices in blocks["S"] | blocks["T"]), default=-1)
    hint = "Check its largest state and symbol."
    check_memory(f"The model in {path}", 8 * n_states * n_symbols, MAX_KERNEL_BYTES, hint)
    initial, emissions = np.zeros(n_states), np.zeros((n_states, n_symbols + 1))
    for (state,), probability in blocks["I"].items():
        initial[state] = probability
    for (state, symbol), probability in blocks["S"].items():
        emissions[state, symbol] = probability
    for (state,), probability in blocks["F"].items():
        emissions[state] *= 1 - probability
        emissions[state, -1] = probability
    emissions[~emissions.any(axis=1), -1] = 1  # unused state numbers
    emissions /= emissions.sum(axis=1, keepdims=True)
    return build_true_automaton(list(range(n_symbols)), initial, emissions, edges)


def _parse_blocks(path: Path) -> Blocks:
    blocks: Blocks = {}

    def parse_line(index: int, line: str) -> None:
        line = line.replace('"', "").strip()
        if header := re.match(r"([IFST]):", line):
            if header[1] in blocks:
                raise ValueError(f"block {header[1]} occurs twice")
            blocks[header[1]] = {}
            return
        name = next(reversed(blocks), "")
        entry = re.fullmatch(r"\((\d{1,4}(?:, ?\d{1,4})*)\)\s+(\S+)", line)
        if not entry or entry[1].count(",") + 1 != BLOCK_INDEX_COUNTS.get(name):
            raise ValueError("expected a block header, or indices in parentheses and a probability")
        if (indices := tuple(map(int, entry[1].split(",")))) in blocks[name]:
            raise ValueError(f"block {name} has this entry twice")
        blocks[name][indices] = _parse_probability(entry[2])

    _parse_lines(path, parse_line)
    if missing := [name for name in BLOCK_INDEX_COUNTS if name not in blocks]:
        raise ValueError(f"{path}: block {missing[0]} is missing; expected I, F, S and T.")
    return blocks


def _check_blocks(path: Path, blocks: Blocks) -> None:
    """Require each distribution that is listed, or that the automaton can use, to sum to 1."""
    sums: dict[tuple[str, tuple[int, ...]], float] = defaultdict(float, {("I", ()): 0.0})
    for name in "IST":
        for indices, probability in blocks[name].items():
            if not probability:
                continue
            sums[name, indices[:-1]] += probability
            # An entry of S needs transitions. An entry of I or T leads to a state that emits.
            next_name, condition = ("T", indices) if name == "S" else ("S", indices[-1:])
            if blocks["F"].get(condition[:1], 0) < 1:
                sums.setdefault((next_name, condition), 0.0)
    for (name, condition), total in sums.items():
        if abs(total - 1) > MAX_SUM_ERROR:
            entries = ",".join([*map(str, condition), "*"])
            raise ValueError(
                f"{path}, block {name}: the entries ({entries}) must sum to 1, got {total:.6g}. "
                "A line is missing or damaged."
            )


def load_spice_targets(path: Path, n_symbols: int) -> Array:
    r"""Read the true next-symbol probabilities of a SPiCe problem's prefixes.

    Parameters
    ----------
    path : path
        A file of lines `ideal_dcg symbol p symbol p ...`, with -1 for the end.
    n_symbols : int
        The size of the alphabet.

    Returns
    -------
    probabilities : ndarray of shape (n_lines, n_symbols + 1)

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_dynx.datasets import load_spice_targets
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = (path := pathlib.Path(directory, "target")).write_text("1.0 -1 1.0\n")
    ...     load_spice_targets(path, 2).tolist()
    [[0.0, 0.0, 1.0]]
    """
    check_scalar(n_symbols, "n_symbols", Integral, min_val=0, max_val=MAX_SYMBOLS)

    def parse_line(index: int, line: str) -> Array:
        ideal, *tokens = _split_fields(line)
        if len(tokens) % 2 or not tokens or not 0 < float(ideal) < np.inf:
            raise ValueError("expected the ideal gain, then pairs of a symbol and its probability")
        row, symbols = np.zeros(n_symbols + 1), list(map(int, tokens[::2]))
        if not -1 <= min(symbols) <= max(symbols) < n_symbols:
            raise ValueError(f"a symbol is outside -1 to {n_symbols - 1}")
        if len(set(symbols)) < len(symbols):
            raise ValueError("a symbol occurs twice")
        row[symbols] = list(map(_parse_probability, tokens[1::2]))
        # The sum can exceed 1: SPiCe's problem 6 gives a weight of 1 to each of several symbols.
        if row.sum() < 1 - MAX_SUM_ERROR:
            raise ValueError(f"the probabilities must sum to 1, got {row.sum():.6g}")
        return row

    return np.array(_parse_lines(path, parse_line))

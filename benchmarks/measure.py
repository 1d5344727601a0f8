"""Timing, peak memory, and the registry of tables."""

import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

DOCS = Path(__file__).parents[1] / "docs"
TABLES: dict[str, Callable] = {}


def register_table(function):
    """Register a function of the data directory that yields a header, then rows."""
    TABLES[function.__name__] = function
    return function


def measure_time(call, repeats=1):
    """Return the result of a call, and its minimum duration over `repeats` runs."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        durations.append(time.perf_counter() - start)
    return result, min(durations)


def run_in_subprocess(code, env=None):
    """Run code; return what it prints, its time, and the whole process's peak memory in GB."""
    code += "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    command = [sys.executable, "-c", code]
    stdout, duration = measure_time(lambda: subprocess.check_output(command, env=env, text=True))
    *printed, peak_kib = stdout.split()
    return printed, duration, int(peak_kib) * 1024 / 1e9


def run_isolated(script_name, *arguments):
    """Run a script of benchmarks/isolated in the environment that its header declares."""
    script = Path(__file__).parent / "isolated" / f"{script_name}.py"
    command = [sys.executable, "-m", "uv", "run", "--quiet", "--script", script]
    output = subprocess.check_output(command, input=pickle.dumps(arguments))
    return pickle.loads(output)


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((np.asarray(actual) - expected) ** 2, axis=0))


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def format_duration(value):
    return f"{value:.3g} s" if value >= 0.1 else f"{1e3 * value:.3g} ms"


def format_cell(value):
    return f"{value:.3g}" if isinstance(value, float | np.floating) else str(value)

"""Run benchmarks, and write each table between its markers in docs/benchmarks.md."""

import argparse
import importlib
import pkgutil
import re
import warnings
from pathlib import Path

import benchmarks
from benchmarks.measure import DOCS, TABLES, format_cell

for module in pkgutil.iter_modules(benchmarks.__path__):
    if module.name != "__main__":
        importlib.import_module(f"benchmarks.{module.name}")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default="data", help="the directory of the data sets")
parser.add_argument("--page", type=Path, default=DOCS / "benchmarks.md")
parser.add_argument("tables", nargs="*", help=f"by default all of: {' '.join(TABLES)}")
arguments = parser.parse_args()
warnings.simplefilter("ignore")

for name in arguments.tables or TABLES:
    lines = []
    for row in TABLES[name](arguments.data):
        lines.append(f"| {' | '.join(map(format_cell, row))} |")
        print(lines[-1], flush=True)
    lines.insert(1, "|" + "---|" * len(row))
    start_marker, end_marker = f"<!-- {name} -->", "<!-- end -->"
    prefix, suffix = re.split(f"(?s){start_marker}.*?{end_marker}", arguments.page.read_text())
    arguments.page.write_text("\n".join([prefix + start_marker, *lines, "", end_marker + suffix]))

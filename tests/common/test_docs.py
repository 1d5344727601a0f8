"""The code in the README and the manual runs, and the API reference is complete."""

import inspect
import re
from pathlib import Path

import pytest

import sklearn_dynx as dynx

ROOT = Path(__file__).parents[2]
BLOCKS = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [name for name, blocks in BLOCKS.items() if blocks])
def test_page_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, names = "\n".join(BLOCKS[page]), {}
    exec(compile(code, page, "exec"), names)
    assert ('path="report.html"' in code) == (tmp_path / "report.html").exists()


def test_reference_lists_every_public_name_with_example():
    public = {name: getattr(dynx, name) for name in dynx.__all__}
    for name in ("datasets", "metrics", "testing"):
        module = public.pop(name)
        public |= {f"{name}.{member}": getattr(module, member) for member in module.__all__}
    public["graph.Graph"] = public.pop("graph").Graph
    del public["hookimpl"]
    listed = re.findall(r"^   ([\w.]+)$", (ROOT / "docs/api.rst").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(public)
    assert not [name for name, value in public.items() if ">>>" not in inspect.getdoc(value)]

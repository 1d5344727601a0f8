"""Discovery of installed plugins."""

import os
import subprocess
import sys
import zipfile

import pytest
from sklearn.linear_model import LogisticRegression

import sklearn_dynx as dynx

HOOK = "import sklearn_dynx as d\n@d.hookimpl\ndef dynx_explainers({}):\n    return {}\n"
ADAPTER_PLUGIN = """
import sklearn_dynx as d
class ComplexAdapter(d.ModelAdapter):
    supports = classmethod(lambda cls, model: isinstance(model, complex))
@d.hookimpl
def dynx_model_adapters():
    return {"complex": ComplexAdapter}
"""
PLUGINS = {
    "good": HOOK.format("", "{'mine': type('Mine', (d.LimeExplainer,), {})}"),
    "adapter": ADAPTER_PLUGIN,
    "wrongadapter": HOOK.replace("explainers", "model_adapters").format("", "{'odd': int}"),
    "raising": "raise RuntimeError('import failed')",
    "signature": HOOK.format("model", "{}"),
    "wrongtype": HOOK.format("", "{'odd': int}"),
    "clash": HOOK.format("", "{'volterra': d.LimeExplainer}"),
}


def build_wheel(directory, name, code):
    path, info = directory / f"dynx_{name}-1.2-py3-none-any.whl", f"dynx_{name}-1.2.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"dynx_{name}.py", code)
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: dynx-{name}\nVersion: 1.2\n"
        )
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/entry_points.txt", f"[sklearn_dynx]\nplugin = dynx_{name}\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


def test_each_invalid_plugin_gives_one_warning(tmp_path):
    def run_python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.run(
            [sys.executable, *arguments],
            check=True,
            capture_output=True,
            text=True,
            env=environment,
        )

    wheels = [build_wheel(tmp_path, *pair) for pair in PLUGINS.items()]
    run_python("-m", "pip", "install", "--no-index", "--target", tmp_path / "site", *wheels)
    process = run_python(
        "-c",
        "import sys, sklearn_dynx as d\n"
        "assert not [m for m in sys.modules if m.startswith(('dynx_', 'sklearn_dynx_'))]\n"
        "d.list_explainers(); print(d.get_explainer('mine'), d.get_explainer('volterra'))\n"
        "assert type(d.adapt_model(1j)).__name__ == 'ComplexAdapter'",
    )
    assert process.stdout.strip() == "Mine() VolterraExplainer()"
    listing = run_python("-m", "sklearn_dynx").stdout
    for name in PLUGINS:
        assert (
            process.stderr.count(f"dynx-{name} 1.2")
            == listing.count(f"FAILED dynx-{name} 1.2")
            == (name not in ("good", "adapter"))
        )
    assert "dynx-good 1.2" in listing


def test_list_explainers_has_built_ins():
    assert dynx.list_explainers()["volterra"] is dynx.VolterraExplainer
    assert "volterra" not in dynx.list_explainers(LogisticRegression())
    with pytest.raises(ValueError, match="Did you mean 'volterra'"):
        dynx.get_explainer("voltera")


def test_list_explainers_imports_no_heavy_library():
    code = (
        "import sys, sklearn_dynx as d; assert 'sklearn' not in sys.modules; d.LagEmbedding; "
        "d.list_explainers(); assert not {'torch', 'skfda', 'numba', 'sympy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_register_explainer_adds_class_and_protects_names():
    class First(dynx.LimeExplainer):
        pass

    class Second(dynx.LimeExplainer):
        pass

    dynx.register_explainer("custom", First)
    dynx.register_explainer("custom", Second)
    assert dynx.list_explainers(LogisticRegression())["custom"] is Second
    with pytest.raises(ValueError, match="'lime' belongs to sklearn-dynx"):
        dynx.register_explainer("lime", First)
    with pytest.raises(TypeError, match="subclass of BaseExplainer"):
        dynx.register_explainer("instance", First())

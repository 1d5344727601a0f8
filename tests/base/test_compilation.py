from pathlib import Path

from numba.core.caching import _CacheLocator

import sklearn_dynx
from sklearn_dynx.base.compilation import compile_kernel


def square(x):
    return x * x


def test_compile_kernel_without_writable_cache(monkeypatch):
    def deny_access(self):
        raise PermissionError("read-only file system")

    assert compile_kernel(square).stats.cache_path is not None
    monkeypatch.setattr(_CacheLocator, "ensure_cache_path", deny_access)
    kernel = compile_kernel(square)
    assert kernel(3.0) == 9.0
    assert kernel.stats.cache_path is None


def test_only_compile_kernel_enables_the_cache():
    paths = Path(sklearn_dynx.__file__).parent.rglob("*.py")
    names = [path.name for path in paths if b"cache=True" in path.read_bytes()]
    assert names == ["compilation.py"]

PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
# Without uv on the PATH, it is installed into a private environment.
PRIVATE_UV := $(CURDIR)/.uv/bin/uv
UV ?= $(or $(shell command -v uv),$(PRIVATE_UV))
# Without bytecode, each process that cannot write it spends seconds on importing torch.
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python
# The directory of public benchmark data; docs/benchmarks.md lists its contents.
DATA ?= data

.PHONY: demo test lint docs bench coverage release

$(PRIVATE_UV):
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv

# uv finds the interpreter, or downloads it.
.venv/pyvenv.cfg: .python-version | $(filter $(PRIVATE_UV),$(UV))
	$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .venv

.venv/.installed: .venv/pyvenv.cfg pyproject.toml
	$(INSTALL) -e .
	touch $@

.venv/.development: .venv/.installed $(wildcard plugins/*/pyproject.toml)
	$(INSTALL) -e ".[test,lint]" $(addprefix -e ,$(wildcard plugins/*))
	touch $@

demo: .venv/.installed
	$(BIN)/python examples/demo.py

test: .venv/.development
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.development
	$(INSTALL) -e ".[docs]"
	$(BIN)/sphinx-build -W --keep-going -q docs docs/_build

bench: .venv/.development
	$(INSTALL) -e ".[bench]"
	$(BIN)/python -m benchmarks --data $(DATA) $(TABLES)

# The second run disables numba, so that the kernels' lines are traced.
coverage: .venv/.development
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --cov=sklearn_dynx --cov-report=
	NUMBA_DISABLE_JIT=1 $(BIN)/pytest -q -n 2 -m kernels --cov=sklearn_dynx --cov-append

release: | $(filter $(PRIVATE_UV),$(UV))
	UV=$(UV) tests/release/run.sh

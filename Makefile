# .venv is for development: an editable install on the Python in .python-version.
# .venv-base and .venv-latest are what users have on the latest Python: `pip install .`, without and with extras.
DEV_PYTHON := $(shell cat .python-version)
LATEST_PYTHON := 3.15
INSTALL := -m pip install --quiet
PYTEST := -m pytest -n auto --maxprocesses 4 --dist worksteal
PACKAGE := pyproject.toml $(shell find src -type f -not -name '*.pyc')
# Most of PyTorch's files are never imported, so pip does not compile them, and Python must keep those that it does.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-base test-latest lint FORCE

demo: .venv-base/installed
	.venv-base/bin/python examples/demo.py runs/demo

test: .venv/installed
	OMP_NUM_THREADS=1 .venv/bin/python $(PYTEST)

test-base: .venv-base/installed
	.venv-base/bin/python tools/check_base.py

# The extras and the checkpoint reader, as installed on the latest Python.
test-latest: .venv-latest/installed
	OMP_NUM_THREADS=1 .venv-latest/bin/python $(PYTEST) -m latest

lint: .venv/installed
	.venv/bin/python -m ruff check
	.venv/bin/python -m ruff format --check
	.venv/bin/python -m mypy

.venv/pyvenv.cfg: FORCE
	@sh tools/make_venv.sh .venv $(DEV_PYTHON)

.venv/installed: .venv/pyvenv.cfg pyproject.toml
	.venv/bin/python $(INSTALL) --no-compile --editable ".[dev,onnxruntime]"
	touch $@

.venv-base/pyvenv.cfg: FORCE
	@sh tools/make_venv.sh .venv-base $(LATEST_PYTHON) $(DEV_PYTHON)

.venv-base/installed: .venv-base/pyvenv.cfg $(PACKAGE)
	.venv-base/bin/python $(INSTALL) .
	touch $@

.venv-latest/pyvenv.cfg: FORCE
	@sh tools/make_venv.sh .venv-latest $(LATEST_PYTHON)

.venv-latest/installed: .venv-latest/pyvenv.cfg $(PACKAGE)
	.venv-latest/bin/python $(INSTALL) --no-compile ".[dev]"
	touch $@

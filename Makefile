ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif

.PHONY: demo test bench

demo: .venv/has-package
	$(BIN)/tegula demo

# Many tests start Python, which may be set not to keep bytecode.
test: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n auto

# For example: make bench ARGS="softmax"
bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/has-package: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -q -e .
	touch $@

.venv/has-%: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -q -e ".[$*]"
	touch $@

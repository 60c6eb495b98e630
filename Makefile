# Every target sets up what it needs in a virtual environment in this folder.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmark clean

demo: $(VENV)/.has-product
	$(BIN)/berkson demo -o demo

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -q

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.has-benchmark
	$(BIN)/python -m benchmarks

clean:
	rm -rf $(VENV) demo

$(VENV)/.has-product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.has-%: $(VENV)/.has-product
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@

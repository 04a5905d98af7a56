PYTHON ?= python3
EXTRAS ?= all,dev
FUZZ ?= --time 60s
BIN := .venv/bin

.PHONY: setup fuzz test lint

setup: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "difftest needs Python 3.11 or newer: set PYTHON")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	@touch $@

# Status 1 means findings, which are what a run is for. 2 and 3 are failures.
fuzz: setup
	$(BIN)/difftest fuzz $(FUZZ) || test $$? -eq 1

test: setup
	$(BIN)/pytest -n auto

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

PYTHON ?= python3
EXTRAS ?= all,dev
FUZZ ?= --time 60s
UPGRADE ?= --upgrade
BIN := .venv/bin

# pip applies these to the packages that it installs, and to those that build difftest.
PINNED := PIP_CONSTRAINT=.ci/constraints.txt PIP_BUILD_CONSTRAINT=.ci/constraints.txt

.PHONY: setup pins fuzz test lint

setup: .venv/installed

.venv/installed: pyproject.toml .ci/constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "difftest needs Python 3.11 or newer: set PYTHON")'
	$(PYTHON) -m venv .venv
	$(PINNED) $(BIN)/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	@touch $@

# Raises every pin to the newest release, or only one with UPGRADE='--upgrade-package NAME'.
pins: setup
	printf 'hatchling\neditables\n' | $(BIN)/uv pip compile pyproject.toml - --extra all --extra dev $(UPGRADE) \
		--python-version 3.11 --quiet --no-annotate --custom-compile-command 'make pins' --output-file .ci/constraints.txt

# Status 1 means findings, which are what a run is for. 2 and 3 are failures.
fuzz: setup
	$(BIN)/difftest fuzz $(FUZZ) || test $$? -eq 1

# The tests start difftest a thousand times, so it is compiled first, also where Python would not save bytecode.
test: setup
	$(BIN)/python -m compileall -q difftest
	$(BIN)/pytest -n auto

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
# More options for cbandit, as in: make run ARGS="--replications 2"
ARGS ?=

# Without cached bytecode every command starts three times as slowly.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test browser-test lint paper bench wheel-test

run: .venv/.installed
	$(BIN)/cbandit simulate configs/sim.yaml $(ARGS)

paper: run
	$(BIN)/cbandit realdata wine $(ARGS)
	$(BIN)/cbandit realdata boston $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal

# Needs Chromium on the PATH, or its program in CHROMIUM.
browser-test: .venv/.installed-browser
	$(BIN)/pytest -q tests/browser/check_pages.py

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# ONLY names some benchmarks, and DATA the folder of public tables: see docs/speed.md.
bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks $(ONLY) $(if $(DATA),--data "$(DATA)")

wheel-test: .venv/.installed-dev
	bash .ci/wheel-test $(BIN)/python

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch .venv/.installed $@

# Each target sets up what it needs in .venv, or in a .venv-* of its own.
PYTHON ?= python3
OLDEST_PYTHON ?= python3.14
NEWEST_PYTHON ?= python3.15
BIN := .venv/bin
# More options for cbandit, as in: make run ARGS="--replications 2"
ARGS ?=
# What the test targets give pytest, as in: make test-newest TESTS=tests/test_reading.py
TESTS ?= -n 2 --dist worksteal

# Without cached bytecode every command starts three times as slowly.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-lowest test-newest browser-test embedding-test latex-test server-test lint paper bench wheel-test

run: .venv/.installed
	$(BIN)/cbandit simulate configs/sim.yaml $(ARGS)

paper: run
	$(BIN)/cbandit realdata wine $(ARGS)
	$(BIN)/cbandit realdata boston $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest -q $(TESTS)

# The lowest versions that pyproject.toml allows.
test-lowest:
	$(call test-in,.venv-lowest,$(OLDEST_PYTHON),lowest-direct)

test-newest:
	$(call test-in,.venv-newest,$(NEWEST_PYTHON),highest)

# Runs the tests in a new environment $(1), on the Python $(2), with wheels that uv picks by the resolution $(3).
define test-in
	$(2) -m venv --clear $(1)
	$(1)/bin/pip install --quiet uv
	$(1)/bin/uv pip install --quiet --python $(1) --resolution $(3) --only-binary :all: -r pyproject.toml --extra test
	$(1)/bin/pip install --quiet --no-deps --editable .
	$(1)/bin/pytest -q $(TESTS)
endef

# Needs Chromium on the PATH, or its program in CHROMIUM.
browser-test: .venv/.installed-browser
	$(BIN)/pytest -q tests/browser/check_pages.py

# Needs pdflatex and the booktabs package.
latex-test: .venv/.installed-dev
	$(BIN)/pytest -q tests/latex/check_tables.py

# Needs PostgreSQL's server, which it starts on loopback: pg_ctl on the PATH, or Debian's package.
server-test: .venv/.installed-dev
	$(BIN)/pytest -q tests/servers/check_deployment.py

# Downloads a model of 23 MB from Hugging Face, unless it is in the cache.
embedding-test: .venv/.installed-dev
	$(BIN)/pytest -q tests/embedding/check_model.py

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

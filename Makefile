# Needs Python 3.11 or later. Everything is installed into .venv, at the versions in requirements.lock.
PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock

# Few of the test tools' modules are ever imported, so their bytecode is made on first use, and kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve warm test test-install lint format lock

serve: .venv/installed
	$(BIN)/corestream serve $(ARGS)

# Fills the cache of compiled kernels, which each worker and each server would otherwise compile.
warm: .venv/installed-dev
	$(BIN)/python -c 'from corestream.warmup import warm_up; warm_up()'

test: warm
	$(BIN)/pytest --numprocesses 2 --dist loadfile -ra $(ARGS)

test-install: .venv/installed-dev
	$(BIN)/pytest -m install

lint: .venv/installed-dev node_modules/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	npx --no biome check
	npx --no tsc

format: .venv/installed-dev node_modules/installed
	$(BIN)/ruff check --fix
	$(BIN)/ruff format
	npx --no -- biome check --write

# Keeps the pinned versions where it can. ARGS=--upgrade takes the newest.
lock: .venv/installed-dev
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" --output-file requirements.lock $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --no-compile --editable '.[dev]'
	touch $@ .venv/installed

# The dashboard's linter, type checker and accessibility check. The page itself needs none of them.
node_modules/installed: package.json package-lock.json
	npm ci --no-audit --no-fund --loglevel error
	touch $@

# Every target sets up what it needs in $(VENV). It takes only Python 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs notebooks test-notebooks paper paper-quick benchmark

demo: $(VENV)/.base
	$(BIN)/safebo run bumps-1d --rules itl,vtl,safeopt,ise --out results/demo
	$(BIN)/safebo run rig-pid --seeds 2 --set score_every=1 --out results/demo-rig

test: $(VENV)/.dev
	$(BIN)/pytest -q -rfEs -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/docs
	@echo "The site is build/docs/README.html"

notebooks: $(VENV)/.dev
	$(BIN)/python notebooks/renew.py

# The two that are left out are slow, and only make calls that the tests make too.
test-notebooks: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --nbmake --nbmake-timeout 600 notebooks \
		--ignore notebooks/regret.ipynb --ignore notebooks/accelerator.ipynb

paper: $(VENV)/.pretrained
	$(BIN)/python -m benchmarks.paper --publish docs

paper-quick: $(VENV)/.dev
	$(BIN)/python -m benchmarks.paper --quick

benchmark: $(VENV)/.dev
	$(BIN)/python -m benchmarks.speed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "safebo needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	@touch $@

$(VENV)/.docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[docs]"
	@touch $@ $(VENV)/.base

$(VENV)/.pretrained: $(VENV)/.dev
	$(BIN)/pip install -q -e ".[pretrained]"
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	@touch $@ $(VENV)/.base $(VENV)/.docs

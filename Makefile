# Every target sets up what it needs in $(VENV). It takes only Python 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint notebooks paper paper-quick benchmark

demo: $(VENV)/.base
	$(BIN)/safebo run bumps-1d --rules vtl,itl,heuristic-safeopt --seeds 10 --out results/demo
	$(BIN)/safebo run rig-pid --seeds 2 --set score_every=1 --out results/demo-rig

test: $(VENV)/.dev
	$(BIN)/pytest -q -rfEs -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --nbmake --nbmake-timeout 600 notebooks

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

$(VENV)/.pretrained: $(VENV)/.dev
	$(BIN)/pip install -q -e ".[pretrained]"
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	@touch $@ $(VENV)/.base

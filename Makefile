PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := .[embeddings,mcp,remote]

.PHONY: demo test lint bench bench-model

demo: $(VENV)/.package
	@$(BIN)/langchain-agent-skills demo

# The quick tier. ARGS=--all runs every test.
test: $(VENV)/.dev
	$(BIN)/python -m pytest --numprocesses logical --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.run $(ARGS)
	$(BIN)/python benchmarks/sandbox.py
	$(BIN)/python benchmarks/proxy.py
	$(BIN)/python benchmarks/workspace.py

bench-model: $(VENV)/.bench
	$(BIN)/python -m benchmarks.model $(ARGS)

$(VENV)/.package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

# One marker file for each dependency group in pyproject.toml.
$(VENV)/.dev $(VENV)/.bench $(VENV)/.examples $(VENV)/.minilm: $(VENV)/.%: $(VENV)/.package
	$(BIN)/python -m pip install --quiet --editable "$(EXTRAS)" --group $*
	@touch $@

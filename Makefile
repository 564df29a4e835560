PYTHON ?= python3
PYTHON312 ?= python3.12
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-jax011 lint bench

demo: $(VENV)/.base
	$(BIN)/logreg fit examples/default.csv "default ~ balance + income_k + student"

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2 --dist loadfile

# jax 0.11 needs Python 3.12, so it gets an environment of its own.
test-jax011:
	$(MAKE) test PYTHON=$(PYTHON312) VENV=.venv312 PINS="'jax==0.11.*'"

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.race

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[test]" $(PINS)
	touch $@

# adelie pins numpy<2, which would drag JAX back to 0.7. It runs on NumPy 2.
$(VENV)/.bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[bench]"
	$(BIN)/pip install -q --no-deps adelie
	touch $@

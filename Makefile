PYTHON ?= python3
PYTHON311 ?= python3.11
PYTHON312 ?= python3.12
VENV ?= .venv
BIN = $(VENV)/bin
# Two workers fill two cores, on which idle BLAS threads would only spin.
PYTEST = OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

.PHONY: demo test test-oldest install-newest test-newest test-accelerator check-cuda lint bench

demo: $(VENV)/.base
	$(BIN)/logreg fit examples/default.csv "default ~ balance + income_k + student"

test: $(VENV)/.test
	$(PYTEST)

# The lower bounds of jax and scikit-learn in pyproject.toml, as exact versions.
OLDEST = $(sort $(subst >=,==,$(shell grep -oE '(jax|scikit-learn)>=[0-9.]+' pyproject.toml)))

test-oldest:
	$(MAKE) lint test PYTHON=$(PYTHON311) VENV=.venv311 PINS="$(OLDEST)"

# The newest jax needs Python 3.12.
install-newest:
	$(MAKE) .venv312/.test PYTHON=$(PYTHON312) VENV=.venv312 PINS="--upgrade jax scikit-learn"

test-newest: install-newest
	$(MAKE) test VENV=.venv312

# The path that a GPU or TPU takes, on the CPU.
FITS = $(patsubst %,tests/test_%.py,reference hard_data solvers resampling minibatch)

test-accelerator: export LOGREG_MACHINE = accelerator
test-accelerator: $(VENV)/.test
	JAX_NUM_CPU_DEVICES=1 $(PYTEST) $(FITS)
	JAX_NUM_CPU_DEVICES=4 $(PYTEST) $(FITS)
	$(BIN)/python -m benchmarks.gpu --small

# Compiles for one H100 and for eight, side by side. It needs no card and no driver.
CUDA = .venvcuda

check-cuda: $(CUDA)/.cuda
	$(MAKE) -j2 --output-sync cards-1 cards-8

cards-%:
	JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=$* LOGREG_MACHINE=accelerator \
		$(CUDA)/bin/python -m benchmarks.cuda

$(CUDA)/.cuda: pyproject.toml
	$(PYTHON312) -m venv $(CUDA)
	$(CUDA)/bin/pip install -q -e . jax==0.12.2 jax-cuda13-plugin==0.12.2 jax-cuda13-pjrt==0.12.2 \
		nvidia-cuda-nvcc nvidia-nvvm
	touch $@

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

# Needs only make and Python 3.11 or later. To choose the Python: make test PYTHON=python3.13
# ARGS goes to the demo or to pytest: make demo ARGS="--bits 0.5"
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint install kernels

demo: $(INSTALLED)
	$(BIN)/bitbandit demo $(ARGS)

# The workers already fill the cores, so more threads would only compete with them.
test: export OPENBLAS_NUM_THREADS = 1
test: kernels
	$(BIN)/pytest -n 2 $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

# Fills Numba's cache once, or each test worker and each service would compile for itself.
kernels: $(INSTALLED)
	$(BIN)/python -c "from bitbandit_decision_maker.warm_up import warm_up; warm_up()"

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -e ".[dev]" -c constraints.txt
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11))" \
		|| { echo "bitbandit needs Python 3.11 or later; name one with PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv .venv

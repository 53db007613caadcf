# Needs only make and Python 3.11 or later. To choose the Python: make test PYTHON=python3.13
# ARGS goes to the demo or to pytest: make demo ARGS="--bits 0.5"
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
FLOORS := .venv/floors
FLOOR_TESTS := tests/services/test_rest.py tests/services/test_migrations.py \
	tests/bitbandit/test_client.py tests/bitbandit/test_logs.py::test_files_as_people_save_them \
	tests/services/test_platforms.py::test_promtool_finds_nothing_wrong_with_the_metrics \
	'tests/services/test_platforms.py::test_the_client_and_the_link_work_through_the_documented_nginx[websocket]'

.PHONY: demo test test-floors lint install kernels

demo: $(INSTALLED)
	$(BIN)/bitbandit demo $(ARGS)

# Tests often wait for a service, so three workers suit two cores. They leave no room for more
# threads. A file's tests share services, which its last test may stop, so they run in order.
test: export OPENBLAS_NUM_THREADS = 1
test: kernels
	no_proxy='*' $(BIN)/pytest -n 3 --dist loadfile $(ARGS)

# The lowest versions that pyproject.toml allows, on a quick part of the tests.
test-floors: export OPENBLAS_NUM_THREADS = 1
# Quick to compile. At level 0 Numba cannot cache some kernels, and every process compiles them.
test-floors: export NUMBA_OPT = 1
test-floors: export NUMBA_CACHE_DIR = $(CURDIR)/$(FLOORS)/kernels
test-floors: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FLOORS)
	$(BIN)/uv pip install --quiet --python $(FLOORS) --resolution lowest-direct -e ".[plot,postgres]"
	$(BIN)/uv pip install --quiet --python $(FLOORS) pytest hypothesis playwright -c constraints.txt
	no_proxy='*' $(FLOORS)/bin/pytest -p no:cacheprovider $(FLOOR_TESTS) $(ARGS)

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

$(BIN)/uv: constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet uv -c constraints.txt
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11))" \
		|| { echo "bitbandit needs Python 3.11 or later; name one with PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv .venv

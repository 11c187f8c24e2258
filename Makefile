# Every target sets up the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
BENCHMARKS ?= start_up simulate forecast_large forecast_rows optimizer_forecasts softmax_head planning sample_size_gaussian default_forecast linear_speed linear_quality audit_trees audit_exactness audit_search minimax_speed minimax_methods
OLDEST ?= .venv/oldest
# The tests that lean most on other libraries, and that need neither PyTorch nor Dask.
OLDEST_TESTS ?= io kernels tabular/audit tabular/training product/test_windows.py \
	forecasting/theory/test_reference.py minimax/test_constraints.py minimax/test_applications.py \
	tabular/models/test_model_file.py tabular/models/linear/test_estimators.py \
	tabular/models/linear/test_optima.py::test_random_problem_agrees_with_cvxpy

.PHONY: demo test quick oldest lint hooks docs bench

demo: .venv/.core
	$(BIN)/saddlecast demo --out out/demo

test: .venv/.extra-test
	$(BIN)/pytest --numprocesses 2 --dist worksteal --quiet

quick: .venv/.extra-test
	$(BIN)/pytest --numprocesses 2 --dist worksteal --quiet -m "not slow"

# The lower bounds of pyproject.toml, in a fresh environment. Some have wheels only for Python 3.11 and 3.12.
oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet uv
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct \
		--requirements pyproject.toml --extra test-core --editable .
	$(OLDEST)/bin/saddlecast demo --out $(OLDEST)/demo
	$(OLDEST)/bin/pytest --quiet -W ignore::DeprecationWarning $(addprefix tests/,$(OLDEST_TESTS))

lint: .venv/.extra-test .venv/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

hooks: .venv/.extra-test .venv/.extra-lint
	$(BIN)/pre-commit install

docs: .venv/.extra-docs
	$(BIN)/mkdocs build --strict

bench: export OMP_NUM_THREADS = 1
bench: .venv/.extra-bench
	for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python benchmarks/$$name.py || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.extra-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@

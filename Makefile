PYTHON ?= python3
BIN := .venv/bin

.PHONY: install reference example test test-cluster acceptance lint

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("traceprism needs Python 3.15 or later, and $(PYTHON) is " + sys.version.split()[0] + "; name another with: make PYTHON=python3.15")'
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[test,lint]'
	touch $@

# OTF2's own library, without which the tests that compare with it are skipped. It needs a C compiler.
reference: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[reference]'

example: install
	$(BIN)/traceprism analyze examples/flood-6.prv.gz -o results/flood-6
	@# Only on a desktop: elsewhere, webbrowser would start a text browser and wait for it.
	@if [ -z "$$CI" ] && { [ -n "$$DISPLAY$$WAYLAND_DISPLAY" ] || [ "$$(uname)" = Darwin ]; }; then \
	  $(BIN)/python -m webbrowser "file://$$PWD/results/flood-6/report.html" </dev/null >/dev/null 2>&1 & \
	fi

test: install
	$(BIN)/pytest --numprocesses 2 --ignore tests/acceptance -m 'not cluster'

# Needs MPI and Slurm: .ci/slurm installs them.
test-cluster: install
	$(BIN)/pytest --ignore tests/acceptance -m cluster

# Needs the reference traces and tools in ../shared.
acceptance: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/acceptance

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

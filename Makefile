PYTHON ?= python3
BIN := .venv/bin

.PHONY: install example test test-cluster acceptance lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[test,lint]'
	touch $@

example: install
	$(BIN)/traceprism analyze examples/lulesh-8.prv.gz -o results/lulesh-8
	@# Only on a desktop: elsewhere, webbrowser would start a text browser and wait for it.
	@if [ -z "$$CI" ] && { [ -n "$$DISPLAY$$WAYLAND_DISPLAY" ] || [ "$$(uname)" = Darwin ]; }; then \
	  $(BIN)/python -m webbrowser "file://$$PWD/results/lulesh-8/report.html" </dev/null >/dev/null 2>&1 & \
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

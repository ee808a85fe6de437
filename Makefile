PYTHON ?= $(firstword $(foreach name,python3.13 python3.12 python3.11,$(shell $(name) -c 'print("$(name)")' 2>/dev/null)) python3)
BIN := .venv/bin
PORT ?= 8082
# An install compiles the core, so it is redone when any of these changes.
BUILD := pyproject.toml hatch_build.py build_core.py $(wildcard engine/luigi_mapreduce/kernels/core/*.p[xy][xi])

.PHONY: run test quick lint bench scheduler hadoop hadoop-stop

run: .venv/ready
	$(BIN)/luigi --module tasks AverageScore --local-scheduler

test: .venv/ready-dev
	$(BIN)/pytest -n 2 --dist loadgroup

quick: .venv/ready-dev
	$(BIN)/pytest -n 2 -m 'not slow and not hadoop'

lint: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready-bench
	$(BIN)/python -m benchmarks $(ARGS)

scheduler: .venv/ready
	mkdir -p .scheduler
	$(BIN)/luigid --address 127.0.0.1 --port $(PORT) --state-path .scheduler/state.pickle

hadoop:
	$(PYTHON) -m cluster start $(ARGS)

hadoop-stop:
	$(PYTHON) -m cluster stop

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/ready: $(BUILD) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/ready-%: $(BUILD) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ .venv/ready

PYTHON ?= $(firstword $(foreach name,python3.13 python3.12 python3.11,$(shell $(name) -c 'print("$(name)")' 2>/dev/null)) python3)
BIN := .venv/bin
PORT ?= 8082
EXAMPLES ?= 1000
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
# An install compiles the core, so it is redone when any of these changes.
BUILD := pyproject.toml hatch_build.py build_core.py $(wildcard engine/luigi_mapreduce/kernels/core/*.p[xy][xi])

.PHONY: run test test-all quick lint docs dist sanitize bench compiled scheduler hadoop hadoop-stop

run: .venv/ready
	$(BIN)/luigi --module tasks AverageScore --local-scheduler

test: .venv/ready-dev compiled
	$(BIN)/pytest -n 2 --dist loadgroup -m 'not thorough'

test-all: .venv/ready-dev compiled
	$(BIN)/pytest -n 2 --dist loadgroup

quick: .venv/ready-dev compiled
	$(BIN)/pytest -n 2 -m 'not slow and not thorough' tests/reading tests/test_*jobs.py tests/test_chains.py

lint: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m mkdocs build

docs: .venv/ready-docs
	$(BIN)/python -m docs.reference
	$(BIN)/python -m mkdocs build

dist: .venv/ready-dist
	$(BIN)/python build_dist.py

# Python is not built with the sanitizer, so its library is loaded first. The usual build is put back afterwards.
sanitize: .venv/ready-dev
	CXXFLAGS='$(SANITIZE)' CFLAGS='$(SANITIZE)' LDFLAGS='$(SANITIZE)' $(BIN)/python build_core.py
	LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
		PYTHONMALLOC=malloc CORE_EXAMPLES=$(EXAMPLES) $(BIN)/pytest --capture=sys tests/test_core.py; \
		status=$$?; $(BIN)/python build_core.py; exit $$status

bench: .venv/ready-bench compiled
	$(BIN)/python -m benchmarks $(ARGS)

# Under PYTHONDONTWRITEBYTECODE, every process of every run would compile the package again.
compiled: | $(BIN)/python
	$(BIN)/python -m compileall -q engine tasks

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

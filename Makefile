# Each target sets up what it needs in $(VENV), made with $(PYTHON): Python 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv

RUN := $(VENV)/bin/python

.PHONY: demo generate check test applied verify-aten lint bench

demo: generate
	$(RUN) -m shardwise infer matmul "[64@dp,1024@tp]" "[1024@tp,4096]" --mesh dp=2,tp=4 --explain

generate: $(VENV)/.has-generate
	$(RUN) -m generator

check: $(VENV)/.has-generate
	$(RUN) -B -m generator --check --strict

test: $(VENV)/.has-dev
	OMP_NUM_THREADS=1 $(RUN) -m pytest -q --numprocesses=auto --maxprocesses=8 --dist=loadgroup

applied: $(VENV)/.has-dev
	OMP_NUM_THREADS=1 $(RUN) -m tests.runtime.applied

verify-aten: $(VENV)/.has-torch
	$(RUN) -m shardwise verify --package shardwise.aten

lint: $(VENV)/.has-dev
	$(RUN) -m ruff check .
	$(RUN) -m black --check --quiet --diff .
	$(RUN) -m mypy

bench: $(VENV)/.has-bench
	$(RUN) -m benchmarks.calls
	$(RUN) benchmarks/plan.py --baseline 7feb0df
	$(RUN) -m benchmarks.importing
	$(RUN) -m benchmarks.applying
	$(RUN) -m benchmarks.inner_search
	$(RUN) -m benchmarks.search

$(RUN):
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("shardwise needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -f $(RUN); exit 1; }

# One stamp per extra, so that generating does not wait for the test tools.
$(VENV)/.has-%: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

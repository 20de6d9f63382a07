# Each target sets up what it needs in $(VENV), made with $(PYTHON): Python 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv

RUN := $(VENV)/bin/python
TRAINERS := $(VENV)/trainers

.PHONY: demo generate check test applied trainers verify-aten lint bench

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

# A process for each, as they change PyTorch's state.
trainers: $(TRAINERS)/.installed
	status=0; for check in tests/emit/trainers/check_*.py; do \
	  OMP_NUM_THREADS=1 PYTHONPATH=$(TRAINERS) $(RUN) -m pytest -qs --tb=short -p no:logging -W ignore \
	    $$check || status=1; \
	done; exit $$status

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

# In a folder of their own, which nothing else imports from. Megatron asks for Python 3.12.
$(TRAINERS)/.installed: $(wildcard tests/emit/trainers/*.txt) | $(VENV)/.has-dev $(VENV)/.has-hf
	rm -rf $(TRAINERS)
	$(RUN) -m pip install --quiet --no-compile --target $(TRAINERS) -r tests/emit/trainers/dependencies.txt
	DS_BUILD_OPS=0 $(RUN) -m pip install --quiet --no-compile --target $(TRAINERS) --no-deps \
	  --ignore-requires-python -r tests/emit/trainers/trainers.txt
	@touch $@

# One stamp per extra, so that generating does not wait for the test tools.
$(VENV)/.has-%: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

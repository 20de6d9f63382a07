# A Python that has shardwise[generate,verify].
PYTHON ?= python3

GENERATE = $(PYTHON) -m shardwise generate --ops ops.yaml --backward backward.yaml \
	--rules custom_rules --out custom_ops --strict

.PHONY: all generate check verify test

all: verify test

generate:
	$(GENERATE)

check:
	$(GENERATE) --check

verify: generate
	$(PYTHON) -m shardwise verify --package custom_ops --references custom_references --strict

test: generate
	$(PYTHON) -m unittest

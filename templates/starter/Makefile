# A Python that has shardwise[generate,verify], and PyTorch for the ops that have a torch_op.
PYTHON ?= python3

GENERATE = $(PYTHON) -m shardwise generate --ops ops.yaml --backward backward.yaml \
	--rules custom_rules --out custom_ops --target dtensor jax paddle --strict

# Without PyTorch, the verifier lists those ops as not checked.
HAS_TORCH = $(shell $(PYTHON) -c 'import importlib.util as u; print(u.find_spec("torch") or "")')

.PHONY: all generate check verify test

all: verify test

generate:
	$(GENERATE)

check:
	$(GENERATE) --check

verify: generate
	$(PYTHON) -m shardwise verify --package custom_ops --references custom_references --strict \
		$(if $(HAS_TORCH),--import custom_kernels)

test: generate
	$(PYTHON) -m unittest

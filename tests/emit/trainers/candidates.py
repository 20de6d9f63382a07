"""A grid of jobs, of which each trainer must accept all that are emitted for it."""

from importlib.metadata import version
from itertools import product

from shardwise.emit import NotExpressibleError, emit
from tests.emit.models import planned

CONTEXT_TENSOR = 'extends: tensor-parallel\ninputs: {"*": [dp, {striped: cp}, ...]}'
SPLIT_EXPERTS = """
extends: sequence-parallel
inputs: {"*": [[dp, ep], ...]}
parameters:
  "*.experts.gate_up_proj": [ep, [2, tp], null]
  "*.experts.down_proj": [ep, null, tp]
"""
DENSE = [
    ("dp=4", "data-parallel"),
    ("dp=4", "fully-sharded"),
    ("dp=2,fsdp=2", "hybrid-sharded"),
    ("dp=2,tp=2", "tensor-parallel"),
    ("dp=2,tp=4", "sequence-parallel"),
    ("dp=2,tp=2", "fully-sharded-sequence-parallel"),
    ("dp=2,cp=2", "context-parallel"),
    ("dp=2,cp=2,tp=2", CONTEXT_TENSOR),
    ("pp=2,dp=2,tp=2", "sequence-parallel"),
    ("dp=4,pp=2,tp=2", "tensor-parallel"),
    ("pp=4,dp=2", "data-parallel"),
]
SPARSE = [
    ("dp=4", "fully-sharded"),
    ("dp=2,ep=2", "expert-parallel"),
    ("dp=2,ep=2", "fully-sharded-expert-parallel"),
    ("dp=2,ep=2,tp=2", "sequence-expert-parallel"),
    ("pp=2,dp=2,ep=2,tp=2", "sequence-expert-parallel"),
    ("dp=2,ep=2,tp=2", SPLIT_EXPERTS),
]
JOBS = [
    {},
    {"zero": 1, "recompute": "selective"},
    {"zero": 1, "shard_group": 2, "precision": "fp16-mixed"},
    {"zero": 2, "precision": "fp8-mixed"},
    {"zero": 3, "recompute": "full"},
    {"zero": 3, "shard_group": 2, "recompute": "selective"},
    {"virtual_stages": 2},
]


def candidates(target, name, package):
    """Each with its plan and estimate."""
    found, is_sparse = [], name in ("mixtral", "qwen3_moe", "deepseek_v3")
    for (mesh, layout), job in product(SPARSE if is_sparse else DENSE, JOBS):
        stores = "sharded" in layout and job.get("zero", 3) != 3
        if stores or ("virtual_stages" in job and "pp=2" not in mesh):
            continue
        plan, estimate = planned(name, mesh, layout, **job)
        try:
            emitted = emit(target, plan, estimate)
        except NotExpressibleError:
            continue
        assert version(package) in emitted.version
        found.append((emitted, plan, estimate))
    print(f"\n{name}: {len(found)} jobs for {package} {version(package)}")
    assert len(found) >= 3
    return found

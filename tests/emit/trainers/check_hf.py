"""Under a tp_plan on gloo ranks, transformers holds the plan's shards and trains as one process."""

import json
from importlib.metadata import version

import pytest
import torch
import transformers
from torch.distributed.tensor import DTensor

from shardwise.emit import emit
from tests.emit.models import MLP_ONLY, SEQ, VOCABULARY, config_of, planned
from tests.runtime.ranks import dismiss_ranks, on_ranks

BY_WIDTH = """
parameters: {"*.embed_tokens.weight": [null, tp]}
modules: {"*.embed_tokens": {output: replicated}}
"""
CASES = [
    ("llama", "tp=4", "tensor-parallel"),
    ("llama", "tp=4", "hf"),
    ("llama", "tp=4", MLP_ONLY),
    ("llama", "tp=4", BY_WIDTH),
    ("llama", "dp=2,tp=2", "fully-sharded-tensor-parallel"),
    ("llama", "dp=2,tp=2", "tensor-parallel"),
    ("llama", "dp=2,fsdp=2", "hybrid-sharded"),
    ("llama-3.2", "tp=4", "tensor-parallel"),
    ("qwen2", "tp=4", "tensor-parallel"),
    ("qwen3", "tp=4", "tensor-parallel"),
    ("gemma2", "tp=4", "tensor-parallel"),
    ("phi3", "tp=4", "tensor-parallel"),
    ("phi3", "tp=4", "hf"),
    ("mixtral", "tp=4", "tensor-parallel"),
    ("mixtral", "dp=2,ep=2", "fully-sharded-expert-parallel"),
]


@pytest.fixture(autouse=True, scope="module")
def ranks():
    yield
    dismiss_ranks()


@pytest.mark.parametrize(("name", "mesh", "layout"), CASES)
def test_gradients_are_those_of_one_process(name, mesh, layout, tmp_path):
    plan, estimate = planned(name, mesh, layout)
    emitted = emit("hf", plan, estimate)
    assert version("transformers") in emitted.version
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config_of(name)).save_pretrained(tmp_path)
    transformers.distributed.DistributedConfig(**emitted.settings)
    # In fp32, so that the gradients can be compared closely.
    settings = {**emitted.settings, "tp_plan": json.loads(emitted.text)}
    settings.pop("fsdp_mixed_precision", None)
    parameters = [key for key, value in plan.graph.values.items() if value.role == "parameter"]
    planned_sizes = {key: torch.Size(plan.specs[key].local_shape()).numel() for key in parameters}
    assert on_ranks(4, train, str(tmp_path), settings)[0] == planned_sizes


def train(folder, settings):
    """Returns how many elements this rank holds of each parameter."""
    load = transformers.AutoModelForCausalLM.from_pretrained
    config = transformers.distributed.DistributedConfig(**settings)
    whole, sharded = load(folder).train(), load(folder, distributed_config=config).train()
    tokens = torch.randint(VOCABULARY, (4, SEQ), generator=torch.Generator().manual_seed(0))
    own = tokens.chunk(config.dp_size)[torch.distributed.get_rank() // config.tp_size]
    whole(tokens, labels=tokens).loss.backward()
    sharded(own, labels=own).loss.backward()
    sizes = {}
    for key, parameter in sharded.named_parameters():
        is_sharded = isinstance(parameter, DTensor)
        gradient = parameter.grad.full_tensor() if is_sharded else parameter.grad
        wanted = whole.get_parameter(key).grad
        torch.testing.assert_close(gradient, wanted, atol=1e-6, rtol=1e-3, msg=key)
        sizes[key] = (parameter.to_local() if is_sharded else parameter).numel()
    return sizes

"""JAX places every tensor where the plan has it, device by device."""

import os

import numpy as np
import pytest

from tests.emit.trainers.candidates import candidates

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=16"

import jax
from jax.sharding import NamedSharding


@pytest.mark.parametrize("name", ["llama", "llama-3.2", "gpt2", "mixtral", "deepseek_v3"])
def test_tensors_are_placed_as_planned(name):
    for emitted, plan, estimate in candidates("jax", name, "jax"):
        exec(emitted.text, module := {})
        graph, mesh = plan.graph, module["mesh"]
        is_stored_as_planned = emitted.settings["parameters"] == {
            key: plan.specs[graph.aliases.get(key, key)].dims for key in module["parameters"]
        }
        assert is_stored_as_planned or estimate.job.zero == 3
        assert {n for n, v in graph.values.items() if v.role == "parameter"} <= {
            *module["parameters"]
        }
        for table in "parameters", "gradients", "optimizer_state", "buffers", "inputs":
            for key, partition in module.get(table, {}).items():
                spec = plan.specs[graph.aliases.get(key, key)]
                placed = jax.device_put(np.zeros(spec.shape), NamedSharding(mesh, partition))
                if table == "inputs" or (table == "parameters" and is_stored_as_planned):
                    for shard in placed.addressable_shards:
                        held = [(range(size)[cut],) for size, cut in zip(spec.shape, shard.index)]
                        assert tuple(held) == spec.local_ranges(shard.device.id)
                elif table != "buffers" and (table != "parameters" or estimate.job.zero == 3):
                    assert placed.addressable_shards[0].data.size < np.prod(spec.shape)

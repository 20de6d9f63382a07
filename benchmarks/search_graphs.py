"""What the search is compared with. Nothing here needs PyTorch."""

import random
from contextlib import suppress
from dataclasses import replace
from itertools import product

from shardwise import ShardingError
from shardwise.cost import Cluster, Device, Trainer
from shardwise.plan import Graph, Layout

H100 = Cluster(Device.load("h100-sxm"))
# On so slow a device, even a model that is small enough to run is worth sharding.
SLOW = Cluster(
    replace(H100.device, bf16=1e7, fp32=1e7, memory_bandwidth=1e7),
    bandwidths={"tp": 2e6},
)
SHIPPED = {name: Layout.load(name) for name in Layout.shipped()}
TRAINERS = {name: Trainer.load(name) for name in ("pytorch", "megatron")}
_SIZES = (64, 1024, 8192, 32768)


def small_graph(seed, calls):
    """Products, activations and residual sums, with sizes that favour different layouts."""
    rng, graph = random.Random(seed), Graph(f"seed {seed}")
    x = graph.input("x", (rng.choice(_SIZES), rng.choice(_SIZES[1:])), "bfloat16")
    earlier = []
    for at in range(calls):
        alike = [value for value in earlier if value.shape == x.shape]
        earlier.append(x)
        op = rng.choice(["matmul", "matmul", "gelu", "softmax", "scale"] + ["add"] * 3 * len(alike))
        if op == "matmul" or at == 0:
            width = rng.choice([*_SIZES, *[earlier[0].shape[1]] * 2])
            x = graph.call("matmul", x, graph.parameter(f"w{at}", (x.shape[1], width), "bfloat16"))
        else:
            x = graph.call(op, x, *[rng.choice(alike)] if op == "add" else ())
    graph.output(x, "y")
    return graph


def every_layout(graph, axes, activations=True):
    """Every sharding of every value. An activation may also be left to the planner.

    A parameter on a mesh axis of the batch is left out: that is ZeRO 3, which the job decides.
    """
    sections = {"input": "inputs", "parameter": "parameters", "activation": "tensors"}
    values = [v for v in graph.values.values() if activations or v.role != "activation"]
    choices = [
        [*_shardings(len(v.shape), axes), *[None] * (v.role == "activation")] for v in values
    ]
    for chosen in product(*choices):
        found = {section: {} for section in sections.values()}
        for value, sharding in zip(values, chosen):
            if sharding is not None:
                found[sections[value.role]][value.name] = sharding
        batch = {axis for sharding in found["inputs"].values() for axis in sharding[0]}
        if all(batch.isdisjoint(on) for own in found["parameters"].values() for on in own):
            yield Layout(**found)


def _shardings(rank, axes):
    """Each mesh axis on one of the tensor's axes, or on none."""
    for places in product(range(-1, rank), repeat=len(axes)):
        yield [[axis for axis, on in zip(axes, places) if on == at] for at in range(rank)]


def shipped_estimates(estimator, cluster, mesh, job=None, trainer=None):
    """Of the shipped layouts that fit the model, the mesh and the job."""
    found = {}
    for name, layout in SHIPPED.items():
        with suppress(ShardingError):
            found[name] = estimator.estimate(cluster, mesh, layout, job, trainer)
    return found

"""Every candidate of a search, estimated with no pruning. Nothing here needs PyTorch."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod

from shardwise import Mesh, ShardingError
from shardwise.cost.division import divisors
from shardwise.cost.job import RECOMPUTATIONS
from shardwise.cost.profile.profiler import batch_axes, data_axes, named_axes, stores_in_shards
from shardwise.plan import Graph, Layout


class Transformer:
    """Layers with the names that the shipped layouts know, or with others. Its sizes are open."""

    def __init__(self, layers=4, width=2048, is_named=True):
        self.layers, self.width, self.is_named = layers, width, is_named

    def graph(self, *, batch=None, seq=None):
        graph, width = Graph("transformer"), self.width
        x = graph.input("x", (batch or 2, seq or 128, width), "bfloat16", trainable=True)

        def linear(x, name, size):
            name = name if self.is_named else name[::-1]
            weight = graph.parameter(f"{layer}.{name}.weight", (size, x.shape[-1]), "bfloat16")
            with graph.module(name):
                return graph.call("matmul", x, weight, transpose_y=True)

        for layer in [f"layers.{number}" for number in range(self.layers)]:
            with graph.module(layer):
                normed = graph.call("tanh", x)
                parts = [linear(normed, f"{name}_proj", width) for name in "qkv"]
                parts = [graph.call("reshape", part, [*x.shape[:2], 16, -1]) for part in parts]
                parts = [graph.call("transpose", part, [0, 2, 1, 3]) for part in parts]
                mixed = graph.call("scaled_dot_product_attention", *parts)
                mixed = graph.call("reshape", graph.call("transpose", mixed, [0, 2, 1, 3]), x.shape)
                x = graph.call("add", x, linear(mixed, "o_proj", width))
                hidden = graph.call("gelu", linear(graph.call("tanh", x), "fc1", 4 * width))
                x = graph.call("add", x, linear(hidden, "fc2", width))
        graph.output(graph.call("mean", x), "loss", loss=True)
        return graph


def enumerated(estimator, cluster, devices, job, trainer=None, layouts=None, zeros=(0, 1, 2, 3)):
    """The estimates of each shipped layout, on all meshes of its axes and pp, with all settings."""
    for layout in map(Layout.load, layouts or Layout.shipped()):
        named = {"pp", *named_axes(layout)}
        axes = [axis for axis in ("pp", "dp", "fsdp", "ep", "cp", "tp") if axis in named]
        for sizes in product(divisors(devices), repeat=len(axes)):
            if prod(sizes) == devices:
                mesh = Mesh(dict(zip(axes, sizes)))
                estimate = partial(estimator.estimate, cluster, mesh, layout, trainer=trainer)
                yield from _with_all_settings(estimate, mesh, layout, job, zeros)


def _with_all_settings(estimate, mesh, layout, job, zeros):
    pp, replicas = mesh.axes["pp"], prod(mesh.axes[axis] for axis in batch_axes(layout))
    groups = divisors(prod(mesh.axes[axis] for axis in data_axes(layout)))[1:-1]
    shares = [(zero, None) for zero in zeros] + [(zeros[-1], group) for group in groups]
    sizes = []
    for size in divisors(job.batch // replicas):
        with suppress(ShardingError):  # once for all settings, as a refusal is not remembered
            sizes.append(estimate(replace(job, micro_batch=size)).job.micro_batch)
    for size, (zero, group), recompute in product(sizes, shares, RECOMPUTATIONS):
        if stores_in_shards(layout) and zero != 3:
            continue
        own = replace(job, micro_batch=size, zero=zero, shard_group=group, recompute=recompute)
        plain = estimate(own)
        yield plain
        layers, rest = divmod(sum(stage.layers for stage in plain.stages), pp)
        if pp > 1 and not rest and plain.micro_batches % pp == 0:  # as interleaving requires
            yield from (estimate(replace(own, virtual_stages=n)) for n in divisors(layers)[1:])

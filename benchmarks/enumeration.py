"""Every candidate of a search, estimated with no pruning. Nothing here needs PyTorch."""

from itertools import product

from shardwise import Mesh
from shardwise.cost import Job
from shardwise.plan import Graph, Layout

_TENSOR_LAYOUTS = [Layout.load(name) for name in ("tensor-parallel", "sequence-parallel")]
_DATA_LAYOUTS = [Layout.load("data-parallel")]
_RECOMPUTATIONS = "none", "selective", "full"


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


def enumerated(estimator, cluster, devices, batch, seq, layers, trainer, zeros):
    """The estimates of all meshes of pp, dp and tp, with each layout and all settings."""
    for pp, tp in product(_divisors(devices), repeat=2):
        dp, rest = divmod(devices, pp * tp)
        if rest or batch % dp or layers % pp:
            continue
        mesh = Mesh(pp=pp, dp=dp, tp=tp)
        groups = [(zeros[-1], size) for size in _divisors(dp)[1:-1]]
        for layout, size, (zero, group), recompute, chunks in product(
            _TENSOR_LAYOUTS if tp > 1 else _DATA_LAYOUTS,
            _divisors(batch // dp),
            [(zero, None) for zero in (zeros if dp > 1 else zeros[:1])] + groups,
            _RECOMPUTATIONS,
            _divisors(layers // pp) if pp > 1 else [1],
        ):
            settings = {"zero": zero, "recompute": recompute, "virtual_stages": chunks}
            job = Job(batch=batch, seq=seq, micro_batch=size, shard_group=group, **settings)
            if chunks == 1 or batch // dp // size % pp == 0:  # as interleaving requires
                yield estimator.estimate(cluster, mesh, layout, job, trainer)


def _divisors(number):
    return [each for each in range(1, number + 1) if number % each == 0]

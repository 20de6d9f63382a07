"""Small models whose costs can be worked out by hand. They need no PyTorch."""

from shardwise.cost import Cluster, Device
from shardwise.plan import Graph, Layout

WIDTH, SEQ = 1024, 512
LAYER_WEIGHTS = 8 * WIDTH * WIDTH
H100 = Cluster(Device.load("h100-sxm"))
DATA = Layout.load("data-parallel")
TENSOR = Layout(
    inputs={"x": ["dp", ...]},
    parameters={"*.up.weight": [None, "tp"], "*.down.weight": ["tp", None]},
    optional_axes=["dp", "tp"],
)


class Stack:
    """Residual feed-forward layers, with the batch and the sequence left open."""

    def __init__(self, layers=8, dtype="bfloat16"):
        self.layers, self.dtype, self.lowered = layers, dtype, 0

    def graph(self, *, batch=None, seq=None):
        self.lowered += 1
        graph = Graph("stack")
        x = graph.input("x", (batch or 2, seq or SEQ, WIDTH), self.dtype, trainable=True)
        for layer in (f"layers.{number}" for number in range(self.layers)):
            with graph.module(layer):
                up = graph.parameter(f"{layer}.up.weight", (WIDTH, 4 * WIDTH), self.dtype)
                down = graph.parameter(f"{layer}.down.weight", (4 * WIDTH, WIDTH), self.dtype)
                hidden = graph.call("gelu", graph.call("matmul", x, up))
                x = graph.call("add", x, graph.call("matmul", hidden, down))
        graph.output(graph.call("mean", x), "loss", loss=True)
        return graph

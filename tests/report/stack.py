"""A stack of two-layer perceptrons, whose costs can be worked out by hand."""

from shardwise import Mesh
from shardwise.plan import Graph, Layout, make_plan

LAYOUT = """\
version: 1
inputs:
  x: [dp, null]
parameters:
  "*.up.weight": [null, tp]
  "*.down.weight": [tp, null]
"""


def stack(layers=4, *, wide=(), opaque=(), name="stack", stem="layers"):
    """The input is f32[8, 64]. A layer's hidden width is 256, or 512 if it is in `wide`."""
    graph = Graph(name)
    x = graph.input("x", (8, 64))
    for at in range(layers):
        width = 512 if at in wide else 256
        up = graph.parameter(f"{stem}.{at}.up.weight", (64, width))
        down = graph.parameter(f"{stem}.{at}.down.weight", (width, 64))
        with graph.module(f"{stem}.{at}"):
            with graph.module("up"):
                x = graph.call("relu", graph.call("matmul", x, up))
            with graph.module("down"):
                x = graph.call("tanh", graph.call("matmul", x, down))
            if at in opaque:
                with graph.module("odd"):
                    [x] = graph.opaque(name, [x], [(x.shape, x.dtype)], attributes={"reason": stem})
    graph.output(x, "y")
    return graph


def planned(graph=None, mesh="dp=2,tp=4", **options):
    layout = Layout(
        inputs={"x": ["dp", None]},
        parameters={"*.up.weight": [None, "tp"], "*.down.weight": ["tp", None]},
    )
    return make_plan(graph or stack(), Mesh.from_string(mesh), layout, **options)

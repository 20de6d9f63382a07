"""Features of eager PyTorch that a plain export loses."""

import pytest

from shardwise import Mesh

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from shardwise.frontend import from_module  # noqa: E402
from shardwise.frontend.lowering import lower  # noqa: E402
from shardwise.frontend.program import Call, Program, Ref, Source  # noqa: E402
from shardwise.plan import Graph, Layout, make_plan  # noqa: E402
from tests.frontend.agreement import assert_agrees  # noqa: E402


class Block(nn.Linear):
    def __init__(self, function):
        super().__init__(4, 4, dtype=torch.float64)
        self.function = function
        self.register_buffer("count", torch.zeros(4, dtype=torch.float64))

    def forward(self, x):
        return self.function(self, super().forward, x)


def reads_data(self, linear, x):
    return linear(x) / self.weight.data.abs().max()


def writes_data(self, linear, x):
    self.count.data.add_(1)
    self.count.data = self.count + x.mean(0)
    return linear(x) + self.count


def infers(self, linear, x):
    with torch.inference_mode():
        frozen = linear(x)
    return linear(x) + frozen


def example():
    return [torch.randn(3, 4, dtype=torch.float64, requires_grad=True)]


@pytest.mark.parametrize("function", [reads_data, writes_data, infers])
def test_values_and_gradients_are_pytorchs(function):
    assert_agrees(Block(function), example())


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_has_gradients_and_is_a_region_of_the_graph(is_reentrant):
    def twice(self, linear, x):
        def inner(x):
            with torch.no_grad():
                scale = x.exp()
            return checkpoint(linear, x, use_reentrant=is_reentrant) * scale

        x = checkpoint(inner, x.sin(), use_reentrant=is_reentrant)
        return checkpoint(torch.tanh, x, use_reentrant=is_reentrant).cos()

    assert "weight" in assert_agrees(Block(twice), example()).gradients
    graph = from_module(Block(twice), example())
    ops = {node.name: node.op for node in graph.nodes}
    outer, last = ({ops[name] for name in names} for names in graph.metadata["checkpoints"])
    assert {"exp", "multiply"} < outer and "sin" not in outer and last == {"tanh"}


def test_tracing_leaves_pytorch_as_it_was():
    from_module(Block(infers), example())
    with torch.inference_mode():
        assert torch.ones(1).is_inference()
    with FakeTensorMode() as mode:
        assert "data" not in vars(type(mode.from_tensor(torch.ones(1))))


@pytest.mark.parametrize(
    ("op", "shape"),
    [("layer_norm", {"normalized_shape": [4]}), ("group_norm", {"num_groups": 2})],
)
def test_a_norm_that_cuda_autocast_widens_has_wide_weights(op, shape):
    x, out = Ref("x", (3, 4), "bfloat16", (4, 1)), Ref("out", (3, 4), "float32", (4, 1))
    weight = Ref("weight", (4,), "bfloat16", (1,))
    call = Call("out", f"aten.{op}.default", {"input": x, **shape, "weight": weight}, (out,), "")
    sources = Source(x, "input", "x"), Source(weight, "parameter", "weight")
    graph, _ = lower(Program(sources, (call,), {"out": out}, {}), "norm")
    read = [graph.values[name].dtype for name in graph.nodes[-1].inputs.values() if name]
    assert read == ["float32", "float32"]


def test_an_elementwise_opaque_node_runs_on_shards_with_no_sum_pending():
    graph = Graph()
    x, scale = graph.input("x", (4, 6)), graph.input("scale", ())
    hidden = graph.call("matmul", x, graph.parameter("weight", (6, 8)))
    attributes = {"elementwise": True}
    [y] = graph.opaque("mine", [scale, hidden], [((4, 8), "float32")], attributes=attributes)
    graph.output(y)
    plan = make_plan(graph, Mesh(dp=2, tp=2), Layout(inputs={"x": ["dp", "tp"]}), train=True)
    assert str(plan.specs[y.name]) == "f32[4@dp, 8]"
    assert {each.kind for each in plan.collectives} == {"all_reduce"}
    assert "no_rule" not in [warning.kind for warning in plan.warnings]

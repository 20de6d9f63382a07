"""What surrounds the ops: state, arguments and results, opaque calls and refusals."""

import logging
import sys
from collections import namedtuple

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from shardwise import Mesh, ShardingError  # noqa: E402
from shardwise.frontend import from_exported, from_module  # noqa: E402
from shardwise.frontend.aten.table import TABLE  # noqa: E402
from shardwise.frontend.modules import trace  # noqa: E402
from shardwise.frontend.opaque import run_opaque  # noqa: E402
from shardwise.plan import make_plan  # noqa: E402
from shardwise.sim.plans import simulate  # noqa: E402
from tests.frontend.agreement import Function, assert_agrees, without_rule  # noqa: E402

Pair = namedtuple("Pair", "low high")


@torch.library.custom_op("frontend_tests::count_calls", mutates_args=["count"])
def count_calls(x: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    count += 1
    return x.clone()


count_calls.register_fake(lambda x, count: torch.empty_like(x))


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.x = nn.Parameter(torch.ones(3))  # named as an argument is
        self.offset = torch.arange(3.0)

    def forward(self, x, times, *, extra, more):
        total = x * self.x * times + self.offset + extra["a"] - more
        return {"pair": Pair(total.min(), total.max()), "nothing": None, "all": [total, times]}


def test_arguments_and_results_map_to_the_graph_and_back():
    x, a, more = torch.randn(3, 3).double()
    imported = trace(Nested().double(), (x, 2), {"extra": {"a": a}, "more": more})
    assert_agrees(Nested().double(), (x, 2), {"extra": {"a": a}, "more": more}, imported=imported)
    given = imported.inputs((x, 2), {"more": more, "extra": {"a": a}})
    assert given == {"x_": x, "extra_a": a, "more": more}
    result = imported.result({label: label for label in imported.graph.outputs})
    assert result == {"pair": Pair("pair.low", "pair.high"), "nothing": None, "all": ["all.0", 2]}
    assert imported.graph.values["offset"].data == [0, 1, 2]
    with pytest.raises(ShardingError, match="times is 3, but the graph was traced for 2"):
        imported.inputs((x, 3), {"extra": {"a": a}, "more": more})
    with pytest.raises(ShardingError, match="not arranged as the example's"):
        imported.inputs((x, 2), {"more": more})


def test_a_tensor_given_twice_is_two_inputs():
    x = torch.ones(2)
    [node] = from_module(Function(torch.sub), (x, x)).nodes
    assert node.inputs["x"] != node.inputs["y"]


def test_frozen_and_unused_parameters_stay_in_the_graph():
    model = nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.Linear(3, 2)).double()
    model.spare = nn.Parameter(torch.ones(5))
    plan = assert_agrees(model, (torch.randn(4, 3).double(),))
    assert plan.memory.parameters == 8 * (12 + 8) + 4 * 5
    assert "0.weight" not in plan.gradients


def test_running_statistics_and_changed_inputs_are_updated():
    norms = nn.BatchNorm1d(3, momentum=0.3), nn.InstanceNorm1d(3, track_running_stats=True)
    model = nn.Sequential(nn.ReLU(inplace=True), *norms, norms[0]).double()
    plan = assert_agrees(model, (torch.randn(4, 3, 5).double(),))
    assert {"1.running_var", "1.num_batches_tracked", "2.running_mean"} <= plan.updates.keys()
    assert list(plan.outputs) == ["output", "update:input"]


def test_a_transformer_of_torch_nn_is_mapped_whole():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True).double()
    assert_agrees(layer, (torch.randn(2, 5, 8).double(),))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_decomposed_program_is_mapped_too():
    class Counting(nn.Linear):
        def forward(self, x):
            self.calls += 1
            return super().forward(x).softmax(-1)

    model, x = Counting(3, 2).double(), torch.randn(2, 4, 3).double()
    model.register_buffer("calls", torch.zeros(()))
    imported = trace(model, (x,))
    imported = type(imported)(imported.exported.run_decompositions())
    assert list(assert_agrees(model, (x,), imported=imported).updates) == ["calls"]


def test_dynamic_sizes_are_those_of_the_example():
    module = Function(lambda x: x.view(2 * x.shape[0], -1) / x.shape[0])
    shapes = {"args": ({0: torch.export.Dim("batch")},)}
    graph = from_exported(torch.export.export(module, (torch.ones(3, 4),), dynamic_shapes=shapes))
    assert graph.values[graph.outputs["output"]].shape == (6, 2)
    assert graph.nodes[-1].attributes["scale"] == 3


def test_autocast_becomes_casts():
    class Mixed(nn.Linear):
        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16):
                return super().forward(x)

    graph = from_module(Mixed(3, 2), torch.ones(4, 3))
    assert [node.op for node in graph.nodes] == ["cast", "cast", "cast", "linear_v2"]
    assert graph.values[graph.outputs["output"]].dtype == "bfloat16"


@pytest.mark.parametrize(
    "drop",
    [
        lambda x: nn.functional.dropout(x, 0.25),
        lambda x: nn.functional.dropout2d(x, 0.25),
        lambda x: nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.25),
    ],
)
def test_dropout_zeroes_a_share_and_scales_the_rest(drop):
    x = torch.ones(40, 50, 1, 1)
    plan = make_plan(from_module(Function(drop), x), Mesh(device=1))
    out = simulate(plan, {"args_0": x.numpy()}).outputs["output"]
    assert sorted(set(out.round(6).flat)) == [0, 1.333333]
    assert (out == 0).mean() == pytest.approx(0.25, abs=0.04)


def test_an_unknown_op_is_opaque_reported_and_can_be_run():
    def function(x):
        y = x.cumprod(1, dtype=torch.float64)
        y[0].copy_(torch.linalg.svdvals(y)[0])
        return torch.histc(y, 4)

    x = torch.rand(3, 5)
    graph = from_module(nn.Sequential(Function(function)), x)
    plan = make_plan(graph, Mesh(dp=2))
    assert ("aten.histc.default", "its range depends on the data") in without_rule(graph)
    listed = {(w.op.split(".")[1], w.module) for w in plan.warnings if w.kind == "no_rule"}
    assert listed == {(op, "0") for op in ("cumprod", "linalg_svdvals", "histc")}

    def run(step, inputs):
        tensors = [torch.tensor(array) for array in inputs["inputs"]]
        return [tensor.numpy() for tensor in run_opaque(step.op, step.attributes, tensors)]

    out = simulate(plan, {"input": x.numpy()}, opaque=run).outputs["output"]
    torch.testing.assert_close(torch.tensor(out), function(x))


def test_an_expansion_that_disagrees_with_pytorch_is_not_used(monkeypatch):
    monkeypatch.setitem(TABLE, "aten.relu.default", lambda b, x: b.sum(x))
    [node] = from_module(nn.ReLU(), torch.ones(2)).nodes
    assert node.is_opaque
    assert node.attributes["reason"] == "our op gives float32[], but PyTorch float32[2]"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[x > 0], "size of the result of aten.index.Tensor in 0 depends on the data"),
        (lambda x: x + 1 if x.sum() > 0 else x, "torch.export cannot trace Sequential"),
        (
            lambda x: torch._foreach_add_([x], 1) and x,
            "_foreach_add_.Scalar in 0 may change tensors",
        ),
        (lambda x: count_calls(x, x.clone()), "count_calls.default in 0 may change tensors"),
        (
            lambda x: x.clone().view(torch.int32).add_(1),
            "float32 tensor through a view of it as int32",
        ),
    ],
)
def test_what_cannot_be_planned_is_refused(function, message):
    with pytest.raises(ShardingError, match=message):
        from_module(nn.Sequential(Function(function)), torch.ones(3))


def test_shapes_that_do_not_fit_log_no_traceback(caplog, monkeypatch):
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    with pytest.raises(ShardingError, match="cannot trace Linear"):
        from_module(nn.Linear(4, 4), torch.ones(2, 3))
    assert "Traceback" not in caplog.text


def test_a_branch_on_the_data_prints_no_graph(capsys):
    def branch(x):
        print("the module's own words", file=sys.stderr)
        return x if x.sum() > 0 else -x

    with pytest.raises(ShardingError, match="data-dependent"):
        from_module(Function(branch), torch.ones(3))
    assert capsys.readouterr().err.strip() == "the module's own words"


def test_the_wrong_kind_of_model_is_refused():
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        from_module("model.pt2")
    with pytest.raises(TypeError, match="use from_module"):
        from_exported(nn.ReLU())

"""The ops of aten.yaml, and the calls that are decomposed."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

from shardwise import Mesh  # noqa: E402
from shardwise.aten.registry import OPS  # noqa: E402
from shardwise.cli import main  # noqa: E402
from shardwise.exchange.torch_operator import Operator  # noqa: E402
from shardwise.frontend import from_module  # noqa: E402
from shardwise.frontend.aten.table import TABLE, functional_name  # noqa: E402
from shardwise.frontend.torch_ops import aten_op  # noqa: E402
from shardwise.plan import Layout, Plan, make_plan  # noqa: E402
from shardwise.sim.compare import quiet  # noqa: E402
from shardwise.verify.calls.cases import LINES, Effort  # noqa: E402
from shardwise.verify.verifier import Verifier  # noqa: E402
from tests.frontend.agreement import Function  # noqa: E402

FORWARD = [op for op in OPS if op.forward is None]
# `make verify-aten` adds larger meshes, and all pairs of layouts.
ON_TWO_DEVICES = Effort(False, LINES[:1], 0, 0)


def test_every_entry_has_atens_names_and_defaults():
    """The importer counts on that, in order to do without PyTorch."""
    for op in FORWARD:
        operator = Operator(op.schema)
        assert op.name.startswith("aten_") and not operator.is_random, op.name
        for ours, theirs in zip(op.schema.args, operator.parameters):
            assert (
                ours.name == theirs.name.replace("self", "x") or ours.name == theirs.name
            ), op.name
            if theirs.has_default_value():
                default, wanted = None if ours.optional else ours.default, theirs.default_value
                if isinstance(wanted, list):  # one size stands for all
                    default, wanted = set(default), set(wanted)
                assert default == wanted, (op.name, ours.name)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("op", FORWARD, ids=lambda op: op.name)
def test_rule_and_gradient_are_sound(op):
    with quiet():
        reports = [Verifier(each, 0).run(ON_TWO_DEVICES) for each in (op, op.backward) if each]
    assert [fault for report in reports for fault in report.faults] == []
    assert reports[0].simulated


def test_every_core_operator_of_a_forward_graph_with_static_sizes_is_mapped():
    not_static = ("aten.nonzero.", "aten._local_scalar_dense.", "aten.sym_")
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    core = [
        str(overload)
        for name, _, kind in (name.removeprefix("aten::").partition(".") for name in names)
        if torch.Tag.core
        in (overload := getattr(getattr(torch.ops.aten, name), kind or "default")).tags
        if kind != "out" and not name.endswith("_backward")
    ]
    assert len(core) > 150
    lacking = [op for op in map(functional_name, core) if op not in TABLE and not aten_op(op)]
    assert [op for op in lacking if not op.startswith(not_static)] == []


def test_the_package_is_loaded_only_for_its_ops_and_without_pytorch():
    script = """
import sys
from shardwise import Mesh, ops
from shardwise.plan import Graph, make_plan
graph = Graph()
x = graph.call("relu", graph.input("x", (4, 6)))
assert not [name for name in sys.modules if ".aten" in name]
graph.output(graph.call("aten_cumprod", x, 1))
make_plan(graph, Mesh(dp=2))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_saved_plan_and_the_command_line_find_the_ops(tmp_path, capsys):
    x = torch.rand(4, 6, requires_grad=True)
    graph = from_module(Function(lambda x: x.logit().unfold(1, 2, 2)), x)
    plan = make_plan(graph, Mesh(dp=2), Layout(inputs={"*": ["dp", ...]}), train=True)
    plan.save(tmp_path / "plan.json")
    loaded = Plan.load(tmp_path / "plan.json")
    assert [step.op for step in loaded.steps if hasattr(step, "op")] == [
        *("aten_logit", "aten_unfold", "aten_unfold_grad", "aten_logit_grad")
    ]
    assert main(["infer", "aten_cumprod", "[4@dp,6@tp]", "dim=1", "--mesh", "dp=2,tp=2"]) == 0
    assert "f32[4@dp, 6]" in capsys.readouterr().out


def test_what_aten_tags_as_pointwise_stays_sharded_without_an_entry():
    graph = from_module(Function(torch.special.zeta), (torch.rand(4, 6), torch.rand(6)))
    plan = make_plan(graph, Mesh(dp=2), Layout(inputs={"args_0": [..., "dp"]}))
    assert not plan.collectives and not plan.warnings


def test_the_size_of_a_complex_number_is_not_that_of_its_real_part():
    graph = from_module(Function(lambda x: torch.fft.rfft(x).abs()), torch.rand(4, 6))
    assert [node.op for node in graph.nodes] == ["aten_fft_r2c", "aten.abs.default"]


def test_a_composite_with_a_part_that_is_not_mapped_stays_one_node():
    [node] = from_module(Function(torch.pinverse), torch.rand(4, 6)).nodes
    assert (node.op, node.attributes["reason"]) == (
        "aten.pinverse.default",
        "no op of ours matches it",
    )


def test_autocast_casts_the_inputs_of_declared_and_decomposed_operators():
    def function(x, y):
        with torch.autocast("cpu"):
            return torch.cdist(x.bfloat16(), y.bfloat16()), torch.tensordot(x, y.t(), 1)

    graph = from_module(Function(function), (torch.rand(4, 6), torch.rand(5, 6)))
    read = {n.op: {graph.values[name].dtype for name in n.inputs.values()} for n in graph.nodes}
    assert (read["aten_cdist"], read["matmul"]) == ({"float32"}, {"bfloat16"})

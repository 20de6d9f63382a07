"""Every entry of the ATen table gives PyTorch's values and gradients."""

from functools import cache
from inspect import signature

import pytest

torch = pytest.importorskip("torch")

from shardwise import Mesh  # noqa: E402
from shardwise.frontend import load_model  # noqa: E402
from shardwise.frontend.aten.table import CHECKS, TABLE, functional_name  # noqa: E402
from shardwise.frontend.exported import read_exported  # noqa: E402
from shardwise.frontend.modules import trace  # noqa: E402
from shardwise.frontend.program import all_calls  # noqa: E402
from shardwise.plan import Layout, make_plan  # noqa: E402
from shardwise.sim.plans import simulate  # noqa: E402
from tests.frontend.agreement import Function, assert_agrees  # noqa: E402
from tests.frontend.cases import ARGUMENTS, CASES, random_numbers  # noqa: E402

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)


@cache
def traced(case):
    torch.manual_seed(0)
    args = [ARGUMENTS[name]() for name in signature(case).parameters]
    return args, trace(Function(case), args)


@each_case
@pytest.mark.filterwarnings("ignore:Using padding")
def test_values_and_gradients_are_pytorchs(case):
    args, imported = traced(case)
    assert_agrees(Function(case), args, imported=imported, tolerance=1e-7)


@each_case
def test_a_pt2_file_gives_the_graph_of_the_live_program(case, tmp_path):
    _, imported = traced(case)
    torch.export.save(imported.exported, tmp_path / "model.pt2")
    graph = load_model(tmp_path / "model.pt2")
    assert repr(graph.nodes) == repr(imported.graph.nodes)  # as text, so that NaN equals NaN
    assert graph.outputs == imported.graph.outputs


@cache
def drawing():
    unit = torch.rand(40, 100, generator=torch.Generator().manual_seed(0))
    return unit, trace(Function(random_numbers), [unit])


def test_random_ops_have_pytorchs_distributions_and_stay_sharded():
    unit, imported = drawing()
    plan = make_plan(imported.graph, Mesh(dp=2), Layout(inputs={"*": ["dp", ...]}))
    assert not plan.collectives
    drawn = simulate(plan, {"args_0": unit.numpy()}).outputs.values()
    for at, (ours, theirs) in enumerate(zip(drawn, random_numbers(unit), strict=True)):
        ours, theirs = (torch.as_tensor(x).float().flatten().sort()[0] for x in (ours, theirs))
        below = [torch.searchsorted(x, theirs + 1e-5) for x in (ours, theirs)]
        assert (below[0] - below[1]).abs().max() < 0.05 * len(ours), at  # Kolmogorov-Smirnov


def test_the_cases_use_every_overload():
    programs = [read_exported(traced(case)[1].exported) for case in CASES]
    programs.append(read_exported(drawing()[1].exported))
    used = {functional_name(call.op) for program in programs for call in all_calls(program.calls)}
    # test_experts.py has the operators of other libraries.
    assert {name for name in TABLE.keys() - used if name.startswith("aten.")} == set()


def test_every_dropped_check_exists_and_changes_nothing():
    for name in CHECKS:
        _, op, overload = name.split(".")
        assert not getattr(getattr(torch.ops.aten, op), overload)._schema.is_mutable

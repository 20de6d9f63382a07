"""A stored plan or graph opens whole, whatever has become of its ops. Only running may refuse."""

import json
import pickle

import pytest

from shardwise import Mesh, ShardingError, registry
from shardwise.engine import Op, Registry
from shardwise.engine.notation import notation_op
from shardwise.plan import Compute, Graph, Layout, Plan, make_plan
from shardwise.schema import Argument, Output, Schema
from tests.plan.helpers import assert_runs_as_on_one_device, random_arrays
from tests.plan.test_stored import STORED, assert_opens_whole

X, Y, OUT = Argument("x", "Tensor"), Argument("y", "Tensor"), Output("out")
ELEMENTWISE = "..., ... -> ..."


def add(rule=ELEMENTWISE, args=(X, Y), outputs=(OUT,), name="add"):
    """A registry whose op takes the place of the built-in one."""
    schema = Schema(name, args, outputs)
    return Registry([notation_op(schema, rule) if rule else Op(schema)])


HARMLESS = {
    "an attribute": add(args=(X, Y, Argument("alpha", "float", 1.0))),
    "an output": add("..., ... -> ..., ...", outputs=(OUT, Output("carry"))),
    "an optional tensor": add(
        "..., ..., ... -> ...", (X, Y, Argument("z", "Tensor", optional=True))
    ),
}
HARMFUL = {
    "another answer": (add("m n, m n -> m n; whole m"), "add now gives other layouts"),
    "no rule": (add(None), "add now gives other layouts"),
    "a stricter rule": (add("n, n -> n"), "its call is now refused"),
    "a required argument": (add(args=(X, Y, Argument("alpha", "float"))), "alpha is missing"),
    "a lost argument": (add("... -> ...", (X,)), "'y' is not one of its arguments"),
    "a renamed output": (add(outputs=(Output("sum"),)), "add now gives other layouts"),
}
CHANGED = HARMLESS | {change: ops for change, (ops, _) in HARMFUL.items()}
MESH, LAYOUT = Mesh(dp=2), Layout(inputs={"x": ["dp", None]})


@pytest.fixture
def saved(tmp_path):
    graph = Graph()
    x = graph.input("x", (4, 6))
    graph.output(graph.call("softmax", graph.call("add", x, graph.call("tanh", x)), 0), "y")
    graph.save(tmp_path / "graph.json")
    make_plan(graph, MESH, LAYOUT).save(tmp_path / "plan.json")
    return tmp_path


def simulated(plan):
    arrays = random_arrays(plan.graph)
    from shardwise.sim.plans import simulate

    return simulate(plan, arrays)


@pytest.mark.parametrize("change", CHANGED)
def test_a_plan_and_a_graph_open_whole(change, saved):
    plan = assert_opens_whole(saved / "plan.json", saved, CHANGED[change])
    graph = Graph.load(saved / "graph.json", registry=CHANGED[change])
    unchanged = Graph.load(saved / "graph.json")
    for loaded in graph, plan.graph:
        assert (loaded.nodes, loaded.values) == (unchanged.nodes, unchanged.values)


@pytest.mark.parametrize("change", HARMFUL)
def test_running_asks_for_a_new_plan(change, saved):
    ops, cause = HARMFUL[change]
    plan = Plan.load(saved / "plan.json", registry=ops)
    (step,) = [step for step in plan.steps if isinstance(step, Compute) and step.op == "add"]
    assert cause in plan.why("add")
    assert str(step.result.outputs.out) == "f32[4@dp, 6]"
    assert pickle.loads(pickle.dumps(step)) == step
    for run in lambda: step.result.local(0), lambda: simulated(plan):
        with pytest.raises(ShardingError, match=f"{cause}.*Make a new plan"):
            run()


@pytest.mark.parametrize("change", [*HARMLESS, "another answer", "no rule"])
def test_a_stored_graph_is_planned_with_the_ops_as_they_are(change, saved):
    graph = Plan.load(saved / "plan.json", registry=CHANGED[change]).graph
    plan, schema = make_plan(graph, MESH, LAYOUT), CHANGED[change].get("add").schema
    (step,) = [step for step in plan.steps if isinstance(step, Compute) and step.op == "add"]
    assert {*step.inputs, *step.attributes} == {argument.name for argument in schema.args}
    assert [*step.outputs] == [output.name for output in schema.outputs]
    assert plan.specs["add"].is_replicated == (change not in HARMLESS)


@pytest.mark.parametrize("change", list(HARMFUL)[2:])
def test_planning_refuses_a_call_that_no_longer_fits(change, saved):
    graph = Graph.load(saved / "graph.json", registry=CHANGED[change])
    with pytest.raises(ShardingError, match=r"saved node 'add' does not fit.*import the model"):
        make_plan(graph, MESH)


def test_a_plan_runs_when_its_op_has_gained_an_attribute(saved):
    """The file is made to predate softmax's axis, whose default it then takes."""
    graph = Graph()
    graph.output(graph.call("softmax", graph.input("x", (4, 6))), "y")
    make_plan(graph, MESH, LAYOUT).save(saved / "plan.json")
    document = json.loads((saved / "plan.json").read_text())
    for call in document["steps"][0], document["graph"]["nodes"][0]:
        del call["attributes"]["axis"]
    (saved / "plan.json").write_text(json.dumps(document))
    assert_runs_as_on_one_device(assert_opens_whole(saved / "plan.json", saved))


def test_a_plan_runs_when_its_op_has_gained_a_tensor_and_an_output(tmp_path):
    graph, path = Graph(), tmp_path / "plan.json"
    x = graph.input("x", (4, 6))
    graph.output(graph.call("native_layer_norm", x, None, None, begin_norm_axis=1), "y")
    make_plan(graph, MESH, LAYOUT).save(path)
    document = json.loads(path.read_text())
    step, node = document["steps"][0], document["graph"]["nodes"][0]
    last = list(step["outputs"])[-1]
    made = node["outputs"][last]
    for call in step, step["result"], node:
        del call["inputs"]["bias"], call["outputs"][last]
    document["specs"].pop(made, None)
    document["graph"]["values"] = [v for v in document["graph"]["values"] if v["name"] != made]
    path.write_text(json.dumps(document))
    assert_runs_as_on_one_device(assert_opens_whole(path, tmp_path))


def test_a_plan_runs_when_its_op_has_gained_a_rule(tmp_path):
    np = pytest.importorskip("numpy")
    ops = Registry([notation_op(registry.get("inverse").schema, "b m n -> b m n; whole m n")])
    plan = assert_opens_whole(STORED / "plan-1-no-rule.json", tmp_path, ops)
    assert "inverse" in [warning.op for warning in plan.warnings]
    from shardwise.sim.plans import simulate

    def run(plan):
        def opaque(step, given):
            """Each op that has no reference stands in as the identity."""
            last = [*given.values()][-1]
            return last if isinstance(last, tuple) else [last]

        return simulate(plan, random_arrays(plan.graph), opaque=opaque).outputs["y"]

    alone = make_plan(Plan.load(STORED / "plan-1-no-rule.json").graph, Mesh(one=1), train=True)
    np.testing.assert_allclose(run(plan), run(alone), 1e-6)


def test_an_op_that_is_missing_is_named_when_it_is_needed():
    plan = Plan.load(STORED / "plan-1-own-ops.json")
    with pytest.raises(ShardingError, match=r"no op scores.*registry="):
        simulated(plan)
    with pytest.raises(ShardingError, match=r"no op named 'scores'.*registry="):
        make_plan(plan.graph, plan.mesh)


def test_costs_are_those_that_were_counted_then(saved):
    document = json.loads((saved / "plan.json").read_text())
    (collective,) = document["collectives"]
    collective.update(bytes=1234, seconds=0.5)
    timeline = [7] * len(document["steps"])
    document["memory"].update(activations=7, peak=7, timeline=timeline)
    (saved / "plan.json").write_text(json.dumps(document))
    plan = assert_opens_whole(saved / "plan.json", saved)
    route = plan.steps[collective["step"]].route
    assert (route.bytes, route.time, plan.memory.peak) == (1234, 0.5, 7)


def _step(document, op):
    return next(step for step in document["steps"] if step.get("op") == op)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda plan: _step(plan, "add").update(unread=["y"]), "add now reads y"),
        (
            lambda plan: plan["collectives"].append(
                plan["collectives"][0]
                | {"kind": "all_reduce", "tensor": "tanh", "step": 0, "module": ""}
            ),
            "tanh now needs other collectives inside",
        ),
    ],
)
def test_a_rule_may_change_in_more_than_its_layouts(edit, cause, saved):
    document = json.loads((saved / "plan.json").read_text())
    edit(document)
    (saved / "plan.json").write_text(json.dumps(document))
    with pytest.raises(ShardingError, match=cause):
        simulated(Plan.load(saved / "plan.json"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda plan: plan["collectives"].clear(), "are not those of its steps"),
        (lambda plan: plan["collectives"][0].update(step=0), "does not fit step 0"),
        (lambda plan: plan["collectives"][0].update(bytes=-1), "bytes is -1, not a count"),
        (lambda plan: plan["memory"]["timeline"].pop(), "timeline does not fit"),
        (lambda plan: plan["specs"].update(x="f32[8@dp, 6]"), "x does not have the shape"),
        (lambda plan: plan["specs"].update(x="f32[4, 6]"), "tanh is not given x in the layout"),
        (lambda plan: plan["specs"].update(softmax="f32[4@dp, 6]"), "does not make softmax"),
        (lambda plan: plan["graph"]["nodes"].pop(0), "no value named 'tanh'"),
    ],
)
def test_a_file_that_disagrees_with_itself_is_refused(damage, message, saved):
    document = json.loads((saved / "plan.json").read_text())
    damage(document)
    (saved / "plan.json").write_text(json.dumps(document))
    with pytest.raises(ShardingError, match=f"plan.json: the plan is damaged: .*{message}"):
        Plan.load(saved / "plan.json")

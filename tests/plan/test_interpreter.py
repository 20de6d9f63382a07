"""The interpreter gives a backend what each step reads, and holds nothing longer than needed."""

from shardwise import Mesh
from shardwise.plan import Layout, make_plan
from shardwise.plan.interpreter import Interpreter
from tests.plan.helpers import mlp


class Names:
    """A backend whose tensors are their own names."""

    def move(self, step, source):
        assert source == step.source
        return step.target

    def compute(self, step, inputs):
        assert inputs == {k: v for k, v in step.inputs.items() if k not in step.unread}
        return step.outputs


def planned():
    layout = Layout(inputs={"x": ["dp", ...]}, parameters={"*.up.weight": [None, "tp"]})
    plan = make_plan(mlp(2), Mesh(dp=2, tp=2), layout, train=True)
    given = {name: name for name, value in plan.graph.values.items() if value.role != "activation"}
    return plan, Interpreter(plan), given


def test_a_forward_only_run_keeps_only_the_outputs():
    plan, interpreter, held = planned()
    interpreter.forward(Names(), held, for_backward=False)
    assert held.keys() == set(plan.outputs.values())


def test_the_backward_phase_needs_only_the_saved_tensors_and_the_seeds():
    plan, interpreter, given = planned()
    held = dict(given)
    interpreter.forward(Names(), held)
    assert held.keys() == {*given, *interpreter.saved, *plan.outputs.values()}
    held = {name: name for name in (*interpreter.saved, *plan.seeds.values())}
    interpreter.backward(Names(), held)
    assert held.keys() - given.keys() == set(plan.gradients.values())

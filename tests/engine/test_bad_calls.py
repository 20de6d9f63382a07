from random import Random

import pytest

from shardwise import Mesh, ShardingError, ops, registry, reverse
from shardwise.engine import Description, Op, Out, rule
from shardwise.engine.notation import notation_op
from shardwise.schema import Argument, Output, Schema
from shardwise.sim.labels import labelled
from tests.engine.calls import WITH_TENSORS, damaged, resized, valid_call, wanted_outputs

mesh = Mesh(x=4)
t = mesh.parse


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ops.softmax(t("[2, 3]"), 2), ShardingError, ["softmax", "axis is 2", "-2 to 1"]),
        (lambda: ops.matmul(t("[]"), t("[3]")), ShardingError, ["matmul", "x", "rank 1 or more"]),
        (lambda: ops.matmul(t("[2, 3]"), t("[4, 2]")), ShardingError, ["[2, 3]", "3 and 4"]),
        (lambda: ops.add(t("[2]"), t("[3]")), ShardingError, ["add", "do not broadcast"]),
        (lambda: ops.transpose(t("[2, 3]"), [0, 0]), ShardingError, ["perm is [0, 0]", "once"]),
        (lambda: ops.reshape(t("[6]"), [4, -1]), ShardingError, ["reshape", "[4, -1]", "[6]"]),
        (lambda: ops.layer_norm(t("[2, 8]"), t("[4]")), ShardingError, ["scale", "[4]", "[8]"]),
        (lambda: ops.cast(t("[2]"), "flaot32"), ShardingError, ["cast", "Did you mean 'float32'"]),
        (lambda: ops.relu("[2]"), TypeError, ["relu", "x is '[2]'", "TensorSpec"]),
        (lambda: ops.softmax(t("[2]"), 0.0), TypeError, ["softmax", "axis is 0.0", "integer"]),
        (lambda: ops.concat([t("[2]")], 0.5), TypeError, ["concat", "axis is 0.5", "integer"]),
        (lambda: registry.get("add")(t("[2]")), TypeError, ["add", "y is missing"]),
        (lambda: registry.get("relu").infer([]), TypeError, ["relu", "takes 1 arguments (x)"]),
        (lambda: registry.get("sum")(t("[2]"), axes=0), TypeError, ["Did you mean 'axis'"]),
        (lambda: registry.get("matmull"), ShardingError, ["Did you mean 'matmul'"]),
        (lambda: reverse.relu(t("[2]")), TypeError, ["relu", "give an output", "out"]),
        (lambda: reverse.relu(t("[2]"), out=t("[3]")), ShardingError, ["out", "[3]", "[2]"]),
        (
            lambda: ops.add(t("[2]"), Mesh(y=2).parse("[2]")),
            ShardingError,
            ["add", "x is on the mesh x=4", "y is on y=2"],
        ),
    ],
)
def test_the_error_names_the_op_the_argument_and_what_is_allowed(call, error, words):
    with pytest.raises(error) as caught:
        call()
    assert [word for word in words if word not in str(caught.value)] == []


def outcome(op, args, wanted):
    """Checks that a call is refused clearly or answered well, and says which."""
    try:
        result = op.infer(args) if wanted is None else op.infer_reverse(args, wanted)
    except (ShardingError, TypeError) as error:
        assert str(error).startswith(f"{op.name}: "), (args, wanted)
        return "refused"
    specs = [*labelled(result.inputs).values(), *labelled(result.outputs).values()]
    for spec in specs:
        assert spec.mesh.parse(str(spec)) == spec, (args, wanted)
    assert result.explain().startswith(op.name)
    if all(-1 not in (spec.shape or ()) for spec in specs):
        assert result.local(specs[0].mesh.size - 1).op == op.name
    return "answered"


@pytest.mark.parametrize("op", WITH_TENSORS, ids=lambda op: op.name)
def test_any_call_is_answered_or_refused_clearly(op):
    random, outcomes = Random(op.name), set()
    for _ in range(10):
        args = valid_call(op, random)
        wanted = (
            wanted_outputs(op, args, random) if op.has_reverse and random.random() < 0.3 else None
        )
        assert outcome(op, args, wanted) == "answered"
        for size in -1, 0, 1:
            old = random.randrange(2, 9)
            outcome(op, resized(args, lambda n, old=old, size=size: size if n == old else n), None)
        for _ in range(6):
            bad = [list(args), wanted and list(wanted)]
            values = bad[bool(wanted) and random.random() < 0.3]
            at = random.randrange(len(values))
            values[at] = damaged(values[at], random)
            outcomes.add(outcome(op, *bad))
    assert "refused" in outcomes


def adds_undescribed(x, bias):
    return Description({x: x.factors()}, [Out(x.factors(), plus=bias)])


def looks_up_undescribed(x, bias):
    dims = {x: x.factors()}
    return Description(dims, [Out(dims[bias])])


@pytest.mark.parametrize("function", [adds_undescribed, looks_up_undescribed])
def test_a_rule_that_uses_a_tensor_without_describing_it(function):
    schema = Schema("f", (Argument("x", "Tensor"), Argument("bias", "Tensor")), (Output("out"),))
    vector = Mesh(a=2).tensor([4])
    with pytest.raises(ShardingError, match="f: the rule uses bias, but gives it no axes"):
        Op(schema, "F", rule("F")(function))(vector, vector)


def test_an_addend_with_a_reduced_factor():
    schema = Schema("f", (Argument("x", "Tensor"), Argument("z", "Tensor")), (Output("out"),))
    with pytest.raises(ShardingError, match=r"adds z to out .* a factor that is reduced"):
        notation_op(schema, "m k, k -> m; sum k; plus z")(t("[2, 8@x]"), t("[8]"))

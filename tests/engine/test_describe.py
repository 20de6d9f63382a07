"""`op.describe`: the data must tell all that the engine does, for every op."""

import json
import pickle
from itertools import product
from random import Random

import numpy as np
import pytest

from shardwise import Mesh, ShardingError, ops, registry
from shardwise.cuts import pieces
from shardwise.engine import (
    BoundRule,
    Description,
    Op,
    Out,
    Tensor,
    clear_caches,
    evaluate,
    rule,
)
from shardwise.engine.record.rule import factors_in
from shardwise.schema import Argument, Output, Schema
from shardwise.sim.labels import labelled, substituted
from tests.engine.calls import WITH_TENSORS, samples, valid_call

mesh = Mesh(a=2)
every_op = pytest.mark.parametrize("op", WITH_TENSORS, ids=lambda op: op.name)


def describe(name, *args, **keywords):
    return registry.get(name).describe(*args, **keywords)


def arguments(example, specs):
    return list(substituted(example.arguments, specs).values())


@every_op
def test_a_rule_is_frozen_shared_and_stored_whole(op):
    for example in samples(op):
        args = arguments(example, example.specs)
        bound = op.describe(*args)
        assert op.describe(*args) is bound
        assert {bound, BoundRule.from_json(bound.to_json()), pickle.loads(pickle.dumps(bound))} == {
            bound
        }
        assert bound.local.attributes is not None and bound.local.parameters is not None
    args = valid_call(op, Random(op.name))
    bound = op.infer(args).bound_rule
    clear_caches()
    assert op.describe(*args) == bound


def laid_out(tensor, sharded, partial=(), is_sharded=True):
    dims = [None] * len(tensor.shape)
    for at, axis in enumerate(tensor.axes if is_sharded else ()):
        dims[at] = "a" if sharded.intersection(factors_in([axis])[:1]) else None
    return mesh.tensor(tensor.shape, dims, partial=partial, dtype=tensor.dtype)


def choices(constraints):
    """The sets of factors that one mesh axis of size 2 can shard, by the documented rules."""
    minor = {factor for axis in constraints.compound_axes for factor in axis[1:]}
    held = {f for t in constraints.inputs if t.use == "read" for f in factors_in(t.axes)}
    for at in held:
        together = constraints.alike, constraints.grouped, (at,)
        sharded = next({*factors} for factors in together if at in factors)
        factors = [constraints.factors[each] for each in sharded]
        if all(f.kind != "whole" and f.size > 0 and f.size % 2 == 0 for f in factors):
            yield from () if sharded & minor else [sharded]


@every_op
def test_each_sharding_that_the_constraints_allow_is_answered_as_they_say(op):
    for example in samples(op):
        bound = op.describe(*arguments(example, example.specs))
        constraints = bound.constraints
        for sharded in choices(constraints):
            if sharded.intersection(bound.preferences.gathered):
                continue
            outputs, pending = {}, {}
            for out in constraints.outputs:
                is_cut = not out.sliced and sharded & {*factors_in(out.axes)}
                summed = () if is_cut else sharded & {*out.reduces}
                partial = dict(zip("a", [constraints.factors[f].kind for f in summed]))
                outputs[out.name] = laid_out(out, sharded, partial, not out.sliced)
                pending[out.plus] = partial
            inputs = {
                tensor.name: laid_out(tensor, sharded, pending.get(at, ()), tensor.use != "sliced")
                for at, tensor in enumerate(constraints.inputs)
            }
            result = op.infer(arguments(example, inputs))
            assert (labelled(result.inputs), labelled(result.outputs)) == (inputs, outputs)

            cuts = [("a",) * (at in sharded) for at in range(len(constraints.factors))]
            held = [
                pieces(f.size, c, mesh.axes, {"a": 1})[0] for f, c in zip(constraints.factors, cuts)
            ]
            shard, local = ([*map(len, held)], [piece.start for piece in held]), result.local(1)
            plain = {
                a.name: v for a, v in zip(op.schema.args, result._call.args) if not a.is_tensor
            }
            assert plain | dict(evaluate(bound.local.attributes, *shard)) == local.attributes
            if sharded.intersection(constraints.needs_variant):
                assert local.variant == bound.local.variant is not None
                assert local.parameters == dict(evaluate(bound.local.parameters, *shard))
            else:
                assert local.variant is None


def test_a_tensor_may_be_a_shape_a_spec_or_an_array():
    bound = describe("concat", [(8, 4), (2, 4)], axis=0)
    assert describe("concat", [mesh.parse("[8@a, 4]"), mesh.parse("[2, 4]{a:sum}")], 0) == bound
    assert describe("concat", [np.zeros((8, 4), "float32"), [2, 4]], 0) == bound
    assert [tensor.name for tensor in bound.constraints.inputs] == ["x[0]", "x[1]"]
    assert describe("relu", np.zeros(3, "float16")).constraints.outputs[0].dtype == "float16"
    assert ops.relu(mesh.parse("[4@a]")).bound_rule is ops.relu(mesh.parse("[4]")).bound_rule


@pytest.mark.parametrize(
    "name, args, flops",
    [
        ("matmul", [(3, 8, 16), (16, 4)], 2 * 3 * 8 * 16 * 4),
        ("matmul_grad", [(8, 16), (16, 4), (8, 4)], 2 * 2 * 8 * 16 * 4),
        ("matmul", [(-1, 16), (16, 4)], -1),
        ("einsum", [[(2, 3), (3, 5), (5, 7)], "ab,bc,cd->ad"], 2 * (2 * 3 * 5 + 2 * 5 * 7)),
        ("conv2d", [(2, 3, 8, 8), (5, 3, 3, 3)], 2 * 2 * 5 * 6 * 6 * 3 * 3 * 3),
        ("scaled_dot_product_attention", [(2, 4, 8, 16)] * 3, 2 * 2 * 2 * 4 * 8 * 8 * 16),
        ("multiply", [(8, 4), (8, 4)], 0),
    ],
)
def test_flops(name, args, flops):
    assert describe(name, *args).flops == flops


@pytest.mark.parametrize("queries, keys", [(7, 7), (3, 8), (8, 3)])
def test_attention_counts_only_the_pairs_that_it_sees(queries, keys):
    q, k = (2, 4, queries, 16), (2, 2, keys, 16)
    for causal, window, first in product((False, True), (0, 1, 3, 20), (-9, -2, 0, 4)):
        behind = [first + row - column for row in range(queries) for column in range(keys)]
        pairs = sum((n >= 0 or not causal) and (abs(n) < window or not window) for n in behind)
        options = causal, 0.0, 0.0, window, first
        forward = describe("scaled_dot_product_attention", q, k, k, None, *options)
        backward = describe(f"{forward.op}_grad", q, k, k, None, q, q[:3], q, *options)
        assert (forward.flops, backward.flops) == (512 * pairs, 1024 * pairs)


def test_unread_and_aliased_inputs():
    assert describe("mean_grad", (8, 4), (8,), [1]).unread == (0,)
    assert describe("transpose", (8, 4), [1, 0]).views == ((0, 0),)
    assert describe("squeeze_grad", (0, 8, 1), (8,), [1]).views == ((1, 0),)
    assert describe("sgd_", (8,), (1,), (8,)).in_place == ((0, 0),)
    plain = describe("relu", (8,))
    assert plain.unread == plain.views == ()


def test_gathering_as_paddle_does_is_a_preference_and_no_constraint():
    op = registry.get("flash_attn_grad")
    example = next(each for each in samples(op) if not each.arguments["causal"])
    bound = op.describe(*arguments(example, example.specs))
    (queries,) = bound.preferences.gathered
    assert bound.constraints.factors[queries].kind != "whole"


def test_an_op_without_a_rule_replicates():
    constraints = describe("inverse", (4, 4)).constraints
    assert constraints.factors == () and constraints.inputs[0].use == "replicated"


def test_attributes_that_arithmetic_cannot_express_are_marked():
    @rule("Capped")
    def capped(x: Tensor, k: int) -> Description:
        dims = x.factors()
        return Description({x: dims}, [Out(dims)], local=lambda s: {"k": min(k, s.size(dims[0]))})

    args = Argument("x", "Tensor"), Argument("k", "int")
    op = Op(Schema("capped", args, (Output("out"),)), "Capped", capped)
    assert op.describe((8,), 6).local.attributes is None
    assert op(mesh.parse("[8@a]"), 6).local().attributes == {"k": 4}


def test_a_bad_call_names_the_op_and_the_argument():
    with pytest.raises(ShardingError, match="softmax: axis is 3"):
        describe("softmax", (8, 4), 3)
    with pytest.raises(TypeError, match="matmul: y is missing"):
        describe("matmul", (8, 4))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"version": 2}, "version is 2.*upgrade"),
        ({"format": "shardwise-plan"}, "no bound rule"),
        ({"constraints": {}}, "rule.constraints lacks 'factors'"),
        ({"unread": ["x"]}, r"rule.unread\[0\] cannot be 'x'"),
    ],
)
def test_other_json_is_refused(change, message):
    document = json.loads(describe("relu", (8,)).to_json())
    with pytest.raises(ShardingError, match=message):
        BoundRule.from_json(json.dumps(document | change))
    with pytest.raises(ShardingError, match="is JSON text"):
        BoundRule.from_json("{")

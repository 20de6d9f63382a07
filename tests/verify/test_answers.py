import pytest

from shardwise import Mesh, ShardingError, registry
from shardwise.sim.labels import substituted
from shardwise.verify import check_answer
from shardwise.verify.calls.examples import examples

MESH = Mesh(x=2)


def check(name, arguments, outputs, **options):
    def parsed(named):
        return {
            key: MESH.parse(value) if isinstance(value, str) and "[" in value else value
            for key, value in named.items()
        }

    return check_answer(registry.get(name), parsed(arguments), parsed(outputs), **options)


def test_a_sound_answer_need_not_be_ours():
    assert check("relu", {"x": "f32[4]{x:max}"}, {"out": "f32[4]{x:max}"}) is None


def test_an_unsound_answer_is_explained():
    problem = check("mean", {"x": "f32[3@x]"}, {"out": "f32[]{x:avg}"})
    assert problem.startswith("out: 1 of 1 elements differ")
    assert check("mean", {"x": "f32[4@x]"}, {"out": "f32[]{x:avg}"}) is None


def test_a_long_reduction_still_tells_the_kinds_apart():
    call = {"x": "f32[1000@x, 100]"}
    assert check("prod", call, {"out": "f32[]{x:prod}"}) is None
    assert check("prod", call, {"out": "f32[]{x:sum}"})
    call = {"x": "bool[1000@x, 100]", "axis": [0]}
    assert check("any", call, {"out": "bool[100]{x:any}"}) is None
    assert check("any", call, {"out": "bool[100]{x:all}"})


def test_a_shape_attribute_is_made_local():
    call = {"x": "f32[4@x, 6]", "shape": [24]}
    assert check("reshape", call, {"out": "f32[24@x]"}) is None
    assert check("reshape", call, {"out": "f32[24@x]"}, local_attributes=())
    assert check("reshape", {"x": "f32[4, 6@x]", "shape": [24]}, {"out": "f32[24@x]"})
    assert check("reshape", {"x": "f32[3@x, 2]", "shape": [6]}, {"out": "f32[6@x]"})


def test_a_variant_counts_only_if_it_is_allowed():
    call = {"x": "i64[64, 8]", "weight": "f32[1000@x, 16]"}
    out = {"out": "f32[64, 8, 16]{x:sum}"}
    assert check("embedding", call, out)
    assert check("embedding", call, out, variants=["shifted_ids"]) is None


def test_a_backward_op_sees_its_forward_ops_outputs():
    call = {"x": "f32[4@x, 6]", "out": "f32[4@x]", "out_grad": "f32[4@x]", "axis": [1]}
    assert check("max_grad", call, {"x_grad": "f32[4@x, 6]"}) is None
    assert check("max_grad", {**call, "out": "f32[4]"}, {"x_grad": "f32[4@x, 6]"})


def test_a_bias_gradient_must_be_summed():
    call = {"x": "f32[4@x, 6]", "y": "f32[6]", "out_grad": "f32[4@x, 6]"}
    assert check("add_grad", call, {"y_grad": "f32[6]{x:sum}"}) is None
    assert "replicas differ" in check("add_grad", call, {"y_grad": "f32[6]"})


def test_an_invalid_call_is_an_error_and_no_verdict():
    with pytest.raises(ShardingError, match="fails even on one device"):
        check("add", {"x": "f32[4]", "y": "f32[3]"}, {"out": "f32[4]"})
    with pytest.raises(ShardingError, match=r"one or more of its outputs \(out\)"):
        check("relu", {"x": "f32[4]"}, {"result": "f32[4]"})


def test_every_op_gets_valid_values_from_shapes_alone():
    """Our own answers, with each sample's shapes on a mesh of one device, must pass."""
    for op in registry.OPS:
        for example in [] if op.is_default else examples(op):
            arguments = substituted(example.arguments, example.specs)
            outputs = op.infer(list(arguments.values()), Mesh(a=1)).outputs._asdict()
            assert check_answer(op, arguments, outputs) is None, op.name

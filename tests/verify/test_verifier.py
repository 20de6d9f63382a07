"""The verifier as the author of an op meets it."""

import json
from random import Random

import numpy as np
import pytest

from shardwise import Mesh, registry
from shardwise.engine import Description, Op, Out, Tensor, linear, rule
from shardwise.schema import Argument, Output, Schema
from shardwise.verify import assert_verified, verify_ops
from shardwise.verify.calls.cases import DEFAULT, THOROUGH, forward_cases
from shardwise.verify.reference import accept_waste, reference, sample, uniform


@rule("RowsInferSpmd")
def by_rows(x: Tensor) -> Description:
    dims = x.factors(whole=[1])
    return Description({x: dims}, [Out(dims)], [linear(x)])


@rule("PointwiseInferSpmd")
def pointwise(x: Tensor) -> Description:
    dims = x.factors()
    return Description({x: dims}, [Out(dims)], [linear(x)])


def own_op(name, kernel, function=None, samples=((4, 6),), **options):
    if function:
        reference(name, samples=[sample(shape) for shape in samples], **options)(function)
    schema = Schema(name, (Argument("x", "Tensor"),), (Output("out"),))
    return Op(schema, kernel and kernel.names[0], kernel)


def centre(x):
    return x - x.sum(1, keepdims=True) / max(x.shape[1], 1)


def test_a_sound_rule_passes_and_wastes_nothing():
    op = own_op("centre", by_rows, centre)
    assert_verified(op)
    (report,) = verify_ops([op]).ops
    assert 0 < report.simulated < report.cases
    assert not report.unexplained_waste


def test_a_fault_is_shrunk_and_shows_the_numbers():
    op = own_op("centre_anywhere", pointwise, centre)
    fault = verify_ops([op]).faults[0]
    assert fault.call == "centre_anywhere(x=f32[1, 2@a]) on a=2"
    assert fault.message.startswith("out: 2 of 2 elements differ: at [0, 0] 0 instead of")
    with pytest.raises(AssertionError, match=r"centre_anywhere: not sound \(forward\)"):
        assert_verified(op)


def test_the_seed_alone_decides_the_report():
    op = own_op("centre_seeded", pointwise, centre)
    first, again, other = (verify_ops([op], seed=seed).faults for seed in (1, 1, 2))
    assert first == again
    assert first[0].message != other[0].message


@pytest.mark.parametrize(
    ("name", "function", "options", "message"),
    [
        ("unreferenced", None, {}, "has no reference"),
        ("unsampled", centre, {"samples": ()}, "no sample"),
        ("misshapen", centre, {"samples": [(4,)]}, "sample 0 raises AxisError"),
        ("two_outputs", lambda x: (x, x), {}, "must return (out)"),
        ("all_nan", lambda x: np.log(x), {"values": {"x": uniform(-2, -1)}}, "only NaN"),
    ],
)
def test_nothing_is_skipped_silently(name, function, options, message):
    (fault,) = verify_ops([own_op(name, by_rows, function, **options)]).faults
    assert fault.check == "reference" and message in fault.message


def test_an_op_without_a_rule_is_named_and_does_not_pass_for_verified():
    op = own_op("ruleless", None)
    assert "not checked: ruleless" in str(verify_ops([op]))
    with pytest.raises(AssertionError):
        assert_verified(op)


def test_waste_is_listed_until_it_has_a_reason():
    op = own_op("double", by_rows, lambda x: 2 * x)
    (waste,) = verify_ops([op]).ops[0].unexplained_waste
    assert (waste.call, waste.outputs) == ("double(x=f32[4, 6@a]) on a=2", "(out=f32[4, 6@a])")

    accept_waste("double", reason="Its kernel reads whole rows.", when=lambda m: m.given.dims[1])
    report = verify_ops([op])
    assert not report.ops[0].unexplained_waste and not report.faults
    assert "Its kernel reads whole rows. (seen in double)" in str(report)


def test_a_coincidence_of_sizes_is_no_waste():
    # Rolling by eight leaves eight columns in place, and four, but not the three of a larger mesh.
    op = own_op("spin", by_rows, lambda x: np.roll(x, 8, 1), samples=[(4, 8)])
    assert not verify_ops([op]).ops[0].unexplained_waste


def test_the_report_is_json():
    data = json.loads(json.dumps(verify_ops([own_op("centre_json", pointwise, centre)]).to_dict()))
    assert (data["version"], data["ok"]) == (1, False)
    assert data["ops"][0]["faults"][0]["check"] == "sound"


@pytest.mark.parametrize(("effort", "per_tensor"), [(DEFAULT, 3 * 3 + 1), (THOROUGH, 7 * 7 + 1)])
def test_two_tensors_get_every_pair_of_layouts(effort, per_tensor):
    vector = Mesh(a=1).tensor((4,))
    cases = list(forward_cases(0, {"x": vector, "y": vector}, effort._replace(draws=0), Random(0)))
    on_square = {tuple(case.inputs.values()) for case in cases if case.mesh == Mesh(a=2, b=2)}
    assert len(on_square) == per_tensor**2


def test_sampled_cases_reach_three_mesh_axes_and_strides():
    cases = list(forward_cases(0, {"x": Mesh(a=1).tensor((12, 8))}, DEFAULT, Random(0)))
    assert any(len(case.mesh.names) == 3 for case in cases)
    assert any(case.strides for case in cases)
    assert any(case.inputs["x"].cuts != case.inputs["x"].dims for case in cases)


def test_other_processes_give_the_same_report():
    ops = [registry.get("relu"), registry.get("cumsum")]
    assert verify_ops(ops, jobs=2) == verify_ops(ops)

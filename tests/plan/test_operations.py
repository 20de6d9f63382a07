"""What the planner reads from an op's bound rule is what the solver does with it."""

from random import Random

import pytest

from shardwise import Mesh, dtypes
from shardwise.graph.nodes import map_slot
from shardwise.graph.operation import POLICY, Operation, TensorType, flat
from tests.engine.calls import WITH_TENSORS, valid_call

MESH = Mesh(x=2)


def operation_of(op, args):
    def type_of(spec):
        return TensorType(spec.shape, spec.dtype)

    given = list(zip(op.schema.args, args))
    tensors = {arg.name: map_slot(type_of, value) for arg, value in given if arg.is_tensor}
    attributes = {arg.name: value for arg, value in given if not arg.is_tensor}
    return Operation(op.name, op, attributes, tensors, {})


def solved(operation, pending):
    specs = [
        MESH.tensor(shape, partial="x" if at in pending else (), dtype=dtype)
        for at, (shape, dtype) in enumerate(operation.inputs)
    ]
    return operation.op.infer(operation.bound(specs), MESH, POLICY)


@pytest.mark.parametrize("op", WITH_TENSORS, ids=lambda op: op.name)
def test_unread_inputs_and_linearity_agree_with_the_solver(op):
    operation = operation_of(op, valid_call(op, Random(op.name)))
    assert operation.unread == solved(operation, ()).unread
    floating = [at for at, each in enumerate(operation.inputs) if dtypes.is_floating(each.dtype)]
    for pending in [tuple(floating), *zip(floating)] if floating and not op.forward else ():
        result = solved(operation, pending)
        stays = all(flat(result.inputs)[at].partial for at in pending)
        passes = stays and any(spec.partial for spec in flat(result.outputs))
        assert operation.is_linear_in(pending) == passes, pending

"""Finds the operation that gives an operation's gradients, from the roles in backward.yaml."""

from collections.abc import Collection
from functools import cache, partial
from typing import Any, NamedTuple

from shardwise import dtypes
from shardwise.engine import Op, Role, roles_of
from shardwise.graph.nodes import map_slot
from shardwise.graph.operation import Operation, TensorType, flat

__all__: list[str] = []

_roles = cache(roles_of)


class Derivative(NamedTuple):
    """Positions here are in the forward operation's flat inputs and outputs."""

    operation: Operation
    operands: tuple[Role, ...]  # each is an "input", an "output" or an "output_grad"
    gradients: tuple[int | None, ...]  # the input that each result is for; None if not needed


def differentiable(forward: Operation) -> tuple[list[int], list[int]]:
    """The inputs that an operation has a gradient for, and the outputs whose gradients it takes."""
    inputs, outputs = list(range(len(forward.inputs))), list(range(len(forward.outputs)))
    if forward.op is not None and forward.op.autograd is None:
        if forward.op.backward is None:
            return [], []
        inputs, outputs = _covered(forward, forward.op.backward)
    return (
        sorted({at for at in inputs if dtypes.is_floating(forward.inputs[at].dtype)}),
        sorted({at for at in outputs if dtypes.is_floating(forward.outputs[at].dtype)}),
    )


def backward_op(forward: Operation, wanted: Collection[int], seeded: Collection[int]) -> Op | None:
    """The op that takes the gradients of the `seeded` outputs, and gives the `wanted` ones.

    A PyTorch operator's is autograd, unless the YAML declares another operator that does it all.
    """
    if forward.op is None or forward.op.autograd is None:
        return forward.op and forward.op.backward
    declared = forward.op.backward
    if declared is not None and declared.schema.torch_op and not declared.is_default:
        inputs, outputs = _covered(forward, declared)
        if {*wanted} <= {*inputs} and {*seeded} <= {*outputs}:
            return declared
    return forward.op.autograd


def _covered(forward: Operation, backward: Op) -> tuple[list[int], list[int]]:
    takes, gives = _roles(backward.schema)
    return (
        flat(_slot(forward, role) for role in gives if role.kind == "input_grad"),
        flat(_slot(forward, role) for role in takes if role.kind == "output_grad"),
    )


def derivative(forward: Operation, op: Op | None, wanted: tuple[int, ...]) -> Derivative:
    """The call of the `backward_op` that gives the gradients of the inputs at these positions."""
    operands, attributes, results = _of_opaque(forward) if op is None else _of_op(forward, op)
    results = {
        name: slot if any(at in wanted for at in flat([slot])) else None
        for name, slot in results.items()
    }

    def type_of(role: Role | None) -> Any:
        return role and (forward.inputs if role.kind == "input" else forward.outputs)[role.position]

    backward = Operation(
        f"{forward.name}_grad" if op is None else op.name,
        op,
        attributes,
        {name: map_slot(type_of, slot) for name, slot in operands.items()},
        {name: map_slot(forward.inputs.__getitem__, slot) for name, slot in results.items()},
    )
    if len(wanted) == 1:
        # The gradient of what an op is linear in does not depend on that operand.
        own = {name for name, slot in operands.items() if slot == Role("input", wanted[0])}
        if not own <= backward.unread and forward.is_linear_in(wanted):
            backward.unread |= own
    gradients = tuple(at if at in wanted else None for at in flat(results.values()))
    return Derivative(backward, tuple(flat(operands.values())), gradients)


def on_tensors(op: Op, tensor: TensorType, *args: object) -> Operation:
    """An op that gives one tensor of this type, such as the `add` of a gradient's terms."""
    named = {argument.name: value for argument, value in zip(op.schema.args, op.bind(*args))}
    tensors = {key: value for key, value in named.items() if value is tensor}
    attributes = {key: value for key, value in named.items() if key not in tensors}
    return Operation(op.name, op, attributes, tensors, {"out": tensor})


_Parts = tuple[dict[str, Any], dict[str, Any], dict[str, Any]]  # operands, attributes, results


def _of_op(forward: Operation, backward: Op) -> _Parts:
    assert forward.op is not None
    schema, forward_args = backward.schema, forward.op.schema.args
    takes, gives = _roles(schema)
    operands, attributes = {}, {}
    for argument, role in zip(schema.args, takes):
        if argument.is_tensor:
            slot = None if role.kind == "other" else _slot(forward, role)
            if schema.by_autograd and role.kind == "output_grad":
                slot = slot if {*flat([slot])} & {*differentiable(forward)[1]} else None
            operands[argument.name] = map_slot(partial(Role, role.kind), slot)
        else:
            name = forward_args[role.position].name if role.kind == "input" else argument.name
            attributes[argument.name] = forward.attributes.get(name, argument.default)
    results = {
        output.name: _slot(forward, role) if role.kind == "input_grad" else None
        for output, role in zip(schema.outputs, gives)
    }
    return operands, attributes, results


def _of_opaque(forward: Operation) -> _Parts:
    flowing = differentiable(forward)[1]
    inputs, outputs = tuple(range(len(forward.inputs))), range(len(forward.outputs))
    operands = {
        "inputs": tuple(Role("input", at) for at in inputs),
        "output_grads": tuple(Role("output_grad", at) if at in flowing else None for at in outputs),
    }
    return operands, dict(forward.attributes), {"input_grads": inputs}


def _slot(forward: Operation, role: Role) -> Any:
    """Where the forward operation has the tensor or tensors that a role is about."""
    assert forward.op is not None
    if role.kind.startswith("input"):
        return forward.input_form.get(forward.op.schema.args[role.position].name)
    return forward.output_form[forward.op.schema.outputs[role.position].name]

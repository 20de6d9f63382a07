"""Finds the backward call of a forward call, from the roles that backward.yaml gives."""

from functools import partial
from typing import Any, NamedTuple

from shardwise import dtypes
from shardwise.engine import Role, roles_of
from shardwise.graph.graph import map_slot
from shardwise.plan.calls import Call, flat

__all__: list[str] = []


class Derivative(NamedTuple):
    """Positions here are in the forward call's flat inputs and outputs."""

    call: Call
    operands: tuple[Role, ...]  # each is an "input", an "output" or an "output_grad"
    gradients: tuple[int | None, ...]  # the input that each result is for; None if not needed
    unread: frozenset[str]


def differentiable(call: Call) -> tuple[frozenset[int], frozenset[int]]:
    """The inputs that the call has a gradient for, and the outputs whose gradients it takes."""
    inputs, outputs = list(range(len(call.inputs))), list(range(len(call.outputs)))
    if call.op is not None:
        if call.op.backward is None:
            return frozenset(), frozenset()
        takes, gives = roles_of(call.op.backward.schema)
        inputs = flat({str(r): _slot(call, r) for r in gives if r.kind == "input_grad"})
        outputs = flat({str(r): _slot(call, r) for r in takes if r.kind == "output_grad"})
    return (
        frozenset(at for at in inputs if dtypes.is_floating(call.inputs[at].dtype)),
        frozenset(at for at in outputs if dtypes.is_floating(call.outputs[at].dtype)),
    )


def derivative(call: Call, wanted: tuple[int, ...]) -> Derivative:
    """The call that gives the gradients of the inputs at these positions."""
    op = call.op and call.op.backward
    operands, attributes, results = _of_opaque(call) if op is None else _of_op(call)
    results = {
        name: slot if any(at in wanted for at in flat({name: slot})) else None
        for name, slot in results.items()
    }

    def whole(role: Role | None) -> Any:
        return role and (call.inputs if role.kind == "input" else call.outputs)[role.position]

    backward = Call(
        f"{call.name}_grad" if op is None else op.name,
        op,
        attributes,
        {name: map_slot(whole, slot) for name, slot in operands.items()},
        {name: map_slot(call.inputs.__getitem__, slot) for name, slot in results.items()},
        call.mesh,
    )
    unread = backward.unread
    if len(wanted) == 1 and call.is_linear_in(wanted):
        # The gradient of what an op is linear in does not depend on that operand.
        unread |= {name for name, slot in operands.items() if slot == Role("input", wanted[0])}
    gradients = tuple(at if at in wanted else None for at in flat(results))
    return Derivative(backward, tuple(flat(operands)), gradients, unread)


_Parts = tuple[dict[str, Any], dict[str, Any], dict[str, Any]]  # operands, attributes, results


def _of_op(call: Call) -> _Parts:
    assert call.op is not None and call.op.backward is not None
    schema, forward = call.op.backward.schema, call.op.schema
    takes, gives = roles_of(schema)
    operands, attributes = {}, {}
    for argument, role in zip(schema.args, takes):
        if argument.is_tensor:
            slot = None if role.kind == "other" else _slot(call, role)
            operands[argument.name] = map_slot(partial(Role, role.kind), slot)
        else:
            name = forward.args[role.position].name if role.kind == "input" else argument.name
            attributes[argument.name] = call.attributes.get(name, argument.default)
    results = {
        output.name: _slot(call, role) if role.kind == "input_grad" else None
        for output, role in zip(schema.outputs, gives)
    }
    return operands, attributes, results


def _of_opaque(call: Call) -> _Parts:
    flowing = differentiable(call)[1]
    inputs = tuple(range(len(call.inputs)))
    operands = {
        "inputs": tuple(Role("input", at) for at in inputs),
        "output_grads": tuple(
            Role("output_grad", at) if at in flowing else None for at in range(len(call.outputs))
        ),
    }
    return operands, dict(call.attributes), {"input_grads": inputs}


def _slot(call: Call, role: Role) -> Any:
    """Where the forward call has the tensor or tensors that a role is about."""
    assert call.op is not None
    if role.kind.startswith("input"):
        return call.input_form.get(call.op.schema.args[role.position].name)
    return call.output_form[call.op.schema.outputs[role.position].name]

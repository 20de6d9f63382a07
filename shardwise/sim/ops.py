"""Runs an op's reference: on whole arrays, or on every device as a rule's answer says."""

from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from shardwise.engine import Exchange, LocalCall, Op, Result, Routing, roles_of
from shardwise.errors import ShardingError
from shardwise.resharding.shards import group_of
from shardwise.sim.arrays import Array, numpy_type
from shardwise.sim.compare import Mismatch
from shardwise.sim.labels import labelled, name_of, substituted
from shardwise.sim.partials import combine
from shardwise.sim.reference import (
    NoValues,
    Reference,
    by_torch_op,
    call_with,
    is_built_in,
    takes_noise,
)
from shardwise.sim.references import find_reference, find_variant
from shardwise.sim.routing import Router
from shardwise.sim.shards import split
from shardwise.spec import TensorSpec

__all__ = ["run_on_shards", "run_whole"]

Shards = Sequence[Array]


class DeviceWork(NamedTuple):
    """What the devices do for one op."""

    calls: Sequence[LocalCall]
    outputs: Mapping[str, TensorSpec]  # by label
    exchanges: Sequence[Exchange] = ()
    noise: TensorSpec | None = None
    blanks: Mapping[str, TensorSpec] = {}  # inputs whose data the devices do not get
    routing: Routing | None = None


def run_whole(op: Op, arguments: Mapping[str, Any], noise: Array | None = None) -> dict[str, Any]:
    """The outputs by name, from the arguments by name. Attributes have their declared types."""
    given = dict(zip((argument.name for argument in op.schema.args), op.bind(**arguments)))
    return _named(op, _call(reference_of(op).function, given, noise))


def run_on_shards(
    op: Op, result: Result[Any, Any], inputs: Mapping[str, Any], noise: Array | None = None
) -> dict[str, Any]:
    """Run each device's local call, and return the outputs' shards by name.

    `inputs` has each tensor's shards, laid out as `result.inputs` says, or a list of those for a
    list of tensors. Inputs in `result.unread` may be left out. `noise` is the whole array of a
    random op's numbers. An output without values comes back as zeros.
    """
    work = device_work_of(op, result)
    shards = {}
    for label in labelled(result.inputs).keys() - work.blanks.keys():
        name, _, position = label.partition("[")
        if inputs.get(name) is None:
            raise ShardingError(f"{op.name}: the shards of {name} are missing")
        shards[label] = inputs[name][int(position[:-1])] if position else inputs[name]
    outputs = execute(op, work, result.inputs._asdict(), shards, noise)
    for label, spec in work.outputs.items():
        if label not in outputs or isinstance(outputs[label][0], NoValues):
            outputs[label] = _zeros(spec)
    return substituted(result.outputs._asdict(), {k: outputs[k] for k in work.outputs})


def reference_of(op: Op) -> Reference:
    found = _declared(op)
    if runs_in_torch(op):
        from shardwise.sim.torch_reference import torch_reference

        return (found or Reference(by_torch_op, (), {}))._replace(function=torch_reference(op))
    if found is None or found.function is by_torch_op:
        hint = "declare one with shardwise.verify.reference.reference"
        if op.forward and op.forward.schema.torch_op:
            hint = f"give it a torch_op, or all of {op.forward.name}'s arguments for autograd"
        raise ShardingError(f"{op.name} has no reference; {hint}")
    return found


def has_reference(op: Op) -> bool:
    return op.is_torch_op or _declared(op) is not None


def runs_in_torch(op: Op) -> bool:
    """A user's own reference comes first: an operator may not run on a CPU."""
    return op.is_torch_op and ((found := _declared(op)) is None or found.function is by_torch_op)


def _declared(op: Op) -> Reference | None:
    """A PyTorch operator may have a built-in op's name, and another meaning."""
    found = find_reference(op.name)
    is_foreign = found and (op.forward or op).schema.torch_op and is_built_in(found.function)
    return None if is_foreign else found


def device_work_of(op: Op, result: Result[Any, Any]) -> DeviceWork:
    inputs, outputs = labelled(result.inputs), labelled(result.outputs)
    mesh = next(iter((inputs | outputs).values())).mesh
    calls = [result.local(device) for device in range(mesh.size)]
    unread = result.unread
    return DeviceWork(
        calls,
        outputs,
        result.exchanges if calls[0].variant else (),
        result.noise if takes_noise(_function(op, calls[0])) else None,
        {label: spec for label, spec in inputs.items() if name_of(label) in unread},
        result.routing if calls[0].variant else None,
    )


def execute(
    op: Op,
    work: DeviceWork,
    arguments: Mapping[str, Any],
    shards: Mapping[str, Shards],
    noise: Array | None,
) -> dict[str, list[Any]]:
    """The outputs' shards, by label. `arguments` only tells which tensors there are."""
    shards = {**shards, **{label: _zeros(spec) for label, spec in work.blanks.items()}}
    draws = None if noise is None or work.noise is None else split(noise, work.noise)
    template = {argument.name: arguments.get(argument.name) for argument in op.schema.args}
    returned: list[Any] = []  # None from a device that is idle
    for device, call in enumerate(work.calls):
        tensors = _local_inputs(call, {label: held[device] for label, held in shards.items()})
        given = {**substituted(template, tensors), **call.attributes, **call.parameters}
        own_noise = draws[device] if draws else None
        if work.outputs and runs_in_torch(op) and _is_idle(op, work.outputs, tensors, device):
            returned.append(None)
            continue
        returned.append(_on_device(device, _call, _function(op, call), given, own_noise))
    if isinstance(returned[0], Generator):
        returned = _in_lockstep(returned, work)
    elif work.exchanges or work.routing:
        raise Mismatch(f"the rule lists {_collectives(work)}, but the variant makes none")

    outputs: dict[str, list[Any]] = {}
    for device, (call, values) in enumerate(zip(work.calls, returned)):
        if values is None and runs_in_torch(op):
            made = {label: _zeros(spec)[device] for label, spec in work.outputs.items()}
        else:
            made = labelled(_named(op, values).items())
        for label, value in made.items():
            if label in call.pads:
                shape = work.outputs[label].local_shape(device)
                value = _on_device(device, _padded, value, call.pads[label], shape)
            outputs.setdefault(label, []).append(value)
    for label, held in outputs.items():
        if len(held) != len(returned):
            raise Mismatch(f"only {len(held)} of {len(returned)} devices give {label}")
    return outputs


def _is_idle(
    op: Op, outputs: Mapping[str, TensorSpec], inputs: Mapping[str, Array], device: int
) -> bool:
    """As in a real run, an operator is spared the empty shards that leave nothing but zeros."""
    if not any(prod(spec.local_shape(device)) for spec in outputs.values()):
        return True
    roles = zip(roles_of(op.schema)[0], op.schema.args)
    seeds = {argument.name for role, argument in roles if role.kind == "output_grad"}
    return bool(seeds) and not any(x.size for label, x in inputs.items() if name_of(label) in seeds)


def _function(op: Op, call: LocalCall) -> Callable[..., Any]:
    if call.variant is None:
        return reference_of(op).function
    found = find_variant(op.name, call.variant)
    if found is None:
        raise ShardingError(
            f"{op.name} has no reference for its variant {call.variant!r}; "
            "declare one with shardwise.verify.reference.variant"
        )
    return found


def _call(function: Callable[..., Any], arguments: dict[str, Any], noise: Array | None) -> Any:
    if takes_noise(function):
        arguments.setdefault("noise", noise)  # an op's own argument of that name wins
    return call_with(function, arguments)


def _named(op: Op, returned: Any) -> dict[str, Any]:
    outputs = op.schema.outputs
    is_several = type(returned) is tuple and (len(outputs) > 1 or outputs[0].type == "Tensor")
    values = returned if is_several else (returned,)
    if len(values) != len(outputs):
        names = ", ".join(output.name for output in outputs)
        raise ShardingError(f"the reference of {op.name} must return ({names})")
    return {
        output.name: _array(value) if output.type == "Tensor" else _arrays(value)
        for output, value in zip(outputs, values)
    }


def _array(value: Any) -> Any:
    return value if value is None or isinstance(value, NoValues) else np.asarray(value)


def _arrays(values: Any) -> Any:
    return values if values is None or isinstance(values, NoValues) else list(map(_array, values))


def _zeros(spec: TensorSpec) -> list[Array]:
    if spec.shape is None or -1 in spec.shape:
        spec = spec.replace(shape=[max(size, 0) for size in spec.shape or ()])
    dtype = numpy_type(spec.dtype)
    return [np.zeros(spec.local_shape(device), dtype) for device in range(spec.mesh.size)]


def _local_inputs(call: LocalCall, tensors: dict[str, Array]) -> dict[str, Array]:
    for label, index in call.slices.items():
        tensors[label] = np.asarray(tensors[label][index])
    for label, shape in call.stand_ins.items():
        tensors[label] = np.zeros(shape, tensors[label].dtype)
    return tensors


def _padded(value: Array, index: tuple[slice, ...], shape: tuple[int, ...]) -> Array:
    padded = np.zeros(shape, value.dtype)
    if padded[index].shape != value.shape:
        raise ValueError(f"shape {list(value.shape)} does not fill {list(index)}")
    padded[index] = value
    return padded


def _on_device(device: int, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except Exception as error:  # whatever NumPy says to shards that do not fit together
        raise Mismatch(f"device {device} fails with {type(error).__name__}: {error}") from error


def _collectives(work: DeviceWork) -> str:
    return "collectives" if work.routing else "all-reduces"


def _in_lockstep(steps: list[Generator[Any, Any, Any]], work: DeviceWork) -> list[Any]:
    """Run the devices' generators from one collective to the next, and return their results."""
    exchanges = [partial(_all_reduce, exchange) for exchange in work.exchanges]
    if work.routing:
        router = Router(work.routing)
        exchanges += [partial(router.perform, *each) for each in work.routing.all_to_alls]
    replies: Sequence[Array | None] = [None] * len(steps)
    for exchange in [*exchanges, None]:
        done, values = zip(
            *map(_on_device, range(len(steps)), [_resume] * len(steps), steps, replies)
        )
        if done != (exchange is None,) * len(steps):
            raise Mismatch(
                f"the variant makes {'fewer' if exchange else 'more'} {_collectives(work)} "
                f"than the {len(exchanges)} that the rule lists"
            )
        if exchange:
            replies = exchange(values)
    return list(values)


def _resume(step: Generator[Any, Any, Any], reply: Array | None) -> tuple[bool, Any]:
    try:
        return False, step.send(reply)
    except StopIteration as stop:
        return True, stop.value


def _all_reduce(exchange: Exchange, requests: Sequence[tuple[str, Array]]) -> list[Array]:
    spec = exchange.spec
    for device, (kind, part) in enumerate(requests):
        shape = spec.local_shape(device)
        if kind != exchange.kind or np.shape(part) != shape:
            raise Mismatch(
                f"the rule lists an all-reduce ({exchange.kind}) of {list(shape)}, "
                f"but device {device} makes one ({kind}) of {list(np.shape(part))}"
            )
    groups = [group_of(spec.mesh, exchange.mesh_axes, device) for device in range(len(requests))]
    parts = [[requests[peer][1] for peer in group] for group in groups]
    if any(len({np.shape(part) for part in group}) > 1 for group in parts):
        raise Mismatch(f"an all-reduce over {exchange.mesh_axes} mixes shards of {spec}")
    return [combine(exchange.kind, np.array(group)) for group in parts]

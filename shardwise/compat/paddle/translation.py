"""Turns one of Paddle's calls into a call of an op, and the answer back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardwise.compat.paddle.attributes import DistTensorSpec
from shardwise.compat.paddle.convert import from_spec, to_dtype, to_spec
from shardwise.compat.paddle.process_mesh import ProcessMesh
from shardwise.engine import Op, Policy, Result
from shardwise.errors import ShardingError

__all__: list[str] = []

# Changes the op's keyword arguments in place, and may name another op to call.
Complete = Callable[[dict[str, Any]], Op | None]


@dataclass(frozen=True, eq=False)
class Signature:
    """Paddle's arguments, by the op's names. Those that the op lacks are read by `complete`."""

    op: Op
    policy: Policy
    inputs: Sequence[str]
    wanted: Sequence[str]  # the outputs that a reverse call is given
    attributes: Sequence[str]
    outputs: Sequence[str]
    fixed: Mapping[str, object] = field(default_factory=dict)  # what Paddle's rule is not told
    complete: Complete | None = None
    unreported: Sequence[str] = ()  # inputs that Paddle leaves out of its answer
    nests: tuple[bool, bool] = (True, False)  # whether lists stay nested in inputs, and outputs


class Entry(NamedTuple):
    forward: Signature
    backward: Signature


def translate(
    name: str, signature: Signature, args: Sequence[Any]
) -> tuple[ProcessMesh, list[Any], list[Any]]:
    try:
        mesh, result = infer(signature, args)
    except (ShardingError, TypeError) as error:
        if str(error).startswith(f"{name}: "):
            raise
        raise type(error)(f"{name}: {error}") from None
    reported = [each for each in signature.inputs if each not in signature.unreported]
    inputs = _placements(result.inputs._asdict(), reported, signature.nests[0])
    return (
        mesh,
        inputs,
        _placements(result.outputs._asdict(), signature.outputs, signature.nests[1]),
    )


def infer(signature: Signature, args: Sequence[Any]) -> tuple[ProcessMesh, Result[Any, Any]]:
    names = [*signature.inputs, *signature.wanted, *signature.attributes]
    if len(args) < len(names):
        raise TypeError(f"takes {len(names)} arguments ({', '.join(names)}), not {len(args)}")
    for extra in args[len(names) :]:  # Paddle ignores attributes that it does not read
        if isinstance(extra, DistTensorSpec):
            raise TypeError(f"takes ({', '.join(names)}), but got one more tensor")
    given = dict(zip(signature.inputs, args))
    wanted = dict(zip(signature.wanted, args[len(signature.inputs) :]))
    attributes = dict(zip(signature.attributes, args[len(given) + len(wanted) :]))
    mesh = _first_mesh([*wanted.values(), *given.values()])
    schema = signature.op.schema
    optional = {each.name for each in (*schema.args, *schema.outputs) if each.optional}  # type: ignore[attr-defined]
    keywords = {**signature.fixed, **attributes}
    for name, value in given.items():
        is_absent = name in optional and _is_absent(value)
        keywords[name] = None if is_absent else to_spec(name, value, mesh if wanted else None)
    for argument in schema.args:
        if argument.name in wanted:  # a variadic rule learns its outputs' shapes as an argument
            keywords[argument.name] = to_spec(argument.name, wanted[argument.name], mesh)
        if argument.type == "DataType" and argument.name in keywords:
            keywords[argument.name] = to_dtype(keywords[argument.name])
    op = (signature.complete(keywords) if signature.complete else None) or signature.op
    bound = op.bind(**keywords)
    if not wanted:
        return mesh, op.infer(bound, policy=signature.policy)
    outputs = [
        (
            None
            if out.name not in wanted or (out.optional and _is_absent(wanted[out.name]))
            else to_spec(out.name, wanted[out.name])
        )
        for out in op.schema.outputs
    ]
    return mesh, op.infer_reverse(bound, outputs, signature.policy)


def _is_absent(value: object) -> bool:
    return value is None or (isinstance(value, DistTensorSpec) and not value._shape)


def _first_mesh(values: Sequence[Any]) -> ProcessMesh:
    for value in values:
        for spec in value if isinstance(value, list | tuple) else [value]:
            if isinstance(spec, DistTensorSpec) and isinstance(
                spec._attr.process_mesh, ProcessMesh
            ):
                return spec._attr.process_mesh
    raise ShardingError("it needs DistTensorSpecs that have a process_mesh, and got none")


def _placements(specs: Mapping[str, Any], names: Sequence[str], nests: bool) -> list[Any]:
    placements = []
    for name in names:
        placed = from_spec(specs.get(name))
        placements += placed if isinstance(placed, list) and not nests else [placed]
    return placements

"""Turns one of Paddle's calls into a call of an op, and the answer back."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from shardwise.compat.paddle import convert
from shardwise.compat.paddle.attributes import DistTensorSpec
from shardwise.compat.paddle.gaps import Amend, Request, unsized
from shardwise.compat.paddle.process_mesh import ProcessMesh
from shardwise.engine import Op, Policy, Result
from shardwise.errors import ShardingError

__all__: list[str] = []


@dataclass(frozen=True, eq=False)
class Convention:
    """Paddle's arguments and results, by the op's names."""

    op: Op
    policy: Policy
    inputs: Sequence[str]
    wanted: Sequence[str]  # the outputs that a reverse call is given
    attributes: Sequence[str]  # one that ends in "?" may be left out
    outputs: Sequence[str]
    complete: Amend | None = None
    refresh: Amend | None = None
    shape_only: Sequence[str] = ()  # arguments whose layouts are not read
    unreported: Sequence[str] = ()  # inputs that Paddle leaves out of its answer
    nests_inputs: bool = True  # a list of tensors is a list in the answer
    nests_outputs: bool = False

    @property
    def arguments(self) -> list[str]:
        return [name.rstrip("?") for name in (*self.inputs, *self.wanted, *self.attributes)]


def translate(convention: Convention, args: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The placements of the inputs and of the outputs."""
    mesh, result = infer(convention, args)
    given = dict(zip(convention.arguments, args))

    def placements(names: Sequence[str], specs: dict[str, Any], nests: bool) -> list[Any]:
        found: list[Any] = []
        for name in names:
            spec = specs.get(name)
            placed = convert.absent(given.get(name)) if spec is None else convert.placed(spec, mesh)
            found += placed if isinstance(placed, list) and not nests else [placed]
        return found

    # An output that a reverse call leaves out stays out of the answer.
    left_out = [name for name in convention.wanted[1:] if convert.is_absent(given[name])]
    outputs = {name: s for name, s in result.outputs._asdict().items() if name not in left_out}
    reported = [name for name in convention.inputs if name not in convention.unreported]
    return (
        placements(reported, result.inputs._asdict(), convention.nests_inputs),
        placements(convention.outputs, outputs, convention.nests_outputs),
    )


def infer(convention: Convention, args: Sequence[Any]) -> tuple[ProcessMesh, Result[Any, Any]]:
    given = _by_name(convention, args)
    wanted = [given[name] for name in convention.wanted]
    mesh = convert.mesh_of([given[name] for name in convention.inputs], wanted)
    request = _request(convention, given, mesh)
    if convention.complete:
        convention.complete(request)
    try:
        return mesh, _answer(request, convention.policy)
    except ShardingError:
        if convention.refresh:
            with suppress(ShardingError):  # the first refusal speaks of the call as it was made
                convention.refresh(request)
                return mesh, _answer(request, convention.policy)
        raise


def _by_name(convention: Convention, args: Sequence[Any]) -> dict[str, Any]:
    names = convention.arguments
    optional = sum(name.endswith("?") for name in convention.attributes)
    if len(args) < len(names) - optional:
        raise TypeError(f"takes ({', '.join(names)}), but {names[len(args)]} is missing")
    for extra in args[len(names) :]:  # Paddle ignores attributes that it does not read
        if isinstance(extra, DistTensorSpec):
            raise TypeError(f"takes ({', '.join(names)}), but got a tensor after those")
    return dict(zip(names, args))


def _request(convention: Convention, given: dict[str, Any], mesh: ProcessMesh) -> Request:
    schema = convention.op.schema
    declared = {argument.name: argument for argument in schema.args}
    request = Request(convention.op, {}, {})
    for name, value in given.items():
        argument = declared.get(name)
        if argument and argument.is_tensor:
            is_read = not convention.wanted and name not in convention.shape_only
            is_absent = argument.optional and convert.is_absent(value)
            request.arguments[name] = (
                None if is_absent else convert.specs(name, argument.type, value, mesh, is_read)
            )
        elif name not in convention.wanted:
            request.arguments[name] = convert.attribute(argument.type if argument else "", value)
    for position, output in enumerate(schema.outputs):
        value = given.get(output.name) if output.name in convention.wanted else None
        if convention.wanted and not (position and convert.is_absent(value)):
            request.wanted[output.name] = convert.wanted(output.name, output.type, value, mesh)
    return request


def _answer(request: Request, policy: Policy) -> Result[Any, Any]:
    op = request.op
    bound = op.bind(**request.arguments)
    if not request.wanted:
        return op.infer(bound, policy=policy)
    # The inputs and attributes settle the outputs' sizes, which Paddle's callers leave stale.
    wanted = [unsized(request.wanted.get(output.name)) for output in op.schema.outputs]
    return op.infer_reverse(bound, wanted, policy)

"""Solves a problem: the layout that each input needs, and that each output has."""

from typing import Any

from shardwise.cuts import Cuts
from shardwise.engine.record.rule import (
    IGNORED,
    READ,
    UNREAD,
    Axes,
    BoundInput,
    BoundOutput,
    factors_in,
    shape_in,
)
from shardwise.engine.solve.compound import cuts_of
from shardwise.engine.solve.merge import merge
from shardwise.engine.solve.partials import Kinds, carried
from shardwise.engine.solve.policy import Policy
from shardwise.engine.solve.problem import Problem, Sharding
from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.spec import Pending, TensorSpec, trusted_spec

__all__: list[str] = []

# The factors' cuts, the inputs' required specs, and the outputs' specs.
Solution = tuple[Sharding, list[TensorSpec], list[TensorSpec]]


def solve(problem: Problem, policy: Policy) -> Solution:
    if policy.narrow:
        policy.narrow(problem)
    constraints, mesh = problem.constraints, problem.mesh
    cuts_by_axis = sharding = merge(problem, policy)
    if constraints.compound_axes and sharding:
        cuts_by_axis = sharding.copy()
        for axis in constraints.compound_axes:
            cuts_by_axis[axis] = cuts_of(axis, constraints.factors, sharding, mesh._sizes)

    kept: dict[int, Pending] = {}  # by input
    passed: Kinds = {}
    for _, spec in problem.operands if problem.linearity else ():
        if spec._key[1].pending and policy.carries:
            carriers, passed = carried(problem, sharding)
            kept = dict.fromkeys(carriers, _pending(passed, mesh))
            break

    outputs = []
    axes: Axes = ()  # the latest tensor's, which the next often has too
    cuts: tuple[Cuts, ...] = ()
    for output in constraints.outputs:
        pending = _pending_of(output, problem, sharding, passed) if passed or output.reduces else ()
        if output.plus is not None:
            kept[output.plus] = pending
            if pending:
                _check_addend(constraints.inputs[output.plus], output, sharding)
        if output.axes is not axes:
            axes, found = output.axes, []
            for dim in axes:
                found.append(cuts_by_axis.get(dim, ()))
            cuts = tuple(found)
        own = ((),) * len(axes) if output.sliced else cuts
        outputs.append(trusted_spec(mesh, output.shape, own, pending, output.dtype))

    required: list[TensorSpec] = []
    for tensor, spec in problem.operands:
        use = tensor.use
        if use is READ or use is UNREAD:
            shape, layout = spec._key
            if tensor.axes is not axes:
                axes, found = tensor.axes, []
                for dim in axes:
                    found.append(cuts_by_axis.get(dim, ()))
                cuts = tuple(found)
            pending = kept.get(len(required), ()) if kept else ()
            if use is UNREAD and policy.carries and problem.direction != "reverse":
                pending = _unsharded(layout.pending, cuts)
            if cuts != layout.cuts or pending != layout.pending:
                spec = trusted_spec(mesh, shape, cuts, pending, layout.dtype)
        elif use is not IGNORED:
            spec = spec.replicated()
        required.append(spec)
    return sharding, required, outputs


def _pending_of(
    output: BoundOutput, problem: Problem, sharding: Sharding, passed: Kinds
) -> Pending:
    """The reductions that sharded factors leave on an output, and those that reach it."""
    kinds: dict[Any, Any] = {}
    for factor in output.reduces:
        for cut in sharding.get(factor, ()):
            kinds[cut] = problem.constraints.factors[factor].kind
    # All-to-alls bring the terms of a sum together, and a whole group has all of its own.
    if kinds and (problem.constraints.routed or problem.constraints.grouped):
        for factor in factors_in(output.axes):
            for cut in sharding.get(factor, ()):
                kinds.pop(cut, None)
    if not (kinds or passed) or output.never_partial:
        return ()
    return _pending(kinds | passed if passed else kinds, problem.mesh)


def _check_addend(addend: BoundInput, output: BoundOutput, sharding: Sharding) -> None:
    for factor in output.reduces:
        if sharding.get(factor) and factor in factors_in(addend.axes):
            raise ShardingError(
                f"the rule adds {addend.name} to {output.name} after the reduction, but gives it "
                "a factor that is reduced; remove `plus`, or give it only the output's factors"
            )


def _unsharded(pending: Pending, cuts: tuple[Cuts, ...]) -> Pending:
    return tuple([pair for pair in pending if pair[0] not in sum(cuts, ())])


def spec_over(axes: Axes, problem: Problem, sharding: Sharding, dtype: str) -> TensorSpec:
    """A tensor inside the op."""
    factors, mesh = problem.constraints.factors, problem.mesh
    cuts = tuple([cuts_of(axis, factors, sharding, mesh._sizes) for axis in axes])
    return trusted_spec(mesh, shape_in(axes, [f.size for f in factors]), cuts, (), dtype)


def _pending(kinds: Kinds, mesh: Mesh) -> Pending:
    pending: Pending = ()
    for axis in mesh._sizes:
        if axis in kinds:
            pending += ((axis, kinds[axis]),)
    return pending

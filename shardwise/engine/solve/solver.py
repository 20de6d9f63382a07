"""Solves a problem: the layout that each input needs, and that each output has."""

from collections.abc import Callable
from itertools import repeat
from typing import Any

from shardwise.cuts import Cuts
from shardwise.engine.record.rule import IGNORED, READ, UNREAD, Axes, shape_in
from shardwise.engine.solve.compound import cuts_of
from shardwise.engine.solve.merge import merge
from shardwise.engine.solve.partials import Kinds, carried
from shardwise.engine.solve.policy import Policy
from shardwise.engine.solve.problem import Problem, Sharding
from shardwise.mesh import Mesh
from shardwise.spec import Pending, TensorSpec, trusted_spec

__all__: list[str] = []

# The factors' cuts, the inputs' required specs, and the outputs' specs.
Solution = tuple[Sharding, list[TensorSpec], list[TensorSpec]]

_UNCUT = repeat(())


def solve(problem: Problem, policy: Policy) -> Solution:
    if policy.narrow:
        policy.narrow(problem)
    constraints, mesh = problem.constraints, problem.mesh
    factors = constraints.factors
    cuts_by_axis = sharding = merge(problem, policy)
    if sharding and constraints.compound_axes:
        cuts_by_axis = sharding.copy()
        for axis in constraints.compound_axes:
            cuts_by_axis[axis] = cuts_of(axis, factors, sharding, mesh._sizes)
    cuts_on: Callable[[Any, Cuts], Cuts] = cuts_by_axis.get

    kept: dict[int, Pending] = {}  # by input
    passed: Kinds = {}
    if policy.carries and problem.linearity:
        for _, spec in problem.operands:
            if spec._key[1].pending:
                carriers, passed = carried(problem, sharding)
                kept = dict.fromkeys(carriers, _pending(passed, mesh))
                break

    outputs = []
    for output in constraints.outputs:
        pending: Pending = ()
        if (passed or output.reduces) and not output.never_partial:
            kinds: dict[Any, Any] = {}
            for factor in output.reduces:
                for cut in sharding.get(factor, ()):
                    kinds[cut] = factors[factor].kind
            if kinds or passed:
                pending = _pending(kinds | passed, mesh)
        if output.plus is not None:
            kept[output.plus] = pending
        cuts = (
            ((),) * len(output.axes) if output.sliced else tuple(map(cuts_on, output.axes, _UNCUT))
        )
        outputs.append(trusted_spec(mesh, output.shape, cuts, pending, output.dtype))

    required: list[TensorSpec] = []
    for tensor, spec in problem.operands:
        use = tensor.use
        if use is READ or use is UNREAD:
            shape, layout = spec._key
            cuts = tuple(map(cuts_on, tensor.axes, _UNCUT))
            pending = kept.get(len(required), ()) if kept else ()
            if use is UNREAD and policy.carries and problem.direction != "reverse":
                pending = tuple([pair for pair in layout.pending if pair[0] not in sum(cuts, ())])
            if cuts != layout.cuts or pending != layout.pending:
                spec = trusted_spec(mesh, shape, cuts, pending, layout.dtype)
        elif use is not IGNORED:
            spec = spec.replicated()
        required.append(spec)
    return sharding, required, outputs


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

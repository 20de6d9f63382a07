"""Solves a problem: the layout that each operand needs, and that each product has."""

from collections.abc import Mapping

from shardwise.cuts import Cuts
from shardwise.engine.compound import Sharding, cuts_of
from shardwise.engine.factors import Dims, Factor, shape_of
from shardwise.engine.merge import merge
from shardwise.engine.partials import Kinds, carried, left_on
from shardwise.engine.policy import Policy
from shardwise.engine.problem import IGNORED, READ, UNREAD, Operand, Problem
from shardwise.mesh import Mesh
from shardwise.spec import PartialKind, Pending, TensorSpec, trusted_spec

__all__: list[str] = []


def solve(problem: Problem, policy: Policy) -> Sharding:
    """Set `required` on the operands and `spec` on the products."""
    mesh = problem.mesh
    sharding = merge(problem, policy)
    kept: dict[object, Kinds] = {}
    passed: Kinds = {}
    if policy.carries and any(operand.given._key[1].pending for operand in problem.operands):
        carriers, passed = carried(problem, sharding)
        kept = {operand.key: passed for operand in carriers}
    for product in problem.products:
        kinds = {} if product.never_partial else left_on(product, problem, sharding) | passed
        if product.plus is not None:
            kept[product.plus] = kinds
        held = {} if product.sliced else sharding
        product.spec = spec_over(product.dims, held, mesh, product.dtype, kinds)
    keeps_unread = policy.carries and problem.direction != "reverse"
    for operand in problem.operands:
        operand.required = _required(operand, sharding, kept.get(operand.key), keeps_unread)
    return sharding


def spec_over(
    dims: Dims, sharding: Sharding, mesh: Mesh, dtype: str, kinds: Kinds | None = None
) -> TensorSpec:
    cuts = _cuts(dims, sharding, mesh)
    return trusted_spec(mesh, shape_of(dims), cuts, _pending(kinds, mesh), dtype)


def _required(
    operand: Operand, sharding: Sharding, kinds: Kinds | None, keeps_unread: bool
) -> TensorSpec:
    given, use = operand.given, operand.use
    if use is IGNORED:
        return given
    shape, layout = given._key
    mesh = layout.mesh
    if use is not READ and use is not UNREAD:
        return given.replicated()
    cuts = _cuts(operand.dims, sharding, mesh)
    if use is UNREAD and keeps_unread:
        kinds = {a: kind for a, kind in layout.pending if not any(a in own for own in cuts)}
    pending = _pending(kinds, mesh)
    if cuts == layout.cuts and pending == layout.pending:
        return given
    return trusted_spec(mesh, shape, cuts, pending, layout.dtype)


def _cuts(dims: Dims, sharding: Sharding, mesh: Mesh) -> tuple[Cuts, ...]:
    return tuple(
        [
            (
                sharding.get(dim, ())
                if isinstance(dim, Factor)
                else cuts_of(dim, sharding, mesh._sizes)
            )
            for dim in dims
        ]
    )


def _pending(kinds: Mapping[str, PartialKind] | None, mesh: Mesh) -> Pending:
    return tuple([(axis, kinds[axis]) for axis in mesh._sizes if axis in kinds]) if kinds else ()

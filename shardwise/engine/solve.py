"""Solves a problem: the layout that each operand needs, and that each product has."""

from shardwise.cuts import Cuts
from shardwise.engine.compound import Sharding, cuts_of
from shardwise.engine.factors import Dims, Factor, shape_of
from shardwise.engine.merge import merge
from shardwise.engine.partials import Kinds, carried, left_on
from shardwise.engine.policy import Policy
from shardwise.engine.problem import IGNORED, READ, UNREAD, Operand, Problem
from shardwise.mesh import Mesh
from shardwise.spec import Pending, TensorSpec, trusted_spec

__all__: list[str] = []


def solve(problem: Problem, policy: Policy) -> Sharding:
    """Set `required` on the operands and `spec` on the products."""
    mesh = problem.mesh
    sharding = merge(problem, policy)
    kept: dict[object, Kinds] = {}
    passed: Kinds = {}
    if policy.carries and problem.carries:
        for operand in problem.operands:
            if operand.given._key[1].pending:
                carriers, passed = carried(problem, sharding)
                kept = {carrier.key: passed for carrier in carriers}
                break
    for product in problem.products:
        kinds = {} if product.never_partial else left_on(product, problem, sharding) | passed
        if product.plus is not None:
            kept[product.plus] = kinds
        cuts = _cuts(product.dims, {} if product.sliced else sharding, mesh)
        pending = _pending(kinds, mesh) if kinds else ()
        product.spec = trusted_spec(mesh, product.shape, cuts, pending, product.dtype)
    keeps_unread = policy.carries and problem.direction != "reverse"
    for operand in problem.operands:
        operand.required = _required(operand, sharding, kept.get(operand.key), keeps_unread)
    return sharding


def spec_over(dims: Dims, sharding: Sharding, mesh: Mesh, dtype: str) -> TensorSpec:
    return trusted_spec(mesh, shape_of(dims), _cuts(dims, sharding, mesh), (), dtype)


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
    pending = _pending(kinds, mesh) if kinds else ()
    if cuts == layout.cuts and pending == layout.pending:
        return given
    return trusted_spec(mesh, shape, cuts, pending, layout.dtype)


def _cuts(dims: Dims, sharding: Sharding, mesh: Mesh) -> tuple[Cuts, ...]:
    cuts = []
    for dim in dims:
        if isinstance(dim, Factor):
            cuts.append(sharding.get(dim, ()))
        else:
            cuts.append(cuts_of(dim, sharding, mesh._sizes))
    return tuple(cuts)


def _pending(kinds: Kinds, mesh: Mesh) -> Pending:
    return tuple([(axis, kinds[axis]) for axis in mesh._sizes if axis in kinds])

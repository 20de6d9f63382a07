"""Picks how a call is sharded, among the ways that its rule and a framework both allow.

Layouts are only proposed here. The solver answers each proposal, so every strategy is sound.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from shardwise import dtypes
from shardwise.cuts import Cuts, mesh_axes, simplified
from shardwise.engine import BoundRule, LocalCall, Op, Policy, Preferences, Result, roles_of
from shardwise.engine.record.rule import IGNORED, REPLICATED, Axes, Axis
from shardwise.engine.solve.problem import Problem
from shardwise.errors import ShardingError
from shardwise.mesh import Device, Mesh
from shardwise.resharding import reshard
from shardwise.spec import LINEAR_KINDS, TensorSpec

__all__: list[str] = []

_NOMINAL_SIZE = 1024  # prices an axis of unknown size


class Strategy:
    """One sound way to run a call. Tensors go by label: `x`, or `x[0]` in a list."""

    def __init__(
        self, op: Op, args: Sequence[Any], given: Mapping[str, TensorSpec], result: Result[Any, Any]
    ) -> None:
        self.op, self.given, self.result, self.rule = op, given, result, result.bound_rule
        self.mesh = next(iter(given.values())).mesh
        self.inputs: dict[str, TensorSpec] = labels(result.inputs._asdict().items())
        self.outputs: dict[str, TensorSpec] = labels(result.outputs._asdict().items())
        inputs, outputs = self.rule.constraints.inputs, self.rule.constraints.outputs
        self.unread = {inputs[at].name for at in self.rule.unread}
        self.addends = {inputs[output.plus].name for output in outputs if output.plus is not None}
        self._args = args

    def arriving(self, label: str) -> TensorSpec:
        """The layout that an input is moved to. An addend is made partial only after that."""
        spec, had = self.inputs[label], self.given[label].partial
        if label not in self.addends:
            return spec
        kept = {a: k for a, k in spec.partial.items() if had.get(a) == k and k in LINEAR_KINDS}
        return spec.replace(partial=kept)

    def counted_once(self, label: str) -> list[str]:
        """The mesh axes along which only the first device may add this input."""
        if label not in self.addends:
            return []
        kept = self.arriving(label).partial
        return [a for a, k in self.inputs[label].partial.items() if k == "sum" and a not in kept]

    def local(self, device: Device) -> LocalCall:
        """With only the attributes that differ, and a stand-in for each unread input."""
        call = self.result.local(device)
        plain = dict(zip(self.op._signature.names, self.op._signature.check(self._args)))
        changed = {k: v for k, v in call.attributes.items() if v is not plain[k] and v != plain[k]}
        shapes = {label: self.inputs[label].local_shape(device) for label in self.unread}
        return call._replace(attributes=changed, stand_ins={**shapes, **call.stand_ins})

    def exchanging(self, reduce: Callable[[Any, str, Sequence[str]], Any]) -> dict[str, Any]:
        """The keyword through which one run of the variant makes its all-reduces, if it has any."""
        exchanges = self.result.exchanges
        left = list(exchanges)

        def all_reduce(part: Any) -> Any:
            if not left:
                raise ShardingError(
                    f"{self.op.name}: the variant makes more all-reduces than the "
                    f"{len(exchanges)} that its rule lists"
                )
            kind, axes, _ = left.pop(0)
            return reduce(part, kind, axes)

        return {"all_reduce": all_reduce} if exchanges else {}

    def seconds(self) -> float:
        """What moving the inputs takes, on links that are all alike."""
        return sum(
            reshard(_sized(spec), _sized(self.arriving(label))).time
            for label, spec in self.given.items()
            if label not in self.unread and spec != self.inputs[label]
        )

    def moving(self) -> list[TensorSpec]:
        """The layouts that the framework has to hold."""
        read = [self.arriving(label) for label in self.inputs if label not in self.unread]
        return [*read, *self.outputs.values()]


def choose(
    op: Op,
    args: Sequence[Any],
    allows: Callable[[Strategy], bool],
    *,
    variants: bool,
    wanted: Mapping[str, TensorSpec] = {},
) -> Strategy:
    """The strategy that moves the least; of equals, the one with most outputs as `wanted`.

    Nothing is sharded on a mesh axis that no tensor of the call uses.
    """
    given = labels((a.name, value) for a, value in zip(op.schema.args, args) if a.is_tensor)
    policy = Policy(variants=variants, narrow=_without_preferences)

    def answer(specs: Mapping[str, TensorSpec]) -> Strategy:
        values = [relabelled(a.name, value, specs) for a, value in zip(op.schema.args, args)]
        return Strategy(op, args, given, op.infer(values, policy=policy))

    best = answer({label: spec.replicated() for label, spec in given.items()})
    if must_run_whole(op, best.rule):
        return best

    def cost(strategy: Strategy) -> tuple[float, int]:
        misses = [strategy.outputs[label].cuts != spec.cuts for label, spec in wanted.items()]
        return strategy.seconds(), sum(misses)

    lowest, seen = cost(best), set()
    for proposal in _proposals(best.rule, given, wanted):
        if (key := tuple(proposal.values())) in seen:
            continue
        seen.add(key)
        strategy = answer(proposal)
        if _is_exact(strategy) and allows(strategy):
            price = cost(strategy)
            # The first proposal moves nothing that can stay, so it also wins a tie.
            if price < lowest or (price == lowest and len(seen) == 1):
                best, lowest = strategy, price
        if lowest == (0, 0):
            break
    return best


def must_run_whole(op: Op, rule: BoundRule) -> bool:
    """A workspace fits one sharding, and nothing makes the backward op get the same one."""
    if op.forward is None:
        return any(output.is_opaque for output in rule.constraints.outputs)
    roles = zip(op.schema.args, roles_of(op.schema)[0])
    saved = {argument.name for argument, role in roles if role.kind == "output"}
    inputs = rule.constraints.inputs
    return any(t.use == REPLICATED and t.name.partition("[")[0] in saved for t in inputs)


def _is_exact(strategy: Strategy) -> bool:
    """Shards would all draw the same random numbers, and no addend passes through a product."""
    if strategy.result.routing:  # a variant's kernel is given no all-to-all here
        return False
    noise = strategy.result.noise
    kinds = [kind for label in strategy.addends for kind in strategy.inputs[label].partial.values()]
    return (noise is None or noise.is_replicated) and "prod" not in kinds


def _without_preferences(problem: Problem) -> None:
    problem.preferences, problem.blocked, problem.factor_priority = Preferences(), (), ()


def _proposals(
    rule: BoundRule, given: Mapping[str, TensorSpec], wanted: Mapping[str, TensorSpec]
) -> Iterator[dict[str, TensorSpec]]:
    """The inputs as given, and as each tensor would have them; then with fewer mesh axes."""
    inputs, outputs = rule.constraints.inputs, rule.constraints.outputs
    tensors = [(t.axes, given[t.name]) for t in inputs if t.use != IGNORED]
    tensors += [(t.axes, wanted[t.name]) for t in outputs if t.name in wanted]
    # A leader is the cuts of some axes, and the mesh axes that it takes from other tensors.
    leaders = dict.fromkeys(
        (tuple(pair for pair in zip(axes, spec.cuts) if pair[1]), tuple(spec.partial))
        for axes, spec in tensors
    )
    used = sorted({axis for _, spec in tensors for axis in axes_in_use(spec)})
    for count in range(len(used) + 1):
        for dropped in combinations(used, count):
            for cuts, pending in [((), ()), *leaders]:
                yield {
                    t.name: _following(given[t.name], t.axes, dict(cuts), pending, dropped)
                    for t in inputs
                }


def _following(
    spec: TensorSpec,
    axes: Axes,
    leader: Mapping[Axis, Cuts],
    pending: Sequence[str],
    dropped: Sequence[str],
) -> TensorSpec:
    taken = {axis for cuts in leader.values() for axis in mesh_axes(cuts)}
    dims, unplaced = [], {axis: cuts for axis, cuts in leader.items() if axis != ()}
    for axis, cuts in zip(axes or [()] * spec.ndim, spec.cuts):
        if axis in unplaced:
            dims.append(_without(unplaced.pop(axis), {*dropped}))
        else:
            dims.append(_without(cuts, {*taken, *pending, *dropped}))
    partial = {a: kind for a, kind in spec.partial.items() if a not in taken and a not in dropped}
    return spec.replace(dims=dims, partial=partial)


def _without(cuts: Cuts, axes: set[str]) -> Cuts:
    return simplified(cut for cut in cuts if cut not in axes)


def _sized(spec: TensorSpec) -> TensorSpec:
    return spec.replace(shape=[_NOMINAL_SIZE if size < 0 else size for size in spec.shape])


def axes_in_use(spec: TensorSpec) -> set[str]:
    return {*spec.partial, *(axis for axes in spec.dims for axis in axes)}


def labels(named: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A framework's tensors by label, from its arguments or outputs by name."""
    found = {}
    for name, value in named:
        if _is_list(value):
            found.update({f"{name}[{at}]": x for at, x in enumerate(value) if x is not None})
        elif value is not None:
            found[name] = value
    return found


def relabelled(name: str, value: Any, tensors: Mapping[str, Any]) -> Any:
    """One argument or output, with these in place of its tensors."""
    if _is_list(value):
        items = [tensors.get(f"{name}[{at}]", item) for at, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    return tensors.get(name, value)


def _is_list(value: object) -> bool:
    """A named tuple is not: it is how DTensor describes one tensor."""
    return isinstance(value, list | tuple) and not hasattr(value, "_fields")


def numbered_mesh(shape: Iterable[int]) -> Mesh:
    """Frameworks allow names that ours do not."""
    return Mesh({f"d{at}": size for at, size in enumerate(shape)})


def known_dtype(dtype: object) -> str:
    """Rules ask only what sort of number a tensor holds, so a rare format can pass for another."""
    name = str(dtype).removeprefix("torch.")
    try:
        return dtypes.canonical(name)
    except ShardingError:
        return "float8_e4m3fn" if "float" in name else "int8"


def check_outputs(op: Op, rule: BoundRule, shapes: Mapping[str, Sequence[int]]) -> None:
    """Holds the rule against the shapes that the real op gives; -1 is any size."""
    for output in rule.constraints.outputs:
        shape = shapes.get(output.name)
        if shape is None or output.shape is None or output.is_opaque:
            continue
        fits = [ours == theirs or -1 in (ours, theirs) for ours, theirs in zip(output.shape, shape)]
        if len(shape) != len(output.shape) or not all(fits):
            raise ShardingError(
                f"{op.name}: {output.name} has the shape {list(shape)}, but its rule says "
                f"{list(output.shape)}; correct the spmd_rule or the kernel"
            )

"""Finds what a user would want to change in a plan."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from math import gcd, prod

from shardwise import dtypes
from shardwise.cuts import is_strided, mesh_axes
from shardwise.graph.nodes import names_in
from shardwise.graph.operation import Operation
from shardwise.graph.training import TrainingGraph
from shardwise.mesh import Mesh
from shardwise.plan.figures import PlanWarning
from shardwise.plan.layout.patterns import generalized
from shardwise.plan.plan import Plan
from shardwise.plan.propagate.choice import Chooser
from shardwise.plan.schedule.naming import ForwardMove
from shardwise.plan.shardings import Sharding
from shardwise.plan.specs import local_bytes, sharding_axes, used_axes
from shardwise.plan.steps import Compute, Move, reads
from shardwise.plan.units import size_text
from shardwise.spec import TensorSpec, has_empty_shard

__all__: list[str] = []

IMPORT_WARNINGS = "import_warnings"  # in a graph's metadata: pairs of a kind and a message

_LARGE_PARAMETER = 16 << 20
_LARGE_SHARE = 0.1  # of the layers' weights; a router of experts, say, is less
_NAMES_SHOWN = 6
_BATCHED_ATTENTION = ("scaled_dot_product_attention", "general_attention")
_UNBALANCED = 1.25  # times a device's share


def warnings_of(
    plan: Plan,
    training: TrainingGraph,
    chooser: Chooser,
    moves: list[ForwardMove],
    in_use: Mapping[str, Sharding],
    annotated: Set[str],
) -> tuple[PlanWarning, ...]:
    """`in_use` is how each source is read, and `annotated` the values that the layout states."""
    nodes = [node for block in training.blocks for node in block.forward + block.backward]
    all_have_rules = all(node.operation.has_rule for node in nodes if node.operation)
    return (
        *(() if all_have_rules else _without_rule(plan)),
        *(_without_gradient(training) if any(node.stops_gradient for node in nodes) else ()),
        *_from_import(plan),
        *_unused_axes(plan),
        *_empty_shards(plan),
        *_lost_shardings(plan, chooser, moves, in_use),
        *_split_blocks(plan, moves, in_use),
        *_single_heads(plan, [each.move for each in moves]),
        *_unbalanced_attention(plan),
        *_gathered_outputs(plan, moves),
        *_replicated_parameters(plan, annotated, in_use),
        *_unsharded_layers(plan, annotated),
        *_gathered_experts(plan, annotated, in_use),
    )


def _without_rule(plan: Plan) -> Iterator[PlanWarning]:
    """One warning per node, for both phases."""
    graph = plan.graph
    unruled: dict[str, Compute] = {}
    for step in plan.steps:
        if isinstance(step, Compute) and (step.result is None or graph.op(step.op).is_default):
            unruled.setdefault(step.node, step)
    moved: Counter[str] = Counter()
    for move in plan.steps:
        if isinstance(move, Move):
            moved[move.node] += move.route.bytes
    for node, step in unruled.items():
        if step.result is None and step.attributes.get("elementwise"):  # it runs on shards
            continue
        tensors = list(filter(None, names_in(step.inputs) + names_in(step.outputs)))
        held = sum(local_bytes(plan.specs[name].replicated()) for name in tensors)
        reason = step.attributes.get("reason") if step.result is None else None
        lack = f"has no rule ({reason})" if reason else "has no rule"
        message = (
            f"{step.op} in {step.module or 'the model'} {lack}, so every device runs it on "
            f"whole tensors: {size_text(held)} held, and {size_text(moved[node])} in collectives"
        )
        yield PlanWarning("no_rule", message, step.module, tensors[-1], held, step.op)


def _without_gradient(training: TrainingGraph) -> Iterator[PlanWarning]:
    for instance, block in training:
        for stop in [node for node in block.forward if node.stops_gradient]:
            node, operation = instance.nodes[stop.origin], stop.operation
            is_smooth = any(operation.reads) and dtypes.is_floating(operation.outputs[0].dtype)
            is_meant = operation.op is not None and operation.op.schema.forward_only
            if is_smooth and not is_meant:
                message = (
                    f"{node.op} in {node.module or 'the model'} has no backward op, "
                    "so no gradient flows through it"
                )
                made = instance.names[stop.outputs[0]]
                yield PlanWarning("no_gradient", message, node.module, made, 0, node.op)


def _from_import(plan: Plan) -> Iterator[PlanWarning]:
    noted = plan.graph.metadata.get(IMPORT_WARNINGS)
    for each in noted if isinstance(noted, list) else ():
        match each:
            case [str(kind), str(message)]:
                yield PlanWarning(kind, message, "", "", 0)


def _unused_axes(plan: Plan) -> Iterator[PlanWarning]:
    distinct = {id(spec): spec for spec in plan.specs.values()}
    used = {axis for spec in distinct.values() for axis in used_axes(spec)}
    for axis, size in plan.mesh.axes.items():
        if size > 1 and axis not in used:
            message = (
                f"nothing is sharded on the mesh axis {axis}, so its {size} devices repeat the "
                "same work; name it in the layout, on a tensor axis longer than 1"
            )
            yield PlanWarning("unused_axis", message, "", "", 0)


def _empty_shards(plan: Plan) -> Iterator[PlanWarning]:
    """Inputs that are too small to give each device a part, such as a batch of 2 on 4 devices."""
    for name, value in plan.graph.values.items():
        if value.role == "input":
            spec = plan.specs[name]
            if 0 not in spec.shape and has_empty_shard(spec):
                message = (
                    f"{name}, {spec}, leaves some devices of {plan.mesh} with nothing; "
                    "make its sharded sizes multiples of the mesh's"
                )
                yield PlanWarning("empty_shards", message, "", name, 0)


def _lost_shardings(
    plan: Plan, chooser: Chooser, moves: list[ForwardMove], in_use: Mapping[str, Sharding]
) -> Iterator[PlanWarning]:
    """A tensor is gathered only because it is then cut up in a way that its shards do not fit."""
    for move, name, _, reader in moves:
        if reader is None or reader.op is None:
            continue
        source = move.route.source
        # Storage axes are gathered whatever the op is, and an annotation may ask for more.
        excused = sharding_axes(move.route.target)
        if name in in_use:
            excused |= sharding_axes(plan.specs[name]) - in_use[name].axes
        for dim, cuts in enumerate(source.cuts):
            if excused.issuperset(mesh_axes(cuts)):
                continue
            given = chooser.shardings.of(source)
            if chooser.answers.forward(reader, (given,)).inputs[0].cuts[dim] == cuts:
                continue
            found = _needs_strides(chooser, reader, given, dim) or _indivisible(reader, source, dim)
            if found:
                where, size = move.module or "the model", move.route.bytes
                message = (
                    f"{where}: {move.source}, {source}, is gathered ({size_text(size)}), "
                    f"as {found[1]}"
                )
                yield PlanWarning(found[0], message, move.module, move.source, size, reader.name)


def _needs_strides(
    chooser: Chooser, reader: Operation, source: Sharding, dim: int
) -> tuple[str, str] | None:
    blocks, axes = len(reader.outputs), mesh_axes(source.cuts[dim])
    are_alike = len({part.shape for part in reader.outputs}) == 1
    if blocks < 2 or source.type.shape[dim] % blocks or not are_alike:
        return None
    cuts = list(source.cuts)
    cuts[dim] = (blocks, *axes)
    strided = source.resolved.with_cuts(cuts)
    if chooser.answers.forward(reader, (strided,)).inputs != (strided,):
        return None
    return "needs_strides", (
        f"{reader.name} cuts across its shards; that is free if the axis, and the weight that "
        f"makes it, are sharded in strides: [{blocks}, {', '.join(axes)}]"
    )


def _indivisible(reader: Operation, source: TensorSpec, dim: int) -> tuple[str, str] | None:
    before, after = source.shape, reader.outputs[0].shape
    if prod(before) != prod(after) or sorted(before) == sorted(after):
        return None
    starting_there = [
        size for at, size in enumerate(after) if size > 1 and prod(after[:at]) == prod(before[:dim])
    ]
    if not starting_there:
        return None
    units, axes = gcd(before[dim], starting_there[0]), source.dims[dim]
    if units % prod(source.mesh.axes[axis] for axis in axes) == 0:
        return None
    return "indivisible", _does_not_divide(reader.name, after, source.mesh, units, axes)


def _split_blocks(
    plan: Plan, moves: list[ForwardMove], in_use: Mapping[str, Sharding]
) -> Iterator[PlanWarning]:
    """A quantized weight is gathered, as its shards would end inside the blocks of its scales."""
    for move, name, _, _ in moves:
        scale = plan.graph.values.get(f"{name}_scale")
        if scale is None or name not in in_use or len(scale.shape) != move.route.source.ndim:
            continue
        spec, kept = in_use[name].spec, sharding_axes(move.route.target)
        for size, blocks, axes in zip(spec.shape, scale.shape, spec.dims):
            devices = prod(plan.mesh.axes[axis] for axis in axes)
            if (
                1 < blocks < size
                and not kept.issuperset(axes)
                and (blocks % devices or size % blocks)
            ):
                message = (
                    f"{name}, {spec}, is gathered ({size_text(move.route.bytes)}), as {devices} "
                    f"equal shards on {' x '.join(axes)} would cut through its {blocks} blocks, "
                    "each of which has one scale"
                )
                yield PlanWarning("indivisible", message, move.module, name, move.route.bytes)


def _single_heads(plan: Plan, moves: list[Move]) -> Iterator[PlanWarning]:
    """An axis becomes 1 x n for free, but is then cut inside that one unit, and moves later on."""
    moved: Counter[tuple[str, tuple[str, ...]]] = Counter()
    for move in moves:
        for part in move.route.collectives:
            if part.reduction is None:
                moved[move.module, part.mesh_axes] += part.bytes
    for step in plan.steps if moved else ():
        if not isinstance(step, Compute) or step.op != "reshape" or step.result is None:
            continue
        before, after = step.result.inputs.x, step.result.outputs.out
        if before.ndim and after.shape == (*before.shape[:-1], 1, before.shape[-1]):
            axes, name = after.dims[-1], reads(step)[0]
            if size := moved[step.module, axes]:
                why = _does_not_divide("reshape", after.shape, plan.mesh, 1, axes)
                message = (
                    f"{step.module or 'the model'}: the parts of {name}, {before}, are exchanged "
                    f"({size_text(size)}), as {why}"
                )
                yield PlanWarning("indivisible", message, step.module, name, size, step.op)


def _does_not_divide(
    op: str, shape: tuple[int, ...], mesh: Mesh, units: int, axes: tuple[str, ...]
) -> str:
    sizes = [mesh.axes[axis] for axis in axes]
    named = " x ".join(f"{axis}={size}" for axis, size in zip(axes, sizes))
    working = [str(size) for size in range(1, min(units, 1024) + 1) if units % size == 0]
    return (
        f"{op} makes it {list(shape)}, and {units} does not divide by {prod(sizes)} "
        f"({named}); sizes of {' x '.join(axes)} that work: {', '.join(working)}"
    )


def _gathered_experts(
    plan: Plan, annotated: Set[str], in_use: Mapping[str, Sharding]
) -> Iterator[PlanWarning]:
    """Stacked matrices that a layout puts on `ep`, but that no tokens can be sent to."""
    for name, used in in_use.items() if "ep" in plan.mesh.axes else ():
        value, spec = plan.graph.values[name], plan.specs[name]
        is_stacked = value.role == "parameter" and name in annotated and spec.ndim == 3
        if is_stacked and "ep" in spec.dims[0] and "ep" not in used.axes:
            message = (
                f"{name} is gathered over ep, and no tokens travel: its module was not imported "
                "as the op `experts`, so ep only shards its storage"
            )
            yield PlanWarning("gathered_experts", message, value.module, name, used.bytes)


def _unbalanced_attention(plan: Plan) -> Iterator[PlanWarning]:
    """Under a causal mask, the device with the last queries has the most keys to go through."""
    for step in plan.steps:
        if not isinstance(step, Compute) or step.op not in _BATCHED_ATTENTION:
            continue
        options = step.attributes
        if step.result is None or not options["causal"] or options.get("window"):
            continue
        q, first = step.result.inputs.q, max(options.get("first_query", 0), 0)
        length, own = q.shape[2], q.local_shape()[2]
        if own < length and not is_strided(q.cuts[2]):
            ratio = (2 * (first + length) - own + 1) / (2 * first + length + 1)
            if ratio > _UNBALANCED:
                message = (
                    f"{step.module or 'the model'}: causal attention gives the last device of "
                    f"{', '.join(q.dims[2])} {ratio:.1f} times its share of the work; shard the "
                    f"sequence as {{striped: {q.dims[2][0]}}}, with a length that allows stripes"
                )
                yield PlanWarning("unbalanced", message, step.module, reads(step)[0], 0, step.op)
                return


def _gathered_outputs(plan: Plan, moves: list[ForwardMove]) -> Iterator[PlanWarning]:
    """Gathers after the last parameter, such as that of the logits."""
    labels = {name: label for label, name in plan.graph.outputs.items()}
    for move, name, value, _ in moves:
        if value.feeds_layer or value.role != "activation":
            continue
        if gathers := [step for step in move.route.steps if step.kind == "all_gather"]:
            size = sum(step.bytes for step in gathers)
            axes = ", ".join(axis for step in gathers for axis in step.mesh_axes)
            what = f"the output {labels[name]}" if name in labels else name
            message = (
                f"{what}, {move.route.source}, is gathered over {axes} ({size_text(size)}) after "
                f"the last layer: {move.reason}. It could stay sharded, with the loss computed on "
                "the shards"
            )
            yield PlanWarning("gathered_output", message, move.module, name, size)


def _replicated_parameters(
    plan: Plan, annotated: Set[str], in_use: Mapping[str, Sharding]
) -> Iterator[PlanWarning]:
    """Large parameters that a layout overlooks: one warning for each and its like in other layers.

    A layout that shards no parameter but experts is data parallel, and overlooks nothing.
    """
    values = plan.graph.values
    specs = {name: plan.specs[name] for name in values if values[name].role == "parameter"}
    experts = {name for name in specs if name in in_use and "ep" in in_use[name].axes}
    if all(spec.is_replicated or name in experts for name, spec in specs.items()):
        return
    alike: dict[str, list[str]] = {}
    for name, spec in specs.items():
        if spec.is_replicated and name not in annotated and local_bytes(spec) >= _LARGE_PARAMETER:
            alike.setdefault(generalized(name), []).append(name)
    for pattern, names in alike.items():
        size = sum(local_bytes(plan.specs[name]) for name in names)
        what = names[0] if len(names) == 1 else f"{pattern} ({len(names)} tensors)"
        message = (
            f"{what} is whole on every device, {size_text(size)} on each; "
            "shard it under `parameters` or `fully_shard` in the layout"
        )
        module = plan.graph.values[names[0]].module
        yield PlanWarning("replicated_parameter", message, module, names[0], size)


def _unsharded_layers(plan: Plan, annotated: Set[str]) -> Iterator[PlanWarning]:
    """An axis shards some parameters but misses many, as when a layout has other layers' names."""
    values, specs = plan.graph.values.values(), plan.specs
    parameters = [value.name for value in values if value.role == "parameter"]
    weights = {
        name: local_bytes(specs[name].replicated())
        for name in parameters
        if specs[name].ndim > 1 and generalized(name) != name
    }
    on_parameters = {axis for name in parameters for axis in used_axes(specs[name])}
    on_inputs = {axis for v in values if v.role == "input" for axis in used_axes(specs[v.name])}
    for axis in sorted(on_parameters - on_inputs):
        missed = [n for n in weights if n not in annotated and axis not in used_axes(specs[n])]
        size, total = sum(weights[name] for name in missed), sum(weights.values())
        if size > _LARGE_SHARE * total:
            patterns = list(dict.fromkeys(map(generalized, missed)))
            listed = ", ".join(patterns[:_NAMES_SHOWN]) + ", ..." * (len(patterns) > _NAMES_SHOWN)
            message = (
                f"{size / total:.0%} of the layers' weights are not sharded on {axis}: {listed}; "
                "name them under `parameters` in the layout"
            )
            module = plan.graph.values[missed[0]].module
            yield PlanWarning("unsharded_layers", message, module, missed[0], size)

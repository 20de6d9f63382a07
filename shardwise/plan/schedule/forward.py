"""Schedules a block's forward phase."""

from dataclasses import dataclass

from shardwise.graph.blocks import TrainingNode
from shardwise.graph.runs import States
from shardwise.plan.layout.annotations import Annotated
from shardwise.plan.propagate.choice import Chooser
from shardwise.plan.propagate.propagation import Solution
from shardwise.plan.schedule.fragment import Fragment
from shardwise.plan.shardings import Sharding

__all__: list[str] = []


@dataclass(eq=False, slots=True)
class Forward:
    solution: Solution
    fragment: Fragment
    # The annotated values that were made in another layout, with that tensor.
    unannotated: tuple[tuple[int, int], ...]
    after: States


def forward_phase(
    chooser: Chooser, data: tuple[Annotated, Solution], given: States
) -> tuple[Forward, States]:
    """A port's state is the layouts of its copies, and any that it had before its annotation."""
    annotated, solution = data
    block, fixed = annotated.block, annotated.values
    fragment = Fragment(block, chooser)
    copies, tensors = fragment.copies, fragment.tensors
    for value, in_use in zip(block.sources, solution.targets.sources):
        stored = fixed[value][0] if value in fixed else in_use
        if value in annotated.storage_axes:
            stored = stored.fully_sharded(annotated.storage_axes[value])
        copies[value] = {stored: fragment.add(value, "value", stored)}
        fragment.results["source"][value] = copies[value][stored]
        fragment.state_bytes[block.values[value].role] += stored.bytes
    for port, state in enumerate(given):
        if state is not None:
            fragment.import_copies(port, state[0])

    unannotated: dict[int, int] = {}
    for position, (node, answer) in enumerate(zip(block.forward, solution.answers)):
        if position in annotated.entering:
            for value, (sharding, entry) in annotated.entering[position].items():
                if block.values[value].is_read:
                    fragment.fetch(value, sharding, ("annotated by ", entry), node.origin)
        inputs = fragment.operands(node, answer, {})
        made: list[int | None] = []
        # What experts save for a backward op, they also hold while they run.
        holds_all = node.operation.rule and node.operation.rule.constraints.routed
        for value, sharding in zip(node.outputs, answer.outputs):
            tensor = len(tensors)
            if value in fixed and fixed[value][0] is not sharding:
                tensors.append((value, "unannotated", sharding))
                unannotated[value] = tensor
            else:
                tensors.append((value, "value", sharding))
                copies[value] = {sharding: tensor}
            is_needed = not made or block.values[value].is_read or value in fixed or holds_all
            made.append(tensor if is_needed else None)
        fragment.compute(node.operation, answer, inputs, made, node.origin)
        for value in filter(unannotated.__contains__, node.outputs) if unannotated else ():
            sharding, entry = fixed[value]
            reason = "annotated by ", entry
            moved = fragment.move(unannotated[value], "value", sharding, reason, node.origin)
            copies[value] = {sharding: moved}
    for node in block.results:
        fragment.results[node.role][node.label] = _result(fragment, annotated, node)

    after = []
    for port, (value, state) in enumerate(zip(block.ports, given)):
        earlier: Sharding | None = state and state[1]
        if value in unannotated:
            earlier = tensors[unannotated[value]][2]
            fragment.exports.append((unannotated[value], port, (False, earlier)))
        after.append((tuple(copies[value]), earlier))
    fragment.export_copies()
    return Forward(solution, fragment, tuple(unannotated.items()), tuple(after)), tuple(after)


def _result(fragment: Fragment, annotated: Annotated, node: TrainingNode) -> int:
    value = node.inputs[0]
    if node.role == "update":
        buffer = node.inputs[1]
        reason = (f"it replaces {node.label}",)
        return fragment.fetch(value, fragment.layout_of(buffer), reason, owner=buffer)
    if node.label in annotated.outputs:
        sharding, entry = annotated.outputs[node.label]
        return fragment.fetch(value, sharding, ("annotated by ", entry))
    # Else an output is given as it comes, with nothing pending.
    finished = (copy for copy in fragment.copies[value] if not copy.pending)
    sharding = next(finished, fragment.layout_of(value).resolved)
    return fragment.fetch(value, sharding, (f"it is the output {node.label}",))

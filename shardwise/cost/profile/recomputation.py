"""Frees forward tensors, and runs their tasks again for the gradients that read them."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal, NamedTuple

from shardwise.cost.profile.tasks import Part, Program, Task

__all__: list[str] = []


class Recomputation(NamedTuple):
    policy: str  # "none", "full", or one of a trainer's selective ones
    whole_layers: bool
    regathers: bool


def variants_of(program: Program, policy: str) -> list[int]:
    """For each part of the whole model: which variant of the recomputed program has it.

    Equal layers share a part, though some of them may be recomputed and others not.
    """
    found, numbers = [], dict[str, int]()
    for part, at in program.unrolled():
        if policy == "per-layer" and part.is_layer:
            found.append(-(numbers.setdefault(part.layers[at], len(numbers)) % 2))
        else:
            kinds = list(dict.fromkeys(part.checkpoints))
            found.append(kinds.index(part.checkpoints[at]) if kinds else 0)
    return found


def recomputed(program: Program, recomputation: Recomputation, variant: int) -> Program:
    """The variant -1 recomputes whole layers."""
    program = program.copy()
    users: dict[int, set[Part]] = {}
    for part in program.parts:
        for task in part.forward + part.backward:
            for buffer in task.reads:
                users.setdefault(buffer, set()).add(part)
    # Context parallelism never keeps other devices' keys and values.
    regathered = ("context", "tensor") if recomputation.regathers else ("context",)
    for part in program.parts:
        made = [at for task in part.forward for at in task.writes]
        shared = {at for at in made if users.get(at, {part}) != {part}} | program.results
        gathers = [task for task in part.forward if task.op == "all_gather"]
        _run_again(
            program, part, [t for t in gathers if t.exchanges[0].traffic in regathered], shared
        )
        policy = ("full" if variant < 0 else recomputation.policy) if part.is_layer else "none"
        if policy == "full":
            _run_again(
                program,
                part,
                part.forward,
                shared,
                "all" if recomputation.whole_layers else "needed",
            )
        elif any(part.checkpoints):
            kinds = list(dict.fromkeys(part.checkpoints))
            for region in kinds[min(variant, len(kinds) - 1)]:
                inside = [t for t in part.forward if any([c.origin in region for c in t.calls])]
                outputs = {at for task in part.forward if task not in inside for at in task.reads}
                _run_again(program, part, inside, shared | outputs, "needed")
        elif policy == "per-op":
            _run_again(program, part, _cheap_per_op(part.forward), shared, "needed")
        elif policy in ("attention", "elementwise"):
            _run_again(program, part, [t for t in part.forward if t.kind == policy], shared)
    return program


def _cheap_per_op(tasks: list[Task]) -> list[Task]:
    """torchtitan keeps attention, experts' traffic, reduce-scatters and every other product."""
    products = [task for task in tasks if task.kind == "matmul"]
    kept = [t for t in tasks if t.kind == "attention" or t.op in ("reduce_scatter", "all_to_all")]
    return [task for task in tasks if task not in kept and task not in products[::2]]


def _run_again(
    program: Program,
    part: Part,
    tasks: Collection[Task],
    shared: set[int],
    together: Literal["all", "needed", "none"] = "none",
) -> None:
    """A task runs just before a gradient reads its output, and brings along those `together`."""
    makers = {at: task for task in tasks for at in task.writes if at not in shared}
    copies: dict[int, int] = {}
    backward: list[Task] = []

    def renamed(buffers: dict[int, float]) -> dict[int, float]:
        return {copies.get(at, at): size for at, size in buffers.items()}

    def run(wanted: set[Task]) -> None:
        for task in reversed(part.forward):
            if task in wanted:
                wanted.update(
                    [makers[at] for at in task.reads if at in makers and at not in copies]
                )
        for task in filter(wanted.__contains__, part.forward):
            copies.update({at: program.add(program.buffers[at]) for at in task.writes})
            backward.append(replace(task, reads=renamed(task.reads), writes=renamed(task.writes)))

    needed = {makers[at] for task in part.backward for at in task.reads if at in makers}
    for task in part.backward:
        if missing := {makers[at] for at in task.reads if at in makers and at not in copies}:
            run({"all": set(tasks), "needed": needed, "none": missing}[together])
        is_changed = not copies.keys().isdisjoint(task.reads)
        backward.append(replace(task, reads=renamed(task.reads)) if is_changed else task)
    part.backward = backward

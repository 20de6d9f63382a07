"""Frees forward tensors, and runs their tasks again for the gradients that read them."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from shardwise.cost.profile.tasks import Part, Program, Task

__all__: list[str] = []


class Recomputation(NamedTuple):
    policy: str  # "none", "full", or one of a trainer's selective ones
    whole_layers: bool
    regathers: bool


def recomputed(program: Program, recomputation: Recomputation) -> Program:
    parts = [replace(part) for part in program.parts]
    program = Program(parts, list(program.buffers), program.results)
    users: dict[int, set[Part]] = {}
    for part in parts:
        for task in part.forward + part.backward:
            for buffer in task.reads:
                users.setdefault(buffer, set()).add(part)
    for part in parts:
        shared = {
            at for task in part.forward for at in task.writes if users.get(at, {part}) != {part}
        }
        shared |= program.results
        if recomputation.regathers:
            gathers = [t for t in part.forward if t.op == "all_gather" and _is_tensor_parallel(t)]
            _run_again(program, part, gathers, shared, at_once=False)
        policy = "full" if part.is_checkpointed else recomputation.policy if part.is_layer else ""
        if policy == "full":
            everything = recomputation.whole_layers
            _run_again(program, part, part.forward, shared, at_once=True, all_of_them=everything)
        elif policy == "per-op":
            _run_again(program, part, _cheap_per_op(part.forward), shared, at_once=True)
        elif policy in ("attention", "elementwise"):
            tasks = [task for task in part.forward if task.kind == policy]
            _run_again(program, part, tasks, shared, at_once=False)
    return program


def _is_tensor_parallel(task: Task) -> bool:
    return task.kind == "collective" and task.exchanges[0].traffic == "tensor"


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
    *,
    at_once: bool,
    all_of_them: bool = False,
) -> None:
    """They run when the part's backward phase starts, or else each just before it is needed."""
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

    if at_once and part.backward:
        needed = {makers[at] for task in part.backward for at in task.reads if at in makers}
        run(set(tasks) if all_of_them else needed)
    for task in part.backward:
        if missing := {makers[at] for at in task.reads if at in makers and at not in copies}:
            run(missing)
        is_changed = not copies.keys().isdisjoint(task.reads)
        backward.append(replace(task, reads=renamed(task.reads)) if is_changed else task)
    part.backward = backward

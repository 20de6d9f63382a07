"""Looks ahead along the paths that a pending sum can take, for a cheaper place to finish it."""

from collections.abc import Container, Sequence

from shardwise.plan.calls import Answer
from shardwise.plan.program import Program, Task
from shardwise.plan.specs import local_bytes

__all__: list[str] = []


def discounts(
    program: Program, answers: Sequence[Answer], annotated: Container[str]
) -> dict[str, float]:
    """For each value whose sum is best finished later: that cost, over the cost of doing it now.

    Later is cheaper if the tensor has shrunk by then, or if other sums have joined it.
    """
    sizes: dict[str, int] = {}  # of the values that a sum could be pending on
    passages: list[tuple[list[str], str]] = []
    for task, answer in zip(program.tasks, answers):
        terms = _terms(task, sizes, annotated) if not sizes.keys().isdisjoint(task.inputs) else []
        if terms and sum(program.readers[name] > 0 for name in task.outputs[1:]) == 0:
            passages.append((terms, task.outputs[0]))
            sizes[task.outputs[0]] = local_bytes(answer.outputs[0])
        elif answer.outputs[0].partial:
            sizes[task.outputs[0]] = local_bytes(answer.outputs[0])
    least: dict[str, float] = {}
    for terms, total in reversed(passages):
        share = least.get(total, sizes[total]) / len(terms)
        least.update({term: share for term in terms if share < sizes[term]})
    return {name: share / sizes[name] for name, share in least.items()}


def _terms(task: Task, pending: Container[str], annotated: Container[str]) -> list[str]:
    """The inputs whose pending sums can pass through the task together."""
    arriving = [
        at
        for at, name in enumerate(task.inputs)
        if name in pending and task.may_carry[at] and name not in annotated
    ]
    if arriving and task.call.is_linear_in(tuple(range(len(task.inputs)))):
        return [task.inputs[at] for at in arriving]
    return [task.inputs[at] for at in arriving if task.call.is_linear_in((at,))][:1]

"""Joins the ops that a trainer runs as one kernel, and splits attention where it does not."""

from dataclasses import replace
from typing import NamedTuple

from shardwise.cost.profile.tasks import Buffer, Part, Program, Task

__all__: list[str] = []


class Fusion(NamedTuple):
    attention: bool
    norms: bool
    elementwise: bool
    loss: bool
    loss_chunks: int
    repeats_keys: bool


def fused(program: Program, fusion: Fusion) -> Program:
    """A fused kernel's inner tensors are never written; its gradient makes them again."""
    program = program.copy()
    parts = program.parts
    for part in parts:
        if fusion.repeats_keys:
            _repeat_keys(program, part)
        if not fusion.attention:
            _split_attention(program, part)
        if not fusion.elementwise:
            _keep_activated_rows(program, part)
        for task in [each for each in part.forward if each.indices]:
            name = program.buffers[min(task.writes)].name
            _keep(program, part, task, [Buffer(task.indices, f"{name}#indices", itemsize=8)])
    readers = program.readers()
    for part in parts:
        apart: set[Task] = set()
        for group in _groups(part, readers, program.results):
            if any([task.is_loss for task in group]) and any([task.reduces for task in group]):
                is_fused = fusion.loss
                _chunk(program, part, group, fusion.loss_chunks)
            elif any([task.has_weight for task in group]) and any([t.reduces for t in group]):
                is_fused = fusion.norms
            else:
                is_fused = fusion.elementwise
            if is_fused and len(group) > 1:
                _join(program, part, group, readers)
            apart.update(() if is_fused else group)
        apart.update([task for task in part.forward if task.is_loss])
        if fusion.elementwise:
            _join_gradients(program, part, apart)
    return program


def _groups(part: Part, readers: dict[int, list[Task]], results: set[int]) -> list[list[Task]]:
    """An elementwise task joins the group that holds all the readers of its outputs."""
    groups: dict[Task, list[Task]] = {}
    found: list[list[Task]] = []
    for task in reversed(part.forward):
        if task.kind == "elementwise":
            later = [groups.get(each) for at in task.writes for each in readers.get(at, ())]
            group = later[0] if later and results.isdisjoint(task.writes) else None
            if group is None or any([each is not group for each in later]):
                found.append(group := [])
            group.insert(0, task)
            groups[task] = group
    return found


def _join(program: Program, part: Part, group: list[Task], readers: dict[int, list[Task]]) -> None:
    members, root = set(group), group[-1]
    gradients: list[Task] = []
    made: set[int] = set()
    for task in part.backward:
        is_sum = task.forward is None and task.kind == "elementwise" and len(task.reads) > 1
        if task.forward in members or (is_sum and made.issuperset(task.reads)):
            gradients.append(task)
            made.update(task.writes)
    makers = {at: task for task in group for at in task.writes}
    # What cannot be made again is kept: random numbers, and what a reduction found.
    inner = {
        at
        for at, task in makers.items()
        if task is not root and (at in readers or not (task.is_random or task.reduces))
    }
    others = [task for task in part.backward if task not in gradients]
    inner.difference_update(*[task.reads for task in others])
    forward = _merged(group, inner)
    _replace(part, "forward", group, forward, root)
    if gradients:
        consumed = made.intersection([at for task in gradients for at in task.reads])
        consumed.difference_update(*[task.reads for task in others])
        backward = _merged(gradients, inner | consumed)
        wanted = inner.intersection([at for task in gradients for at in task.reads])
        while wanted:
            sources = makers[wanted.pop()].reads
            wanted.update(inner.intersection(sources))
            backward.reads.update({at: size for at, size in sources.items() if at not in inner})
        backward.forward = forward
        _replace(part, "backward", gradients, backward, gradients[0])
    if forward.is_loss and forward.reduces:  # it passes over the logits for their sum, and again
        for task in forward, *[each for each in part.backward if each.forward is forward]:
            task.extra_traffic = sum(task.reads.values()) + sum(task.writes.values())


def _join_gradients(program: Program, part: Part, apart: set[Task]) -> None:
    """Neighbouring elementwise kernels become one, and a product adds its result to a sum."""
    others = [task for each in program.parts if each is not part for task in each.backward]
    outside = program.results.union(*[task.reads for task in others])
    last_read = {at: step for step, task in enumerate(part.backward) for at in task.reads}
    joined: list[Task] = []
    for step, task in enumerate(part.backward):
        first = joined[-1] if joined else None
        if first is None or task.kind != "elementwise" or {task.forward, first.forward} & apart:
            joined.append(task)
            continue
        passed = {at for at in first.writes if last_read.get(at) == step} - outside
        if first.kind == "elementwise":
            joined[-1] = _merged([first, task], passed)
        elif first.kind == "matmul" and task.forward is None and passed:
            both = _merged([first, task], passed)
            joined[-1] = replace(first, reads=both.reads, writes=both.writes, calls=both.calls)
        else:
            joined.append(task)
    part.backward = joined


def _merged(tasks: list[Task], inner: set[int]) -> Task:
    reads = {at: size for task in tasks for at, size in task.reads.items() if at not in inner}
    writes = {at: size for task in tasks for at, size in task.writes.items() if at not in inner}
    return Task(
        tasks[-1].op,
        "elementwise",
        {at: size for at, size in reads.items() if at not in writes},
        writes,
        exchanges=tuple([each for task in tasks for each in task.exchanges]),
        has_weight=any([task.has_weight for task in tasks]),
        is_random=any([task.is_random for task in tasks]),
        is_loss=tasks[-1].is_loss,
        reduces=any([task.reduces for task in tasks]),
        calls=tuple([each for task in tasks for each in task.calls]),
    )


def _replace(part: Part, phase: str, old: list[Task], new: Task, place: Task) -> None:
    tasks = [new if t is place else t for t in getattr(part, phase) if t is place or t not in old]
    setattr(part, phase, tasks)


def _chunk(program: Program, part: Part, group: list[Task], chunks: int) -> None:
    """The loss's short-lived tensors hold one chunk of the tokens."""
    gradients = [task for task in part.backward if task.forward in group]
    for tasks, others in (group, gradients), (gradients, []):
        kept = {at for task in others for at in task.reads}
        for at in {at for task in tasks[:-1] for at in task.writes} - kept:
            buffer = program.buffers[at]
            program.buffers[at] = buffer._replace(bytes=buffer.bytes // chunks)


def _keep_activated_rows(program: Program, part: Part) -> None:
    """Unfused experts keep their hidden rows after the gate too, and their results unsorted."""
    for task in part.forward:
        if task.op == "experts" and len(task.writes) > 2:
            buffers = [program.buffers[at] for at in list(task.writes)[2:4]]
            _keep(program, part, task, [b._replace(name=f"{b.name}#unfused") for b in buffers])


def _repeat_keys(program: Program, part: Part) -> None:
    for task in part.forward:
        if task.kind == "attention" and len(task.reads) > 2:
            queries, *others = list(task.reads.items())[:3]
            added = [
                Buffer(round(queries[1] - size), f"{program.buffers[at].name}#repeated")
                for at, size in others
                if size < queries[1]
            ]
            _keep(program, part, task, added)


def _keep(program: Program, part: Part, task: Task, buffers: list[Buffer]) -> None:
    """The task writes these too, and its gradient reads them."""
    kept = {program.add(each): each.bytes for each in buffers}
    changed = replace(task, writes={**task.writes, **kept})
    part.forward = [changed if each is task else each for each in part.forward]
    part.backward = [
        (
            replace(each, reads={**each.reads, **kept}, forward=changed)
            if each.forward is task
            else each
        )
        for each in part.backward
    ]


def _split_attention(program: Program, part: Part) -> None:
    """Products, and a softmax and a dropout between them that keep all the scores."""
    kept: dict[Task, Task] = {}
    for task in part.forward:
        if task.kind == "attention":
            size = round(task.scores * task.itemsize)
            buffer = program.buffers[next(iter(task.writes))]
            sizes = [size, size, round(task.scores)] if task.is_random else [size]
            saved = [program.add(Buffer(each, f"{buffer.name}#scores")) for each in sizes]
            kept[task] = _unfused(task, size, 3 + task.is_random, 1)
            kept[task].writes = {**task.writes, **dict(zip(saved, sizes))}
    part.forward = [kept.get(task, task) for task in part.forward]
    part.backward = list(part.backward)
    for at, task in enumerate(part.backward):
        if task.forward in kept:
            forward = kept[task.forward]
            gradient = _unfused(task, forward.scratch, 5 + 2 * forward.is_random, 2)
            gradient.reads, gradient.forward = {**task.reads, **forward.writes}, forward
            part.backward[at] = gradient


def _unfused(task: Task, size: int, passes: int, held: int) -> Task:
    """`passes` counts the scores' trips to or from memory, besides those of what is kept."""
    return replace(
        task,
        flops=task.flops / task.visible,
        visible=1.0,
        kernels=4 * held,
        scratch=held * size,
        extra_traffic=passes * size,
        scores=0.0,
    )

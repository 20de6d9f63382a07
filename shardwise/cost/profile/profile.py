"""Sums a program up part by part: the work, the collectives and the memory of each phase."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shardwise.cost.profile.tasks import Buffer, Exchange, Part, Program, Task, Weight

__all__: list[str] = []

# Fused attention makes the scores again for its gradient: five products in place of four.
_ATTENTION_GRADIENT = 1.25
# A score's softmax takes as long as so many FLOPs of its products, so narrow heads are slower.
_SOFTMAX_FLOPS = 64
# About so many FLOPs of a product take as long as a byte's trip to memory, on every shipped device.
_FLOPS_PER_BYTE = 250


class Work(NamedTuple):
    """Kernels that follow one another."""

    kernels: float = 0.0
    bytes: float = 0.0  # that elementwise kernels read and write
    operand_bytes: float = 0.0  # of products and updates, beyond what their arithmetic hides
    # FLOPs, by the rate at which they run.
    matmul: float = 0.0
    fp8: float = 0.0
    fp32: float = 0.0
    attention: float = 0.0
    attention_gradient: float = 0.0
    experts: float = 0.0


@dataclass(eq=False, slots=True)
class Phase:
    """Bytes count from what is held when it starts."""

    items: tuple[Work | Exchange, ...]
    growth: int
    peak: int
    # The peak if the weights' gradients are new tensors, and not added to earlier ones.
    fresh_peak: int
    peak_step: int  # a position among all the program's tasks
    start: int
    stop: int
    tasks: list[Task]


@dataclass(eq=False, slots=True)
class PartProfile:
    is_layer: bool
    forward: Phase
    backward: Phase
    weights: tuple[Weight, ...]
    borrowed: tuple[Weight, ...]
    handed_on: int  # the bytes that the next part reads, and that a pipeline would send
    flops: int
    largest: int  # the bytes of its largest activation
    exchanges: bool  # whether its activations go through collectives
    cached: int  # and of the casts of its weights that only autocast's cache still holds
    spans: list["Span"]  # of the whole program that it is from
    turn: int  # where that program's backward phase starts
    buffers: list[Buffer]  # of that program


class Span(NamedTuple):
    """When a buffer is held, as positions among all the tasks."""

    buffer: Buffer
    first: int
    last: int


@dataclass(eq=False, slots=True)
class Profile:
    """Every part of the model in order. Equal ones are the same object."""

    parts: list[PartProfile]
    names: list[str]  # of each part's layer
    flops: int


def profile_of(program: Program, has_fp8: bool) -> Profile:
    lists = [part.forward for part in program.parts]
    lists += [part.backward for part in reversed(program.parts)]
    tasks = [task for own in lists for task in own]
    spans = _spans(program, tasks)
    taken, freed, fresh = ([0] * (len(tasks) + 1) for _ in range(3))
    for buffer, first, last in spans.values():
        taken[first] += buffer.bytes
        freed[last] += buffer.bytes
        if buffer.role == "weight_gradient":
            fresh[last] += buffer.bytes
    phases, start = [], 0
    for own, part in zip(lists, [*program.parts, *reversed(program.parts)]):
        level = kept = peak = fresh_peak = 0
        peak_step = start
        for at, task in enumerate(own, start):
            level += taken[at]
            if level + task.scratch > peak:
                peak, peak_step = level + task.scratch, at
            fresh_peak = max(fresh_peak, level + task.scratch + kept)
            level, kept = level - freed[at], kept + fresh[at]
        items = tuple(items_of(own, has_fp8 and part.is_layer))
        stop = start + len(own)
        phases.append(Phase(items, level, peak, fresh_peak, peak_step, start, stop, own))
        start = stop
    listed = list(spans.values())
    summed = {
        part: PartProfile(
            part.is_layer,
            phases[at],
            phases[-1 - at],
            tuple(part.weights),
            tuple(part.borrowed),
            handed_on,
            part.flops,
            max([_largest(task, program.buffers) for task in part.forward], default=0),
            any([task.kind == "collective" for task in part.forward]),
            _cached(part, program.buffers, spans, phases[at].stop),
            listed,
            phases[len(program.parts)].start,
            program.buffers,
        )
        for at, (part, handed_on) in enumerate(zip(program.parts, _handed_on(program)))
    }
    parts = [summed[part] for part, _ in program.unrolled()]
    names = [part.layers[at] for part, at in program.unrolled()]
    flops = sum([part.flops for part in parts])
    return Profile(parts, names, flops)


def _largest(task: Task, buffers: list[Buffer]) -> int:
    return max([task.scratch, *[buffers[at].bytes for at in task.writes]])


def _cached(part: Part, buffers: list[Buffer], spans: dict[int, Span], stop: int) -> int:
    casts = [t for t in part.forward if t.kind == "copy" and buffers[min(t.reads)].role == "weight"]
    return sum([buffers[at].bytes for task in casts for at in task.writes if spans[at].last < stop])


def _spans(program: Program, tasks: list[Task]) -> dict[int, Span]:
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for at, task in enumerate(tasks):
        for buffer in *task.reads, *task.writes:
            first.setdefault(buffer, at)
            last[buffer] = at
    last.update(dict.fromkeys(program.results, len(tasks)))
    # A model holds its logits until it returns, with the loss.
    turn = sum([len(part.forward) for part in program.parts]) - 1
    for task in [each for each in program.parts[-1].forward if each.flops][-1:]:
        last.update({at: max(last[at], turn) for at in task.writes})
    return {at: Span(program.buffers[at], start, last[at]) for at, start in first.items()}


def _handed_on(program: Program) -> Iterator[int]:
    """For each part: the bytes that later ones read, and whose gradients come back."""
    last_reader: dict[int, Part] = {}
    for part in program.parts:
        last_reader.update({at: part for task in part.forward for at in task.reads})
    live: set[int] = set()
    for part in program.parts:
        # What is made from nothing, such as a mask, each stage makes for itself.
        varying = set(live)
        for task in part.forward:
            is_layer = task.has_weight and (task.flops or task.op.startswith("embedding"))
            if is_layer or not varying.isdisjoint(task.reads):
                varying.update(task.writes)
        live = {at for at in varying if last_reader.get(at, part) is not part}
        yield sum([program.buffers[at].bytes for at in live])


def items_of(tasks: list[Task], has_fp8: bool) -> Iterator[Work | Exchange]:
    sums = dict.fromkeys(Work._fields, 0.0)
    for task in tasks:
        if task.kind != "collective":
            moved = sum(task.reads.values()) + sum(task.writes.values())
            rate = _rate_of(task, has_fp8)
            sums["kernels"] += task.kernels
            sums["bytes"] += task.extra_traffic
            if not task.flops or (task.kind == "attention" and not task.scores):
                sums["bytes"] += moved
            else:
                hidden = sum(task.reads.values()) * (1 - exposed_reads(task))
                sums["operand_bytes"] += moved - hidden
            if rate == "fp8":  # each operand is read for its largest value, then cast
                sums["bytes"] += 1.5 * sum(task.reads.values())
            sums[rate] += task.flops * (_ATTENTION_GRADIENT if rate == "attention_gradient" else 1)
            sums[rate] += task.scores * task.visible * _SOFTMAX_FLOPS * (2 if task.forward else 1)
        if task.exchanges:
            if sums["kernels"]:
                yield Work(**sums)
                sums = dict.fromkeys(sums, 0.0)
            yield from task.exchanges
    if sums["kernels"]:
        yield Work(**sums)


def exposed_reads(product: Task) -> float:
    """Arithmetic hides the reading of the next operands, though not the writing of results."""
    return max(1 - product.flops / _FLOPS_PER_BYTE / (sum(product.reads.values()) or 1), 0.0)


def _rate_of(task: Task, has_fp8: bool) -> str:
    if task.itemsize > 2:
        return "fp32"
    if task.kind == "attention" and task.scores:
        return "attention_gradient" if task.forward else "attention"
    if has_fp8 and task.flops and (task.forward or task).has_weight:
        return "fp8"
    return "experts" if task.kind == "experts" else "matmul"

"""What an option or a move adds to a step, in seconds, at the rates of an estimate.

A kernel's time is that of the estimate's own plan, scaled by a device's FLOPs and by its bytes of
each operand. So it follows the trainer's fused kernels, its precision and its recomputation.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from math import inf
from typing import Literal, NamedTuple

from shardwise.cost import Estimate
from shardwise.cost.profile.lowering import kind_of, local_sizes
from shardwise.cost.rates import Rates
from shardwise.cost.state import State
from shardwise.graph.operation import Operation
from shardwise.plan.propagate.answers import Answer
from shardwise.plan.propagate.choice import Chooser
from shardwise.plan.shardings import Sharding
from shardwise.resharding import Step
from shardwise.search.inner.network import Network, Unit, Vertex
from shardwise.search.inner.options import Choice, Option

__all__: list[str] = []

_HIDDEN = 0.05  # what work still counts for while something else bounds the step
_PARTLY_HIDDEN = 0.25


class Move(NamedTuple):
    source: Sharding
    target: Sharding
    # "saved" is a gathered copy that a backward op reads too.
    purpose: Literal["forward", "saved", "gradient", "weight gradient", "last weight gradient"]
    is_in_layer: bool


class Stress(NamedTuple):
    """An estimate takes the longer of things that overlap. A linear program can only weigh them."""

    forward: float = 1.0  # the device's work in each phase
    backward: float = 1.0
    is_data_exposed: bool = False  # too little compute hides data parallelism's traffic
    is_host_bound: bool = False  # kernels end sooner than the host can launch the next
    bucket: int = 8  # about so many weights travel in one collective


@dataclass
class _Times:
    """Of a call's kernels in one phase, as planned."""

    fixed: float = 0.0
    by_flops: float = 0.0
    by_operand: dict[int, float] = field(default_factory=dict)  # inputs, and then outputs
    by_bytes: float = 0.0  # for the rest of its traffic

    def of(self, operation: Operation, answer: Answer, planned: Answer) -> float:
        new, old = answer.inputs + answer.outputs, planned.inputs + planned.outputs
        seconds = self.fixed + self.by_bytes * _bytes(operation, answer) / _bytes(
            operation, planned
        )
        for at, own in self.by_operand.items():
            seconds += own * new[at].bytes / (old[at].bytes or 1)
        if self.by_flops:
            seconds += self.by_flops * _flops(operation, answer) / _flops(operation, planned)
        return seconds


class Prices:
    def __init__(
        self, network: Network, planned: Choice, chooser: Chooser, estimate: Estimate, rates: Rates
    ) -> None:
        """`planned` is the choice that the estimate is of."""
        self._planned = planned
        self._chooser, self._rates, self._states = chooser, rates, cache(rates.weight)
        self._trainer, self._recompute = estimate.trainer, estimate.job.recompute
        stages = len(estimate.stages)
        bubble = (stages - 1) / estimate.job.virtual_stages
        self._each, self._once = (estimate.micro_batches + bubble) / stages, 1 / stages
        self._kernels = _kernels_of(network, planned, rates)
        self._weights = sum([w.copies for w in network.wires if w.role == "parameter"])
        self.stress(Stress())

    def stresses(self, estimate: Estimate) -> Iterator[Stress]:
        """Those that may be what bounds this step."""
        if estimate.exposed_seconds and self._trainer.data_overlap:
            yield Stress(is_data_exposed=True)
            if self._weights < Stress().bucket:
                yield Stress(is_data_exposed=True, bucket=1)
            if estimate.exposed_seconds > estimate.compute_seconds / 3:
                yield Stress(backward=_HIDDEN, is_data_exposed=True)
        latencies = sum([times.fixed for times in self._kernels.values()])
        launches = latencies / (estimate.cluster.device.kernel_latency or inf)
        if self._each * launches * self._trainer.launch_time > estimate.step_seconds / 2:
            yield Stress(_HIDDEN, _HIDDEN, is_host_bound=True)
            # Kernels that are nearly free get repeated on every device, until they bound the step.
            yield Stress(_PARTLY_HIDDEN, _PARTLY_HIDDEN, is_host_bound=True)

    def stress(self, stress: Stress) -> None:
        self._stress, self._phases = stress, (stress.forward, stress.backward)
        self._options: dict[tuple[Vertex, Option], float] = {}
        self._moves: dict[Move, float] = {}

    def option(self, vertex: Vertex, option: Option) -> float:
        """In all the instances of the vertex's unit."""
        if (seconds := self._options.get((vertex, option))) is None:
            seconds = self._options[vertex, option] = self._option(vertex, option)
        return seconds

    def move(self, move: Move) -> float:
        if (seconds := self._moves.get(move)) is None:
            seconds = self._moves[move] = self._move(move)
        return seconds

    def _option(self, vertex: Vertex, option: Option) -> float:
        node, forward, count = vertex.node, option.forward, len(vertex.unit.instances)
        if node is None:
            return count * self._source(vertex, option)
        planned = self._planned[vertex].forward
        if forward is None or planned is None:
            return 0.0
        operation, is_in_layer = node.operation, vertex.unit.is_layer
        seconds = 0.0
        for is_backward, weight in enumerate(self._phases):
            if times := self._kernels.get((vertex, bool(is_backward))):
                seconds += weight * times.of(operation, forward, planned)
        for step in forward.exchanges:
            seconds += count * self._sending(step, 1, self._again(step, is_in_layer), operation)
        for step in option.backward.exchanges if option.backward else ():
            seconds += count * self._sending(step, 0, 1, operation)
        # An annotation of the partial layout stands between the call and its wires.
        ends: list[tuple[Sharding | None, Sharding | None]]
        ends = [(side.value, own) for side, own in zip(option.inputs, forward.inputs)]
        ends += [(own, side.value) for side, own in zip(option.outputs, forward.outputs)]
        moves = [Move(a, b, "forward", is_in_layer) for a, b in ends if a and b and a is not b]
        return self._each * seconds + count * sum(map(self.move, moves))

    def _source(self, vertex: Vertex, option: Option) -> float:
        value, held = vertex.unit.block.values[vertex.position], option.outputs[0].value
        if value.role == "input" or held is None or option.stated is None:
            return 0.0
        axes = vertex.unit.annotated.storage_axes.get(vertex.position, ())
        storage = option.stated.fully_sharded(axes).axes - held.axes
        state = self._states(held, value.trainable, (), storage, self._stress.bucket)
        return self._weight(state, vertex.is_first)

    def _weight(self, state: State, is_first: bool) -> float:
        """Nothing hides the traffic of the first weights, whose gradients are the last."""
        exposed = 1 if is_first or self._stress.is_data_exposed else 1 - self._trainer.data_overlap
        each = state.local + exposed * (2 * state.gather + state.reduce)
        once = state.update + exposed * (state.last_reduce + state.last_gather)
        return self._each * each + self._once * once

    def _move(self, move: Move) -> float:
        source, target, purpose, is_in_layer = move
        if source.cuts == target.cuts and {*source.pending} <= {*target.pending}:
            return 0.0
        steps, seconds = self._chooser.route(source, target).collectives, 0.0
        if purpose.endswith("weight gradient"):
            # Its sum over replicas is part of what data parallelism does with the weight.
            summed = frozenset(dict(source.pending)) - target.axes
            bucket = self._stress.bucket
            states = [self._states(target, True, axes, (), bucket) for axes in (summed, ())]
            more, less = (self._weight(own, purpose.startswith("last")) for own in states)
            seconds = max(more - less, 0.0)
            steps = tuple([step for step in steps if not summed.issuperset(step.mesh_axes)])
        for step in steps:
            if purpose.endswith("gradient"):
                seconds += self._each * self._sending(step, 0, 1)
            else:
                is_dropped = purpose == "saved" and self._trainer.regathers_activations
                again = max(
                    self._again(step, is_in_layer), is_dropped and step.kind == "all_gather"
                )
                seconds += self._each * self._sending(step, 1, again)
        return seconds

    def _sending(
        self, step: Step, forward: float, backward: float, inside: Operation | None = None
    ) -> float:
        """A collective that runs so many times in each phase."""
        seconds = self._rates.collective(step, kind_of(inside.name) if inside else "collective")
        launch = self._trainer.launch_time * self._stress.is_host_bound * (forward + backward)
        return seconds * (forward * self._phases[0] + backward * self._phases[1]) + launch

    def _again(self, step: Step, is_in_layer: bool) -> float:
        """How often recomputation repeats a forward collective."""
        policy = self._trainer.selective if self._recompute == "selective" else self._recompute
        is_again = policy == "per-op" and step.kind in ("all_gather", "all_reduce")
        return is_in_layer * {"full": 1, "per-layer": 0.5}.get(policy, is_again)


def _kernels_of(
    network: Network, planned: Choice, rates: Rates
) -> dict[tuple[Vertex, bool], _Times]:
    """What belongs to no operand of a fused kernel is shared by its calls' bytes."""
    units = {at: run.data for run in network.runs for at in run.instances}
    owners = _owners_of(network)
    found: dict[tuple[Vertex, bool], _Times] = defaultdict(_Times)
    for kernel in rates.kernels():
        shares: list[tuple[_Times, int]] = []
        rest = kernel.by_bytes
        for call in kernel.calls:
            value = call.value if call.origin < 0 else -1
            own = owners.get((units[call.instance], call.origin, value), [])
            for vertex in own:
                node, answer = vertex.node, planned[vertex].forward
                assert node is not None and answer is not None
                times, values = found[vertex, kernel.is_backward], node.inputs + node.outputs
                shares.append((times, _bytes(node.operation, answer)))
                for value in dict.fromkeys(values):
                    if seconds := kernel.by_operand.get((call, value), 0.0) / len(own):
                        at, rest = values.index(value), rest - seconds
                        times.by_operand[at] = times.by_operand.get(at, 0.0) + seconds
        total = sum([size for _, size in shares])
        for times, size in shares:
            times.fixed += kernel.fixed * size / total
            times.by_bytes += max(rest, 0.0) * size / total
            times.by_flops += kernel.by_flops * size / total
    return found


def _owners_of(network: Network) -> dict[tuple[Unit, int, int], list[Vertex]]:
    """By origin, or by value if the plan adds the step: those whose choice sizes a kernel."""
    owners: dict[tuple[Unit, int, int], list[Vertex]] = {}
    calls = [(vertex, vertex.node) for vertex in network.vertices if vertex.node and vertex.is_call]
    for vertex, node in calls:
        owners[vertex.unit, node.origin, -1] = [vertex]
        # The terms of a gradient are added up as the value's readers make them.
        for value in dict.fromkeys(node.inputs if vertex.gradient else ()):
            owners.setdefault((vertex.unit, -1, value), []).append(vertex)
    made = {(vertex.unit, -1, value): [vertex] for vertex, node in calls for value in node.outputs}
    return made | owners


def _bytes(operation: Operation, answer: Answer) -> int:
    read = [layout.bytes for layout, reads in zip(answer.inputs, operation.reads) if reads]
    return max(sum(read) + answer.outputs[0].bytes, 1)


def _flops(operation: Operation, answer: Answer) -> float:
    if operation.rule is None:
        return 1.0
    constraints = operation.rule.constraints
    tensors = [*zip(constraints.inputs, answer.inputs), *zip(constraints.outputs, answer.outputs)]
    local = local_sizes([factor.size for factor in constraints.factors], tensors)
    return max(answer.load * sum([each.flops(local) for each in operation.rule.contractions]), 1.0)

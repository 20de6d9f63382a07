"""What an option or a move adds to a step, in seconds, at the rates of an estimate.

A kernel's time is that of the estimate's own plan, scaled by the bytes and FLOPs of a device. So it
follows the trainer's fused kernels, its precision and its recomputation.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from math import inf
from typing import NamedTuple

from shardwise.cost import Estimate
from shardwise.cost.profile.lowering import kind_of, local_sizes
from shardwise.cost.rates import Rates
from shardwise.graph.operation import Operation
from shardwise.plan.propagate.answers import Answer
from shardwise.plan.propagate.choice import Chooser
from shardwise.plan.shardings import Sharding
from shardwise.resharding import Step
from shardwise.search.inner.network import Network, Vertex
from shardwise.search.inner.options import Choice, Option

__all__: list[str] = []


class Move(NamedTuple):
    source: Sharding
    target: Sharding
    # "forward", "saved" if a backward op reads the copy too, "gradient" or "weight gradient"
    purpose: str
    is_in_layer: bool


class Stress(NamedTuple):
    """How to price what an estimate takes a maximum of, and a linear program cannot."""

    is_data_exposed: bool = False  # there is too little compute to hide data parallelism behind
    is_host_bound: bool = False  # kernels end sooner than the host can launch the next


class Prices:
    def __init__(
        self, network: Network, planned: Choice, chooser: Chooser, estimate: Estimate, rates: Rates
    ) -> None:
        """`planned` is the choice that the estimate is of."""
        self._chooser, self._rates, self._planned = chooser, rates, planned
        self._trainer, self._recompute = estimate.trainer, estimate.job.recompute
        stages = len(estimate.stages)
        bubble = (stages - 1) / estimate.job.virtual_stages
        self._each, self._once = (estimate.micro_batches + bubble) / stages, 1 / stages
        self._states = cache(rates.weight)
        self._kernels = _kernels_of(network, planned, rates)
        self._launches = sum([fixed for fixed, _, _ in self._kernels.values()])
        self.stress(Stress())

    def stresses(self, estimate: Estimate) -> Iterator[Stress]:
        """Those that may be what bounds this step."""
        if estimate.exposed_seconds and self._trainer.data_overlap:
            yield Stress(is_data_exposed=True)
        launches = self._launches / (estimate.cluster.device.kernel_latency or inf)
        if self._each * launches * self._trainer.launch_time > estimate.step_seconds / 2:
            yield Stress(is_host_bound=True)

    def stress(self, stress: Stress) -> None:
        self._exposed = 1.0 if stress.is_data_exposed else 1 - self._trainer.data_overlap
        self._launch = self._trainer.launch_time * stress.is_host_bound
        self._device = _IDLE_DEVICE if stress.is_host_bound else 1.0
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
        fixed, by_bytes, by_flops = self._kernels[vertex]
        seconds = fixed + by_bytes * _bytes(operation, forward) / _bytes(operation, planned)
        if by_flops:
            seconds += by_flops * _flops(operation, forward) / _flops(operation, planned)
        sent = [(step, self._runs(step, is_in_layer)) for step in forward.exchanges]
        sent += [(step, 1) for step in option.backward.exchanges] if option.backward else []
        inside = sum([times * self._sending(step, operation.name) for step, times in sent])
        # An annotation of the partial layout stands between the call and its wires.
        ends: list[tuple[Sharding | None, Sharding | None]]
        ends = [(side.value, own) for side, own in zip(option.inputs, forward.inputs)]
        ends += [(own, side.value) for side, own in zip(option.outputs, forward.outputs)]
        moves = [Move(a, b, "forward", is_in_layer) for a, b in ends if a and b and a is not b]
        moved = sum(map(self.move, moves))
        return self._each * (self._device * seconds + count * inside) + count * moved

    def _source(self, vertex: Vertex, option: Option) -> float:
        value, held = vertex.unit.block.values[vertex.position], option.outputs[0].value
        if value.role == "input" or held is None or option.stated is None:
            return 0.0
        axes = vertex.unit.annotated.storage_axes.get(vertex.position, ())
        storage = option.stated.fully_sharded(axes).axes - held.axes
        return self._weight(held, value.trainable, frozenset(), storage)

    def _weight(
        self, held: Sharding, trainable: bool, summed: frozenset[str], storage: frozenset[str]
    ) -> float:
        state = self._states(held, trainable, summed, storage)
        each = state.local + self._exposed * (2 * state.gather + state.reduce)
        once = state.update + self._exposed * (state.last_reduce + state.last_gather)
        return self._each * each + self._once * once

    def _move(self, move: Move) -> float:
        source, target, purpose, is_in_layer = move
        if source.cuts == target.cuts and {*source.pending} <= {*target.pending}:
            return 0.0
        steps, seconds = self._chooser.route(source, target).collectives, 0.0
        if purpose == "weight gradient":
            # Its sum over replicas is part of what data parallelism does with the weight.
            none = frozenset[str]()
            summed = frozenset(dict(source.pending)) - target.axes
            more, less = (self._weight(target, True, axes, none) for axes in (summed, none))
            seconds = max(more - less, 0.0)
            steps = tuple([step for step in steps if not summed.issuperset(step.mesh_axes)])
        for step in steps:
            times = self._runs(step, is_in_layer) if purpose in ("forward", "saved") else 1
            is_regathered = purpose == "saved" and self._trainer.regathers_activations
            times = max(times, 1 + (is_regathered and step.kind == "all_gather"))
            seconds += self._each * times * self._sending(step)
        return seconds

    def _sending(self, step: Step, op: str = "") -> float:
        seconds = self._rates.collective(step, kind_of(op) if op else "collective")
        return self._device * seconds + self._launch

    def _runs(self, step: Step, is_in_layer: bool) -> float:
        """How often a forward collective runs, with recomputation."""
        policy = self._trainer.selective if self._recompute == "selective" else self._recompute
        is_again = policy == "per-op" and step.kind in ("all_gather", "all_reduce")
        return 1 + is_in_layer * {"full": 1, "per-layer": 0.5}.get(policy, is_again)


_IDLE_DEVICE = 0.05  # what the device's time still counts for while the host bounds it


def _kernels_of(network: Network, planned: Choice, rates: Rates) -> dict[Vertex, list[float]]:
    """Each call's three times. Those of a fused kernel are shared out by its calls' bytes."""
    units = {at: run.data for run in network.runs for at in run.instances}
    by_origin = {(v.unit, v.node.origin): v for v in network.vertices if v.node and v.is_call}
    by_value = {(v.unit, value): v for v in by_origin.values() for value in v.outputs}
    found: dict[Vertex, list[float]] = defaultdict(lambda: [0.0] * 3)
    for calls, *times in rates.kernels():
        shares: list[tuple[Vertex, int]] = []
        for at, origin, value in calls:
            vertex = by_origin.get((units[at], origin)) or by_value.get((units[at], value))
            if vertex and vertex.node and (answer := planned[vertex].forward):
                shares.append((vertex, _bytes(vertex.node.operation, answer)))
        total = sum([size for _, size in shares])
        for vertex, size in shares:
            found[vertex] = [old + new * size / total for old, new in zip(found[vertex], times)]
    return found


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

"""What one call, collective or weight adds to an estimate, for a search to weigh others."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from shardwise import dtypes
from shardwise.cost.compute import Compute
from shardwise.cost.job import Precision
from shardwise.cost.network import Network
from shardwise.cost.profile.lowering import exchange_of
from shardwise.cost.profile.profile import Profile, Work, exposed_reads, items_of
from shardwise.cost.profile.profiler import Placement, data_axes
from shardwise.cost.profile.tasks import Buffer, Call, Kind, Task, Weight
from shardwise.cost.state import State, States
from shardwise.cost.trainers import Trainer
from shardwise.plan import Planner
from shardwise.plan.shardings import Sharding
from shardwise.resharding import Step

__all__: list[str] = []


class Kernel(NamedTuple):
    """The seconds of a task in a micro-batch, summed over the layers that it stands for."""

    calls: tuple[Call, ...]
    is_backward: bool  # whether it runs in that phase
    fixed: float
    by_bytes: float
    by_flops: float
    by_operand: dict[tuple[Call, int], float]  # the part of `by_bytes` that each value takes


class Saved(NamedTuple):
    """A tensor that the backward phase finds in memory."""

    bytes: float  # in all the layers that it stands for
    readers: list[tuple[Call, int]]  # each with the value that it takes it for, or -1
    is_made_here: bool  # in its readers' own layer


class Rates:
    def __init__(
        self,
        planner: Planner,
        placement: Placement,
        profile: Profile,
        trainer: Trainer,
        network: Network,
        compute: Compute,
        states: States,
        precision: Precision,
        weights_dtype: str,
    ) -> None:
        self.planner, self.placement = planner, placement
        self.data_axes = {*data_axes(placement.layout)} & {*placement.mesh.names}
        self._profile, self._trainer, self._states = profile, trainer, states
        self._network, self._compute = network, compute
        self._has_fp8 = precision.has_fp8
        self._itemsizes = {weights_dtype: dtypes.itemsize(precision.dtype)}

    def kernels(self) -> Iterator[Kernel]:
        """As the trainer fuses and recomputes them."""
        seconds = self._compute.seconds
        per_byte, streamed = seconds(Work(bytes=1)), seconds(Work(operand_bytes=1))
        for part, count in Counter(self._profile.parts).items():
            for at, task in enumerate(part.forward.tasks + part.backward.tasks):
                for work in items_of([task], self._has_fp8 and part.is_layer):
                    if isinstance(work, Work):
                        fixed = seconds(Work(work.kernels))
                        moving = seconds(Work(bytes=work.bytes, operand_bytes=work.operand_bytes))
                        rest = max(seconds(work) - fixed - moving, 0.0)
                        times = count * fixed, count * moving, count * rest
                        rate = count * (streamed if work.operand_bytes else per_byte)
                        shown = exposed_reads(task) if work.operand_bytes else 1.0
                        operands = _by_operand(task, part.buffers, rate * shown, rate)
                        yield Kernel(task.calls, at >= len(part.forward.tasks), *times, operands)

    def saved(self) -> Iterator[Saved]:
        for part, count in Counter(self._profile.parts).items():
            made, again = (
                {at for task in phase.tasks for at in task.writes}
                for phase in (part.forward, part.backward)
            )
            readers: dict[int, list[tuple[Call, int]]] = {}
            for task in [each for each in part.backward.tasks if each.calls]:
                owners = _owners(task, part.buffers)
                for at in task.reads:
                    if part.buffers[at].role == "activation" and at not in again:
                        owner = owners.get(part.buffers[at].name, (task.calls[0], -1))
                        readers.setdefault(at, []).append(owner)
            for at, own in readers.items():
                yield Saved(count * part.buffers[at].bytes, own, at in made)

    def collective(self, step: Step, inside: Kind = "collective") -> float:
        """The seconds that compute does not hide."""
        exchange = exchange_of(step, inside, self.data_axes, self._itemsizes)
        hidden: float = getattr(self._trainer, f"{exchange.traffic}_overlap")
        return self._network.exchange_seconds(exchange, self._trainer) * (1 - hidden)

    def weight(
        self,
        held: Sharding,
        trainable: bool,
        summed: Collection[str],
        storage: Collection[str],
        bucket: int,
    ) -> State:
        """Its gradient is added up over `summed`, in one collective for `bucket` such weights."""
        names, dtype = held.spec.mesh.names, held.type.dtype
        alike = {*storage, *self.data_axes, *summed} - held.axes
        weight = Weight(
            "",
            bucket * held.bytes // dtypes.itemsize(dtype),
            self._itemsizes.get(dtype) or dtypes.itemsize(dtype),
            trainable,
            tuple([axis for axis in names if axis in alike]),
            tuple([axis for axis in names if axis in storage]),
        )
        return State(*[figure / bucket for figure in self._states.of([weight])])


def _by_operand(
    task: Task, buffers: list[Buffer], reading: float, writing: float
) -> dict[tuple[Call, int], float]:
    owners = _owners(task, buffers)
    found: dict[tuple[Call, int], float] = {}
    for touched, rate in (task.reads, reading), (task.writes, writing):
        for at, size in touched.items():
            if owner := owners.get(buffers[at].name):
                found[owner] = found.get(owner, 0.0) + size * rate
    return found


def _owners(task: Task, buffers: list[Buffer]) -> dict[str, tuple[Call, int]]:
    """By name, since casts and recomputation make new buffers but keep their names."""
    return {buffers[at].name: (call, value) for call in task.calls for at, value in call.operands}

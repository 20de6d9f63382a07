"""The choices that a search has, once the user's are pinned."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import permutations
from math import prod
from typing import NamedTuple

from shardwise.cost import Cluster, Estimate, Estimator, Job, Trainer
from shardwise.cost.division import divisors
from shardwise.cost.network import Network
from shardwise.cost.profile.profiler import batch_axes, data_axes, named_axes, stores_in_shards
from shardwise.errors import ShardingError
from shardwise.graph import Graph
from shardwise.mesh import Mesh
from shardwise.plan import Layout
from shardwise.search.outer.layouts import Source, data_layout, shipped_for, with_batch
from shardwise.search.outer.limits import Limits

__all__: list[str] = []

_ORDER = "pp", "dp", None, "ep", "cp", "tp"  # outermost first; None for a user's own axes
USUAL_AXES = tuple(filter(None, _ORDER))
_MOST_STAGES = 64
_MOST_VIRTUAL_STAGES, _MOST_UNEVEN_VIRTUAL_STAGES = 16, 4
_LEAST_TOKENS, _LONG = 128, 8192  # of a sequence, on a device of cp

# The sizes above 1 of the axes that divide a layer's work: all but dp and a pipeline's.
Division = tuple[tuple[str, int], ...]
Zero = tuple[int, int | None]  # the stage and the shard group


class Pins(NamedTuple):
    """What the user chose. None leaves a choice open."""

    mesh: Mesh | None
    layouts: tuple[Source, ...]
    micro_batch: int | None
    zero: int | None
    shard_group: int | None
    recompute: str | None
    virtual_stages: int | None


class Family(NamedTuple):
    """The candidates that differ only in their settings, and in the order of the mesh's axes."""

    source: Source
    division: Division
    dp: int
    pp: int


class Space:
    def __init__(
        self,
        estimator: Estimator,
        cluster: Cluster,
        job: Job,
        trainer: Trainer | None,
        limits: Limits,
        pins: Pins,
    ) -> None:
        self.estimator, self.cluster, self.trainer = estimator, cluster, trainer
        self.limits, self.pins = limits, pins
        self.has_fixed_sizes = estimator._graph is not None
        alone = job if self.has_fixed_sizes else replace(job, batch=pins.micro_batch or 1)
        whole = estimator.estimate(cluster, Mesh(dp=1), data_layout(frozenset()), alone, trainer)
        graph, stage = whole._rates().planner.training.graph, whole.stages[0]
        self.name, self.layers, self.whole = graph.name, stage.layers, stage.memory
        self.weights = weights_of(whole)
        self.batch = job.batch or whole.job.batch or 1
        self.at_once = whole.job.micro_batch or 1  # the examples that a fixed graph holds
        self.job = replace(job, batch=self.batch)
        weights = [node.inputs["up"] for node in graph.nodes if node.op == "experts"]
        self._experts = [graph.values[str(name)].shape[0] for name in weights]
        keys = [node.inputs.get("k") for node in graph.nodes if "attention" in node.op]
        self._seq = whole.job.seq if keys else None
        self._heads = {graph.values[str(name)].shape[1] for name in keys if name}
        self._pinned = dict(pins.mesh.axes) if pins.mesh else {}
        self._partials = {own: with_batch(own.layout) for own in pins.layouts if own.is_partial}
        self._is_pipeline = not any(["pp" in named_axes(own.layout) for own in pins.layouts])

    def divisions(self, devices: int) -> list[Division]:
        """Each comes after those whose sizes divide its own."""
        if self.pins.layouts:
            axes = [axis for own in self.pins.layouts for axis in named_axes(own.layout)]
            axes += ["tp"] * bool(self._partials)
        else:
            axes = [axis for axis in self.limits.axes if self._is_useful(axis)]
        outer = {"dp", "pp"} if self._is_pipeline else {"dp"}
        found: list[Division] = [()]
        for axis in _ordered({*axes, *self._pinned} - outer):
            found = [
                (*own, (axis, size)) if size > 1 else own
                for own in found
                for size in self._sizes(axis, devices // size_of(own), devices)
                if axis in self._pinned or self._may_have(axis, size)
            ]
        return sorted(found, key=size_of)

    def is_short(self, division: Division, devices: int) -> bool:
        """Whether cp cuts sequences that need no cutting, where dp could take the devices."""
        size = dict(division).get("cp", 1)
        is_free = size > 1 and "cp" not in self._pinned and self.batch >= devices
        return is_free and (self._seq or _LONG * size) // size < _LONG

    def sources(self, division: Division) -> list[Source]:
        axes = frozenset(dict(division))
        if not self.pins.layouts:
            return shipped_for(axes, bool(self._experts), self.limits)
        return [own for own in self.pins.layouts if axes <= {*named_axes(own.layout)}]

    def partials(self, division: Division) -> list[Layout]:
        """What the inner search may complete."""
        axes = frozenset(dict(division))
        if self.pins.layouts:
            return [
                layout
                for own, layout in self._partials.items()
                if layout is not own.layout or axes - {*data_axes(layout)}
                if {*named_axes(layout)} - layout._optional_axes <= {"dp", *axes}
            ]
        is_open = self.limits.is_open and axes - {"ep", "cp"}
        return [data_layout(axes & {"ep", "cp"})] if is_open else []

    def families(self, source: Source, division: Division, devices: int) -> Iterator[Family]:
        rest = devices // size_of(division)
        for pp in self._sizes("pp", rest, devices) if self._is_pipeline else [1]:
            family = Family(source, division, rest // pp, pp)
            if "pp" not in self._pinned and pp > 1 and not self._may_have("pp", pp):
                continue
            if family.dp > 1 and "dp" not in _axes_of(source.layout)[0]:
                continue
            if family.dp in self._sizes("dp", rest, devices) and self.micro_batches(family):
                yield family

    def mesh(self, family: Family) -> Mesh:
        sizes = {"pp": family.pp, "dp": family.dp, **dict(family.division)}
        layout, pinned = family.source.layout, self.pins.mesh
        needed = _axes_of(layout)[0] - layout._optional_axes
        axes = _ordered({axis for axis, size in sizes.items() if size > 1} | needed)
        if pinned and pinned.size == prod(sizes.values()):
            axes = [*[axis for axis in axes if axis not in pinned.axes], *pinned.names]
        return Mesh({axis: sizes.get(axis, 1) for axis in axes or ["dp"]})

    def orders(self, mesh: Mesh) -> list[Mesh]:
        """One of each way in which the axes can lie across the nodes."""
        if not self.limits.is_open or (self.pins.mesh and self.pins.mesh.size == mesh.size):
            return [mesh]
        units = [(axis, 1) for axis, size in mesh.axes.items() if size == 1]
        found: dict[tuple[int, ...], Mesh] = {}
        for order in permutations([each for each in mesh.axes.items() if each[1] > 1]):
            own = Mesh(dict([*units, *order])) if found else mesh
            network = Network(self.cluster, own)
            found.setdefault(tuple([network.group((axis,)).nodes for axis in mesh.names]), own)
        return list(found.values())

    def replicas(self, family: Family) -> int:
        sizes = {"dp": family.dp, **dict(family.division)}
        return prod([sizes.get(axis, 1) for axis in _axes_of(family.source.layout)[1]])

    def micro_batches(self, family: Family) -> Sequence[int]:
        """Their sizes, smallest first."""
        replicas = self.replicas(family)
        if self.has_fixed_sizes:
            sizes = [-(-self.at_once // replicas)] * (replicas <= self.at_once)
        else:
            sizes = [] if self.batch % replicas else divisors(self.batch // replicas)
        least = family.pp if self.limits.needs_full_pipeline else 0
        sizes = [size for size in sizes if self.pins.micro_batch in (None, size)]
        return [size for size in sizes if self.count(family, size) >= least]

    def count(self, family: Family, micro_batch: int) -> int:
        """Of the micro-batches that each replica takes in a step."""
        at_once = self.at_once if self.has_fixed_sizes else micro_batch * self.replicas(family)
        return self.batch // at_once

    def stages(self, family: Family) -> list[int]:
        """Of ZeRO, from the lowest."""
        if self.pins.zero is not None or stores_in_shards(family.source.layout):
            return [3 if self.pins.zero is None else self.pins.zero]
        return [stage for stage in self.limits.zero if self.estimator.train or stage in (0, 3)]

    def zeros(self, family: Family, with_every_group: bool = False) -> list[Zero]:
        """The leanest comes last."""
        layout, pins, sizes = family.source.layout, self.pins, dict(family.division)
        inner = prod([sizes.get(axis, 1) for axis in _axes_of(layout)[2]])
        replicas, stages = family.dp * inner, self.stages(family)
        if replicas == 1 and not pins.shard_group:
            # With nothing to shard, FSDP still casts the weights in place of autocast.
            casts = self.estimator.train and not self.trainer and (sizes or family.pp > 1)
            stages = stages[:1] + [stage for stage in stages[1:] if stage > 1 and casts]
        if pins.shard_group:
            return [(stage, pins.shard_group) for stage in stages if stage or pins.zero == 0]
        in_node = self.cluster.node_size * inner // size_of(family.division)
        groups = [size for size in divisors(replicas)[1:-1] if with_every_group or size == in_node]
        hybrid = [(stage, size) for stage in stages[-1:] if stage for size in groups]
        hybrid *= self.limits.has_shard_groups
        return [*[(stage, None) for stage in stages[:-1]], *hybrid, (stages[-1], None)]

    def recomputations(self) -> Sequence[str]:
        """The leanest comes last."""
        if self.pins.recompute:
            return [self.pins.recompute]
        return self.limits.recomputations if self.estimator.train else ["none"]

    def virtual_stages(self, family: Family, micro_batch: int) -> list[int]:
        if self.pins.virtual_stages:
            return [self.pins.virtual_stages]
        pp = family.pp
        if pp == 1 or not self.estimator.train or self.count(family, micro_batch) % pp:
            return [1]
        if self.layers % pp == 0:
            return [size for size in divisors(self.layers // pp) if size <= _MOST_VIRTUAL_STAGES]
        # The input and the output layers can each be a chunk.
        return [1, *range(2, min((self.layers + 2) // pp, _MOST_UNEVEN_VIRTUAL_STAGES) + 1)]

    def _sizes(self, axis: str, within: int, devices: int) -> list[int]:
        if axis in self._pinned:
            return [self._pinned[axis]] * (within % self._pinned[axis] == 0)
        return [1] if prod(self._pinned.values()) == devices else divisors(within)

    def _is_useful(self, axis: str) -> bool:
        return bool({"ep": self._experts, "cp": self._seq}.get(axis, True))

    def _may_have(self, axis: str, size: int) -> bool:
        if size == 1:
            return True
        if axis == "pp" and self._is_pipeline:
            is_even = self.layers % size == 0 or not self.limits.needs_even_stages
            return "pp" in self.limits.axes and is_even and size <= min(self.layers, _MOST_STAGES)
        if axis == "cp" and self._seq:
            is_long = bool(self.pins.layouts) or self._seq // size >= _LEAST_TOKENS
            return is_long and self._seq % size == 0
        if axis == "tp" and not self.limits.is_open:
            return all([count % size == 0 for count in self._heads])
        return axis != "ep" or all([count % size == 0 for count in self._experts])


def first_graph(estimator: Estimator, micro_batch: int | None, seq: int | None) -> Graph:
    """The one that every search starts with, of two replicas. It imports a symbolic model."""
    return estimator._profiler.planner(2 * (micro_batch or 1), seq).training.graph


def weights_of(estimate: Estimate) -> int:
    """The elements that a device computes with, however ZeRO stores them."""
    parts = estimate._rates()._profile.parts
    return sum([weight.elements for part in parts for weight in part.weights])


def size_of(division: Division) -> int:
    return prod([size for _, size in division])


def extends(division: Division, other: Division) -> bool:
    """Whether it is the other, with cp one prime factor larger."""
    sizes, before = dict(division), dict(other)
    factor, rest = divmod(sizes.pop("cp", 1), before.pop("cp", 1))
    return sizes == before and not rest and len(divisors(factor)) == 2


def check_mesh(mesh: Mesh | None, devices: int, limits: Limits, trainer: str | None) -> None:
    if mesh and devices % mesh.size:
        raise ShardingError(
            f"the mesh {mesh} has {mesh.size:,} devices, which does not divide {devices:,}; "
            "give a multiple of that, or leave the number of devices out"
        )
    for axis, size in mesh.axes.items() if mesh else ():
        if size > 1 and axis in _ORDER and axis not in limits.axes:
            raise ShardingError(
                f"for {trainer}, the mesh axes are {', '.join(limits.axes)}, without {axis}; "
                f"leave out that axis, or {trainer}"
            )


def _ordered(axes: set[str]) -> list[str]:
    return sorted(axes, key=lambda axis: (_ORDER.index(axis if axis in _ORDER else None), axis))


@lru_cache(maxsize=256)
def _axes_of(layout: Layout) -> tuple[frozenset[str], tuple[str, ...], tuple[str, ...]]:
    """Those that it names, those of its batch and those of its data."""
    return frozenset(named_axes(layout)), batch_axes(layout), data_axes(layout)

"""What a layout fixes in each block of a training graph, on a mesh."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from shardwise.cuts import Cuts, mesh_axes, simplified
from shardwise.errors import ShardingError, did_you_mean
from shardwise.graph.blocks import Block
from shardwise.graph.nodes import Value
from shardwise.graph.runs import Run
from shardwise.plan.layout.coverage import BlockCoverage, Coverages
from shardwise.plan.layout.entries import REST, STRIPED, Entry
from shardwise.plan.layout.layout import Layout
from shardwise.plan.shardings import Sharding, Shardings

__all__: list[str] = []

# With n stripes each, no device has over 1 + 1 / n times its share of a causal mask.
_MOST_STRIPES = 16


@dataclass(eq=False, slots=True)
class Annotated:
    """A block and its annotations. A value's are in the block that makes it or first uses it."""

    block: Block
    values: dict[int, tuple[Sharding, Entry]] = field(default_factory=dict)
    storage_axes: dict[int, tuple[str, ...]] = field(default_factory=dict)
    # By the position of a forward node, and then by the value that it reads.
    entering: dict[int, dict[int, tuple[Sharding, Entry]]] = field(default_factory=dict)
    outputs: dict[str, tuple[Sharding, Entry]] = field(default_factory=dict)  # by label

    def constraints(self) -> object:
        """Equal for blocks whose operations run alike, however their parameters are stored."""
        parts: list[Any] = [("value", self.values), ("output", self.outputs)]
        parts += self.entering.items()
        return self.block, *[(at, key, own[0]) for at, part in parts for key, own in part.items()]


class Annotations:
    """Each group of targets goes to the first entry that matches and fits it."""

    def __init__(self, layout: Layout, coverages: Coverages, shardings: Shardings) -> None:
        self._layout, self._shardings, self._mesh = layout, shardings, shardings.mesh
        self._entries = coverages.selector.applicable(layout)
        self._coverage = coverages.of(self._entries)
        self._winners: dict[int, tuple[int, Sharding | tuple[str, ...]]] = {}  # by group
        for position, entry in enumerate(self._entries):
            with entry.blamed():
                self._check_axes(entry)
                if not entry.may_not_fit:
                    coverages.selector.check_matches(entry)
                self._apply(position, entry)
        runs = self._coverage.runs
        blocks = {data: self._annotated(data) for data in dict.fromkeys(run.data for run in runs)}
        self.runs = [Run(*run[:2], blocks[run.data]) for run in runs]

    def causes(self) -> dict[str, str]:
        """The annotations behind each value that has any, in words."""
        causes: dict[str, str] = {}
        for entry, name in self._won("value", "storage"):
            earlier = causes.get(name)
            causes[name] = f"{earlier} and {entry}" if earlier else f"annotated by {entry}"
        return causes

    def stated(self) -> set[str]:
        """The values whose sharding the layout states."""
        return {name for _, name in self._won("value")}

    def _won(self, *kinds: str) -> Iterator[tuple[str, str]]:
        for position, (entry, groups) in enumerate(zip(self._entries, self._coverage.targets)):
            text = str(entry)
            for target, group in groups.items():
                if target.kind in kinds and self._winners.get(group, (None,))[0] == position:
                    yield text, target.value

    def _apply(self, position: int, entry: Entry) -> None:
        lost_to, stands = None, False
        for group, value in self._coverage.groups[position].items():
            wanted = self._wanted(entry, value)
            if wanted is not None:
                winner, held = self._winners.setdefault(group, (position, wanted))
                if held == wanted:
                    stands = True
                else:
                    lost_to = self._entries[winner]
        if lost_to and not (stands or entry.may_be_overridden or entry.may_not_fit):
            raise ShardingError(
                f"{entry.pattern!r} has no effect, as the first match wins, and that is {lost_to}; "
                "put it earlier, or remove it. Tied parameters are one tensor"
            )

    def _annotated(self, covered: BlockCoverage) -> Annotated:
        found, winners = Annotated(covered.block), self._winners
        won = [(*winners[each[0]], *each[1:]) for each in covered.targets if each[0] in winners]
        for position, wanted, kind, value, where in sorted(won, key=lambda each: each[0]):
            if isinstance(wanted, tuple):
                found.storage_axes[value] = wanted
            elif kind == "value":
                found.values[value] = wanted, self._entries[position]
            elif kind == "output":
                found.outputs[where] = wanted, self._entries[position]
            else:
                found.entering.setdefault(where, {})[value] = wanted, self._entries[position]
        return found

    def _check_axes(self, entry: Entry) -> None:
        mesh = self._mesh
        per_axis = [entry.sharding] if entry.section == "fully_shard" else entry.sharding
        for axis in (axis for cuts in per_axis if cuts != REST for axis in mesh_axes(cuts)):
            if axis not in mesh.axes and axis not in self._layout._optional_axes:
                hint = did_you_mean(axis, (*mesh.names, "null"))
                raise ShardingError(
                    f"the mesh {mesh} has no axis {axis!r}; add it to the mesh, or write null for "
                    f"a tensor axis that is whole.{hint}"
                )

    def _wanted(self, entry: Entry, value: Value) -> Sharding | tuple[str, ...] | None:
        if entry.section == "fully_shard":
            return mesh_axes(self._effective(entry.sharding))
        try:
            return self._fit(entry, value)
        except ShardingError as error:
            if entry.may_not_fit:
                return None
            raise ShardingError(f"{value.name}: {error}") from None

    def _fit(self, entry: Entry, value: Value) -> Sharding:
        rank = len(value.shape)
        # An input without a sequence, such as a label per example, has none to stripe.
        dims = [own for at, own in enumerate(entry.sharding) if at < rank or own[:1] != (STRIPED,)]
        if REST in dims and (rank == 0 or rank >= len(dims) - 1):
            at = dims.index(REST)
            dims = dims[:at] + [()] * (rank - len(dims) + 1) + dims[at + 1 :] if rank else []
        if len(dims) != rank or REST in dims:
            raise ShardingError(
                f"its shape is {list(value.shape)}, so its sharding needs {rank} items, not "
                f"{len(dims) - dims.count(REST)}; write null for an axis that is whole"
            )
        # An axis of size 1 is there to be broadcast, and every device needs it.
        cuts = [() if size == 1 else self._sized(own, size) for size, own in zip(value.shape, dims)]
        return self._shardings.of(self._mesh.tensor(value.shape, cuts, dtype=value.dtype))

    def _sized(self, cuts: Cuts, size: int) -> Cuts:
        """Stripes depend on the first mesh axis alone, so that later ones only cut them further."""
        if cuts[:1] == (STRIPED,):
            devices = self._mesh.axes.get(str(cuts[1]), 1)
            counts = range(_MOST_STRIPES, 1, -1) if devices > 1 else ()
            cuts = (next((n for n in counts if size % (n * devices) == 0), 1), *cuts[1:])
        return self._effective(cuts)

    def _effective(self, cuts: Cuts) -> Cuts:
        """The cuts without the mesh axes that cut nothing: those absent, or of size 1."""
        sizes = self._mesh.axes
        return simplified(cut for cut in cuts if isinstance(cut, int) or sizes.get(cut, 1) > 1)

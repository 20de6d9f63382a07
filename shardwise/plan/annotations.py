"""Matches a layout's patterns against a graph, on a mesh."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from shardwise import dtypes
from shardwise.cuts import Cuts, mesh_axes, simplified
from shardwise.errors import ShardingError, did_you_mean
from shardwise.graph.graph import Graph, Node, Value, names_in
from shardwise.mesh import Mesh
from shardwise.plan.layout import REST, Entry, Layout
from shardwise.plan.patterns import matching, suggestion
from shardwise.spec import TensorSpec

__all__: list[str] = []

_STATE = ("parameter", "buffer")
_NOUNS = {
    "inputs": "input",
    "parameters": "parameter or buffer",
    "outputs": "output",
    "tensors": "tensor",
    "fully_shard": "parameter",
    "module input": "module that runs an op",
    "module output": "module that runs an op",
}


class Annotations:
    """What a layout fixes."""

    def __init__(self, layout: Layout, graph: Graph, mesh: Mesh) -> None:
        self.values: dict[str, TensorSpec] = {}
        self.outputs: dict[str, TensorSpec] = {}  # by label
        self.entering: dict[str, dict[str, TensorSpec]] = {}  # by node, then by value that it reads
        self.storage_axes: dict[str, tuple[str, ...]] = {}  # of the fully sharded parameters
        self.causes: dict[str, str] = {}  # by value
        self._layout, self._graph, self._mesh = layout, graph, mesh
        self._claims: dict[tuple[str, ...], tuple[Entry, object]] = {}
        self._fitted: dict[object, TensorSpec] = {}
        for entry in self._applicable():
            try:
                self._apply(entry)
            except ShardingError as error:
                raise ShardingError(f"{entry.where}: {error}") from None

    def cause_of_output(self, label: str) -> str:
        return str(self._claims["output", label][0])

    def cause_of_entering(self, node: str, value: str) -> str:
        return str(self._claims["entering", node, value][0])

    def _applicable(self) -> list[Entry]:
        entries = self._layout._entries
        conditions = list(dict.fromkeys(entry.when for entry in entries if entry.when))
        modules = [*self._runs, *(alias.rpartition(".")[0] for alias in self._graph.aliases)]
        names = [*modules, *self._names("parameters")]
        met = [condition for condition in conditions if matching(condition, names)]
        if conditions and not met:
            raise ShardingError(
                f"{self._layout.name}: the layout is for models with a module such as "
                f"{', '.join(conditions[:3])}, and {self._graph.name} has none; write a layout "
                f"with its names.{suggestion(conditions[0], modules)}"
            )
        return [entry for entry in entries if not entry.when or entry.when in met]

    def _apply(self, entry: Entry) -> None:
        known = self._names(entry.section)
        names = matching(entry.pattern, known)
        self._check_axes(entry)
        if not names and not entry.may_not_fit:
            raise ShardingError(
                f"{entry.pattern!r} matches no {_NOUNS[entry.section]}."
                + suggestion(entry.pattern, known)
            )
        lost_to, stands = None, False
        for key, value in self._targets(entry.section, names):
            wanted = self._wanted(entry, value)
            if wanted is None:
                continue
            winner, held = self._claims.setdefault(key, (entry, wanted))
            if winner is entry:
                self._record(key, wanted, entry)
            if held == wanted:
                stands = True
            else:
                lost_to = winner
        if lost_to and not (stands or entry.may_be_overridden or entry.may_not_fit):
            raise ShardingError(
                f"{entry.pattern!r} has no effect, as the first match wins, and that is {lost_to}; "
                "put it earlier, or remove it. Tied parameters are one tensor"
            )

    def _record(
        self, key: tuple[str, ...], wanted: TensorSpec | tuple[str, ...], entry: Entry
    ) -> None:
        kind, name = key[:2]
        if isinstance(wanted, tuple):
            self.storage_axes[name] = wanted
        elif kind == "value":
            self.values[name] = wanted
        elif kind == "output":
            self.outputs[name] = wanted
        else:
            self.entering.setdefault(name, {})[key[2]] = wanted
        if kind in ("value", "storage"):
            earlier = self.causes.get(name)
            self.causes[name] = f"{earlier} and {entry}" if earlier else f"annotated by {entry}"

    def _names(self, section: str) -> Sequence[str]:
        graph = self._graph
        if section == "outputs":
            return list(graph.outputs)
        if section.startswith("module"):
            return list(self._runs)
        if section == "tensors":
            return [*graph.values, *graph.aliases]
        roles = {"inputs": ("input",), "parameters": _STATE, "fully_shard": ("parameter",)}[section]
        return [name for name, role in self._sources.items() if role in roles]

    def _targets(self, section: str, names: list[str]) -> Iterator[tuple[tuple[str, ...], Value]]:
        """What the names stand for: a key that is the same for the same thing, and its value."""
        graph, values = self._graph, self._graph.values
        if section == "outputs":
            yield from ((("output", label), values[graph.outputs[label]]) for label in names)
        elif not section.startswith("module"):
            kind = "storage" if section == "fully_shard" else "value"
            found = (values[graph.aliases.get(name, name)] for name in names)
            yield from (((kind, value.name), value) for value in found)
        else:
            matched = set(names)
            outermost = [name for name in names if matched.isdisjoint(_ancestors(name)[:-1])]
            for run in (run for module in outermost for run in self._runs[module]):
                nodes = self._nodes[run.start : run.stop]
                if section == "module output":
                    yield from ((("value", v.name), v) for v in self._last_output(nodes, run))
                else:
                    yield from self._first_input(nodes)

    def _last_output(self, nodes: Sequence[Node], run: range) -> list[Value]:
        """The tensor that a call of a module hands on; of several, the last floating one."""
        handed_on = [
            self._graph.values[name]
            for node in nodes
            for name in reversed(names_in(node.outputs))
            if self._last_read.get(name, -1) >= run.stop
        ]
        return sorted(handed_on, key=lambda value: dtypes.is_floating(value.dtype))[-1:]

    def _first_input(self, nodes: Sequence[Node]) -> Iterator[tuple[tuple[str, ...], Value]]:
        """The first tensor that a call of a module reads from outside, with each of its readers."""
        made = {name for node in nodes for name in names_in(node.outputs)}
        read = (self._graph.values[name] for node in nodes for name in names_in(node.inputs))
        outside = (v for v in read if v.name not in made and v.role in ("input", "activation"))
        if first := next(outside, None):
            for node in nodes:
                if first.name in names_in(node.inputs):
                    yield ("entering", node.name, first.name), first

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

    def _wanted(self, entry: Entry, value: Value) -> TensorSpec | tuple[str, ...] | None:
        if entry.section == "fully_shard":
            return mesh_axes(self._effective(entry.sharding))
        key = entry.sharding, value.shape, value.dtype
        if key not in self._fitted:
            try:
                self._fitted[key] = self._fit(entry, value)
            except ShardingError as error:
                if entry.may_not_fit:
                    return None
                raise ShardingError(f"{value.name}: {error}") from None
        return self._fitted[key]

    def _fit(self, entry: Entry, value: Value) -> TensorSpec:
        dims, rank = list(entry.sharding), len(value.shape)
        if REST in dims and (rank == 0 or rank >= len(dims) - 1):
            at = dims.index(REST)
            dims = dims[:at] + [()] * (rank - len(dims) + 1) + dims[at + 1 :] if rank else []
        if len(dims) != rank or REST in dims:
            raise ShardingError(
                f"its shape is {list(value.shape)}, so its sharding needs {rank} items, not "
                f"{len(dims) - dims.count(REST)}; write null for an axis that is whole"
            )
        # An axis of size 1 is there to be broadcast, and every device needs it.
        cuts = [() if size == 1 else self._effective(own) for size, own in zip(value.shape, dims)]
        return self._mesh.tensor(value.shape, cuts, dtype=value.dtype)

    def _effective(self, cuts: Cuts) -> Cuts:
        """The cuts without the mesh axes that cut nothing: those absent, or of size 1."""
        sizes = self._mesh.axes
        return simplified(cut for cut in cuts if isinstance(cut, int) or sizes.get(cut, 1) > 1)

    @cached_property
    def _nodes(self) -> tuple[Node, ...]:
        return self._graph.nodes

    @cached_property
    def _sources(self) -> dict[str, str]:
        """The role behind each name and alias that no node makes."""
        values = self._graph.values
        roles = {name: value.role for name, value in values.items() if value.role != "activation"}
        return roles | {alias: values[name].role for alias, name in self._graph.aliases.items()}

    @cached_property
    def _runs(self) -> dict[str, list[range]]:
        """The positions of the nodes in each call of each module."""
        runs: dict[str, list[range]] = {}
        nodes, start = self._nodes, 0
        for stop in range(1, len(nodes) + 1):
            if stop < len(nodes) and nodes[stop].module == nodes[start].module:
                continue
            for module in _ancestors(nodes[start].module):
                calls = runs.setdefault(module, [])
                continues = calls and calls[-1].stop == start
                calls.append(range(calls.pop().start if continues else start, stop))
            start = stop
        return runs

    @cached_property
    def _last_read(self) -> dict[str, int]:
        read = {name: at for at, node in enumerate(self._nodes) for name in names_in(node.inputs)}
        return read | dict.fromkeys(self._graph.outputs.values(), len(self._nodes))


def _ancestors(module: str) -> list[str]:
    """A module's path and those that it is in, outermost first."""
    parts = module.split(".") if module else []
    return [".".join(parts[: length + 1]) for length in range(len(parts))]

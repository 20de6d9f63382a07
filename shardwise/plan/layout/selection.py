"""Finds what a layout's patterns stand for in a graph. No mesh takes part."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import islice
from typing import Literal, NamedTuple

from shardwise import dtypes
from shardwise.errors import ShardingError
from shardwise.graph.graph import Graph
from shardwise.graph.nodes import Node, Value, names_in
from shardwise.memo import Memo
from shardwise.plan.layout.entries import Entry
from shardwise.plan.layout.layout import Layout
from shardwise.plan.layout.patterns import NameList, suggestion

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


class Target(NamedTuple):
    """What an annotation can fix."""

    kind: Literal["value", "storage", "output", "entering"]
    value: str
    where: str = ""  # the output's label, or the node that the value enters


class Selector:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names = cache(self._names_in)
        self._matches: Memo[list[str]] = Memo(1024)

    def applicable(self, layout: Layout) -> list[Entry]:
        """The entries with no `when`, or with one that the graph meets."""
        entries = layout._entries
        conditions = list(dict.fromkeys(entry.when for entry in entries if entry.when))
        met = {condition for condition in conditions if self._matching("when", condition)}
        if conditions and not met:
            raise ShardingError(
                f"{layout.name}: the layout is for models with a module such as "
                f"{', '.join(conditions[:3])}, and {self._graph.name} has none; write a layout "
                f"with its names.{suggestion(conditions[0], self._modules_and_ties)}"
            )
        return [entry for entry in entries if not entry.when or entry.when in met]

    def check_matches(self, entry: Entry) -> None:
        if not self._matching(entry.section, entry.pattern):
            raise ShardingError(
                f"{entry.pattern!r} matches no {_NOUNS[entry.section]}."
                + suggestion(entry.pattern, self._names(entry.section).names)
            )

    def targets(self, entry: Entry) -> Iterator[Target]:
        graph, section = self._graph, entry.section
        names = self._matching(section, entry.pattern)
        if section == "outputs":
            yield from (Target("output", graph.outputs[label], label) for label in names)
        elif not section.startswith("module"):
            for name in map(graph.aliases.get, names, names):
                yield Target("storage" if section == "fully_shard" else "value", name)
        else:
            matched = set(names)
            outermost = [name for name in names if matched.isdisjoint(_ancestors(name)[:-1])]
            for call in (call for module in outermost for call in self._calls[module]):
                nodes = self._nodes[call.start : call.stop]
                if section == "module output":
                    yield from (Target("value", v.name) for v in self._last_output(nodes, call))
                else:
                    yield from self._first_input(nodes)

    def _matching(self, section: str, pattern: str) -> list[str]:
        limit = 1 if section == "when" else None  # of a condition, it only counts that it is met
        names = self._matches.get((section, pattern))
        if names is None:
            found = self._names(section).matching(pattern)
            names = self._matches.keep((section, pattern), list(islice(found, limit)))
        return names

    def _names_in(self, section: str) -> NameList:
        graph = self._graph
        if section == "when":
            return NameList([*self._modules_and_ties, *self._names("parameters").names])
        if section == "outputs":
            return NameList(graph.outputs)
        if section.startswith("module"):
            return NameList(self._modules)
        if section == "tensors":
            return NameList([*graph.values, *graph.aliases])
        roles = {"inputs": ("input",), "parameters": _STATE, "fully_shard": ("parameter",)}[section]
        return NameList(name for name, role in self._sources.items() if role in roles)

    def _last_output(self, nodes: Sequence[Node], call: range) -> list[Value]:
        """The tensor that a call of a module hands on; of several, the last floating one."""
        handed_on = [
            self._graph.values[name]
            for node in nodes
            for name in reversed(names_in(node.outputs))
            if self._last_read.get(name, -1) >= call.stop
        ]
        return sorted(handed_on, key=lambda value: dtypes.is_floating(value.dtype))[-1:]

    def _first_input(self, nodes: Sequence[Node]) -> Iterator[Target]:
        """The first tensor that a call of a module reads from outside, with each of its readers."""
        made = {name for node in nodes for name in names_in(node.outputs)}
        read = (self._graph.values[name] for node in nodes for name in names_in(node.inputs))
        outside = (v for v in read if v.name not in made and v.role in ("input", "activation"))
        if first := next(outside, None):
            for node in nodes:
                if first.name in names_in(node.inputs):
                    yield Target("entering", first.name, node.name)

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
    def _modules(self) -> list[str]:
        """Those that run an op, each after those that it is in."""
        modules: dict[str, None] = {}
        for module in dict.fromkeys([node.module for node in self._nodes]):
            is_inside_one = module.rpartition(".")[0] in modules
            modules.update(dict.fromkeys([module] if is_inside_one else _ancestors(module)))
        return list(modules)

    @cached_property
    def _modules_and_ties(self) -> list[str]:
        return [*self._modules, *(alias.rpartition(".")[0] for alias in self._graph.aliases)]

    @cached_property
    def _calls(self) -> dict[str, list[range]]:
        """The positions of the nodes in each call of each module."""
        found: dict[str, list[range]] = {}
        nodes, start = self._nodes, 0
        for stop in range(1, len(nodes) + 1):
            if stop < len(nodes) and nodes[stop].module == nodes[start].module:
                continue
            for module in _ancestors(nodes[start].module):
                calls = found.setdefault(module, [])
                continues = calls and calls[-1].stop == start
                calls.append(range(calls.pop().start if continues else start, stop))
            start = stop
        return found

    @cached_property
    def _last_read(self) -> dict[str, int]:
        read = {name: at for at, node in enumerate(self._nodes) for name in names_in(node.inputs)}
        return read | dict.fromkeys(self._graph.outputs.values(), len(self._nodes))


def _ancestors(module: str) -> list[str]:
    """A module's path and those that it is in, outermost first."""
    parts = module.split(".") if module else []
    return [".".join(parts[: length + 1]) for length in range(len(parts))]

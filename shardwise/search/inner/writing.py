"""Writes annotations as a layout file, with few patterns that say exactly the same."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cache

from shardwise.graph.graph import Graph
from shardwise.plan.layout.annotations import Annotated
from shardwise.plan.layout.entries import SECTIONS, Entry
from shardwise.plan.layout.selection import Selector, Target
from shardwise.plan.shardings import Sharding
from shardwise.search.inner.network import Unit
from shardwise.search.inner.patterns import Line, enumerated, general_patterns, literal, merged

__all__: list[str] = []

_PLAIN_WORD = re.compile(r"(?!null$)[a-z_]\w*", re.IGNORECASE | re.ASCII)
_FOR_ANY_RANK = re.compile(r"replicated|\[\w+, \.\.\.\]")
_STRIDE = re.compile(r"\b\d")
_SECTION_OF = {"input": "inputs", "parameter": "parameters", "buffer": "parameters"}
_EXACT, _GENERAL, _REST = range(3)  # the ranks of lines


class Writer:
    def __init__(self, graph: Graph, selector: Selector, optional_axes: Sequence[str]) -> None:
        self._graph, self._selector, self._optional_axes = graph, selector, optional_axes
        self._reached = cache(self._targets)

    def text(self, annotated: Mapping[Unit, Annotated]) -> str:
        wanted = _Wanted(self._graph, annotated)
        lines = list(self._by_module(wanted))
        sections: dict[str, dict[Target, str]] = {}
        for target, sharding in wanted.shardings.items():
            sections.setdefault(wanted.section(target), {})[target] = sharding
        for section, shardings in sections.items():
            lines += self._by_name(section, shardings)
        text = ["version: 1"]
        if self._optional_axes:
            text.append(f"optional_axes: [{', '.join(map(_word, self._optional_axes))}]")
        lines = merged(sorted(lines, key=lambda line: line.rank), self._means_all)
        for section in SECTIONS:
            if body := _body(section, lines):
                text += ["", f"{section}:", *[f"  {_quoted(key)}: {body[key]}" for key in body]]
        return "\n".join(text) + "\n"

    def _by_module(self, wanted: "_Wanted") -> Iterator[Line]:
        """A module's name says more than a tensor's, and holds for other traces of the model."""
        shardings = wanted.shardings
        for target, module in wanted.modules.items():
            parts, is_input = module.split("."), target.kind == "entering"
            section = "module input" if is_input else "module output"
            for count in range(len(parts) if module else 0, 0, -1):
                own = literal(".".join(parts[:count]))
                if target not in shardings or target not in self._reached(section, own):
                    continue
                sharding = shardings[target]
                for pattern in *general_patterns([own]), *[own] * (target in wanted.lone):
                    reached = self._reached(section, pattern)
                    if target in reached and all([shardings.get(t) == sharding for t in reached]):
                        yield Line(section, pattern, sharding, _EXACT)
                        for each in reached:
                            del shardings[each]
                        break

    def _by_name(self, section: str, shardings: Mapping[Target, str]) -> Iterator[Line]:
        """If every tensor is annotated, the commonest sharding is left for a last `*`."""
        groups: dict[tuple[str, str], list[Target]] = {}
        for target, sharding in shardings.items():
            like = general_patterns([literal(_name(target))])[0]
            groups.setdefault((like, sharding), []).append(target)
        rest = None
        if section != "tensors" and self._reached(section, "*") <= shardings.keys():
            used = [sharding for _, sharding in groups]
            # A name says more than a `*` that would save no line.
            used = [s for s in used if s == "replicated" or used.count(s) > 1 or len(used) == 1]
            used = [own for own in used if self._fits(own, shardings.keys(), shardings)]
            rest = "replicated" if "replicated" in used else max(used, key=used.count, default=None)
            yield from [Line(section, "*", rest, _REST)] if rest else ()
        covered: set[Target] = set()
        for (_, sharding), targets in sorted(groups.items(), key=lambda item: len(item[1])):
            if sharding == rest:
                continue
            names = [literal(_name(target)) for target in targets]
            for pattern in general_patterns(names) if len(names) > 1 else ():
                reached = self._reached(section, pattern)
                is_exact = all([shardings.get(each) == sharding for each in reached - covered])
                if is_exact and self._fits(sharding, reached, shardings):
                    yield Line(section, pattern, sharding, _GENERAL)
                    break
            else:
                covered.update(targets)
                yield from (Line(section, own, sharding, _EXACT) for own in enumerated(names))

    def _fits(self, sharding: str, reached: Set[Target], shardings: Mapping[Target, str]) -> bool:
        """A line must fit every tensor that it matches, even one that an earlier line takes."""
        if _FOR_ANY_RANK.fullmatch(sharding) or any([t.kind == "storage" for t in reached]):
            return True
        shapes = {target: self._graph.values[target.value].shape for target in reached}
        sizes = {t: own if _STRIDE.search(sharding) else len(own) for t, own in shapes.items()}
        return {*sizes.values()} <= {sizes[t] for t in reached if shardings[t] == sharding}

    def _means_all(self, joined: Line, lines: Sequence[Line]) -> bool:
        """Of nested modules that one pattern matches, only the outermost counts."""
        if not joined.section.startswith("module"):
            return True
        each = [self._reached(line.section, line.pattern) for line in lines]
        return self._reached(joined.section, joined.pattern) == frozenset().union(*each)

    def _targets(self, section: str, pattern: str) -> frozenset[Target]:
        return frozenset(self._selector.targets(Entry(section, pattern, (), "")))


class _Wanted:
    """The annotations of every instance, by name."""

    def __init__(self, graph: Graph, annotated: Mapping[Unit, Annotated]) -> None:
        self._graph = graph
        self.shardings: dict[Target, str] = {}
        self.modules: dict[Target, str] = {}  # of those that a module's line may stand for
        self.lone: set[Target] = set()  # those of them that may have a line to themselves
        self._plain_inputs: set[Target] = set()  # those that must make no data axis
        for unit, own in annotated.items():
            self._add(unit, own)

    def section(self, target: Target) -> str:
        if target.kind != "value":
            return "fully_shard" if target.kind == "storage" else "outputs"
        role = "" if target in self._plain_inputs else self._graph.values[target.value].role
        return _SECTION_OF.get(role, "tensors")

    def _add(self, unit: Unit, annotated: Annotated) -> None:
        forward, shardings = unit.block.forward, self.shardings
        makers = {value: node.origin for node in forward for value in node.outputs}
        for value, (layout, entry) in annotated.values.items():
            targets = [Target("value", instance.names[value]) for instance in unit.instances]
            shardings.update(dict.fromkeys(targets, _sharding_text(layout)))
            if value in makers:
                self.modules[targets[0]] = unit.instances[0].nodes[makers[value]].module
                self.lone.update(targets if len(targets) == 1 else ())
            elif entry.section == "tensors" and unit.block.values[value].role == "input":
                self._plain_inputs.update(targets)
        for value, axes in annotated.storage_axes.items():
            targets = [Target("storage", instance.names[value]) for instance in unit.instances]
            shardings.update(dict.fromkeys(targets, _item(axes) if axes else "[]"))
        for position, own in annotated.entering.items():
            for value, (layout, _) in own.items():
                for nodes, names, _ in unit.instances:
                    node = nodes[forward[position].origin]
                    target = Target("entering", names[value], node.name)
                    shardings[target], self.modules[target] = _sharding_text(layout), node.module
                    self.lone.add(target)
        for label, (layout, _) in annotated.outputs.items():
            shardings[Target("output", self._graph.outputs[label], label)] = _sharding_text(layout)


def _name(target: Target) -> str:
    return target.where if target.kind == "output" else target.value


def _body(section: str, lines: Iterable[Line]) -> dict[str, str]:
    if section != "modules":
        return {line.pattern: line.sharding for line in lines if line.section == section}
    sides: dict[str, list[str]] = {}
    for line in lines:
        if line.section.startswith("module "):
            side = line.section.removeprefix("module ")
            sides.setdefault(line.pattern, []).append(f"{side}: {line.sharding}")
    return {pattern: f"{{{', '.join(own)}}}" for pattern, own in sides.items()}


def _sharding_text(layout: Sharding) -> str:
    if not layout.axes:
        return "replicated"
    last = max([at for at, cuts in enumerate(layout.cuts) if cuts])
    items = [_item(cuts) for cuts in layout.cuts[: last + 1]]
    # With `...` after the first axis, a weight and its bias share a line.
    return f"[{', '.join(items + ['...'] * (last == 0 or last < len(layout.cuts) - 1))}]"


def _item(cuts: Sequence[str | int]) -> str:
    items = [_word(cut) if isinstance(cut, str) else str(cut) for cut in cuts]
    return f"[{', '.join(items)}]" if len(items) > 1 else items[0] if items else "null"


def _word(axis: str) -> str:
    return axis if _PLAIN_WORD.fullmatch(axis) else _quoted(axis)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

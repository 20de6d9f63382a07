"""The page's list of layers, with their collectives and tensors."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from shardwise.plan.plan import Plan
from shardwise.plan.report.folding import Layer, layer_of, layers_of, merged
from shardwise.plan.report.markup import Markup, table, tag
from shardwise.plan.report.tiles import glyph, picture
from shardwise.plan.report.totals import counted
from shardwise.plan.report.units import time_text
from shardwise.plan.specs import local_bytes
from shardwise.plan.steps import Move, writes
from shardwise.plan.units import size_text
from shardwise.spec import TensorSpec

_GIVEN = "state and inputs"


class _Tensor(NamedTuple):
    group: str  # _GIVEN, or a phase
    spec: TensorSpec
    name: str
    origin: str


class LayerList:
    def __init__(self, plan: Plan, pipeline: str | None = None) -> None:
        self._plan, self._pipeline = plan, pipeline
        self._tensors: dict[str, list[_Tensor]] = {}
        for module, tensor in _tensors_of(plan):
            self._tensors.setdefault(layer_of(module), []).append(tensor)
        self._numbers: dict[TensorSpec, int] = {}  # of the specs that need a picture

    def markup(self) -> list[Markup]:
        """The layers, and then one picture for each distinct spec in them."""
        layers = layers_of(self._plan, self._contents)
        layers = [layer for layer in layers if layer.rows or layer.paths[0] in self._tensors]
        main = max(layers, key=lambda layer: (len(layer.paths), len(layer.rows)), default=None)
        listed = [self._layer(layer, layer is main) for layer in layers]
        glyphs = (glyph(spec, f"g{number}") for spec, number in self._numbers.items())
        pictures = [
            tag("template", picture(spec, self._pipeline), id=f"p{number}")
            for spec, number in self._numbers.items()
        ]
        return [*listed, tag("svg.symbols", glyphs, aria_hidden="true"), *pictures]

    def _contents(self, path: str) -> Hashable:
        """Without sums of gradients, of which the last layer's output has fewer than others'."""
        tensors = self._tensors.get(path, ())
        return tuple(t[:2] for t in tensors if (t.group, t.origin) != ("backward", "made by add"))

    def _layer(self, layer: Layer, is_open: bool) -> Markup:
        tensors, rows = self._tensors.get(layer.paths[0], []), layer.rows
        costs = [counted(len(tensors), "tensor")]
        if rows:
            calls, size = sum(row.calls for row in rows), sum(row.bytes for row in rows)
            costs.append(f"{counted(calls, 'collective')} of {size_text(size)}")
        repeats = len(layer.paths)
        summary = tag(
            "summary",
            tag("span.name", layer.name),
            tag("span.badge", f"\N{MULTIPLICATION SIGN} {repeats:,}") if repeats > 1 else None,
            tag("span.note", ", ".join(costs) + " each" * (repeats > 1)),
        )
        groups = [
            self._group(group, [t for t in tensors if t.group == group], layer.paths[0], is_open)
            for group in dict.fromkeys(tensor.group for tensor in tensors)
        ]
        return tag("details.layer", summary, _collectives(layer), groups, open=is_open)

    def _group(self, group: str, tensors: Sequence[_Tensor], path: str, is_main: bool) -> Markup:
        example = next(
            (t for t in tensors if is_main and t.group == _GIVEN and any(t.spec.cuts)), None
        )
        return tag(
            "details.group",
            tag("summary", group.capitalize(), tag("span.note", counted(len(tensors), "tensor"))),
            (self._tensor(tensor, path, tensor is example) for tensor in tensors),
            open=group == _GIVEN,
        )

    def _tensor(self, tensor: _Tensor, path: str, is_open: bool) -> Markup:
        number = self._numbers.setdefault(tensor.spec, len(self._numbers))
        summary = tag(
            "summary",
            tag("svg.glyph", tag("use", href=f"#g{number}"), aria_hidden="true"),
            tag("span.name", tensor.name.removeprefix(f"{path}.")),
            tag("code", str(tensor.spec)),
            tag("span.note", size_text(local_bytes(tensor.spec))),
        )
        origin = tag("p.origin", tag("code", tensor.name), f": {tensor.origin}")
        return tag("details.tensor", summary, origin, data_picture=f"p{number}", open=is_open)


def _collectives(layer: Layer) -> Markup | None:
    if not layer.rows:
        return None
    return table(
        ["module", "phase", "collective", "over", "of", ">calls", ">bytes", ">time"],
        (
            [
                tag("span.name", row.module or "(the layer)"),
                *(row.phase, row.kind, ", ".join(row.mesh_axes), row.payload),
                *(f"{row.calls:,}", size_text(row.bytes), time_text(row.seconds)),
            ]
            for row in merged(layer.rows)
        ),
    )


def _tensors_of(plan: Plan) -> Iterator[tuple[str, _Tensor]]:
    """Every tensor of the plan but the seeds of the backward phase, with its module."""
    for name, value in plan.graph.values.items():
        if value.role != "activation":
            origin = plan.causes.get(name, f"{value.role}, not annotated")
            yield value.module, _Tensor(_GIVEN, plan.specs[name], name, origin)
    for step in plan.steps:
        if isinstance(step, Move):
            kinds = ", ".join(part.kind for part in step.route.steps) or "no exchange"
            origin = f"moved from {step.route.source} by {kinds}: {step.reason}"
        else:
            origin = f"made by {step.op}"
        for name in writes(step):
            yield step.module, _Tensor(step.phase, plan.specs[name], name, origin)

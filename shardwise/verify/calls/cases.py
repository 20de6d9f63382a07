"""The calls that a rule is asked: an example, with layouts for its inputs or its outputs."""

import json
from collections.abc import Iterator, Mapping
from itertools import product
from random import Random
from typing import NamedTuple

from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec
from shardwise.verify.calls.examples import Resizing
from shardwise.verify.calls.layouts import (
    Layouts,
    all_layouts,
    on_mesh,
    partial_kinds,
    random_layouts,
)

__all__: list[str] = []

LINES = (Mesh(a=2), Mesh(a=3))
SQUARE = Mesh(a=2, b=2)
_GRIDS = (SQUARE, Mesh(a=3, b=2))


class Case(NamedTuple):
    sample: int
    mesh: Mesh
    inputs: Layouts
    wanted: Layouts | None = None  # the outputs, in a reverse call
    strides: bool = False  # the policy's
    resizing: Resizing = ()

    def to_text(self) -> str:
        fields = {
            "sample": self.sample,
            "mesh": str(self.mesh),
            "inputs": {label: str(spec) for label, spec in self.inputs.items()},
            "wanted": {label: str(spec) for label, spec in (self.wanted or {}).items()},
            "strides": self.strides,
            "resizing": self.resizing,
        }
        return json.dumps({key: value for key, value in fields.items() if value or key == "sample"})

    @classmethod
    def from_text(cls, text: str) -> "Case":
        try:
            fields = json.loads(text)
            mesh = Mesh.from_string(fields["mesh"])
            inputs, wanted = (
                {label: mesh.parse(spec) for label, spec in fields.get(key, {}).items()}
                for key in ("inputs", "wanted")
            )
            resizing = tuple((int(old), int(new)) for old, new in fields.get("resizing", ()))
            strides = bool(fields.get("strides"))
            return cls(int(fields["sample"]), mesh, inputs, wanted or None, strides, resizing)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise ShardingError(
                f"cannot read the case ({error}); copy it whole from a fault's last line"
            ) from None


class Effort(NamedTuple):
    is_complete: bool  # if not, pairs of tensors get one 2-D mesh, and 2-D meshes one partial kind
    meshes: tuple[Mesh, ...]  # for random layouts; without SQUARE, tensors are varied one by one
    draws: int  # of them, for each sample and tensor
    waste_trials: int  # for each sample and mesh


_DRAWN_ON = (*LINES, *_GRIDS, Mesh(a=2, b=2, c=2), Mesh(a=1, b=2))
DEFAULT = Effort(False, _DRAWN_ON, 24, 16)
THOROUGH = Effort(True, (*_DRAWN_ON, Mesh(a=4), Mesh(a=2, b=4), Mesh(a=2, b=3, c=2)), 160, 100)


def forward_cases(
    sample: int, inputs: Mapping[str, TensorSpec], effort: Effort, random: Random
) -> Iterator[Case]:
    for mesh, layouts, strides in _layouts(inputs, effort, random, len(inputs) <= 2):
        yield Case(sample, mesh, layouts, None, strides)


def reverse_cases(
    sample: int,
    inputs: Mapping[str, TensorSpec],
    outputs: Mapping[str, TensorSpec],
    effort: Effort,
    random: Random,
) -> Iterator[Case]:
    replicated = {mesh: _on(mesh, inputs) for mesh in effort.meshes}
    for mesh, wanted, strides in _layouts(outputs, effort, random, len(outputs) == 1):
        given = replicated[mesh]
        if random.random() < 0.2:
            given = random_layouts(given, random, strides=False)
        if len(wanted) > 1 and random.random() < 0.5:
            some = random.sample(list(wanted), random.randint(1, len(wanted)))
            wanted = {label: wanted[label] for label in some}
        yield Case(sample, mesh, given, wanted, strides)


def _layouts(
    specs: Mapping[str, TensorSpec], effort: Effort, random: Random, exhaustive: bool
) -> Iterator[tuple[Mesh, Layouts, bool]]:
    """The simplest come first, so that the first fault is a small one."""
    exhaustive = exhaustive and SQUARE in effort.meshes
    for mesh in [line for line in LINES if line in effort.meshes]:
        choices = _choices(_on(mesh, specs), every_kind=True)
        for layouts in _all(choices) if exhaustive else _one_at_a_time(choices):
            yield mesh, layouts, False
    if exhaustive:
        for mesh in _GRIDS if effort.is_complete or len(specs) == 1 else [SQUARE]:
            for layouts in _all(_choices(_on(mesh, specs), effort.is_complete)):
                yield mesh, layouts, False
    replicated = {mesh: _on(mesh, specs) for mesh in effort.meshes}
    for draw in range(effort.draws * min(len(specs), 4)):
        mesh = effort.meshes[draw % len(effort.meshes)]
        layouts = random_layouts(replicated[mesh], random, strides=random.random() < 0.4)
        yield mesh, layouts, random.random() < 0.5


def _on(mesh: Mesh, specs: Mapping[str, TensorSpec]) -> Layouts:
    return {label: on_mesh(spec, mesh) for label, spec in specs.items()}


def _choices(specs: Layouts, every_kind: bool) -> dict[str, tuple[TensorSpec, ...]]:
    return {
        label: all_layouts(spec, partial_kinds(spec.dtype)[: None if every_kind else 1])
        for label, spec in specs.items()
    }


def _all(choices: Mapping[str, tuple[TensorSpec, ...]]) -> Iterator[Layouts]:
    return (dict(zip(choices, specs)) for specs in product(*choices.values()))


def _one_at_a_time(choices: Mapping[str, tuple[TensorSpec, ...]]) -> Iterator[Layouts]:
    """Each tensor in each layout, and each pending kind on every pair and on all of them."""
    plain = {label: layouts[0] for label, layouts in choices.items()}
    yield plain
    by_kind: dict[str, Layouts] = {}
    for label, layouts in choices.items():
        for spec in layouts[1:]:
            yield {**plain, label: spec}
            for kind in spec.partial.values():
                earlier = by_kind.setdefault(kind, {})
                yield from ({**plain, label: spec, k: other} for k, other in earlier.items())
                earlier[label] = spec
    yield from ({**plain, **layouts} for layouts in by_kind.values())

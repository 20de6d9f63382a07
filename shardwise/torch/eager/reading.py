"""What a plan says of a mesh's axes, and of a module's parameters."""

from collections import defaultdict
from collections.abc import Collection
from math import prod
from typing import NamedTuple

from torch import nn

from shardwise.cuts import Cuts, is_strided, leaves_empty_shard
from shardwise.exchange.dtensor import to_placements
from shardwise.mesh import Mesh
from shardwise.plan import Compute, Plan
from shardwise.plan.names import value_of
from shardwise.plan.specs import sharding_axes
from shardwise.plan.steps import reads
from shardwise.spec import TensorSpec
from shardwise.torch.eager.wrapping import Placements

__all__: list[str] = []


class Storage(NamedTuple):
    """How a parameter is held. FSDP2 gathers `stored` to `used`, over `shard_axes` along `dim`."""

    used: TensorSpec
    stored: TensorSpec
    shard_axes: tuple[str, ...] = ()
    dim: int = 0


class Experts(NamedTuple):
    axes: tuple[str, ...]  # along which ranks hold different experts
    routed_axes: tuple[str, ...]  # those along which tokens travel
    layouts: dict[str, Placements]  # of each parameter, on the model axes


def is_within(path: str, module: str) -> bool:
    return not module or path == module or path.startswith(f"{module}.")


class Reading:
    """`mesh` has the plan's axes, in the order of the ranks that will run it.

    Ranks along a data axis have examples of their own, and those along a model axis the same.
    """

    def __init__(self, plan: Plan, mesh: Mesh, module: nn.Module) -> None:
        self.plan, self.mesh = plan, mesh
        self.steps = [step for step in plan.steps if step.phase == "forward"]
        computes = [step for step in self.steps if isinstance(step, Compute)]
        # By value: each step that reads it, and the copy that it reads.
        self.readers: defaultdict[str, list[tuple[Compute, str]]] = defaultdict(list)
        for step in computes:
            for name in reads(step):
                self.readers[value_of(name)].append((step, name))
        inputs = [plan.specs[v.name] for v in plan.graph.values.values() if v.role == "input"]
        on_batch = {"dp", *(axis for spec in inputs if spec.ndim > 1 for axis in spec.dims[0])}
        axes = [axis for axis, size in mesh.axes.items() if size > 1]
        self.data_axes = tuple(axis for axis in axes if axis in on_batch)
        self.model_axes = tuple(axis for axis in axes if axis not in on_batch)
        self._model_mesh = Mesh({axis: mesh.axes[axis] for axis in self.model_axes} or {"one": 1})
        parts = dict(module.named_modules())
        self.experts: dict[str, Experts] = {}  # by module
        for step in computes:
            if step.op == "experts" and (found := self._experts(step, parts.get(step.module))):
                self.experts[step.module] = found

    def planned(self, name: str) -> str:
        """The plan's name for a parameter, which may be tied."""
        return self.plan.graph.aliases.get(name, name)

    def storage(self, name: str, also: Collection[str] = ()) -> Storage:
        """`also` has mesh axes to store it on, besides the plan's."""
        planned = self.plan.specs[self.planned(name)]
        copies = [self.plan.specs[copy] for _, copy in self.readers[self.planned(name)]]
        kept = {
            axis
            for dim, axes in enumerate(planned.dims)
            for axis in axes
            if axis in self.model_axes and any(axis in copy.dims[dim] for copy in copies)
        }
        experts = self.experts.get(name.rpartition(".")[0])
        kept -= set(experts.axes if experts else ())
        cuts = [self._held(own, kept, size) for own, size in zip(planned.cuts, planned.shape)]
        if experts:
            cuts[0] = experts.axes
        used = self.mesh.tensor(planned.shape, cuts, dtype=planned.dtype)
        spare = sharding_axes(planned).union(also) - sharding_axes(used)
        axes = tuple(axis for axis in self.mesh.names if axis in spare)
        preferred = sorted(range(used.ndim), key=lambda dim: spare.isdisjoint(planned.dims[dim]))
        for dim in preferred if axes else ():
            if self._can_store(used, dim, axes):
                cuts[dim] = (*cuts[dim], *axes)
                return Storage(used, used.replace(dims=cuts), axes, dim)
        return Storage(used, used)

    def _can_store(self, used: TensorSpec, dim: int, axes: tuple[str, ...]) -> bool:
        """FSDP2 pads only the first axis. DTensor's strides mean blocks or an order, never both."""
        held = used.cuts[dim]
        if held and (len(held) > 1 or len(axes) > 1 or any(map(is_strided, used.cuts))):
            return False
        is_even = used.shape[dim] % self._count((*held, *axes)) == 0
        return is_even or (dim == 0 and len(axes) == 1 and not held)

    def _experts(self, step: Compute, module: nn.Module | None) -> Experts | None:
        """None if they are not spread out, or not transformers', and so are gathered for use."""
        assert step.result is not None
        up, count = step.result.inputs.up, getattr(module, "num_experts", None)
        own = dict(module.named_parameters()) if module else {}
        if any("." in name or x.shape[:1] != (count,) for name, x in own.items()) or not own:
            return None
        axes = tuple(axis for axis in (*self.data_axes, *self.model_axes) if axis in up.dims[0])
        if up.shape[0] % self._count(axes):
            return None
        sources = {value_of(name): self.plan.specs[name] for name in reads(step)}
        specs = {name: sources.get(f"{step.module}.{name}") for name in own}
        inner = [axis for on_dim in up.dims[1:] for axis in on_dim]
        # The module's code adds a last bias itself, which it would do once for each shard.
        is_split = len(inner) == 1 and inner[0] in self.model_axes and all(specs.values())
        layouts = {}
        for name, x in own.items():
            spec = specs[name] if is_split else None
            cuts = spec.cuts[1:] if spec else [()] * (x.ndim - 1)
            layout = self.on_model_mesh(self.mesh.tensor(x.shape, [axes, *cuts]))
            if is_split and not any(layout.cuts[1:]):
                return None
            layouts[name] = to_placements(layout)
        travel = {*self.data_axes, *(step.result.routing.mesh_axes if step.result.routing else ())}
        routed = tuple(axis for axis in self.mesh.names if axis in axes and axis in travel)
        return Experts(axes, routed, layouts) if axes or is_split else None

    def on_model_mesh(self, spec: TensorSpec) -> TensorSpec:
        """One data rank's tensor."""
        counts = [self._count([a for a in own if a in self.data_axes]) for own in spec.dims]
        shape = [-(-size // count) for size, count in zip(spec.shape, counts)]
        cuts = [self._held(own, self.model_axes, size) for own, size in zip(spec.cuts, shape)]
        return self._model_mesh.tensor(shape, cuts, dtype=spec.dtype)

    def _held(self, cuts: Cuts, axes: Collection[str], size: int) -> Cuts:
        """The cuts by some mesh axes, in a form that `Placer` moves: in mesh order, or strided."""
        own = tuple(axis for axis in self.mesh.names if axis in axes and axis in cuts)
        if len(own) == 1 and cuts[1:2] == own and isinstance(cuts[0], int):
            return cuts[:2] if size % (cuts[0] * self._count(own)) == 0 else ()
        is_even = size % self._count(own) == 0
        fits = is_even or (len(own) == 1 and not leaves_empty_shard(size, own, self.mesh.axes))
        return own if fits else ()

    def _count(self, axes: Collection[str | int]) -> int:
        return prod(self.mesh.axes[str(axis)] for axis in axes)

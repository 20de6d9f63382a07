"""Moves tensors between placements, and runs functions on their shards.

A tensor that is whole on every rank is a plain tensor, and any other a DTensor. A move changes no
value, so no choice of placements can change a result.
"""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

__all__: list[str] = []

Placements = tuple[Placement, ...]
Factors = Sequence[Hashable]  # a name for each axis of a tensor; None for one that must be whole

_COPIES_KEPT = 4  # enough for the projections that share an input, with adapters between them


def axis_of(placement: Placement) -> int | None:
    return placement.dim if isinstance(placement, Shard | _StridedShard) else None


def blocks_of(placement: Placement) -> int:
    return int(placement.split_factor) if isinstance(placement, _StridedShard) else 1


def cut(axis: int, blocks: int = 1) -> Placement:
    return Shard(axis) if blocks == 1 else _StridedShard(axis, split_factor=blocks)


def placements_of(x: Any) -> Placements:
    return tuple(x.placements) if isinstance(x, DTensor) else ()


def has_strides(placements: Placements) -> bool:
    return any(isinstance(placement, _StridedShard) for placement in placements)


def wrapped(shard: Tensor, mesh: DeviceMesh, placements: Placements, shape: Sequence[int]) -> Any:
    """With strides in the order of the shard's, from which DTensor tells what can be viewed."""
    strides, step = [0] * len(shape), 1
    order = range(len(shape))[::-1]
    for axis in order if shard.is_contiguous() else sorted(order, key=shard.stride):
        strides[axis], step = step, step * shape[axis]
    return DTensor.from_local(
        shard, mesh, placements, run_check=False, shape=torch.Size(shape), stride=tuple(strides)
    )


class Placer:
    """For the mesh axes along which ranks work on the same examples."""

    def __init__(self, mesh: DeviceMesh) -> None:
        self.mesh, self.sizes, self.coordinate = mesh, tuple(mesh.shape), mesh.get_coordinate()
        self.replicated: Placements = (Replicate(),) * mesh.ndim
        self.defers_sums = False  # whether the running module's output will be reduce-scattered
        # One copy serves all readers, whose gradients are then added before they are reduced.
        self._copies: deque[tuple[Tensor, Placements, bool, DTensor]] = deque(maxlen=_COPIES_KEPT)

    def placed(self, x: Tensor, placements: Placements) -> DTensor:
        """The gradient comes back in the placements of `x`."""
        given, is_tracked = placements_of(x), torch.is_grad_enabled()
        if given == placements and Replicate() not in given:
            return x
        copies = () if torch.compiler.is_compiling() else self._copies
        for source, held, was_tracked, copy in copies:
            if source is x and held == placements and was_tracked == is_tracked:
                return copy
        copy = x if given else wrapped(x, self.mesh, self.replicated, x.shape)
        if has_strides(given) or has_strides(placements):
            copy = _MoveInStrides.apply(copy, placements)
        elif given or placements != self.replicated:
            copy = copy.redistribute(self.mesh, placements)
        if not torch.compiler.is_compiling():
            self._copies.append((x, placements, is_tracked, copy))
        return copy

    def forget(self) -> None:
        if not torch.compiler.is_compiling():
            self._copies.clear()

    def adopted(self, x: Tensor) -> Tensor:
        """A parameter that FSDP2 does not hold is on a mesh that may have more axes, of size 1."""
        if not isinstance(x, DTensor) or x.device_mesh == self.mesh:
            return x
        mesh, own = x.device_mesh, self.mesh.mesh_dim_names
        if mesh.size() != self.mesh.size() or not set(own) <= set(mesh.mesh_dim_names or ()):
            return x
        placements = [p for name, p in zip(mesh.mesh_dim_names, x.placements) if name in own]
        return wrapped(x.to_local(), self.mesh, tuple(placements), x.shape)

    def whole(self, x: Any) -> Any:
        """For reading: others may share it."""
        return self.placed(x, self.replicated).to_local() if isinstance(x, DTensor) else x

    def moved(self, x: Tensor, placements: Placements) -> Tensor:
        """For the module's own code, which may change it in place."""
        if placements == (placements_of(x) or self.replicated):
            return x
        is_whole = placements == self.replicated
        return (self.whole(x) if is_whole else self.placed(x, placements)).clone()

    def count(self, placements: Placements, axis: int) -> int:
        """The number of shards along a tensor axis."""
        return prod([n for n, each in zip(self.sizes, placements) if axis_of(each) == axis])

    def start(self, placements: Placements, axis: int, size: int) -> int:
        """The first index of this rank's shard, along an axis that has no strides."""
        first = 0
        for n, at, placement in zip(self.sizes, self.coordinate, placements):
            if axis_of(placement) == axis:
                width = -(-size // n)
                first, size = first + at * width, min(width, size - at * width)
        return first

    def fitting(self, placements: Placements, shape: Sequence[int]) -> Placements:
        """Without the cuts that leave a shard empty, or that DTensor may not gather rightly."""
        kept: list[Placement] = []
        for n, placement in zip(self.sizes, placements):
            axis = axis_of(placement)
            if axis is not None:
                earlier = [each for each in kept if axis_of(each) == axis]
                size, count = shape[axis], n * self.count(tuple(kept), axis)
                if earlier:
                    fits = size % count == 0 and not has_strides((*earlier, placement))
                elif has_strides((placement,)):
                    fits = size % (n * blocks_of(placement)) == 0
                else:
                    fits = (n - 1) * -(-size // n) < size
                placement = placement if fits and size else Replicate()
            kept.append(placement)
        return tuple(kept)

    def agreed(self, operands: Sequence[tuple[Tensor, Factors]]) -> list[Placements]:
        """Each mesh axis cuts the factor that it cuts in the first operand that has a say."""
        sizes: dict[Hashable, int] = {}
        for x, factors in operands:
            for factor, size in zip(factors, x.shape):
                if factor is not None and size != 1 and sizes.setdefault(factor, size) != size:
                    raise RuntimeError(
                        f"the shapes {[list(x.shape) for x, _ in operands]} do not match"
                    )
        names = list(sizes)
        leaders = list(self.replicated)
        for x, factors in reversed(operands):
            for at, placement in enumerate(placements_of(x)):
                axis = axis_of(placement)
                if axis is not None and factors[axis] in sizes and x.shape[axis] != 1:
                    leaders[at] = cut(names.index(factors[axis]), blocks_of(placement))
        cuts = self.fitting(tuple(leaders), list(sizes.values()))
        return [
            _following(cuts, names, [f if n != 1 else None for f, n in zip(factors, x.shape)])
            for x, factors in operands
        ]

    def shards(self, tensors: Sequence[Tensor], layouts: Sequence[Placements]) -> list[Tensor]:
        """What is whole where another is cut gets one term of its gradient on each rank."""
        is_cut = [any(each != Replicate() for each in column) for column in zip(*layouts)]
        shards = []
        for x, own in zip(tensors, layouts):
            if own == self.replicated and not isinstance(x, DTensor) and not x.requires_grad:
                shards.append(x)
                continue
            terms = [Partial() if c and p == Replicate() else p for c, p in zip(is_cut, own)]
            shards.append(self.placed(x, own).to_local(grad_placements=tuple(terms)))
        return shards

    def on_shards(
        self,
        function: Callable[..., Any],
        operands: Sequence[tuple[Tensor, Factors]],
        result: Factors,
        addend: tuple[Tensor, Factors] | None = None,
    ) -> Any:
        """`function` must treat the elements along a factor alike, and sum those `result` lacks.

        It takes the operands' shards, and then that of the `addend`, which it adds once.
        """
        layouts = self.agreed([*operands, addend] if addend else operands)
        placements, sizes = list(self.replicated), {}
        for (x, factors), own in zip([*operands, addend] if addend else operands, layouts):
            for at, placement in enumerate(own):
                if (axis := axis_of(placement)) is not None:
                    placements[at] = Partial()
                    if factors[axis] in result:
                        kept = result.index(factors[axis])
                        placements[at], sizes[kept] = cut(kept, blocks_of(placement)), x.shape[axis]
        shards = self.shards([x for x, _ in operands], [*layouts])
        if addend:
            outside = tuple([Replicate() if p.is_partial() else p for p in placements])
            [term] = self.shards([addend[0]], [layouts[-1], outside])
            is_first = not any(at and p.is_partial() for at, p in zip(self.coordinate, placements))
            # The others add zeros, and still get the whole gradient with no all-reduce.
            shards.append(term if is_first else term - term.detach())
        made = function(*shards)
        if isinstance(made, Tensor):
            return self.joined(made, tuple(placements), sizes)
        return type(made)([self.joined(each, tuple(placements), sizes) for each in made])

    def joined(self, shard: Tensor, placements: Placements, sizes: dict[int, int]) -> Tensor:
        """The tensor that the ranks' results make. `sizes` are those of its sharded axes."""
        if placements == self.replicated:
            return shard
        shape = [sizes.get(axis, size) for axis, size in enumerate(shard.shape)]
        x = wrapped(shard, self.mesh, placements, shape)
        return x if self.defers_sums else self.summed(x)

    def summed(self, x: Any) -> Any:
        given = placements_of(x)
        if not any(placement.is_partial() for placement in given):
            return x
        return self.moved(x, tuple([Replicate() if p.is_partial() else p for p in given]))


def _following(cuts: Placements, names: Sequence[Hashable], factors: Factors) -> Placements:
    found: list[Placement] = []
    for placement in cuts:
        axis = axis_of(placement)
        has_it = axis is not None and names[axis] in factors
        found.append(
            cut(factors.index(names[axis or 0]), blocks_of(placement)) if has_it else Replicate()
        )
    return tuple(found)


class _MoveInStrides(torch.autograd.Function):  # type: ignore[misc]
    """DTensor 2.13 may lose data where strides meet another mesh axis, so it is shown none."""

    @staticmethod
    def forward(ctx: Any, x: DTensor, placements: Placements) -> DTensor:
        ctx.placements = tuple([Replicate() if p.is_partial() else p for p in x.placements])
        return _in_blocks(x, placements)

    @staticmethod
    def backward(ctx: Any, grad: DTensor) -> tuple[DTensor, None]:
        return _MoveInStrides.apply(grad, ctx.placements), None


def _in_blocks(x: DTensor, target: Placements) -> DTensor:
    """An axis in strides is two: its blocks, which are whole, and each block, which is cut."""
    mesh, source, blocks = x.device_mesh, tuple(x.placements), dict[int, int]()
    for placement in (*source, *target):
        axis = axis_of(placement)
        if axis is not None and blocks.setdefault(axis, blocks_of(placement)) != blocks_of(
            placement
        ):
            gathered = tuple([Replicate() if axis_of(p) == axis else p for p in source])
            return _in_blocks(_in_blocks(x, gathered), target)
    strided = [axis for axis in sorted(blocks) if blocks[axis] > 1]

    def split(shape: Sequence[int]) -> list[int]:
        parts = [
            [blocks[axis], size // blocks[axis]] if axis in strided else [size]
            for axis, size in enumerate(shape)
        ]
        return [size for part in parts for size in part]

    def plain(placements: Placements) -> Placements:
        axes = map(axis_of, placements)
        return tuple(
            [
                each if axis is None else Shard(axis + sum([other <= axis for other in strided]))
                for each, axis in zip(placements, axes)
            ]
        )

    shard = x.to_local().detach()
    given = wrapped(shard.reshape(split(shard.shape)), mesh, plain(source), split(x.shape))
    shard = given.redistribute(mesh, plain(target)).to_local()
    for axis in strided:
        shard = shard.flatten(axis, axis + 1)
    return wrapped(shard, mesh, target, x.shape)

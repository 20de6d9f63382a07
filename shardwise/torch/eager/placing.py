"""Moves tensors between placements, and runs functions on their shards.

A tensor that is whole on every rank is a plain tensor, and any other a DTensor. A move changes no
value, so no choice of placements can change a result.
"""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from shardwise.memo import Memo
from shardwise.torch.eager.wrapping import WHOLE, Placements, resolved, shard_of, wrapped

__all__: list[str] = []

Factors = Sequence[Hashable]  # a name for each axis of a tensor; None for one that must be whole

_COPIES_KEPT = 4  # enough for the projections that share an input, with adapters between them


def axis_of(placement: Placement) -> int | None:
    return placement.dim if type(placement) in (Shard, _StridedShard) else None


def blocks_of(placement: Placement) -> int:
    return int(placement.split_factor) if type(placement) is _StridedShard else 1


def cut(axis: int, blocks: int = 1) -> Placement:
    return Shard(axis) if blocks == 1 else _StridedShard(axis, split_factor=blocks)


def placements_of(x: Any) -> Placements:
    return x._spec.placements if type(x) is DTensor else ()


def has_strides(placements: Placements) -> bool:
    return _StridedShard in map(type, placements)


class _Call(NamedTuple):
    """How a function runs on the shards of some operands."""

    layouts: list[Placements]
    gradients: list[Placements]
    placements: Placements  # of its result
    sizes: dict[int, int]  # of the result's sharded axes
    is_first: bool  # among the ranks whose results are added up


class Placer:
    """For the mesh axes along which ranks work on the same examples."""

    def __init__(self, mesh: DeviceMesh) -> None:
        self.mesh, self.sizes, self.coordinate = mesh, tuple(mesh.shape), mesh.get_coordinate()
        self.replicated: Placements = (WHOLE,) * mesh.ndim
        self._calls: Memo[_Call] = Memo(1 << 10)
        self.defers_sums = False  # whether the running module's output will be reduce-scattered
        # One copy serves all readers, whose gradients are then added before they are reduced.
        self._copies: deque[tuple[Tensor, Placements, bool, DTensor]] = deque(maxlen=_COPIES_KEPT)

    def placed(self, x: Tensor, placements: Placements) -> DTensor:
        """The gradient comes back in the placements of `x`."""
        given, is_tracked = placements_of(x), torch.is_grad_enabled()
        if given == placements and Replicate not in map(type, given):
            return x
        for source, held, was_tracked, copy in self._copies:
            if source is x and held == placements and was_tracked == is_tracked:
                return copy
        copy = self._copy(x, placements)
        self._copies.append((x, placements, is_tracked, copy))
        return copy

    def _copy(self, x: Tensor, placements: Placements) -> DTensor:
        given = placements_of(x)
        copy = x if given else wrapped(x, self.mesh, self.replicated, x.shape)
        if has_strides(given) or has_strides(placements):
            return _MoveInStrides.apply(copy, placements)
        is_moved = given or placements != self.replicated
        return copy.redistribute(self.mesh, placements) if is_moved else copy

    def forget(self) -> None:
        self._copies.clear()

    def adopted(self, x: Tensor) -> Tensor:
        """A parameter that FSDP2 does not hold is on a mesh that may have more axes, of size 1."""
        if not isinstance(x, DTensor) or x.device_mesh == self.mesh:
            return x
        mesh, own = x.device_mesh, self.mesh.mesh_dim_names
        if mesh.size() != self.mesh.size() or not set(own) <= set(mesh.mesh_dim_names or ()):
            return x
        placements = [p for name, p in zip(mesh.mesh_dim_names, x.placements) if name in own]
        return wrapped(shard_of(x), self.mesh, tuple(placements), x.shape)

    def whole(self, x: Any) -> Any:
        """For reading: others may share it."""
        return shard_of(self.placed(x, self.replicated)) if isinstance(x, DTensor) else x

    def moved(self, x: Tensor, placements: Placements) -> Tensor:
        """For the module's own code, which may change it in place, so no one shares it."""
        if placements == (placements_of(x) or self.replicated):
            return x
        copy = self._copy(x, placements)
        return shard_of(copy) if placements == self.replicated else copy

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
                placement = placement if fits and size else WHOLE
            kept.append(placement)
        return tuple(kept)

    def agreed(self, operands: Sequence[tuple[Tensor, Factors]]) -> list[Placements]:
        return self._call(operands, (), False).layouts

    def _call(
        self, operands: Sequence[tuple[Tensor, Factors]], result: Factors, has_addend: bool
    ) -> _Call:
        key = has_addend, *result, *[(x.shape, placements_of(x), *own) for x, own in operands]
        if known := self._calls.get(key):
            return known
        layouts, placements, sizes = self._layouts(operands), list(self.replicated), {}
        for (x, factors), own in zip(operands, layouts):
            for at, placement in enumerate(own):
                if (axis := axis_of(placement)) is not None:
                    placements[at] = Partial()
                    if factors[axis] in result:
                        kept = result.index(factors[axis])
                        placements[at], sizes[kept] = cut(kept, blocks_of(placement)), x.shape[axis]
        gradients = _gradients(layouts)
        if has_addend:  # every term of a sum gets the same gradient, so none need be reduced
            gradients[-1] = _gradients([layouts[-1], resolved(tuple(placements))])[0]
        is_first = not any(at and p.is_partial() for at, p in zip(self.coordinate, placements))
        return self._calls.keep(key, _Call(layouts, gradients, tuple(placements), sizes, is_first))

    def _layouts(self, operands: Sequence[tuple[Tensor, Factors]]) -> list[Placements]:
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
        return list(map(self._shard, tensors, layouts, _gradients(layouts)))

    def _shard(self, x: Tensor, layout: Placements, gradient: Placements) -> Tensor:
        is_plain = type(x) is not DTensor and layout == self.replicated
        if is_plain and (gradient == layout or not x.requires_grad):
            return x
        return shard_of(self.placed(x, layout), gradient)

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
        operands = [*operands, addend] if addend else operands
        call = self._call(operands, result, addend is not None)
        shards = list(map(self._shard, [x for x, _ in operands], call.layouts, call.gradients))
        if addend and not call.is_first:
            shards[-1] = shards[-1] - shards[-1].detach()  # zeros that take a gradient
        made = function(*shards)
        if isinstance(made, Tensor):
            return self.joined(made, call.placements, call.sizes)
        return type(made)([self.joined(each, call.placements, call.sizes) for each in made])

    def joined(self, shard: Tensor, placements: Placements, sizes: dict[int, int]) -> Tensor:
        """The tensor that the ranks' results make. `sizes` are those of its sharded axes."""
        if placements == self.replicated:
            return shard
        shape = [sizes.get(axis, size) for axis, size in enumerate(shard.shape)]
        x = wrapped(shard, self.mesh, placements, shape)
        return x if self.defers_sums else self.summed(x)

    def summed(self, x: Any) -> Any:
        given = placements_of(x)
        return self.moved(x, resolved(given)) if Partial in map(type, given) else x


def _gradients(layouts: Sequence[Placements]) -> list[Placements]:
    """What is whole where another operand is cut gets one term of its gradient on each rank."""
    is_cut = [any(each != WHOLE for each in column) for column in zip(*layouts)]
    return [
        tuple([Partial() if cuts and each == WHOLE else each for cuts, each in zip(is_cut, own)])
        for own in layouts
    ]


def _following(cuts: Placements, names: Sequence[Hashable], factors: Factors) -> Placements:
    found: list[Placement] = []
    for placement in cuts:
        axis = axis_of(placement)
        has_it = axis is not None and names[axis] in factors
        found.append(
            cut(factors.index(names[axis or 0]), blocks_of(placement)) if has_it else WHOLE
        )
    return tuple(found)


class _MoveInStrides(torch.autograd.Function):  # type: ignore[misc]
    """DTensor 2.13 may lose data where strides meet another mesh axis, so it is shown none."""

    @staticmethod
    def forward(ctx: Any, x: DTensor, placements: Placements) -> DTensor:
        ctx.placements = resolved(x.placements)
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
            gathered = tuple([WHOLE if axis_of(p) == axis else p for p in source])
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

    shard = shard_of(x).detach()
    given = wrapped(shard.reshape(split(shard.shape)), mesh, plain(source), split(x.shape))
    shard = shard_of(given.redistribute(mesh, plain(target)))
    for axis in strided:
        shard = shard.flatten(axis, axis + 1)
    return wrapped(shard, mesh, target, x.shape)

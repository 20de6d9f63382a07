"""Sizes the factors of a notation for one call."""

from collections.abc import Mapping, Sequence

from shardwise.engine.describe.factors import ONE, Dim, Factor, free, reduced, shape_of, whole
from shardwise.engine.describe.tensor import Tensor, broadcast
from shardwise.engine.notation.parser import BATCH, Axes
from shardwise.errors import ShardingError

__all__: list[str] = []


class Loops:
    """The factors of one call, sized by its tensors and attributes."""

    def __init__(
        self,
        tensors: Sequence[tuple[Tensor, Axes]],
        attributes: Mapping[str, int],
        kinds: Mapping[str, str],
    ) -> None:
        batches = [_batch_of(tensor, axes) for tensor, axes in tensors]
        sizes = _sizes(tensors, attributes)
        self.named = {name: _factor(sizes.get(name, -1), name, kinds[name]) for name in kinds}
        self._batch = [
            _factor(size, "b", kinds[BATCH]) if size != 1 else ONE
            for size in shape_of(broadcast(*batches))
        ]

    def factors(self) -> list[Factor]:
        return [dim for dim in (*self.named.values(), *self._batch) if isinstance(dim, Factor)]

    def dims(self, axes: Axes, tensor: Tensor | None = None) -> list[Dim]:
        dims: list[Dim] = []
        for axis in axes:
            if axis == (BATCH,):
                dims += _batch_of(tensor, axes).broadcast_to(self._batch) if tensor else self._batch
            else:
                factors = [self.named.get(word) or whole(int(word)) for word in axis if word != "1"]
                dims.append(factors[0] if len(factors) == 1 else tuple(factors))
        return dims


def _factor(size: int, name: str, kind: str) -> Factor:
    if kind == "whole":
        return whole(size, name)
    return free(size, name) if kind == "free" else reduced(size, kind, name)


def _batch_of(tensor: Tensor, axes: Axes) -> Tensor:
    """The axes that `...` stands for. Checks the rank."""
    if (BATCH,) not in axes:
        tensor.expect_rank(len(axes), len(axes))
        return Tensor(f"the ... of {tensor.name}", (), tensor.dtype)
    tensor.expect_rank(len(axes) - 1)
    start = axes.index((BATCH,))
    shape = tensor.shape[start : start + tensor.rank - len(axes) + 1]
    return Tensor(f"the ... of {tensor.name}", shape, tensor.dtype)


def _sizes(tensors: Sequence[tuple[Tensor, Axes]], attributes: Mapping[str, int]) -> dict[str, int]:
    """Solve for the factors' sizes. One that cannot be known is left out."""
    for name, size in attributes.items():
        if size < -1:
            raise ShardingError(f"{name} is {size}, but a size must be 0 or more, or -1 (unknown)")
    sizes = {name: size for name, size in attributes.items() if size >= 0}
    equations = []
    for tensor, axes in tensors:
        start = axes.index((BATCH,)) if (BATCH,) in axes else len(axes)
        pairs = [*zip(axes[:start], tensor.shape), *zip(axes[:start:-1], tensor.shape[::-1])]
        equations += [(tensor, axis, size) for axis, size in pairs if size >= 0]
    solved = -1
    while solved < len(sizes):
        solved = len(sizes)
        for tensor, axis, size in equations:
            _solve(tensor, axis, size, sizes)
    return sizes


def _solve(tensor: Tensor, axis: Sequence[str], size: int, sizes: dict[str, int]) -> None:
    known, unknown = 1, []
    for word in axis:
        if word.isdecimal() or word in sizes:
            known *= int(word) if word.isdecimal() else sizes[word]
        else:
            unknown.append(word)
    fits = size % known == 0 if unknown and known else size == known
    if not fits:
        written = axis[0] if len(axis) == 1 else f"({' '.join(axis)})"
        needed = f"a multiple of {known}" if unknown else known
        raise ShardingError(f"{tensor} has size {size} at {written}, but that must be {needed}")
    if len(unknown) == 1 and known:
        sizes[unknown[0]] = size // known

"""A tensor as a rule sees it: a shape and a dtype, and no sharding."""

from collections.abc import Container, Iterable, Sequence

from shardwise.engine.describe.factors import ONE, Dim, Dims, Factor, new_factor, size_of
from shardwise.errors import ShardingError

__all__ = ["Tensor", "broadcast"]


class Tensor:
    __slots__ = ("dtype", "name", "rank", "shape")

    def __init__(self, name: str, shape: tuple[int, ...], dtype: str) -> None:
        self.name = name
        self.shape = shape
        self.rank = len(shape)
        self.dtype = dtype

    def with_shape(self, shape: Iterable[int]) -> "Tensor":
        return Tensor(self.name, tuple(shape), self.dtype)

    def factors(self, whole: Container[int] = ()) -> list[Factor]:
        """A new factor per axis: free, except at the axes in `whole`."""
        factors: list[Factor] = []
        for size in self.shape:
            factors.append(new_factor(size, "", len(factors) in whole, None, False, None))
        return factors

    def whole_factors(self) -> list[Factor]:
        return [new_factor(size, "", True, None, False, None) for size in self.shape]

    def broadcast_to(self, dims: Dims, skip: int = 0) -> list[Dim]:
        """This tensor's share of `dims`: the last ones, but for the axes that it stretches.

        Its own last `skip` axes take no part.
        """
        missing = len(dims) + skip - self.rank
        if missing < 0:
            raise ShardingError(f"{self} may have rank {len(dims) + skip} at most, to be broadcast")
        mine = dims[missing:]
        if 1 not in self.shape:
            return [*mine]
        return [ONE if size == 1 else dim for size, dim in zip(self.shape, mine)]

    def axis(self, axis: int, argument: str = "axis", *, new: int = 0) -> int:
        """`axis`, checked and counted from the front, in this tensor with `new` more axes.

        A scalar accepts 0 and -1, as in Paddle and PyTorch.
        """
        rank = self.rank + new or 1
        if not -rank <= axis < rank:
            raise ShardingError(f"{argument} is {axis}, but {self} allows {-rank} to {rank - 1}")
        return axis + rank if axis < 0 else axis

    def axes(self, axes: Sequence[int], argument: str = "axis") -> list[int]:
        """Several axes, each as `axis` gives it, and no two the same."""
        found: list[int] = []
        is_repeated = False
        for axis in axes:
            at = axis if 0 <= axis < self.rank else self.axis(axis, argument)
            is_repeated = is_repeated or at in found
            found.append(at)
        if is_repeated:
            raise ShardingError(f"{argument} is {list(axes)}, but may name an axis only once")
        return found

    def expect_rank(self, least: int, most: int | None = None) -> None:
        if self.rank < least or (most is not None and self.rank > most):
            allowed = {None: f"{least} or more", least: least}.get(most, f"{least} to {most}")
            raise ShardingError(f"{self} has rank {self.rank}, but must have rank {allowed}")

    def __str__(self) -> str:
        return f"{self.name} of shape {list(self.shape)}"


def broadcast(*tensors: Tensor, name: str = "", skip: int = 0) -> list[Dim]:
    """Free factors for the shape that the tensors broadcast to, without their last `skip` axes.

    An unknown size is taken to equal the size that it meets, rather than to be 1.
    """
    dims: list[Dim] = []
    seen: tuple[int, ...] = ()
    for tensor in tensors:
        shape = tensor.shape[:-skip] if skip else tensor.shape
        if shape == seen:
            continue
        seen = shape
        if len(shape) > len(dims):
            dims[:0] = [ONE] * (len(shape) - len(dims))
        axis = len(dims) - len(shape) - 1
        for size in shape:
            axis += 1
            if size == 1:
                continue
            held = size_of(dims[axis]) if dims[axis] else -1
            if held < 0:
                dims[axis] = new_factor(size, name, False, None, False, None)
            elif size != held and size >= 0:
                raise ShardingError(
                    f"{' and '.join(map(str, tensors))} do not broadcast: counted from the last "
                    f"axis, sizes must be equal or 1, but {held} meets {size}"
                )
    return dims

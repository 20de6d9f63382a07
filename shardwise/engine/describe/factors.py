"""Factors: the loop indices of an op."""

from collections.abc import Iterable, Sequence

from shardwise.spec import PartialKind

__all__ = ["ONE", "Dim", "Dims", "Factor", "free", "reduced", "shape_of", "size_of", "whole"]


class Factor:
    """One loop index. Tensor axes that share a factor are sharded alike.

    Build one with `free`, `reduced` or `whole`.
    """

    __slots__ = ("even", "is_whole", "name", "part", "reduction", "size")

    def __init__(
        self,
        size: int,
        name: str = "",
        is_whole: bool = False,
        reduction: PartialKind | None = None,
        even: bool = False,
        part: object = None,
    ) -> None:
        self.size = size
        self.name = name
        self.is_whole = is_whole
        self.reduction = reduction
        self.even = even
        self.part = part

    def meets(self, other: "Factor") -> bool:
        """Whether the two are in one loop nest, and so cannot share a mesh axis."""
        return self.part is None or other.part is None or self.part == other.part


Dim = Factor | tuple[Factor, ...]  # a tensor axis: one factor, or a product of them, major first
Dims = Sequence[Dim]

ONE: Dim = ()  # an axis of size 1 that no loop runs over


class _Unset(Factor):
    """A class without a Python constructor is called in a third of the time."""

    __slots__ = ()
    __init__ = object.__init__


def new_factor(
    size: int, name: str, is_whole: bool, reduction: PartialKind | None, even: bool, part: object
) -> Factor:
    factor: Factor = _Unset()
    factor.size = size
    factor.name = name
    factor.is_whole = is_whole
    factor.reduction = reduction
    factor.even = even
    factor.part = part
    return factor


def free(size: int, name: str = "", *, even: bool = False, part: object = None) -> Factor:
    """A factor that may be sharded; with `even`, only into equal shards.

    Factors of different `part`s belong to computations that never meet, such as the tensors of a
    list that are each scaled alone.
    """
    return new_factor(size, name, False, None, even, part)


def reduced(size: int, kind: str = "sum", name: str = "", *, part: object = None) -> Factor:
    """A factor that may be sharded, which leaves a pending `kind` on each output that lacks it."""
    return new_factor(size, name, False, _KINDS.get(kind) or PartialKind(kind), False, part)


def whole(size: int, name: str = "", *, part: object = None) -> Factor:
    """A factor that must not be sharded."""
    return new_factor(size, name, True, None, False, part)


_KINDS: dict[str, PartialKind] = {kind.value: kind for kind in PartialKind}


def product(sizes: Iterable[int]) -> int:
    """The product of sizes: unknown (-1) if one is, unless another is 0."""
    total, known = 1, True
    for size in sizes:
        if size < 0:
            known = False
        else:
            total *= size
    return total if known or total == 0 else -1


def size_of(dim: Dim) -> int:
    return dim.size if isinstance(dim, Factor) else product([factor.size for factor in dim])


def shape_of(dims: Dims) -> tuple[int, ...]:
    return tuple([dim.size if isinstance(dim, Factor) else size_of(dim) for dim in dims])


def factors_of(dims: Dims) -> list[Factor]:
    found: list[Factor] = []
    for dim in dims:
        if isinstance(dim, Factor):
            found.append(dim)
        else:
            found += dim
    return found

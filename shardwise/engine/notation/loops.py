"""Builds the factors of a notation for one call."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardwise.engine.describe.factors import ONE, Dim, Factor, product, shape_of, whole
from shardwise.engine.describe.tensor import Tensor, broadcast
from shardwise.engine.notation.ranks import Given, Loop, Ranks, Terms
from shardwise.engine.notation.sizes import Equation, Sizes
from shardwise.engine.notation.syntax import BATCH, NamedFactor, Notation, Pattern, names_in
from shardwise.errors import ShardingError
from shardwise.spec import PartialKind

__all__: list[str] = []

Value = Tensor | Sequence[Tensor]


class Loops:
    """The factors of one call, sized by its tensors and attributes."""

    def __init__(
        self,
        notation: Notation,
        values: Sequence[tuple[Pattern, Value]],
        attributes: Mapping[str, Any],
    ) -> None:
        self._named = {factor.name: factor for factor in notation.factors}
        self.given = [
            Given(pattern, item, tensor)
            for pattern, value in values
            for item, tensor in ([(None, value)] if isinstance(value, Tensor) else enumerate(value))
        ]
        lengths = _lengths(notation, values, attributes)
        own = {name for name, factor in self._named.items() if factor.each}
        paired = [t.length for t in notation.inputs if t.length and own & names_in(t.axes)]
        self._items = lengths.get(paired[0], 0) if paired else 0
        self._ranks = Ranks(notation, self.given, attributes, self._items)
        batches = [self._batch_of(*given) for given in self.given]
        self._sizes = Sizes(notation, self._equations(), lengths)
        self._factors: dict[Loop | Terms, Factor] = {}
        self._batch = [
            _factor(size, "b", self._named[BATCH]) if size != 1 else ONE
            for size in shape_of(broadcast(*batches))
        ]
        # Shards are cut evenly, so they line up with the blocks only if those are all full.
        self._ragged = {
            terms
            for tensor in notation.tensors
            for terms in self._ranks.spelled(tensor.axes, None)
            if terms and self._sizes.is_blocked(terms)
            if not 0 <= self._sizes.of_blocked(terms) == product(map(self._sizes.of, terms))
        }

    def items(self, pattern: Pattern) -> range:
        """Of a list."""
        length = self._sizes.length(pattern.length or "")
        if length < 0:
            raise ShardingError(f"the length of {pattern.name} must be known, and 0 or more")
        return range(length)

    def factors(self, name: str) -> list[Factor]:
        """All that a name stands for."""
        if name == BATCH:
            return [dim for dim in self._batch if isinstance(dim, Factor)]
        items = range(self._items) if self._named[name].each else [None]
        return [self._factor(loop) for item in items for loop in self._ranks.loops(name, item)]

    def dims(self, pattern: Pattern, item: int | None, tensor: Tensor | None = None) -> list[Dim]:
        dims: list[Dim] = []
        for terms in self._ranks.spelled(pattern.axes, item):
            if terms is not None:
                dims.append(self._dim(terms))
            elif tensor is None:
                dims += self._batch
            else:
                dims += self._batch_of(pattern, item, tensor).broadcast_to(self._batch)
        return dims

    def _dim(self, terms: Terms) -> Dim:
        first = terms[0] if terms else 1
        if terms in self._ragged and isinstance(first, Loop):
            name = f"{first.name}*{self._sizes.of(terms[1])}"
            ragged = _factor(self._sizes.of_blocked(terms), name, self._named[first.name], True)
            return self._factors.setdefault(terms, ragged)
        if isinstance(first, Loop) and self._is_joined(first):
            sizes = [factor.size for factor in self.factors(first.name)]
            return whole(-1 if -1 in sizes else sum(sizes), first.name)
        factors = [
            self._factor(term) if isinstance(term, Loop) else whole(term, str(term))
            for term in terms
            if term != 1
        ]
        return factors[0] if len(factors) == 1 else tuple(factors)

    def _factor(self, loop: Loop) -> Factor:
        if loop not in self._factors:
            is_ragged = any(loop in terms for terms in self._ragged)
            size, named = self._sizes.of(loop), self._named[loop.name]
            self._factors[loop] = _factor(size, loop.name, named, is_ragged, loop.item)
        return self._factors[loop]

    def _is_joined(self, term: Loop | int) -> bool:
        """Whether it stands for the factors of all the items, end to end."""
        return isinstance(term, Loop) and term.item is None and self._named[term.name].each

    def _batch_of(self, pattern: Pattern, item: int | None, tensor: Tensor) -> Tensor:
        """The axes that `...` stands for."""
        axes = self._ranks.spelled(pattern.axes, item)
        shape: tuple[int, ...] = ()
        if None in axes:
            tensor.expect_rank(len(axes) - 1)
            start = axes.index(None)
            shape = tensor.shape[start : start + tensor.rank - len(axes) + 1]
        return Tensor(f"the ... of {tensor.name}", shape, tensor.dtype)

    def _equations(self) -> Iterator[Equation]:
        for pattern, item, tensor in self.given:
            axes = self._ranks.spelled(pattern.axes, item)
            start = axes.index(None) if None in axes else len(axes)
            pairs = [*zip(axes[:start], tensor.shape), *zip(axes[:start:-1], tensor.shape[::-1])]
            for terms, size in pairs:
                if terms is not None and not any(map(self._is_joined, terms)):
                    yield tensor, terms, size


def _factor(
    size: int, name: str, named: NamedFactor, is_whole: bool = False, part: int | None = None
) -> Factor:
    """One that is whole only in this call keeps its reduction, by which products are found."""
    reduction = None if named.kind in ("free", "whole") else PartialKind(named.kind)
    is_whole = is_whole or named.kind == "whole"
    return Factor(size, name, is_whole, reduction, part=None if is_whole else part)


def _lengths(
    notation: Notation, values: Sequence[tuple[Pattern, Value]], attributes: Mapping[str, Any]
) -> dict[str, int]:
    """The lengths of the given lists, and the attributes that are sizes."""
    lengths = {name: attributes[name] for name in notation.size_attributes if name in attributes}
    for name, size in lengths.items():
        if size < -1:
            raise ShardingError(f"{name} is {size}, but a size must be 0 or more, or -1 (unknown)")
    for pattern, value in values:
        if pattern.length and not isinstance(value, Tensor):
            if not value:
                raise ShardingError(f"{pattern.name} is empty, but must hold at least one tensor")
            if lengths.setdefault(pattern.length, len(value)) != len(value):
                raise ShardingError(
                    f"{pattern.name} has {len(value)} tensors, but {pattern.length} calls for "
                    f"{lengths[pattern.length]}"
                )
    return lengths

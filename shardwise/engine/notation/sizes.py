"""Solves for the sizes of a notation's factors in one call. One that cannot be known is -1."""

from collections.abc import Iterable, Mapping

from shardwise.engine.describe.tensor import Tensor
from shardwise.engine.notation.ranks import Loop, Terms
from shardwise.engine.notation.syntax import Notation
from shardwise.errors import ShardingError

__all__: list[str] = []

Equation = tuple[Tensor, Terms, int]  # an axis of a tensor, and its size


class Sizes:
    def __init__(
        self, notation: Notation, equations: Iterable[Equation], lengths: Mapping[str, int]
    ) -> None:
        """`lengths` are those of the lists, and the attributes that are sizes."""
        self._factors = {factor.name: factor for factor in notation.factors}
        self._known: dict[Loop | str, int] = {k: size for k, size in lengths.items() if size >= 0}
        self._blocked: dict[Terms, int] = {}
        equations = [equation for equation in equations if equation[2] >= 0]
        solved = -1
        while solved < len(self._known):
            solved = len(self._known)
            for tensor, terms, size in equations:
                (self._solve_blocks if self.is_blocked(terms) else self._solve)(tensor, terms, size)

    def of(self, term: Loop | int) -> int:
        return term if isinstance(term, int) else self._known.get(self._key(term), -1)

    def length(self, name: str) -> int:
        return self._known.get(name, -1)

    def is_blocked(self, terms: Terms) -> bool:
        return len(terms) > 1 and isinstance(terms[0], Loop) and self._factors[terms[0].name].short

    def of_blocked(self, terms: Terms) -> int:
        """The size of an axis whose last block may be short."""
        return self._blocked.get(terms, -1)

    def _key(self, loop: Loop) -> Loop | str:
        return self._factors[loop.name].sized_by or loop

    def _solve(self, tensor: Tensor, terms: Terms, size: int) -> None:
        known, unknown = 1, []
        for term in terms:
            if isinstance(term, Loop) and self.of(term) < 0:
                unknown.append(term)
            else:
                known *= self.of(term)
        if not (size % known == 0 if unknown and known else size == known):
            needed = f"a multiple of {known}" if unknown else f"{known}"
            if len(terms) == 2 and isinstance(terms[0], Loop) and isinstance(terms[1], int):
                needed += f". If the last block may be short, add `; short {terms[0].name}`"
            raise self._misfit(tensor, terms, size, needed)
        if len(unknown) == 1 and known:
            self._known[self._key(unknown[0])] = size // known

    def _solve_blocks(self, tensor: Tensor, terms: Terms, size: int) -> None:
        blocks, block = terms[0], self.of(terms[1])
        assert isinstance(blocks, Loop)
        if self._blocked.setdefault(terms, size) != size:
            raise self._misfit(tensor, terms, size, self._blocked[terms])
        if block == 0:
            raise ShardingError(f"{self._text(terms[1:])} is 0, but a block must hold 1 or more")
        if block > 0:
            count = self._known.setdefault(self._key(blocks), -(-size // block))
            if count != -(-size // block):
                needed = f"{max((count - 1) * block + 1, 0)} to {count * block}"
                raise self._misfit(tensor, terms, size, needed)

    def _misfit(self, tensor: Tensor, terms: Terms, size: int, needed: object) -> ShardingError:
        at = self._text(terms)
        return ShardingError(f"{tensor} has size {size} at {at}, but that must be {needed}")

    def _text(self, terms: Terms) -> str:
        words = [
            (
                str(t)
                if isinstance(t, int)
                else t.name + f"{t.position}" * self._factors[t.name].is_run
            )
            for t in terms
        ]
        return words[0] if len(words) == 1 else f"({' '.join(words)})"

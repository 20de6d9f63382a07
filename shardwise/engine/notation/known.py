"""Which ranks and sizes follow from some of an op's tensors, whatever their shapes are."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from shardwise.engine.notation.ranks import stretches
from shardwise.engine.notation.syntax import BATCH, Axis, Notation, Pattern, Run, names_in

__all__: list[str] = []


class Known(NamedTuple):
    notation: Notation
    runs: set[str]  # whose number of axes is known
    sizes: set[str]  # of factors and runs
    lengths: set[str]  # of lists; and the attributes that are given
    blocked: set[tuple[str | int, ...]]  # the axes whose last block's size is known

    def open_runs(self, tensor: Pattern) -> list[str]:
        names = names_in(tensor.axes) - self.runs - {BATCH}
        return [f.name for f in self.notation.factors if f.is_run and f.name in names]

    def open_factors(self, tensor: Pattern) -> list[str]:
        names = names_in(tensor.axes) - self.sizes
        for axis in tensor.axes:
            if self.notation.is_blocked(axis) and axis.terms not in self.blocked:
                names.add(str(axis.terms[0]))
        return [factor.name for factor in self.notation.factors if factor.name in names]

    def has_shape(self, tensor: Pattern) -> bool:
        is_counted = tensor.length is None or tensor.length in self.lengths
        return is_counted and not self.open_runs(tensor) and not self.open_factors(tensor)


def known_from(notation: Notation, given: Sequence[Pattern], attributes: Collection[str]) -> Known:
    """The attributes that place axes are taken to be given too."""
    runs = _runs(notation, given, 1) & _runs(notation, given, -1)
    lengths = {*attributes, *(tensor.length for tensor in given if tensor.length)}
    factors = {factor.name: factor for factor in notation.factors}
    own = {name for name, factor in factors.items() if factor.each}
    axes = [a for t in given for a in t.axes if t.length or not own & names_in([a])]
    sizes: set[str] = set()
    count = -1
    while count < len(sizes):
        count = len(sizes)
        sizes.update(name for name, factor in factors.items() if factor.sized_by in lengths)
        for axis in axes:
            new = names_in([axis]) - sizes
            is_flattened = isinstance(axis, Axis) and any(factors[name].is_run for name in new)
            if len(new) == 1 and not is_flattened:
                sizes |= new
        lengths.update(factors[name].sized_by or "" for name in sizes)
    return Known(notation, runs, sizes, lengths, {a.terms for a in axes if notation.is_blocked(a)})


def _runs(notation: Notation, given: Sequence[Pattern], position: int) -> set[str]:
    """With every position counted from the front (1), or from the back (-1)."""
    positions = dict.fromkeys(notation.position_attributes, position)
    sums = [
        {axis.name for axis in axes if isinstance(axis, Run)}
        for tensor in notation.tensors
        for axes, _ in stretches(tensor.axes, 1 if tensor in given else None, positions)
    ]
    known: set[str] = set()
    while found := [new for names in sums if len(new := names - known) == 1]:
        known.update(*found)
    return known

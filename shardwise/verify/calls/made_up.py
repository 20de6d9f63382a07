"""Makes up sample calls for an op from its notation."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import combinations, cycle, product
from math import prod
from typing import Any, NamedTuple

from shardwise.engine import Op
from shardwise.engine.notation.syntax import BATCH, Axis, Notation, Pattern, Run, names_in
from shardwise.errors import ShardingError
from shardwise.schema import REQUIRED, Argument
from shardwise.sim.samples import Sample, SampleTensor, Values, booleans, integers, uniform

__all__: list[str] = []


class _Style(NamedTuple):
    sizes: tuple[int, ...]  # of the factors in turn; they differ, so that mixed-up axes show
    ranks: tuple[int, ...]  # of the runs in turn
    items: int  # in each list
    is_flipped: bool = False  # positions count from the end, flags are negated, blocks are short
    is_sparse: bool = False  # optional inputs are absent, and `...` is broadcast


_STYLES = (
    _Style((4, 6, 2, 8), (1,), 2),
    _Style((3, 5, 2, 7), (2, 0), 3, is_flipped=True),
    _Style((6, 2, 4, 3), (0, 2), 2),
    _Style((2, 4, 3, 6), (2, 1), 2, is_sparse=True),
)
_LARGE_BLOCK = 16  # two or three such blocks make an axis long enough


class MadeUp(NamedTuple):
    samples: list[Sample]
    refused: list[str]  # the calls that were left out, each with its reason


Shapes = Mapping[str, Any]  # a call, with a shape for each tensor


def from_notation(op: Op, notation: Notation) -> Iterator[tuple[Shapes, bool]]:
    """Calls, each with whether its gradient is to be checked."""
    # A backward kernel seldom serves every form of call that its forward kernel takes.
    return ((_Call(op, notation, style).arguments(), not style.is_sparse) for style in _STYLES)


def made_up(
    op: Op,
    candidates: Iterable[tuple[Shapes, bool]],
    declared: Collection[str],
    refusal: Callable[[Sample], str | None],
) -> MadeUp:
    """`declared` are the inputs whose values are given. `refusal` tries a call on the reference."""
    found = MadeUp([], [])
    seen = []
    for shapes, differentiable in candidates:
        if shapes in seen or not _is_described(op, shapes):
            continue
        seen.append(shapes)
        calls = [Sample((), each, differentiable) for each in _filled(op, shapes, declared)]
        if accepted := next((call for call in calls if refusal(call) is None), None):
            found.samples.append(accepted)
        else:
            found.refused.append(f"{_text(op, calls[0])} {refusal(calls[0])}")
    return found


def _text(op: Op, sample: Sample) -> str:
    def text(value: object) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(text, value))}]"
        return repr(list(value.shape) if isinstance(value, SampleTensor) else value)

    return f"{op.name}({', '.join(f'{k}={text(v)}' for k, v in sample.keywords.items())})"


def _is_described(op: Op, shapes: Mapping[str, Any]) -> bool:
    """Not every style suits a notation: one position may not fit two tensors from both ends."""
    try:
        op.describe(**shapes)
    except (ShardingError, TypeError):
        return False
    return True


def _filled(
    op: Op, shapes: Mapping[str, Any], declared: Collection[str]
) -> Iterator[dict[str, Any]]:
    """The call with each guess at what its tensors hold, which no signature says."""
    names = [a.name for a in op.schema.args if a.is_tensor and shapes[a.name] is not None]
    unknown = [name for name in reversed(names) if name not in declared]
    guesses: list[dict[str, Values]] = [{}, dict.fromkeys(unknown, uniform(0.1, 0.9))]
    for count in 1, 2:
        for chosen in combinations(unknown, count):
            # 0 and 1 are positions on every axis.
            kinds = product([integers(0, 2), booleans()], repeat=count)
            guesses += [dict(zip(chosen, values)) for values in kinds]

    def tensor(shape: Any, values: Values | None) -> Any:
        if isinstance(shape, list):
            return [tensor(item, values) for item in shape]
        return SampleTensor(shape, None, values)

    for guess in guesses:
        yield {**shapes, **{name: tensor(shapes[name], guess.get(name)) for name in names}}


class _Call:
    """The shapes and attributes of one call."""

    def __init__(self, op: Op, notation: Notation, style: _Style) -> None:
        self._op, self._notation, self._style = op, notation, style
        sizes, ranks = cycle(style.sizes), cycle(style.ranks)
        self._lengths = {t.length: style.items for t in notation.tensors if t.length}
        self._sizes: dict[str, list[int]] = {}  # of a factor, or of each axis of a run
        for factor in notation.factors:
            if factor.is_run:
                self._sizes[factor.name] = [next(sizes) for _ in range(next(ranks))]
            else:
                size = self._lengths.get(factor.sized_by or "") or self._size(factor.name, sizes)
                self._sizes[factor.name] = [size]

    def arguments(self) -> dict[str, Any]:
        inputs = {tensor.name: tensor for tensor in self._notation.inputs}
        found: dict[str, Any] = {}
        for argument in self._op.schema.args:
            name = argument.name
            if not argument.is_tensor:
                found[name] = self._attribute(argument)
            elif argument.optional and (self._style.is_sparse or name not in inputs):
                found[name] = None
            elif name not in inputs:
                raise self._unknown(name)
            elif inputs[name].length:
                found[name] = [self._shape(inputs[name], at) for at in range(self._style.items)]
            else:
                found[name] = self._shape(inputs[name], None)
        return found

    def _size(self, name: str, sizes: Iterator[int]) -> int:
        notation = self._notation
        if not any(name in names_in(tensor.axes) for tensor in notation.inputs):
            return 2  # as the k of a top k, it may have to be no larger than any other
        axes = [axis for tensor in notation.tensors for axis in tensor.axes if name in axis.terms]
        fixed = [term for axis in axes for term in axis.terms if isinstance(term, int)]
        size = next(sizes)
        return 2 + size % 2 if max(fixed, default=0) >= _LARGE_BLOCK else size

    def _shape(self, tensor: Pattern, item: int | None) -> tuple[int, ...]:
        shape: list[int] = []
        for axis in tensor.axes:
            sizes = self._axis(axis, item)
            if axis == Run(BATCH) and self._style.is_sparse and self._is_broadcast(tensor):
                sizes = [1] * (len(sizes) > 1) + sizes[1:]
            shape += sizes
        return tuple(shape)

    def _is_broadcast(self, tensor: Pattern) -> bool:
        return tensor is not next(t for t in self._notation.tensors if Run(BATCH) in t.axes)

    def _axis(self, axis: Axis | Run, item: int | None) -> list[int]:
        """The sizes of the axes that it stands for."""
        terms = [size for term in axis.terms for size in self._term(term, item)]
        if isinstance(axis, Run):
            return terms
        if axis.when and not self._attribute(self._argument(axis.when)):
            return []
        is_short = self._style.is_flipped and self._notation.is_blocked(axis) and terms[1] > 1
        return [prod(terms) - is_short]

    def _term(self, term: str | int, item: int | None) -> list[int]:
        if isinstance(term, int):
            return [term]
        sizes = self._sizes[term]
        if not self._notation.factor(term).each:
            return sizes
        if item is None:
            return [sum(sizes[0] + at for at in range(self._style.items))]
        return [size + item for size in sizes]

    def _attribute(self, argument: Argument) -> object:
        name, default = argument.name, argument.default
        if name in self._notation.size_attributes:
            return self._lengths.get(name) or self._sizes[name][0]
        if name in self._notation.position_attributes:
            return self._position(name)
        if argument.type == "bool":
            return (default is True) != self._style.is_flipped
        if default is not REQUIRED:
            return default
        if argument.type in ("int", "int64_t", "Scalar(int)", "Scalar(int64_t)"):
            return 2
        if argument.type in ("float", "double", "Scalar", "Scalar(float)", "Scalar(double)"):
            return 0.5
        raise self._unknown(name)

    def _position(self, name: str) -> int:
        axes = next(t.axes for t in self._notation.tensors if any(a.at == name for a in t.axes))
        counts = [len(self._axis(axis, 0)) for axis in axes]
        index = [axis.at for axis in axes].index(name)
        return (self._style.is_flipped and -sum(counts[index:])) or sum(counts[:index])

    def _argument(self, name: str) -> Argument:
        return next(argument for argument in self._op.schema.args if argument.name == name)

    def _unknown(self, name: str) -> ShardingError:
        return ShardingError(
            f"no call of {self._op.name} can be made up, as its notation says nothing of {name}; "
            "give its reference `samples`"
        )

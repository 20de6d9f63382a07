"""Turns a description's callbacks into data, by calling them on a symbolic shard."""

from collections.abc import Mapping
from functools import reduce
from math import isfinite
from operator import mul
from typing import Any, NoReturn

from shardwise.engine.bind.instance import Instance, flattened
from shardwise.engine.describe.description import Localize
from shardwise.engine.describe.factors import Dim, Dims, Factor, size_of
from shardwise.engine.record.expression import Expression, evaluate
from shardwise.engine.record.rule import WHOLE, Axes, LocalRule, Values

__all__: list[str] = []


def local_rule(instance: Instance, argument_of: Mapping[str, str], is_gradient: bool) -> LocalRule:
    """`argument_of` translates the rule's parameter names to the op's."""
    description, numbers, variant = instance.description, instance.numbers, instance.variant

    def axes(dims: Dims) -> Axes:
        return tuple([numbers[d] if isinstance(d, Factor) else axes(d) for d in dims])  # type: ignore[misc]

    attributes = _traced(description.local, instance, argument_of)
    noise = None if description.noise is None else axes(description.noise)
    if variant is None or not (instance.constraints.needs_variant or instance.constraints.grouped):
        return LocalRule(attributes, noise=noise)
    all_reduces = tuple([(str(kind), axes(dims)) for dims, kind in variant.all_reduces])
    parameters = _traced(variant.parameters, instance, None)
    all_to_alls = tuple([(str(kind), axes(dims)) for dims, kind in variant.all_to_alls])
    ragged = _ragged(instance) if all_to_alls and not is_gradient else ()
    return LocalRule(attributes, variant.name, parameters, all_reduces, noise, all_to_alls, ragged)


def _ragged(instance: Instance) -> tuple[int, ...]:
    outputs = flattened(instance.description.outputs)[0]
    return tuple([at for at, out in enumerate(outputs) if out.is_ragged])


def _traced(
    callback: Localize | None, instance: Instance, names: Mapping[str, str] | None
) -> Values | None:
    if callback is None:
        return ()

    def values(sizes: list[Any], starts: list[Any]) -> Values:
        given = callback(_Shard(instance.numbers, sizes, starts))
        named = given if names is None else {names[k]: v for k, v in given.items() if k in names}
        return tuple([(name, _data(value)) for name, value in named.items()])

    factors = instance.constraints.factors
    is_fixed = [factor.kind == WHOLE or factor.size < 0 for factor in factors]

    def shard(size: Any, start: Any) -> tuple[list[Any], list[Any]]:
        sizes = [factors[at].size if fixed else size(at) for at, fixed in enumerate(is_fixed)]
        return sizes, [0 if f.kind == WHOLE else start(at) for at, f in enumerate(factors)]

    try:
        found = values(*shard(lambda at: _Symbol("size", at), lambda at: _Symbol("start", at)))
        # A symbol cannot refuse a test of its type, so a real shard must confirm the trace.
        real = shard(lambda at: factors[at].size, lambda at: 0)
        return found if evaluate(found, *real) == values(*real) else None
    except (TypeError, AttributeError, ZeroDivisionError):
        return None


class _Shard:
    def __init__(self, numbers: Mapping[Factor, int], sizes: list[Any], starts: list[Any]) -> None:
        self._numbers, self._sizes, self._starts = numbers, sizes, starts

    def size(self, dim: Dim) -> Any:
        if isinstance(dim, Factor):
            return self._sizes[self._numbers[dim]] if dim in self._numbers else dim.size
        return reduce(mul, self.shape(dim)) if dim and size_of(dim) >= 0 else size_of(dim)

    def shape(self, dims: Dims) -> tuple[Any, ...]:
        return tuple(map(self.size, dims))

    def start(self, factor: Factor) -> Any:
        return self._starts[self._numbers[factor]] if factor in self._numbers else 0

    def starts(self, factor: Factor) -> Any:
        start = self.start(factor)
        return _Symbol("starts", self._numbers[factor]) if type(start) is _Symbol else (start,)


def _arithmetic(operator: str) -> tuple[Any, Any]:
    return (
        lambda self, other: _Symbol(operator, _number(self), _number(other)),
        lambda self, other: _Symbol(operator, _number(other), _number(self)),
    )


class _Symbol:
    """A number that allows arithmetic, and refuses whatever would need its value."""

    __slots__ = ("expression",)

    def __init__(self, operator: str, *operands: object) -> None:
        self.expression = Expression(operator, operands)

    __add__, __radd__ = _arithmetic("+")
    __sub__, __rsub__ = _arithmetic("-")
    __mul__, __rmul__ = _arithmetic("*")
    __truediv__, __rtruediv__ = _arithmetic("/")
    __floordiv__, __rfloordiv__ = _arithmetic("//")
    __mod__, __rmod__ = _arithmetic("%")

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("a shard's size is not known yet")

    __bool__ = __eq__ = __hash__ = __repr__ = _refuse


def _number(value: object) -> object:
    if isinstance(value, _Symbol):
        return value.expression
    if isinstance(value, int) or (isinstance(value, float) and isfinite(value)):
        return value
    raise TypeError("it is no number")


def _data(value: object) -> object:
    if isinstance(value, list | tuple):
        return tuple(map(_data, value))
    return value if value is None or isinstance(value, str) else _number(value)

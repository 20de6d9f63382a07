"""Elementwise ops of several operands: arithmetic, comparison, logic and selection."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shardwise.sim.reference import (
    Array,
    Sample,
    Values,
    booleans,
    integers,
    reference,
    sample,
    tensor,
    uniform,
)
from shardwise.sim.references._axes import sum_to

_Formula = Callable[[Array, Array], Any]

_ANY = uniform(-2, 2)
_POSITIVE = uniform(0.5, 2)
_NONZERO = Values(lambda rng, shape, call: rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape))
_TIED = integers(-1, 2, "float32")

_BROADCASTS = [sample((4, 6), (4, 6)), sample((3, 1), (5,))]
# The ops that carry a pending sum get more: which operand keeps it depends on their ranks.
_ARITHMETIC = [*_BROADCASTS, sample((4,), (2, 4)), sample((3,), ()), sample((), ())]
_WHOLE = sample(tensor((4,), "int32"), tensor((4,), "int32", integers(1, 5))).forward_only()


def _binary(
    op: str,
    formula: _Formula,
    slopes: _Formula | None = None,
    *,
    x: Values = _ANY,
    y: Values = _ANY,
    samples: Sequence[Sample] = _BROADCASTS,
) -> None:
    """`slopes` gives the derivatives by x and by y."""

    @reference(op, samples=samples, values={"x": x, "y": y})
    def forward(x: Array, y: Array) -> Any:
        return formula(x, y)

    if slopes is not None:

        @reference(f"{op}_grad")
        def backward(x: Array, y: Array, out_grad: Array) -> tuple[Array, Array]:
            by_x, by_y = slopes(x, y)
            return sum_to(out_grad * by_x, x.shape), sum_to(out_grad * by_y, y.shape)


def _shares(x: Array, y: Array) -> tuple[Array, Array]:
    """All to the larger operand, and half to each on a tie."""
    return np.heaviside(x - y, 0.5), np.heaviside(y - x, 0.5)


_binary("add", np.add, lambda x, y: (1, 1), samples=_ARITHMETIC)
_binary("subtract", np.subtract, lambda x, y: (1, -1), samples=_ARITHMETIC)
_binary("multiply", np.multiply, lambda x, y: (y.conj(), x.conj()), samples=_ARITHMETIC)
_binary("divide", np.divide, y=_NONZERO, samples=[*_ARITHMETIC, _WHOLE])
_binary("atan2", np.arctan2, lambda x, y: (y / (x**2 + y**2), -x / (x**2 + y**2)))
_binary("elementwise_pow", np.power, lambda x, y: (y * x ** (y - 1), x**y * np.log(x)), x=_POSITIVE)
_binary("floor_divide", np.floor_divide, y=_NONZERO)
_binary("fmax", np.fmax, lambda x, y: (x >= y, x < y))
_binary("fmin", np.fmin, lambda x, y: (x <= y, x > y))
_binary("heaviside", np.heaviside, lambda x, y: (0, x == 0), x=_TIED)
_binary("maximum", np.maximum, _shares)
_binary("minimum", np.minimum, lambda x, y: _shares(y, x))
_binary("remainder", np.remainder, lambda x, y: (1, -(x // y)), y=_NONZERO)
_binary("trunc_divide", lambda x, y: np.trunc(x / y).astype(np.result_type(x, y)), y=_NONZERO)

_binary("equal", np.equal, x=_TIED, y=_TIED)
_binary("greater_equal", np.greater_equal, x=_TIED, y=_TIED)
_binary("greater_than", np.greater, x=_TIED, y=_TIED)
_binary("less_equal", np.less_equal, x=_TIED, y=_TIED)
_binary("less_than", np.less, x=_TIED, y=_TIED)
_binary("not_equal", np.not_equal, x=_TIED, y=_TIED)

_binary("logical_and", np.logical_and, x=booleans(), y=booleans())
_binary("logical_or", np.logical_or, x=booleans(), y=booleans())
_binary("logical_xor", np.logical_xor, x=booleans(), y=booleans())

_binary("bitwise_and", np.bitwise_and, x=integers(-9, 9), y=integers(-9, 9))
_binary("bitwise_or", np.bitwise_or, x=integers(-9, 9), y=integers(-9, 9))
_binary("bitwise_xor", np.bitwise_xor, x=integers(-9, 9), y=integers(-9, 9))


@reference("divide_grad")
def divide_grad(x: Array, y: Array, out: Array, out_grad: Array) -> tuple[Array, Array]:
    share = out_grad / y.conj()
    return sum_to(share, x.shape), sum_to(-share * out.conj(), y.shape)


@reference("add_n", samples=[sample([(4, 6)] * 2), sample([(3, 1)] * 3), sample([()])])
def add_n(inputs: list[Array]) -> Any:
    return np.sum(inputs, axis=0)


@reference("add_n_grad")
def add_n_grad(inputs: list[Array], out_grad: Array) -> list[Array]:
    return [out_grad] * len(inputs)


@reference(
    "where",
    samples=[
        sample((4, 6), (4, 6), (4, 6)),
        sample((3, 1), (5,), (3, 5)),
        sample((4,), (1,), ()),
    ],
    values={"condition": booleans()},
)
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@reference("where_grad")
def where_grad(condition: Array, x: Array, y: Array, out_grad: Array) -> tuple[Array, Array]:
    # A product with the condition would turn an infinite gradient into NaN on the other side.
    x_grad, y_grad = np.where(condition, out_grad, 0), np.where(condition, 0, out_grad)
    return sum_to(x_grad, x.shape), sum_to(y_grad, y.shape)

"""Elementwise ops. PyTorch promotes dtypes and takes numbers for tensors; our ops do neither."""

from collections.abc import Callable
from functools import reduce
from math import inf
from typing import Any

from shardwise import dtypes
from shardwise.frontend.builder import Builder, Number, Tensor, Unmappable

Operand = Tensor | Number


Expansion = Callable[..., Any]


_LARGEST = {
    "float16": 65504.0,
    "bfloat16": 3.3895313892515355e38,
    "float64": 1.7976931348623157e308,
}


_FITS_ALL = 127  # the largest number that every dtype holds


def largest(dtype: str) -> float:
    """The largest finite value of a floating-point dtype."""
    return _LARGEST.get(dtype, 3.4028234663852886e38)


def real(x: Tensor) -> Tensor:
    """For an op whose value or gradient would be wrong for complex numbers."""
    if x.dtype.startswith("complex"):
        raise Unmappable("a tensor is complex")
    return x


def unary(op: str, **attributes: Any) -> Expansion:
    """Our op of one operand. An attribute is fixed, or is a pair: ATen's name, and its default."""
    pairs = {name: given for name, given in attributes.items() if isinstance(given, tuple)}

    def expand(b: Builder, x: Tensor, **given: Any) -> Tensor:
        taken = {name: given.pop(theirs, default) for name, (theirs, default) in pairs.items()}
        if given:
            raise Unmappable(f"{op} has no argument {', '.join(given)}")
        return b.outputs(op, b.cast(real(x)), **attributes | taken)[0]

    return expand


def binary(op: str) -> Expansion:
    """Our op of two operands, in the result's dtype."""
    return lambda b, x, other: b.outputs(op, b.cast(x), b.cast(other))[0]


def comparison(op: str) -> Expansion:
    def expand(b: Builder, x: Tensor, other: Operand) -> Tensor:
        dtype = _common_dtype(x, other)
        if not isinstance(other, Tensor) and abs(other) > _FITS_ALL and dtypes.itemsize(dtype) < 4:
            # Out of range, it wraps around or becomes infinite, as only a cast does.
            other = b.cast(other, "float32" if dtypes.is_floating(dtype) else "int64")
        return b.outputs(op, b.cast(x, dtype), b.cast(other, dtype))[0]

    return expand


def _common_dtype(x: Tensor, other: Operand) -> str:
    """A number or a 0-d tensor counts only if it is of a higher kind, as a float is to an int."""
    if not isinstance(other, Tensor):
        dtype = {bool: "bool", int: "int64", float: "float32"}[type(other)]
        return dtype if _kind(dtype) > _kind(x.dtype) else x.dtype
    weak, strong = sorted((x, other), key=lambda each: each.ndim)
    if strong.ndim and not weak.ndim and _kind(weak.dtype) <= _kind(strong.dtype):
        return strong.dtype
    return dtypes.promote(x.dtype, other.dtype)


def _kind(dtype: str) -> int:
    return (dtype != "bool") + dtypes.is_floating(dtype) + dtype.startswith("complex")


def accumulated(dtype: str) -> str:
    """The dtype in which PyTorch's kernels compute a result of this one."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def _scaled(b: Builder, op: str, x: Tensor, by: Operand) -> Tensor:
    """A scalar factor or divisor is not rounded to half precision, in which it may overflow."""
    is_rounded = isinstance(by, Tensor) and (by.ndim or by.dtype == b.dtype)
    dtype = b.dtype if is_rounded else accumulated(b.dtype)
    return b.cast(b.outputs(op, b.cast(b.cast(x), dtype), b.cast(by, dtype))[0])


def add(b: Builder, x: Tensor, other: Operand, alpha: Number = 1) -> Tensor:
    if b.dtype == "bool":
        return b.logical_or(x, b.cast(other))
    if isinstance(other, Tensor):
        return b.add(b.cast(x), b.affine(b.cast(other), alpha))
    return b.affine(b.cast(x), 1, other * alpha)


def subtract(b: Builder, x: Tensor, other: Operand, alpha: Number = 1) -> Tensor:
    if isinstance(other, Tensor):
        return b.subtract(b.cast(x), b.affine(b.cast(other), alpha))
    return b.affine(b.cast(x), 1, -other * alpha)


def subtract_from(b: Builder, x: Tensor, other: Operand, alpha: Number = 1) -> Tensor:
    if isinstance(other, Tensor):
        return subtract(b, other, x, alpha)
    return b.affine(b.cast(x), -alpha, other)


def multiply(b: Builder, x: Tensor, other: Operand) -> Tensor:
    if b.dtype == "bool":
        return b.logical_and(x, b.cast(other))
    if isinstance(other, Tensor):
        return _scaled(b, "multiply", x, other)
    return b.affine(b.cast(x), other + 0)  # a bool becomes a number


def divide(b: Builder, x: Tensor, other: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is not None:
        return _scaled(b, f"{rounding_mode}_divide", x, other)
    if isinstance(other, Tensor) or other == 0:
        return _scaled(b, "divide", x, other)
    return b.div_scale(b.cast(x), other)


def floor_divide(b: Builder, x: Tensor, other: Operand) -> Tensor:
    return divide(b, x, other, "floor")


def negate(b: Builder, x: Tensor) -> Tensor:
    return b.affine(x, -1)


def power(b: Builder, x: Operand, exponent: Operand) -> Tensor:
    if isinstance(exponent, Tensor):
        return b.elementwise_pow(real(b.cast(x)), b.cast(exponent))
    return b.pow(real(b.cast(x)), exponent)


def clamp(b: Builder, x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    x = b.cast(x)
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        return b.aten_clamp(x, *(bound and b.cast(bound) for bound in (min, max)))
    if not dtypes.is_floating(x.dtype):
        x = x if min is None else b.maximum(x, b.cast(min))
        return x if max is None else b.minimum(x, b.cast(max))
    # Not `clip`: PyTorch passes the gradient at a bound too.
    x = x if min is None else b.where(b.less_than(x, b.cast(min)), b.cast(min), x)
    return x if max is None else b.where(b.greater_than(x, b.cast(max)), b.cast(max), x)


def where(b: Builder, condition: Tensor, self: Operand, other: Operand) -> Tensor:
    return b.where(b.cast(condition, "bool"), b.cast(self), b.cast(other))


def masked_fill(b: Builder, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(b, mask, value, x)


def is_nan(b: Builder, x: Tensor) -> Tensor:
    return b.not_equal(x, x)


def is_infinite(b: Builder, x: Tensor) -> Tensor:
    x = x if dtypes.is_floating(x.dtype) else b.cast(x, "float32")
    return b.equal(b.abs(x), b.cast(inf, x.dtype))


def is_finite(b: Builder, x: Tensor) -> Tensor:
    return b.logical_not(b.logical_or(is_nan(b, x), is_infinite(b, x)))


def nan_to_num(
    b: Builder,
    x: Tensor,
    nan: float | None = None,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Tensor:
    highest = largest(x.dtype) if posinf is None else posinf
    lowest = -largest(x.dtype) if neginf is None else neginf
    x = where(b, is_nan(b, x), nan or 0.0, x)
    return reduce(
        lambda x, pair: where(b, b.equal(x, b.cast(pair[0])), pair[1], x),
        [(inf, highest), (-inf, lowest)],
        x,
    )


def gelu(b: Builder, x: Tensor, approximate: str = "none") -> Tensor:
    return b.gelu(x, approximate == "tanh")


def elu(
    b: Builder, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1
) -> Tensor:
    if input_scale != 1:
        raise Unmappable("elu has no input_scale")
    return b.affine(b.elu(x, alpha), scale)


def prelu(b: Builder, x: Tensor, weight: Tensor) -> Tensor:
    x, weight = b.cast(x), b.cast(weight)
    slope = b.reshape(weight, weight.shape + (1,) * (x.ndim - 2) if x.ndim else ())
    return b.where(b.greater_than(x, b.cast(0)), x, b.multiply(x, slope))


def glu(b: Builder, x: Tensor, dim: int = -1) -> Tensor:
    value, gate = b.outputs("split_with_num", x, 2, x.axis(dim))
    return b.multiply(value, b.sigmoid(gate))


def dropout(b: Builder, x: Tensor, p: float, train: bool | None) -> Tensor:
    return x if train is False or not p else b.dropout(x, None, p)


def channel_dropout(b: Builder, x: Tensor, p: float, train: bool) -> Tensor:
    if not train or not p:
        return x
    ones = b.full(x.shape[:2] + (1,) * (x.ndim - 2), 1, x.dtype)
    return b.multiply(x, b.dropout(ones, None, p))


def same(b: Builder, x: Tensor) -> Tensor:
    return x


def convert(b: Builder, x: Tensor, other: Tensor | None = None, copy: bool = False) -> Tensor:
    return b.cast(x)


def copy(b: Builder, x: Tensor, src: Operand) -> Tensor:
    return b.expand(b.cast(src), x.shape)


def as_complex(b: Builder, x: Tensor) -> Tensor:
    return b.aten_complex(*b.outputs("unbind", x, x.ndim - 1))


def conjugate(b: Builder, x: Tensor) -> Tensor:
    return b.aten_conj_physical(x) if x.dtype.startswith("complex") else x

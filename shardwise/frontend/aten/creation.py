"""Ops that make new tensors."""

from shardwise.frontend.aten.elementwise import Expansion, Operand, copy
from shardwise.frontend.builder import Builder, Number, Tensor


def fill(b: Builder, x: Tensor, value: Operand) -> Tensor:
    return copy(b, x, value) if isinstance(value, Tensor) else b.full_like(b.detach(x), value)


def filled(value: Number) -> Expansion:
    """A new tensor of one value: `fill_value`, if the call has one."""
    return lambda b, _, size=None, fill_value=value: b.full(b.shape, fill_value, b.dtype)


def uninitialised(b: Builder, first: object, **_: object) -> Tensor:
    return b.full(b.shape, 0, b.dtype)


def filled_like(value: Number) -> Expansion:
    return lambda b, x, fill_value=value: b.full_like(x, fill_value, b.dtype)


def scalar(b: Builder, value: Number) -> Tensor:
    return b.cast(value)


def arange(b: Builder, start: Number, end: Number | None = None, step: Number = 1) -> Tensor:
    return b.arange(0, start, step, b.dtype) if end is None else b.arange(start, end, step, b.dtype)


def linspace(b: Builder, start: Number, end: Number, steps: int) -> Tensor:
    return b.cast(
        b.affine(b.arange(0, steps, 1, "float64"), (end - start) / max(steps - 1, 1), start)
    )


def eye(b: Builder, n: int, m: int | None = None) -> Tensor:
    return b.cast(b.equal(b.unsqueeze(b.arange(0, n), [1]), b.arange(0, b.shape[1])))

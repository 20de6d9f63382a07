"""Products in Einstein's notation."""

from collections.abc import Sequence

from shardwise.frontend.builder import Builder, Tensor


def einsum(b: Builder, equation: str, tensors: Sequence[Tensor], path: object = None) -> Tensor:
    return b.einsum([b.cast(x) for x in tensors], equation.replace(" ", ""))

"""ATen's transforms and distances, and its ops between real and complex tensors."""

from collections.abc import Sequence

from shardwise.engine import Description, Out, Tensor, broadcast, linear, rule, whole
from shardwise.rules.common import at_least

__all__: list[str] = []


def _complex(x: Tensor) -> str:
    return "complex128" if x.dtype == "float64" else "complex64"


def _real(x: Tensor) -> str:
    return "float64" if x.dtype == "complex128" else "float32"


def _transform(x: Tensor, dim: Sequence[int], last: int | None, dtype: str) -> Description:
    """`last` is the new size of the last axis in `dim`."""
    x.expect_rank(1)
    at_least("the length of dim", 1, len(dim))
    axes = x.axes(dim, "dim")
    dims = x.factors(whole=axes)
    out = [whole(last) if at == axes[-1] and last else factor for at, factor in enumerate(dims)]
    return Description({x: dims}, [Out(out, dtype)], [linear(x)])


@rule("AtenFft")
def fft(x: Tensor, dim: Sequence[int], *_: object) -> Description:
    return _transform(x, dim, None, x.dtype)


@rule("AtenRealFft")
def real_fft(x: Tensor, dim: Sequence[int], normalization: int, onesided: bool) -> Description:
    size = x.shape[x.axis(dim[-1], "dim")] if dim and x.rank else -1
    return _transform(x, dim, size // 2 + 1 if onesided and size >= 0 else None, _complex(x))


@rule("AtenInverseRealFft")
def inverse_real_fft(
    x: Tensor, dim: Sequence[int], normalization: int, last_dim_size: int
) -> Description:
    at_least("last_dim_size", 1, last_dim_size)
    return _transform(x, dim, last_dim_size, _real(x))


@rule("AtenPolar")
def polar(x: Tensor, angle: Tensor) -> Description:
    dims = broadcast(x, angle)
    inputs = {x: x.broadcast_to(dims), angle: angle.broadcast_to(dims)}
    return Description(inputs, [Out(dims, _complex(x))])


@rule("AtenComplex")
def complex_(real: Tensor, imag: Tensor) -> Description:
    return polar(real, imag)._replace(carries=[linear(real, imag)])


@rule("AtenViewAsReal")
def view_as_real(x: Tensor) -> Description:
    dims = x.factors()
    return Description({x: dims}, [Out([*dims, whole(2)], _real(x))], [linear(x)])


@rule("AtenCross")
def cross(x: Tensor, other: Tensor, dim: int) -> Description:
    other.expect_rank(x.rank, x.rank)
    dims = broadcast(x, other)
    dims[x.axis(dim, "dim")] = whole(3)
    inputs = {x: x.broadcast_to(dims), other: other.broadcast_to(dims)}
    return Description(inputs, [Out(dims)], [linear(x), linear(other)])


@rule("AtenPdist")
def pdist(x: Tensor, *_: object) -> Description:
    x.expect_rank(2, 2)
    rows = x.shape[0]
    pairs = -1 if rows < 0 else rows * (rows - 1) // 2
    return Description({x: x.whole_factors()}, [Out([whole(pairs)])])

"""Random ops, as functions of uniform numbers, which each device draws for its own shard."""

from math import log1p, pi, sqrt

from shardwise.frontend.aten.elementwise import Operand
from shardwise.frontend.builder import Builder, Tensor, Unmappable

_DRAWN_BITS = 24  # of one `rand_like`
_MANTISSA_BITS = {"bfloat16": 8, "float16": 11}
_MOST_INTEGERS = 1 << 32  # more would show that 48 bits favour some of them


def _draw(b: Builder, like: object, *, precise: bool = False) -> Tensor:
    """Uniform numbers in [0, 1) in the result's shape, sharded as `like` is if it has that too."""
    if b.dtype.startswith("complex"):
        raise Unmappable("it draws complex numbers")
    if not isinstance(like, Tensor) or like.shape != b.shape:
        like = b.full(b.shape, 0, "float32")
    if not precise and b.dtype != "float64":
        return b.rand_like(like)
    high, low = (b.cast(b.rand_like(like), "float64") for _ in range(2))
    return b.add(_truncated(b, high, _DRAWN_BITS), b.affine(low, 2.0**-_DRAWN_BITS))


def _truncated(b: Builder, u: Tensor, bits: int) -> Tensor:
    return b.affine(b.floor(b.affine(u, 2.0**bits)), 2.0**-bits)


def _centred(b: Builder, like: object) -> Tensor:
    """Uniform numbers in (-1, 1), with both ends left out."""
    u = _draw(b, like)
    return b.affine(u, 2, 2.0 ** -(_DRAWN_BITS * (2 if u.dtype == "float64" else 1)) - 1)


def _standard_normal(b: Builder, like: object) -> Tensor:
    return b.affine(b.erfinv(_centred(b, like)), sqrt(2))


def _standard_exponential(b: Builder, like: object) -> Tensor:
    """Never 0 or infinite, as models divide by it and take its logarithm."""
    u = _draw(b, like)
    least = b.cast(2.0 ** -(_DRAWN_BITS * (2 if u.dtype == "float64" else 1)), u.dtype)
    return b.affine(b.log1p(b.affine(b.maximum(u, least), -1)), -1)


def uniform(b: Builder, like: object, to: float = 1.0, **start: float) -> Tensor:
    """The lower bound is called `from`."""
    low, u = start.get("from", 0.0), _draw(b, like)
    if b.dtype in _MANTISSA_BITS:
        u = _truncated(b, u, _MANTISSA_BITS[b.dtype])
    out = b.cast(b.affine(u, to - low, low))
    if (low, to) == (0, 1):
        return out
    return b.where(b.equal(out, b.cast(to)), b.cast(low), out)  # rounding may reach the bound


def normal(b: Builder, like: object, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return b.cast(b.affine(_standard_normal(b, like), std, mean))


def normal_around(b: Builder, mean: Operand, std: Operand = 1.0, size: object = None) -> Tensor:
    z = _standard_normal(b, mean if isinstance(mean, Tensor) else std)
    out = b.add(b.multiply(z, b.cast(std, z.dtype)), b.cast(mean, z.dtype))
    return b.detach(b.cast(out))


def log_normal(b: Builder, like: Tensor, mean: float = 1.0, std: float = 2.0) -> Tensor:
    return b.cast(b.exp(b.affine(_standard_normal(b, like), std, mean)))


def exponential(b: Builder, like: Tensor, lambd: float = 1.0) -> Tensor:
    return b.cast(b.affine(_standard_exponential(b, like), 1 / lambd))


def geometric(b: Builder, like: Tensor, p: float) -> Tensor:
    return b.cast(b.ceil(b.affine(_standard_exponential(b, like), -1 / log1p(-p))))


def cauchy(b: Builder, like: Tensor, median: float = 0.0, sigma: float = 1.0) -> Tensor:
    return b.cast(b.affine(b.tan(b.affine(_centred(b, like), pi / 2)), sigma, median))


def bernoulli(b: Builder, x: Tensor, p: Operand | None = None) -> Tensor:
    u = _draw(b, x)
    return b.cast(b.less_than(u, b.cast(x if p is None else p, u.dtype)))


def integers_below(b: Builder, first: Tensor | int, high: int = 0, size: object = None) -> Tensor:
    """The first argument is `randint`'s bound, or the tensor of `randint_like`."""
    return _integers(b, first, 0, high if isinstance(first, Tensor) else first)


def integers_between(
    b: Builder, first: Tensor | int, high: int, low: int = 0, size: object = None
) -> Tensor:
    return _integers(b, first, low if isinstance(first, Tensor) else first, high)


def _integers(b: Builder, like: object, low: int, high: int) -> Tensor:
    if high - low > _MOST_INTEGERS:
        raise Unmappable(f"it draws from more than {_MOST_INTEGERS} integers")
    steps = b.floor(b.affine(_draw(b, like, precise=True), high - low))
    return b.cast(b.affine(b.cast(steps, "int64"), 1, low))


def permutation(b: Builder, n: int) -> Tensor:
    return b.cast(b.outputs("argsort", _draw(b, None, precise=True), 0)[1])


def rrelu(
    b: Builder, x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Tensor:
    if not training:
        return b.leaky_relu(x, (lower + upper) / 2)
    slope = b.cast(b.affine(_draw(b, x), upper - lower, lower))
    return b.where(b.greater_than(x, b.cast(0)), x, b.multiply(x, slope))

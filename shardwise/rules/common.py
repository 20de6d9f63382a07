"""Checks and small pieces that several families of rules use."""

from collections.abc import Collection, Sequence

from shardwise.engine import Tensor
from shardwise.errors import ShardingError

# For a backward op that sees only the output, or its gradient, of an op that keeps the shape.
X_LIKE_OUT = {"x": lambda out: out}


def one_of(argument: str, value: object, allowed: Collection[object]) -> None:
    if value not in allowed:
        listed = ", ".join(map(repr, allowed))
        raise ShardingError(f"{argument} is {value!r}, but must be one of {listed}")


def at_least(argument: str, least: int, *values: int) -> None:
    for value in values:
        if value < least:
            given = f"is {value}" if len(values) == 1 else f"has {value}"
            raise ShardingError(f"{argument} {given}, but must be {least} or more")


def of_length(argument: str, values: Sequence[object], *lengths: int) -> None:
    if len(values) not in lengths:
        allowed = " or ".join(map(str, lengths))
        raise ShardingError(f"{argument} is {list(values)}, but must have {allowed} entries")


def some(tensors: Sequence[Tensor], argument: str) -> Tensor:
    """The first tensor of a list that must not be empty."""
    if not tensors:
        raise ShardingError(f"{argument} is empty, but must hold at least one tensor")
    return tensors[0]


def divided(size: int, parts: int, what: str, into: str) -> int:
    """`size / parts`, which must be exact. Unknown if either is."""
    if size < 0 or parts < 0:
        return -1
    if parts == 0 or size % parts:
        raise ShardingError(f"{what} has size {size}, but must be a multiple of {into} ({parts})")
    return size // parts


def known(*sizes: int) -> int:
    """The first of several sizes of one factor that is known."""
    for size in sizes:
        if size >= 0:
            return size
    return -1


def statistics_dtype(x: Tensor) -> str:
    """Half-precision kernels keep their statistics and accumulators in float32."""
    return "float64" if x.dtype == "float64" else "float32"


def channel_axis(x: Tensor, data_format: str) -> int:
    """Paddle passes "NCHW" or "NHWC" at any rank, so only the channel's place is read."""
    channels_first = ("NC", "NCL", "NCHW", "NCDHW", "AnyLayout")
    one_of("data_format", data_format, (*channels_first, "NLC", "NHWC", "NDHWC"))
    return 1 if data_format in channels_first else x.rank - 1

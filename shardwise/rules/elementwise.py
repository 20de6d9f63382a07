"""Ops that compute each element from the elements in the same place."""

from collections.abc import Sequence

from shardwise.dtypes import is_floating, promote
from shardwise.engine import (
    Carry,
    Description,
    Out,
    Tensor,
    broadcast,
    commutes,
    free,
    linear,
    moves,
    opaque,
    rule,
    whole,
)
from shardwise.errors import ShardingError
from shardwise.rules.common import X_LIKE_OUT, divided, one_of, some

_WITH_ATTRIBUTES = (
    *("Celu", "Elu", "Logit", "Mish", "Selu"),
    *("Softplus", "Softshrink", "Stanh", "ThresholdedRelu"),
)
_BOOL_RESULTS = dict.fromkeys(
    ("CompareInferMeta", "LogicalBinaryInferMeta", "LogicalNotInferMeta", "IsfiniteInferMeta"),
    "bool",
)


def pointwise(x: Tensor, *carries: Carry, dtype: str | None = None) -> Description:
    dims = x.factors()
    return Description({x: dims}, [Out(dims, dtype)], carries)


def _broadcasting(x: Tensor, y: Tensor, axis: int, *carries: Carry, dtype: str = "") -> Description:
    if axis != -1 and axis != abs(x.rank - y.rank):
        raise ShardingError(
            f"axis is {axis}, but must be -1: shapes are aligned at their last axis"
        )
    dims = broadcast(x, y)
    inputs = {x: x.broadcast_to(dims), y: y.broadcast_to(dims)}
    return Description(inputs, [Out(dims, dtype or promote(x.dtype, y.dtype))], carries)


@rule(
    *("ElementwiseUnaryInferSpmd", "ClipInferSpmd", "GeluInferSpmd", "RoundInfoSpmd"),
    *(f"{name}InfoSpmd" for name in _WITH_ATTRIBUTES),
    grad=(
        *("ElementwiseUnaryGradInferSpmd", "ClipGradInferSpmd", "GeluGradInferSpmd"),
        *(f"{name}GradInfoSpmd" for name in _WITH_ATTRIBUTES),
    ),
    recover=X_LIKE_OUT,
    dtypes=_BOOL_RESULTS,
)
def unary(x: Tensor, *_: object) -> Description:
    return pointwise(x)


@rule("PowInferSpmd", grad="PowGradInferSpmd")
def power(x: Tensor, y: float = 1.0) -> Description:
    return pointwise(x, moves(x)) if y == 1 else pointwise(x)


@rule(
    "AssignInferSpmd",
    "ElementwiseUnaryWithPartialInferSpmd",
    grad="AssignGradInferSpmd",
    recover=X_LIKE_OUT,
)
def assign(x: Tensor) -> Description:
    return pointwise(x, linear(x))


@rule("CastInferSpmd", grad="CastGradInferSpmd", recover={"dtype": lambda out: out.dtype})
def cast(x: Tensor, dtype: str | None) -> Description:
    if dtype is None or dtype == x.dtype:
        return pointwise(x, moves(x))
    # Truncating each summand is not truncating the sum.
    carries = [linear(x)] if is_floating(x.dtype) and is_floating(dtype) else []
    return pointwise(x, *carries, dtype=dtype)


@rule("ScaleInferSpmd", grad="ScaleGradInferSpmd", recover=X_LIKE_OUT)
def scale(x: Tensor, scale: object = 1.0, bias: object = 0.0, *_: object) -> Description:
    is_whole_number = isinstance(scale, int | float) and scale % 1 == 0
    if not is_floating(x.dtype) and (bias or not is_whole_number):
        return pointwise(x)
    # Every device adds the bias: a sum would count it many times, an average counts it once.
    return pointwise(x, commutes("avg", x) if bias else linear(x))


@rule("DivScaleInferSpmd", grad="DivScaleGradInferSpmd", recover=X_LIKE_OUT)
def div_scale(x: Tensor, *_: object) -> Description:
    return pointwise(x, linear(x)) if is_floating(x.dtype) else pointwise(x)


@rule("ElementwiseBinaryInferSpmd", grad="ElementwiseBinaryGradInferSpmd", dtypes=_BOOL_RESULTS)
def binary(x: Tensor, y: Tensor, *_: object, axis: int = -1) -> Description:
    return _broadcasting(x, y, axis)


@rule("AddInferSpmd", grad="ElementwiseBinaryGradInferSpmd")
def add(x: Tensor, y: Tensor, *, axis: int = -1) -> Description:
    return _broadcasting(x, y, axis, linear(x, y))


@rule("ElementwiseBinaryWithPartialInferSpmd", grad="ElementwiseBinaryGradInferSpmd")
def multiply(x: Tensor, y: Tensor, *, axis: int = -1) -> Description:
    higher_rank_first = (x, y) if x.rank >= y.rank else (y, x)
    carries = [linear(operand)._replace(all_or_none=True) for operand in higher_rank_first]
    return _broadcasting(x, y, axis, *carries)


@rule("DivideInferSpmd", grad="ElementwiseBinaryGradInferSpmd")
def divide(x: Tensor, y: Tensor, *, axis: int = -1) -> Description:
    dtype = promote(x.dtype, y.dtype)
    return _broadcasting(x, y, axis, linear(x), dtype=dtype if is_floating(dtype) else "float32")


@rule("WhereInferSpmd", grad="WhereGradInferSpmd")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Description:
    dims = broadcast(condition, x, y)
    inputs = {tensor: tensor.broadcast_to(dims) for tensor in (condition, x, y)}
    return Description(inputs, [Out(dims, promote(x.dtype, y.dtype))], [moves(x, y)])


@rule("AddNInferSpmd", grad="AddNGradInferSpmd")
def add_n(inputs: Sequence[Tensor]) -> Description:
    dims = some(inputs, "inputs").factors()
    return Description(dict.fromkeys(inputs, dims), [Out(dims)], [linear(*inputs)])


@rule("SwiGLUInferSpmd", grad="SwiGLUGradInferSpmd")
def swiglu(x: Tensor, y: Tensor | None = None) -> Description:
    if y is not None:
        dims = x.factors()
        return Description({x: dims, y: dims}, [Out(dims)], [linear(y)])
    x.expect_rank(1)
    leading = x.factors()[:-1]
    half = free(divided(x.shape[-1], 2, f"the last axis of {x.name}", "its two halves"))
    return Description({x: [*leading, (whole(2), half)]}, [Out([*leading, half])])


@rule("RandomUnaryInferSpmd", grad="ElementwiseUnaryGradInferSpmd", recover=X_LIKE_OUT)
def random_unary(x: Tensor) -> Description:
    dims = x.factors()
    return Description({x: dims}, [Out(dims)], noise=dims)


@rule("DropoutFwdInferSpmd", grad="DropoutBwdInferSpmd", outputs="out mask", recover=X_LIKE_OUT)
def dropout(
    x: Tensor,
    seed_tensor: Tensor | None = None,
    p: float = 0.5,
    is_test: bool = False,
    mode: str = "upscale_in_train",
    *_: object,
) -> Description:
    _check_dropout(p, mode)
    dims = x.factors()
    outputs = [Out(dims), Out(dims, "uint8", never_partial=True)]
    return Description({x: dims}, outputs, [linear(x)] if is_test else [], noise=dims)


@rule(
    *("FusedDropoutAddSpmd", "FusedDropoutAddSpmdBase"),
    grad=("FusedDropoutAddGradInferSpmd", "FusedDropoutAddGradInferSpmdBase"),
    outputs="out seed_offset",
    recover={**X_LIKE_OUT, "y": lambda out: out},
)
def fused_dropout_add(
    x: Tensor,
    y: Tensor,
    seed_tensor: Tensor | None = None,
    p: float = 0.5,
    is_test: bool = False,
    mode: str = "upscale_in_train",
    *_: object,
) -> Description:
    _check_dropout(p, mode)
    dims = x.factors()
    outputs = [Out(dims), opaque(2, dtype="int64")]
    return Description({x: dims, y: dims}, outputs, [linear(x, y)] if is_test else [], noise=dims)


def _check_dropout(p: float, mode: str) -> None:
    one_of("mode", mode, ("upscale_in_train", "downscale_in_infer", "downgrade_in_infer"))
    if isinstance(p, complex) or not 0 <= p <= 1:
        raise ShardingError(f"p is {p}, but a probability must be from 0 to 1")

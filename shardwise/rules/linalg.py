"""Matrix products and their fused forms."""

from shardwise.dtypes import promote
from shardwise.engine import (
    Contraction,
    Description,
    Factor,
    Out,
    Tensor,
    broadcast,
    free,
    linear,
    reduced,
    rule,
    whole,
)
from shardwise.errors import ShardingError
from shardwise.rules.common import known, one_of, statistics_dtype


@rule("MatmulInferSpmd", grad="MatmulGradInferSpmd")
def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False
) -> Description:
    x.expect_rank(1)
    y.expect_rank(1)
    # A vector has no m (or n), and is never transposed.
    x_tail, y_tail = x.shape[-2:], y.shape[-2:]
    *rows, x_inner = x_tail[::-1] if transpose_x else x_tail
    y_inner, *columns = y_tail[::-1] if transpose_y else y_tail
    if x_inner != y_inner and x_inner >= 0 and y_inner >= 0:
        raise ShardingError(
            f"{x} and {y} must agree on the contracted size, but have {x_inner} and {y_inner}"
        )
    batch = broadcast(x, y, name="b", skip=2)
    m, n = [free(rows[0], "m")] if rows else [], [free(columns[0], "n")] if columns else []
    k = reduced(known(x_inner, y_inner), "sum", "k")
    return Description(
        {
            x: x.broadcast_to(batch, skip=2) + ([k, *m] if transpose_x else [*m, k]),
            y: y.broadcast_to(batch, skip=2) + ([*n, k] if transpose_y else [k, *n]),
        },
        [Out([*batch, *m, *n], promote(x.dtype, y.dtype))],
        [linear(x), linear(y)],
        priority=[*batch, *m, *n, k] if rows >= columns else [*batch, *n, *m, k],
        stacks=True,
    )


def _larger_first(first: Factor, second: Factor) -> tuple[Factor, Factor]:
    return (first, second) if first.size >= second.size else (second, first)


@rule("BmmInferSpmd", grad="BmmGradInferSpmd")
def bmm(x: Tensor, y: Tensor) -> Description:
    x.expect_rank(3, 3)
    y.expect_rank(3, 3)
    b, m, n = free(known(x.shape[0], y.shape[0]), "b"), free(x.shape[1], "m"), free(y.shape[2], "n")
    k = reduced(x.shape[2], "sum", "k")
    inputs = {x: [b, m, k], y: [b, k, n]}
    return Description(
        inputs,
        [Out([b, m, n])],
        [linear(x), linear(y)],
        priority=[b, *_larger_first(m, n), k],
        stacks=True,
        gradient_yields=True,
    )


@rule(
    *("FusedGemmEpilogueInferSpmd", "FusedGemmEpilogueInferSpmdBase"),
    grad="FusedGemmEpilogueGradInferSpmd",
    outputs="out reserve_space",
    recover={"bias": lambda out: out.with_shape(out.shape[-1:])},
)
def gemm_epilogue(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: str = "none",
) -> Description:
    one_of("activation", activation, ("none", "relu", "gelu"))
    x.expect_rank(2 if trans_x else 1, 2 if trans_x else None)
    y.expect_rank(2, 2)
    *rows, inner = x.shape[::-1] if trans_x else x.shape
    m, n = [free(size, "m") for size in rows], free(y.shape[0 if trans_y else 1], "n")
    is_linear = activation == "none"
    k = reduced(inner, "sum", "k") if is_linear else whole(inner, "k")
    return Description(
        {
            x: [k, *m] if trans_x else [*m, k],
            y: [n, k] if trans_y else [k, n],
            bias: bias.broadcast_to([n]) if bias else [],
        },
        [Out([*m, n], plus=bias), None if is_linear else Out([*m, n])],
        [linear(x), linear(y)] if is_linear else [],
        contractions=[Contraction([*m, n, k], [x], [y])],
    )


@rule("LinearV2InferSpmd", "LinearV2InferSpmdBase", grad="LinearV2GradInferSpmd")
def linear_layer(
    x: Tensor, weight: Tensor, bias: Tensor | None, transpose_weight: bool = False
) -> Description:
    return gemm_epilogue(x, weight, bias, trans_y=transpose_weight)


@rule("FusedLinearParamGradAddInferSpmd", outputs="dweight_out dbias_out")
def linear_param_grad_add(
    x: Tensor,
    dout: Tensor,
    dweight: Tensor | None,
    dbias: Tensor | None,
    multi_precision: bool = True,
    has_bias: bool = True,
) -> Description:
    x.expect_rank(1)
    dout.expect_rank(1)
    rows = [reduced(size, "sum", "m") for size in x.shape[:-1]]
    k, n = free(x.shape[-1], "k"), free(dout.shape[-1], "n")
    dtype = statistics_dtype(dout) if multi_precision else dout.dtype
    return Description(
        {x: [*rows, k], dout: [*rows, n], dweight: [k, n], dbias: [n]},
        [Out([k, n], dtype, plus=dweight), Out([n], dtype, plus=dbias) if has_bias else None],
        [linear(dout)],
        priority=_larger_first(k, n),
        stacks=True,
        contractions=[Contraction([*rows, k, n], [x], [dout])],
    )

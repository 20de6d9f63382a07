"""Matrix products, alone and fused with a bias."""

import math

import numpy as np

from shardwise.sim.reference import Array, reference, sample
from shardwise.sim.references._axes import sum_to


def _transposed(x: Array, transpose: bool = True) -> Array:
    return x.swapaxes(-1, -2) if transpose and x.ndim > 1 else x


def _rows(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


@reference("bmm", samples=[sample((4, 2, 6), (4, 6, 4)), sample((3, 1, 5), (3, 5, 3))])
@reference(
    "matmul",
    samples=[
        sample((4, 6), (6, 8)),
        sample((3, 5, 3), (5, 1), transpose_x=True),
        sample((2, 1, 4, 3), (4, 2, 3), transpose_y=True),
        sample((5,), (2, 5, 4)),
        sample((4, 6), (6,), transpose_y=True),
        sample((4,), (4,)),
    ],
)
def matmul(x: Array, y: Array, transpose_x: bool = False, transpose_y: bool = False) -> Array:
    return np.asarray(_transposed(x, transpose_x) @ _transposed(y, transpose_y))


@reference("matmul_grad", "bmm_grad")
def matmul_grad(
    x: Array, y: Array, out_grad: Array, transpose_x: bool = False, transpose_y: bool = False
) -> tuple[Array, Array]:
    left, right = _transposed(x, transpose_x), _transposed(y, transpose_y)
    if y.ndim == 1:
        right, out_grad, transpose_y = y[:, None], out_grad[..., None], False
    if x.ndim == 1:
        left, out_grad, transpose_x = x[None], out_grad[..., None, :], False
    left_grad = sum_to(out_grad @ _transposed(right).conj(), left.shape)
    right_grad = sum_to(_transposed(left).conj() @ out_grad, right.shape)
    return (
        _transposed(left_grad, transpose_x).reshape(x.shape),
        _transposed(right_grad, transpose_y).reshape(y.shape),
    )


@reference(
    "linear_v2",
    samples=[
        sample((4, 6), (6, 8), (8,)),
        sample((2, 3, 5), (3, 5), (3,), transpose_weight=True),
        sample((4,), (4, 6), (1,)),
    ],
)
def linear_v2(input: Array, weight: Array, bias: Array, transpose_weight: bool) -> Array:
    return np.asarray(matmul(input, weight, transpose_y=transpose_weight) + bias)


@reference("linear_v2_grad")
def linear_v2_grad(
    input: Array, weight: Array, bias: Array, out_grad: Array, transpose_weight: bool
) -> tuple[Array, Array, Array]:
    input_grad, weight_grad = matmul_grad(input, weight, out_grad, transpose_y=transpose_weight)
    return input_grad, weight_grad, sum_to(out_grad, bias.shape)


def _activation(name: str, x: Array) -> tuple[Array, Array]:
    """Its value and its slope. cuBLASLt's gelu is the approximation with tanh."""
    if name == "relu":
        return np.maximum(x, 0), x > 0
    gain, cubic = math.sqrt(2 / math.pi), 0.044715
    tanh = np.tanh(gain * (x + cubic * x**3))
    tanh_slope = (1 - tanh**2) * gain * (1 + 3 * cubic * x**2)
    return x * (1 + tanh) / 2, (1 + tanh + x * tanh_slope) / 2


@reference(
    "fused_gemm_epilogue",
    samples=[
        sample((4, 6), (6, 8), (8,)),
        sample((2, 3, 5), (3, 5), (3,), trans_y=True),
        sample((6, 4), (6, 3), (3,), trans_x=True, activation="relu"),
        sample((4, 1, 4), (4, 6), (6,), activation="gelu"),
    ],
)
def fused_gemm_epilogue(
    x: Array, y: Array, bias: Array, trans_x: bool, trans_y: bool, activation: str
) -> tuple[Array, Array | None]:
    """The reserve space holds what went into the activation."""
    linear = matmul(x, y, trans_x, trans_y) + bias
    return (linear, None) if activation == "none" else (_activation(activation, linear)[0], linear)


@reference("fused_gemm_epilogue_grad")
def fused_gemm_epilogue_grad(
    x: Array,
    y: Array,
    reserve_space: Array,
    out_grad: Array,
    trans_x: bool,
    trans_y: bool,
    activation: str,
) -> tuple[Array, Array, Array]:
    if activation != "none":
        out_grad = out_grad * _activation(activation, reserve_space)[1]
    return *matmul_grad(x, y, out_grad, trans_x, trans_y), _rows(out_grad).sum(0)


@reference(
    "fused_linear_param_grad_add",
    samples=[
        sample((4, 6), (4, 8), (6, 8), (8,)),
        sample((2, 3, 5), (2, 3, 3), None, None),
        sample((4, 1, 4), (4, 1, 6), (4, 6), None, has_bias=False),
        sample((6, 4), (6, 2), None, (2,)),
    ],
)
def fused_linear_param_grad_add(
    x: Array, dout: Array, dweight: Array | None, dbias: Array | None, has_bias: bool
) -> tuple[Array, Array | None]:
    weight_total = _rows(x).T @ _rows(dout) + (0 if dweight is None else dweight)
    if not has_bias:
        return weight_total, None
    return weight_total, _rows(dout).sum(0) + (0 if dbias is None else dbias)

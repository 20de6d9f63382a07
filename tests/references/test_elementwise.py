import numpy as np
import pytest

from shardwise.sim.references._special import digamma, erf, erfinv, lgamma
from tests.references.harness import (
    Paddle,
    Torch,
    check,
    check_forward,
    check_slopes,
    paddle_kernel,
)

UNARY = """
    abs acos acosh asin asinh assign atan atanh ceil celu clip conj cos cosh digamma elu erf erfinv
    exp expm1 floor gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu lgamma log log10 log1p
    log2 logit logsigmoid mish pow reciprocal relu relu6 round rsqrt scale selu share_data sigmoid
    sign silu sin sinh softplus softshrink softsign sqrt square stanh swiglu swish tan tanh
    tanh_shrink thresholded_relu trunc logical_not bitwise_not
"""
BINARY = """
    add add_n divide elementwise_pow floor_divide fmax fmin heaviside maximum minimum multiply
    remainder subtract trunc_divide equal greater_equal greater_than less_equal less_than not_equal
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
"""


@pytest.mark.parametrize("op", (UNARY + BINARY).split())
def test_agrees_with_paddle(op):
    check(op, Paddle(), paddle_kernel(op))


def test_share_data_in_place_agrees_with_paddle():
    check("share_data_", Paddle(), paddle_kernel("share_data"))


def test_div_scale_agrees_with_paddle():
    check_forward("div_scale", Paddle(), paddle_kernel("div_scale"))
    check_slopes("div_scale")  # Paddle gives it no gradient


def test_cast_agrees_with_paddle():
    check_forward("cast", Paddle(), paddle_kernel("cast"), tolerance=1e-3)  # of float16
    check_slopes("cast")


def test_atan2_agrees_with_torch():
    check("atan2", Torch(), lambda x, y: x.atan2(y))


def test_where_agrees_with_torch():
    check("where", Torch(), lambda condition, x, y: x.where(condition, y))


@pytest.mark.parametrize(
    ("ours", "name"), [(erf, "erf"), (erfinv, "erfinv"), (lgamma, "lgamma"), (digamma, "digamma")]
)
def test_special_functions_are_exact_and_take_empty_shards(ours, name):
    torch = Torch().module
    x = np.linspace(0.01, 0.99, 50)
    np.testing.assert_allclose(ours(x), getattr(torch, name)(torch.tensor(x)).numpy(), 1e-10)
    assert ours(np.zeros((0, 3))).shape == (0, 3)


def test_creation_agrees_with_torch():
    framework = Torch()
    torch = framework.module

    def named(dtype):
        return dtype and getattr(torch, dtype)

    peers = {
        "arange": lambda start, end, step, dtype: torch.arange(start, end, step).to(named(dtype)),
        "full": lambda shape, value, dtype: torch.full(shape, value, dtype=named(dtype)),
        "full_like": lambda x, value, dtype: torch.full_like(x, value, dtype=named(dtype)),
        "fill": lambda x, value: x.clone().fill_(value),
        "numel": lambda x: torch.tensor(x.numel()),
    }
    for op, peer in peers.items():
        check(op, framework, peer)

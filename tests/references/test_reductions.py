import pytest

from tests.references.harness import Paddle, Torch, check, paddle_kernel

KERNELS = """
    all amax amin any frobenius_norm max mean mean_all min nansum p_norm
    squared_l2_norm sum argsort cummax cummin cumsum nonzero topk unique
"""


@pytest.mark.parametrize("op", KERNELS.split())
def test_agrees_with_paddle(op):
    check(op, Paddle(), paddle_kernel(op))


def _reduced_axes(x, axis, reduce_all):
    return list(range(x.ndim) if reduce_all or not axis else axis)


def test_logsumexp_agrees_with_paddle():
    def peer(x, axis, keepdim, reduce_all):
        return x.logsumexp(_reduced_axes(x, axis, reduce_all), keepdim)

    check("logsumexp", Paddle(), peer)


def test_prod_agrees_with_torch():
    """Paddle's gradient is NaN at a zero."""

    def peer(x, axis, keepdim, reduce_all):
        for at in sorted((at % x.ndim for at in _reduced_axes(x, axis, reduce_all)), reverse=True):
            x = x.prod(at, keepdim)
        return x

    check("prod", Torch(), peer)


@pytest.mark.parametrize("op", ["argmax", "argmin"])
def test_position_agrees_with_paddle(op):
    def peer(x, axis, keepdims, flatten):
        return getattr(x, op)(None if flatten else axis, keepdims)

    check(op, Paddle(), peer)

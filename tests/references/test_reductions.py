import pytest

from tests.references.harness import Paddle, check, paddle_kernel

KERNELS = """
    all amax amin any frobenius_norm logsumexp max mean mean_all min nansum p_norm prod
    squared_l2_norm sum argsort cummax cummin cumsum nonzero topk unique
"""


@pytest.mark.parametrize("op", KERNELS.split())
def test_agrees_with_paddle(op):
    check(op, Paddle(), paddle_kernel(op))


@pytest.mark.parametrize("op", ["argmax", "argmin"])
def test_position_agrees_with_paddle(op):
    def peer(x, axis, keepdims, flatten):
        return getattr(x, op)(None if flatten else axis, keepdims)

    check(op, Paddle(), peer)

import pytest

from tests.references.harness import Paddle, Torch, check, paddle_kernel

KERNELS = """
    flatten reshape squeeze unsqueeze expand expand_as flip roll tile transpose tril triu
    concat slice split stack strided_slice unbind view_slice
"""


@pytest.mark.parametrize("op", KERNELS.split())
def test_agrees_with_paddle(op):
    check(op, Paddle(), paddle_kernel(op))


def test_legacy_reshape_agrees_with_paddle():
    check("legacy_reshape", Paddle(), paddle_kernel("reshape"))


def test_tril_triu_agrees_with_torch():
    check("tril_triu", Torch(), lambda x, diagonal, lower: (x.tril if lower else x.triu)(diagonal))


def test_split_with_num_agrees_with_torch():
    check("split_with_num", Torch(), lambda x, num, axis: x.chunk(num, axis))


def test_pad_agrees_with_paddle():
    """Paddle's kernel crashes on a scalar."""
    check("pad", Paddle(), paddle_kernel("pad"), only=lambda example: example.arguments["x"].ndim)

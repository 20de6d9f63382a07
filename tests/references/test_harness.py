"""The comparisons can fail."""

import pytest

from tests.references.harness import Torch, check_backward, check_forward


@pytest.mark.parametrize(
    "peer",
    [lambda x: x.cos(), lambda x: x.sin()[None], lambda x: None],
    ids=["value", "shape", "none"],
)
def test_a_different_output_is_noticed(peer):
    with pytest.raises(AssertionError):
        check_forward("sin", Torch(), peer)


def test_a_different_gradient_is_noticed():
    def peer(x):
        return x.sin() + (x - x.detach())

    check_forward("sin", Torch(), peer)
    with pytest.raises(AssertionError):
        check_backward("sin", Torch(), peer)


def test_leaving_out_every_example_is_noticed():
    with pytest.raises(AssertionError, match="no example"):
        check_forward("sin", Torch(), lambda x: x.sin(), only=lambda example: False)

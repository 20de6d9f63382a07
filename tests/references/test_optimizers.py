import pytest

from tests.references.harness import Paddle, check, paddle_kernel


@pytest.mark.parametrize(
    "op", ["sgd_", "adam_", "adamw_", "update_loss_scaling_", "check_finite_and_unscale_"]
)
def test_agrees_with_paddle(op):
    check(op, Paddle(), paddle_kernel(op))

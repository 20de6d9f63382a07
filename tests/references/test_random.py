"""A framework draws its own numbers, so only distributions and given masks can be compared."""

import numpy as np
import pytest

from shardwise import registry
from shardwise.sim.ops import run_whole
from tests.references.harness import Paddle, check_slopes

COUNT = 4000
NOISE = (np.arange(COUNT)[None] + 0.5) / COUNT  # evenly spread, so that means are nearly exact
ONES = np.ones_like(NOISE)


def run(op, **arguments):
    return next(iter(run_whole(registry.get(op), arguments, NOISE).values()))


@pytest.mark.parametrize("mode", ["upscale_in_train", "downgrade_in_infer"])
@pytest.mark.parametrize("is_test", [False, True])
@pytest.mark.parametrize("p", [0.0, 0.25, 1.0])
def test_dropout_is_distributed_as_paddles(p, is_test, mode):
    paddle = Paddle().module
    theirs = paddle._C_ops.dropout(paddle.to_tensor(ONES), None, p, is_test, mode, 1, True).numpy()
    ours = run("dropout", x=ONES, p=p, is_test=is_test, mode=mode)
    np.testing.assert_allclose(np.unique(ours), np.unique(theirs), 1e-6)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=0.04)


def test_fused_dropout_add_adds_to_dropout():
    fused = run("fused_dropout_add", x=ONES, y=NOISE, p=0.25)
    np.testing.assert_allclose(fused, run("dropout", x=ONES, p=0.25) + NOISE)


@pytest.mark.parametrize("op", ["dropout", "fused_dropout_add", "poisson"])
def test_gradient_with_the_noise_held_fixed(op):
    check_slopes(op)


def test_bernoulli_is_one_with_the_given_probability():
    drawn = run("bernoulli", x=0.3 * ONES)
    assert set(drawn.flat) == {0, 1}
    assert drawn.mean() == pytest.approx(0.3, abs=1e-3)


def test_poisson_has_its_rate_for_mean_and_variance():
    drawn = run("poisson", x=4.5 * ONES)
    assert [drawn.mean(), drawn.var()] == pytest.approx([4.5, 4.5], abs=0.02)

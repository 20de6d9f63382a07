"""Gradient references against finite differences."""

import numpy as np
import pytest

from shardwise import registry
from shardwise.engine.notation import notation_op
from shardwise.schema import Argument, Output, Schema
from shardwise.sim.compare import quiet
from shardwise.verify import verify_ops
from shardwise.verify.calls.examples import examples
from shardwise.verify.checks.gradients import GradientCheck
from shardwise.verify.reference import NoValues, integers, reference, sample

X, W = Argument("x", "Tensor"), Argument("w", "Tensor")
FORWARD = notation_op(Schema("pointwise", (X, W), (Output("out"),)), "n, n -> n")
BACKWARD = notation_op(
    Schema(
        "pointwise_grad",
        (X, W, Argument("out_grad", "Tensor")),
        (Output("x_grad"), Output("w_grad")),
        forward_args=("x", "w"),
        forward_outputs=("out",),
    ),
    FORWARD.rule,
    FORWARD,
)


def verified(function, derivatives, values=None, surrogates=()):
    reference("pointwise", samples=[sample((8,), (8,))], values=values)(function)

    @reference("pointwise_grad", surrogates=surrogates)
    def gradient(x, w, out_grad):
        return tuple(out_grad * each for each in derivatives(x, w))

    return verify_ops([BACKWARD]).ops[0]


def product(x, w):
    return x * w


def in_float32(x, w):
    return (x * w).astype("float32").astype("float64")


@pytest.mark.parametrize("function", [product, in_float32])
@pytest.mark.parametrize(
    ("derivatives", "wrong"),
    [
        (lambda x, w: (w, x), []),
        (lambda x, w: (7 * w, 0 * x), ["x_grad", "w_grad"]),
        (lambda x, w: (w, 1.1 * x), ["w_grad"]),
        (lambda x, w: (x, x), ["x_grad"]),
        (lambda x, w: (w, np.nan * x), ["w_grad"]),
    ],
)
def test_just_the_wrong_gradients_are_faults(function, derivatives, wrong):
    report = verified(function, derivatives)
    assert [(f.check, f.message.split()[0]) for f in report.faults] == [
        ("derivative", name) for name in wrong
    ]
    assert not report.notes


def test_a_kink_decides_nothing_and_is_reported():
    ties = dict.fromkeys("xw", integers(0, 1, "float32"))
    report = verified(np_maximum, lambda x, w: (x >= w, x < w), ties)
    assert not report.faults
    assert "x_grad against finite differences, since pointwise is not smooth" in report.notes[0]


def np_maximum(x, w):
    return np.maximum(x, w)


def test_a_straight_through_estimator_must_be_declared():
    def signed(x, w):
        return np.sign(x) * w

    def straight_through(x, w):
        return w, np.sign(x)

    (fault,) = verified(signed, straight_through).faults
    assert "surrogates=['x_grad']" in str(fault)
    report = verified(signed, straight_through, surrogates=["x_grad"])
    assert not report.faults and "declared a surrogate" in report.notes[0]


def test_a_reference_without_values_checks_nothing():
    reference("pointwise", samples=[sample((4,), (4,))])(lambda x, w: NoValues())
    report = verify_ops([FORWARD])
    assert report.checked_nothing and "the reference gives none" in str(report)


def test_built_in_gradients_are_derivatives():
    unchecked = set()
    for op in registry.OPS:
        if op.forward and not op.is_default:
            check = GradientCheck(op, 0)
            with quiet():
                for at, example in enumerate(examples(op)):
                    check.consider(example, at)
            assert not check.mismatches, op.name
            unchecked |= {op.name for _ in check.unchecked}
    assert unchecked == {"heaviside_grad", "index_put_grad", "scatter_grad"}

"""Compares a reference with a framework, on each of the op's samples.

A peer is a function that gets the op's arguments as a reference does, but with the framework's
tensors. It returns the outputs in the op's order, with None, or nothing, for those that it lacks.
"""

import numpy as np
import pytest

from shardwise import registry
from shardwise.engine import roles_of
from shardwise.sim.ops import run_whole
from shardwise.sim.reference import NoValues, call_with
from shardwise.verify.calls.examples import examples

TOLERANCE = 1e-6  # Paddle holds `float` attributes in single precision


class Torch:
    def __init__(self):
        self.module = pytest.importorskip("torch")

    def tensor(self, array, differentiable):
        return self.module.tensor(np.array(array), requires_grad=differentiable)

    def array(self, tensor):
        return tensor.detach().resolve_conj().numpy()

    def gradients(self, outputs, inputs, seeds):
        return self.module.autograd.grad(outputs, inputs, seeds, allow_unused=True)


class Paddle:
    def __init__(self):
        self.module = pytest.importorskip("paddle")

    def tensor(self, array, differentiable):
        return self.module.to_tensor(np.array(array), stop_gradient=not differentiable)

    def array(self, tensor):
        return tensor.numpy()

    def gradients(self, outputs, inputs, seeds):
        return self.module.grad(outputs, inputs, seeds, allow_unused=True)


def paddle_kernel(name):
    """The peer that hands every argument, in order, to one of Paddle's kernels."""

    def peer(**arguments):
        paddle = pytest.importorskip("paddle")
        values = [list(v) if isinstance(v, tuple) else v for v in arguments.values()]
        if "dtype" in arguments:
            dtype = arguments["dtype"]
            values[list(arguments).index("dtype")] = dtype and getattr(paddle, dtype)
        return getattr(paddle._C_ops, name)(*values)

    return peer


def check_forward(name, framework, peer, *, only=lambda example: True, tolerance=TOLERANCE):
    """The reference gives the peer's outputs. `only` picks the examples that the peer can run."""
    chosen = [example for example in examples(registry.get(name)) if only(example)]
    assert chosen, f"no example of {name} is compared"
    for example in chosen:
        outputs, _ = _run_peer(framework, peer, example)
        pairs = [
            (ours, framework.array(theirs))
            for pair in zip(example.outputs, outputs)
            for ours, theirs in _paired(*pair)
        ]
        _assert_close(pairs, example, tolerance)


def check_backward(name, framework, peer, *, only=lambda example: True, tolerance=TOLERANCE):
    """The backward reference of the op `name` gives the peer's gradients, by autograd.

    `only` gets the forward example.
    """
    for example in _backward_examples(name, only):
        outputs, inputs = _run_peer(framework, peer, example.forward, differentiable=True)
        seeds, seeded = zip(*_seeded(example, outputs))
        ours, leaves = zip(*_claimed(example, inputs))
        seeds = [framework.tensor(seed, False) for seed in seeds]
        gradients = framework.gradients(list(seeded), list(leaves), seeds)
        theirs = [
            np.zeros(tuple(leaf.shape)) if gradient is None else framework.array(gradient)
            for leaf, gradient in zip(leaves, gradients)
        ]
        _assert_close(list(zip(ours, theirs)), example, tolerance)


def check(name, framework, peer, **options):
    """Both of the above, or the first for an op without a gradient."""
    check_forward(name, framework, peer, **options)
    if registry.get(name).backward:
        check_backward(name, framework, peer, **options)


def check_slopes(name, *, only=lambda example: True, step=1e-6):
    """The backward reference gives the forward one's slopes, for ops that no framework runs."""
    rng = np.random.default_rng(0)
    for example in _backward_examples(name, only):
        for gradient, array in _claimed(example, list(example.forward.arguments.values())):
            direction = rng.normal(size=array.shape)
            above = _loss(example, array, array + step * direction)
            below = _loss(example, array, array - step * direction)
            assert gradient.shape == array.shape, _described(example)
            slope = pytest.approx((above - below) / (2 * step), rel=1e-5, abs=1e-6)
            assert np.sum(gradient * direction) == slope, _described(example)


def _loss(example, old, new):
    """The forward outputs weighted by their gradients, with one input array replaced."""
    forward = example.forward
    arguments = _converted(forward.arguments, lambda array: new if array is old else array)
    outputs = list(run_whole(forward.op, arguments, forward.noise).values())
    return sum(np.sum(seed * output) for seed, output in _seeded(example, outputs))


def _backward_examples(name, only):
    made = examples(registry.get(name).backward)
    chosen = [example for example in made if example.forward and only(example.forward)]
    assert chosen, f"no gradient of {name} is compared"
    return chosen


def _converted(arguments, convert):
    def one(value):
        if isinstance(value, list):
            return [one(item) for item in value]
        return convert(value) if isinstance(value, np.ndarray) else value

    return {name: one(value) for name, value in arguments.items()}


def _run_peer(framework, peer, example, differentiable=False):
    arguments = _converted(
        example.arguments, lambda array: framework.tensor(array, differentiable and _is_real(array))
    )
    outputs = call_with(peer, arguments)
    is_one = len(example.op.schema.outputs) == 1 or not isinstance(outputs, tuple | list)
    return [outputs] if is_one else list(outputs), list(arguments.values())


def _is_real(array):
    return array.dtype.kind in "fc"


def _paired(ours, theirs):
    """The tensors that both sides have, from two tensors or two lists."""
    if ours is None or theirs is None or isinstance(ours, NoValues):
        return []
    if isinstance(ours, list):
        return [pair for both in zip(ours, theirs, strict=True) for pair in _paired(*both)]
    return [(np.asarray(ours), theirs)]


def _seeded(example, outputs):
    """Each given gradient, with the forward output that it belongs to."""
    roles = zip(roles_of(example.op.schema)[0], example.arguments.values())
    given = [(seed, role.position) for role, seed in roles if role.kind == "output_grad"]
    return [pair for seed, at in given for pair in _paired(seed, outputs[at])]


def _claimed(example, inputs):
    """Each gradient that the reference computed, with the forward input that it belongs to."""
    originals = list(example.forward.arguments.values())
    return [
        pair
        for role, gradient in zip(roles_of(example.op.schema)[1], example.outputs)
        if role.kind == "input_grad"
        and all(_is_real(array) for array, _ in _paired(originals[role.position], gradient))
        for pair in _paired(gradient, inputs[role.position])
    ]


def _assert_close(pairs, example, tolerance):
    where = _described(example)
    assert pairs, f"nothing is compared in {where}"
    for ours, theirs in pairs:
        assert ours.shape == theirs.shape, where
        assert _is_real(ours) == _is_real(theirs), where
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=where)


def _described(example):
    return f"{example.op.name}({_converted(example.arguments, np.shape)})"

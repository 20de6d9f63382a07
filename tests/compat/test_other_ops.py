"""The ops that Paddle's Python side cannot reach: gradients, optimizers, mean, cast and so on."""

import random

import pytest

from shardwise.compat.paddle.entries import find_entry, names
from shardwise.verify.calls.examples import examples
from tests.compat.cases import answer, map_shapes, placed, text
from tests.compat.judge import fault
from tests.compat.shapes import DRAWS

OTHERS = sorted(names() - DRAWS.keys())


def sample_cases(name, rng):
    """The verifier's sample calls, laid out at random."""

    def plain(value):
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return getattr(value, "shape", value)

    op = find_entry(name).forward.op
    for example in examples(op):
        if any(spec.dtype.startswith("complex") for spec in example.specs.values()):
            continue
        for mesh in [2], [2, 2], [2, 3]:
            args = []
            for argument in find_entry(name).forward.arguments:
                value = plain(example.arguments[argument])
                if argument in op._tensor_names:
                    value = map_shapes(
                        lambda shape, mesh=mesh: placed(rng, mesh, shape, True), value
                    )
                args.append(value)
            yield {"rule": name, "direction": "forward", "mesh": mesh, "args": args}


def test_they_are_registered():
    assert {"mean", "cast", "expand", "adamw_", "matmul_grad", "layer_norm_grad"} < set(OTHERS)


@pytest.mark.parametrize("name", OTHERS)
def test_answers_are_sound_when_each_device_runs_the_plain_op(name):
    cases = list(sample_cases(name, random.Random(name)))
    assert cases
    for case in cases:
        assert fault(case, answer(case)) is None, f"{text(case)} gives {text(answer(case))}"

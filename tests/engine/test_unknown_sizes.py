from random import Random

import pytest

from shardwise import ShardingError, TensorSpec
from shardwise.sim.labels import labelled, substituted
from tests.engine.calls import WITH_TENSORS, valid_call


def without_size(value, hidden):
    if isinstance(value, list):
        return [without_size(item, hidden) for item in value]
    if not isinstance(value, TensorSpec):
        return value
    return value.replace(shape=[-1 if size == hidden else size for size in value.shape])


def may_be_an_empty_extreme(result):
    specs = labelled(result.outputs).values()
    return any(kind in ("max", "min") for spec in specs for kind in spec.partial.values())


@pytest.mark.parametrize("op", WITH_TENSORS, ids=lambda op: op.name)
def test_an_answer_for_an_unknown_size_holds_for_the_real_one(op):
    """The verifier vouches for the answers to known sizes, so it is enough to be one of those."""
    random, answered = Random(op.name), 0
    for _ in range(25):
        args = valid_call(op, random)
        given = dict(zip([argument.name for argument in op.schema.args], args))
        known = labelled(op.infer(args).inputs)
        sizes = [size for spec in known.values() for size in spec.shape if size > 1]
        try:
            result = op.infer(without_size(args, random.choice(sizes or [None])))
        except ShardingError:  # a stride, or an op that needs the size
            continue
        answered += 1
        is_squeezed = (
            op.name == "squeeze" and result.outputs.out.ndim < op.infer(args).outputs.out.ndim
        )
        if is_squeezed or may_be_an_empty_extreme(result):  # the documented assumptions
            continue
        required = {k: s.replace(shape=known[k].shape) for k, s in labelled(result.inputs).items()}
        real = op(**substituted(given, required))
        assert labelled(real.inputs) == required, (args, result)
        for name, spec in labelled(real.outputs).items():
            told = labelled(result.outputs)[name]
            assert (told.cuts, told.partial) == (spec.cuts, spec.partial), (args, result)
            assert all(size in (-1, n) for size, n in zip(told.shape, spec.shape)), (args, result)
    assert answered

"""Samples that are made up from notation."""

import numpy as np
import pytest

from shardwise.engine.notation import notation_op
from shardwise.schema import Argument, Output, Schema
from shardwise.verify import verify_ops
from shardwise.verify.reference import reference


def verified(rule, function, *attributes):
    code = function.__code__
    tensors = code.co_varnames[: code.co_argcount - len(attributes)]
    args = (*(Argument(name, "Tensor") for name in tensors), *attributes)
    reference("made_up")(function)
    return verify_ops([notation_op(Schema("made_up", args, (Output("out"),)), rule)]).ops[0]


@pytest.mark.parametrize(
    ("rule", "function", "attributes"),
    [
        ("m d, n d -> m n; max d", lambda x, y: x @ y.T, []),
        ("... n -> ... n", lambda x: x.cumsum(-1), []),
        ("b* n -> b* n; whole n", lambda x: x.cumsum(0), []),
        ("n -> n; linear x", lambda x: x * x, []),
        ("n -> n", lambda x, back: x[::-1] if back else x, [Argument("back", "bool", False)]),
        ("a* n[axis] b* -> a* n b*", lambda x, axis: x.cumsum(axis), [Argument("axis", "int")]),
        ("v d, t -> t d; sum v", lambda table, ids: table[ids], []),
    ],
)
def test_a_wrong_rule_is_caught(rule, function, attributes):
    assert {fault.check for fault in verified(rule, function, *attributes).faults} == {"sound"}


@pytest.mark.parametrize(
    ("rule", "function"),
    [
        ("v d, t -> t d; whole v", lambda table, ids: table[ids]),
        ("n, n -> n", lambda x, mask: x * ~mask),
        ("n -> n", lambda x: np.log(x)),
        ("..., ... -> ...", lambda x, y: x + y),
        ("(n 128), n -> (n 128); short n", lambda x, s: x * s.repeat(128)[: len(x)]),
    ],
)
def test_a_right_rule_passes_whatever_its_tensors_hold(rule, function):
    report = verified(rule, function)
    assert report.samples >= 2 and not report.faults and not report.notes


def test_refused_calls_are_listed():
    report = verified("... d -> ...; sum d", lambda x: np.einsum("md->m", x))
    assert report.samples == 1 and not report.faults
    assert report.notes[0].startswith("the made-up call made_up(x=[3, 5, 2]) raises ValueError")


def test_no_usable_call_is_a_fault():
    (fault,) = verified("n -> n", lambda x: x[:, 0]).faults
    assert "made_up(x=[4]) raises IndexError" in fault.message
    (fault,) = verified("n -> n", lambda x, mode: x, Argument("mode", "str")).faults
    assert "says nothing of mode; give its reference `samples`" in fault.message

"""The table names tensors and factors in plain strings, where a wrong name would do nothing."""

import pytest

from shardwise.compat.paddle.entries import find_entry
from shardwise.compat.paddle.table import ROWS
from shardwise.verify.calls.examples import examples

POLICIES = [
    (name, direction, policy)
    for name, row in ROWS.items()
    for direction in ("forward", "reverse", "gradient")
    if (policy := getattr(row, direction))
]


def listed(field):
    """Only the policies that list something, so that no case is met by an empty list."""
    return [
        pytest.param(name, direction, getattr(policy, field).split(), id=f"{name}-{direction}")
        for name, direction, policy in POLICIES
        if getattr(policy, field)
    ]


def convention(name, direction):
    return find_entry(name).forward if direction == "forward" else find_entry(name).backward


@pytest.mark.parametrize(("name", "direction", "sources"), listed("sources"))
def test_a_policys_sources_are_tensors_that_paddle_passes(name, direction, sources):
    given = convention(name, direction)
    assert set(sources) <= set(given.wanted if direction == "reverse" else given.inputs)


@pytest.mark.parametrize(("name", "direction", "whole"), listed("whole"))
def test_what_a_policy_keeps_whole_is_a_factor_of_its_op(name, direction, whole):
    op = convention(name, direction).op
    rules = [op.describe(**example.arguments) for example in examples(op)]
    assert set(whole) <= {factor.name for rule in rules for factor in rule.constraints.factors}


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.unreported])
def test_what_is_unreported_is_an_input_of_the_gradient(name):
    assert set(ROWS[name].unreported.split()) < set(find_entry(name).backward.inputs)


def test_every_gradient_policy_has_a_gradient_op():
    names = [name for name, row in ROWS.items() if row.gradient]
    assert [name for name in names if not find_entry(name).backward.op.forward] == []

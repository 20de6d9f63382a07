import pytest

from shardwise.compat.paddle.entries import find_entry
from shardwise.compat.paddle.table import ROWS


@pytest.mark.parametrize("name", ROWS)
def test_a_row_names_only_tensors_that_its_rule_has(name):
    row, (forward, backward) = ROWS[name], find_entry(name)
    assert set(row.forward.sources.split()) <= set(forward.inputs)
    if row.gradient:
        assert {*row.gradient.sources.split(), *row.unreported.split()} <= set(backward.inputs)
    if row.reverse:
        assert set(row.reverse.sources.split()) <= set(backward.wanted)

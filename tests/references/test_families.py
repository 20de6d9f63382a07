"""An op's reference is in the family of its rule, so that one name finds both."""

import pytest

pytest.importorskip("numpy")
from shardwise import registry
from shardwise.rules import KERNELS
from shardwise.sim.references import find_reference


def test_each_reference_is_in_the_family_of_its_rule():
    checked = 0
    for op in registry.OPS:
        rule = (op.forward or op).rule
        families = {kernel.module.split(".")[2] for kernel in KERNELS if rule in kernel.names}
        if families and (found := find_reference(op.name)):
            assert found.function.__module__.split(".")[3] in families, op.name
            checked += 1
    assert checked > 300

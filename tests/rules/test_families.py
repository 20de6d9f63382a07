"""Rules, references, ATen expansions and PyTorch kernels are filed under the same families."""

from pathlib import Path

import pytest

import shardwise
from shardwise import registry
from shardwise.sim.references import find_reference

FAMILY = {op.name: op.kernel.module.rpartition(".")[2] for op in registry.OPS if op.kernel}


@pytest.mark.parametrize("tree", ["sim/references", "frontend/aten", "torch/kernels"])
def test_each_file_is_named_after_a_family_of_rules(tree):
    paths = (Path(shardwise.__file__).parent / tree).iterdir()
    names = {path.stem for path in paths if not path.name.startswith(("_", "."))} - {"table"}
    assert "scans" in names
    assert names <= {*FAMILY.values(), "aten"}  # which has the samples for aten.yaml


def test_each_reference_is_in_the_family_of_its_rule():
    homes = {name: find_reference(name).function.__module__.split(".") for name in FAMILY}
    filed = {name: home[3] for name, home in homes.items() if home[1:3] == ["sim", "references"]}
    assert filed["cumsum"] == "scans"
    assert {name: family for name, family in filed.items() if family != FAMILY[name]} == {}

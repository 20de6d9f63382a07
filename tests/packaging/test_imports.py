"""What using the generated ops costs a program. `.ci/check-wheel` checks the built package."""

import tomllib

import yaml

from tests.generator.project import REPOSITORY, python

SCRIPT = """
import sys
before = set(sys.modules)
from shardwise import Mesh, ops, registry, reverse
x = Mesh(dp=2).parse("[4@dp, 4]")
ops.matmul(x, x).explain()
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*sorted(loaded - sys.stdlib_module_names))
"""


def test_ops_need_only_the_standard_library():
    assert python("-c", SCRIPT).stdout.split() == ["generated", "shardwise"]


def test_both_names_give_the_same_objects():
    import generated.ops
    from shardwise import ops

    assert ops.matmul is generated.ops.matmul


def test_hook_installs_what_the_generate_extra_does():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (hook,) = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text(encoding="utf-8"))
    assert hook["additional_dependencies"] == project["optional-dependencies"]["generate"]
    assert project["dependencies"] == []

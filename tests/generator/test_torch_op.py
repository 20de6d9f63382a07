"""The `torch_op` key."""

import pytest

from generator import generate
from tests.generator.project import REPOSITORY, entry, python

EXAMPLES = REPOSITORY / "examples" / "fused_ops"


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("mine::scores", "mine::scores"),
        ("aten::outer.default", "aten::outer"),
        ("aten::sum.dim_IntList", "aten::sum.dim_IntList"),
        ("null", None),
    ],
)
def test_the_registry_has_the_operators_name(project, written, kept):
    project.generate(entry(more=f"torch_op : {written}"))
    assert project.load("registry").get("f").schema.torch_op == kept


@pytest.mark.parametrize(
    ("written", "hint"),
    [
        ("torch.ops.mine.scores", "Write mine::scores."),
        ("aten.sum.dim_IntList", "Write aten::sum.dim_IntList."),
        ("scores", "Write it like mine::scores"),
    ],
)
def test_another_spelling_is_corrected(project, written, hint):
    errors = project.errors(entry(more=f"torch_op : {written}"))
    assert errors.startswith("ops.yaml:4:14: error:") and hint in errors


def test_an_operator_has_one_op(project):
    text = entry("f", more="torch_op : a::b") + entry("g", more="torch_op : a::b.default")
    errors = project.errors(text)
    assert "ops.yaml:8:14: error: two ops have the torch_op a::b" in errors
    assert "also at ops.yaml:4:14" in errors


def test_the_examples_have_rules_and_import_without_torch(tmp_path):
    out = tmp_path / "custom_ops"
    outcome = generate([EXAMPLES / "ops.yaml"], [EXAMPLES / "backward.yaml"], out=out)
    assert len(outcome.with_rule) == 8 and not outcome.warnings
    code = "import sys; from custom_ops import ops; print('torch' in sys.modules)"
    assert python("-c", code, cwd=tmp_path).stdout == "False\n"

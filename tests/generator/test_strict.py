"""Likely slips: warnings, and in a strict run errors."""

import pytest

from generator import __main__ as own_generator
from shardwise.cli import main
from shardwise.engine import Description, KernelTable, Out, rule
from tests.generator.project import entry

RULES = """\
from shardwise.engine import Description, Out, Tensor, rule
from shardwise.rules.linalg import matmul  # to build on: it is not ours to use


@rule("Pair", grad="PairGrad", outputs="low high")
def pair(x: Tensor, y: Tensor, axis: int) -> Description:
    dims = x.factors()
    return Description({x: dims, y: dims}, [Out(dims), Out(dims)])
"""
FORWARD = entry(
    "pair",
    "(Tensor x, Tensor y, int axis = -1)",
    "Tensor(low), Tensor(high)",
    "Pair",
    "backward : pair_grad",
)
GRADIENT_RULE = "  infer_meta :\n    spmd_rule : PairGrad\n"
BACKWARD = """\
- backward_op : pair_grad
  forward : pair (Tensor x, Tensor y, int axis) -> Tensor(low), Tensor(high)
  args : (Tensor x, Tensor y, Tensor low_grad, int axis = -1)
  output : Tensor(x_grad), Tensor(y_grad)
"""
CLEAN = FORWARD + BACKWARD + GRADIENT_RULE
REPLICATED = "  replicated : true\n"
NO_RULE = FORWARD.replace("  infer_meta :\n    spmd_rule : Pair\n", "")


def rules_of(project, text=RULES):
    name = f"rules_of_{project.out.name}"
    (project.root / f"{name}.py").write_text(text)
    return [name]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            CLEAN.replace("grad, int axis = -1", "grad, int axis = 0"),
            "defaults to 0 here, but to -1",
        ),
        (CLEAN.replace("grad, int axis", "grad, int64_t axis"), "is int64_t here, but int in pair"),
        (CLEAN.replace("pair (Tensor x, Tensor y", "pair (Tensor y, Tensor x"), "y is the op's x"),
        (
            CLEAN.replace("> Tensor(low), Tensor(high)", "> Tensor(high), Tensor(low)"),
            "its high is",
        ),
        (CLEAN.replace("x, Tensor y, int", "y, Tensor x, int"), "the rule pair matches the op by"),
        (CLEAN.replace("(low), Tensor(high)", "(high), Tensor(low)"), "its low is the op's high"),
        (FORWARD + BACKWARD, "pair_grad has no rule, though pair has one"),
        (CLEAN + entry("bare"), "every tensor is gathered for bare"),
        (NO_RULE + REPLICATED + BACKWARD, ".py:5:1: warning: no op uses the rule pair"),
    ],
)
def test_a_slip_is_a_warning_until_the_run_is_strict(project, text, words):
    rules = rules_of(project)
    assert words.replace("warning", "error") in project.errors(text, rules=rules, strict=True)
    assert not project.out.exists()
    (warning,) = project.generate(rules=rules).warnings
    assert words in warning


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        FORWARD + BACKWARD + REPLICATED,
        CLEAN + entry("bare", more="replicated : true"),
        CLEAN.replace("grad, int axis = -1", "grad, int axis"),
        FORWARD + BACKWARD.replace("Tensor x", "Tensor a").replace("(x_", "(a_") + GRADIENT_RULE,
    ],
)
def test_what_is_meant_passes(project, text):
    assert project.generate(text, rules=rules_of(project), strict=True).warnings == ()


def test_a_renamed_attribute_is_still_compared(project):
    text = FORWARD + BACKWARD.replace("axis = -1", "axis = 0").replace("axis", "dim") + REPLICATED
    assert "dim defaults to 0" in project.errors(text, rules=rules_of(project), strict=True)


def test_a_backward_op_may_decline_its_forward_ops_notation(project):
    text = FORWARD.replace("Pair", "n, n -> n, n") + BACKWARD + REPLICATED
    assert project.generate(text, strict=True).with_default == ("pair_grad",)


def test_the_flag_is_checked(project):
    assert "must be true or false" in project.errors(entry(more="replicated : maybe"))
    assert "has no `spmd_rule`" in project.errors(entry(rule="n -> n") + REPLICATED)


@pytest.mark.parametrize(("options", "is_ok"), [([], True), (["--strict"], False)])
def test_the_commands(project, capsys, options, is_ok):
    project.yaml.write_text(entry())
    generate = ["generate", "--ops", str(project.yaml), "--out", str(project.out)]
    assert main([*generate, *options]) == (0 if is_ok else 2)
    assert "gathered for f" in capsys.readouterr().err
    assert main(generate) == 0
    assert main(["verify", "--package", str(project.out), "--json", *options]) == (not is_ok)
    printed = capsys.readouterr()
    assert "nothing was checked" in printed.err and f'"ok": {is_ok}'.lower() in printed.out


def test_our_own_check_finds_an_unused_built_in_rule(monkeypatch, capsys):
    spare = rule("SpareInferSpmd")(lambda x: Description({}, [Out([])]))
    monkeypatch.setattr(own_generator, "KERNELS", own_generator.KERNELS | KernelTable([spare]))
    monkeypatch.setattr(own_generator, "main", lambda arguments: 0)  # the package is not at issue
    assert own_generator._run(["--check", "--strict"]) == 2
    printed = capsys.readouterr().err
    assert printed.count("error: no op uses") == 1 and "SpareInferSpmd" in printed

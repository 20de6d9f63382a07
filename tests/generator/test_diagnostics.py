"""Faults in the YAML: where they are said to be, and what is suggested."""

import pytest

from generator import GenerationError, generate
from tests.generator.project import SCALED, entry


def scaled(old, new):
    assert old in SCALED
    return SCALED.replace(old, new, 1)


# The YAML, the place, and words of the message or the suggestion.
ALWAYS = {
    "duplicate op": (entry() + entry(), "4:8", "also at ops.yaml:1:8"),
    "missing dash": (entry() + "  op : g\n", "4:3", "start a new entry"),
    "key": (entry(more="optinal : x"), "4:3", "Did you mean 'optional'?"),
    "nested key": (entry(more="infer_meta : {spmd : A}"), "4:17", "'spmd_rule'?"),
    "indentation": (entry(more="spmd_rule : A"), "4:3", "under `infer_meta`"),
    "section": (entry(more="kernel : relu"), "4:12", "must hold keys"),
    "type": (entry(args="(Tensor x,\n    itn axis)"), "3:5", "Did you mean 'int'?"),
    "quoted": (entry(args="'(Tensor x, flaot y)'"), "2:22", "'float'?"),
    "default": (entry(args="(int axis = 0.5)"), "2:22", "Write an integer"),
    "comma": (entry(args="(Tensor x Tensor y)"), "2:11", "comma between"),
    "bracket": (entry(args="(Tensor x"), "2:10", "Add ')'"),
    "argument twice": (entry(args="(Tensor x, int x)"), "2:25", "used twice"),
    "keyword twice": (entry(args="(Tensor in, int in_)"), "2:26", "used twice"),
    "output twice": (entry(output="Tensor, Tensor"), "3:20", "used twice"),
    "output type": (entry(output="int(n)"), "3:12", "Tensor, Tensor[]"),
    "name": (entry("my-op"), "1:8", "letters, digits and underscores"),
    "no name": ("- args : ()\n", "1:3", "Add `op : name`"),
    "no output": ("- op : f\n  args : ()\n", "1:8", "Add `output"),
    "list": (entry(args="[Tensor x]"), "2:10", "must be text"),
    "forward": (scaled(" -> Tensor(out)", ""), "8:13", "restate"),
    "own gradient": (
        "- backward_op : g\n  forward : g () -> \n  args : ()\n  output :\n  backward : g\n",
        "1:17",
        "its own gradient",
    ),
}
UNLESS_LENIENT = {
    "repeated key": (entry(more="traits : a\ntraits : b"), "5:3", "also at ops.yaml:4:3"),
    "rule": (entry(rule="MatmullInferSpmd"), "5:17", "Did you mean 'MatmulInferSpmd'?"),
    "misfit": (entry(rule="MatmulInferSpmd"), "5:17", "does not fit"),
    "param": (
        entry(args="(Tensor weight)", more="kernel : {param : [weght]}"),
        "4:22",
        "'weight'?",
    ),
    "optional": (scaled("optional : bias", "optional : x, bais"), "4:17", "'bias'?"),
    "inplace": (entry(more="inplace : (x -> output)"), "4:19", "'out'?"),
    "true for 1": (entry(args="(int n = true)"), "2:19", "Write an integer"),
    "no backward": (entry(more="backward : f_grad"), "4:14", "no backward_op is named"),
    "no link": (scaled("  backward : scaled_grad\n", ""), "7:13", "`backward : scaled_grad`"),
    "no forward": (SCALED.split("\n\n")[1], "2:13", "no op is named 'scaled'"),
    "disagrees": (scaled("-> Tensor(out)", "-> Tensor(out), Tensor(b)"), "8:13", "ops.yaml:1:8"),
    "attribute": (scaled("float factor, str mode", "float factor"), "8:13", "float, str) -> "),
    "order": (scaled("Tensor bias, float factor,", "float factor, Tensor bias,"), "8:13", "Copy"),
    "stranger": (scaled("Tensor out_grad", "Tensor out_gard"), "9:41", "'out_grad'?"),
    "not a gradient": (scaled("Tensor(x_grad)", "Tensor(y_grad)"), "10:19", "'x_grad'?"),
}


@pytest.mark.parametrize("case", [*ALWAYS, *UNLESS_LENIENT])
def test_one_fault_gives_one_error(project, case):
    text, place, words = (ALWAYS | UNLESS_LENIENT)[case]
    message = project.errors(text, lenient=case in ALWAYS)
    assert message.startswith(f"ops.yaml:{place}: error: ")
    assert words in message
    assert "\n1 error; nothing was written." in message
    assert ("--lenient" in message) == (case in UNLESS_LENIENT)


@pytest.mark.parametrize("case", UNLESS_LENIENT)
def test_lenient_run_warns_and_gives_a_package(project, case):
    text, place, _ = UNLESS_LENIENT[case]
    warnings = project.generate(text, lenient=True).warnings
    (warning,) = [each for each in warnings if "without a rule" not in each]
    assert f"ops.yaml:{place}: warning: " in warning
    assert all(op.is_default for op in project.load("registry").OPS)


def test_all_errors_come_together_with_their_lines(project):
    text = entry(args="(Tensr x, bool b = 2)", rule="SoftmaxInferSpdm") + entry(more="outptu : x")
    assert project.errors(text).splitlines() == [
        "ops.yaml:2:11: error: unknown type 'Tensr'",
        "  2 |   args : (Tensr x, bool b = 2)",
        "    |           ^^^^^",
        "    = Did you mean 'Tensor'?",
        "ops.yaml:2:29: error: '2' is not a default of type bool",
        "  2 |   args : (Tensr x, bool b = 2)",
        "    |                             ^",
        "    = Write true or false.",
        "ops.yaml:5:17: error: there is no rule named 'SoftmaxInferSpdm'",
        "  5 |     spmd_rule : SoftmaxInferSpdm",
        "    |                 ^^^^^^^^^^^^^^^^",
        "    = Did you mean 'SoftmaxInferSpmd'?",
        "ops.yaml:6:8: error: the op f is defined twice",
        "  6 | - op : f",
        "    |        ^",
        "    = It is also at ops.yaml:1:8. Rename or remove one.",
        "ops.yaml:9:3: error: unknown key 'outptu'",
        "  9 |   outptu : x",
        "    |   ^^^^^^",
        "    = Did you mean 'output'?",
        "5 errors; nothing was written.",
    ]


def test_flood_of_errors_is_cut_short(project):
    assert project.errors("- 1\n" * 5000).endswith(
        "1000 errors; nothing was written. There may be more."
    )


def test_later_file_redefines_an_op_only_if_lenient(project):
    files = [project.yaml, project.root / "later.yaml"]
    files[0].write_text(entry())
    files[1].write_text(entry(args="(Tensor y)"))
    with pytest.raises(GenerationError, match="defined twice"):
        generate(files, out=project.out)
    generate(files, out=project.out, lenient=True)
    assert project.load("registry").get("f").schema.args[0].name == "y"


def test_unreadable_file_does_not_make_links_look_broken(project):
    backward = project.root / "backward.yaml"
    backward.write_text("- [")
    project.yaml.write_text(SCALED.split("\n\n")[0])
    with pytest.raises(GenerationError, match="1 error;"):
        generate([project.yaml], [backward], out=project.out)


def test_summary_counts_each_kind(project):
    text = entry("a", rule="ElementwiseUnaryInferSpmd") + entry("b") + entry("c", rule="Unheard")
    outcome = project.generate(text, lenient=True)
    assert (outcome.with_rule, outcome.with_default, outcome.lacking_rule) == (
        ("a",),
        ("b",),
        ("c",),
    )
    assert outcome.summary == (
        "3 ops: 1 with a rule, 1 with the replicated default, 1 with a rule that shardwise lacks"
    )

"""Runs, positions, lists, independent outputs and short blocks in notation."""

import json
import re
import sys
from importlib import import_module

import pytest

from shardwise import Mesh, ShardingError
from shardwise import registry as built_in_registry
from shardwise.engine.notation import notation_of, notation_op
from shardwise.verify import verify_ops
from tests.generator.notation_ops import DECLARED
from tests.generator.project import REPOSITORY, Project, entry

spec = Mesh(dp=2, tp=2).parse


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("notation"))
    project.generate("".join(DECLARED.values()))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(project.root)
        return project.load("registry")


@pytest.mark.parametrize("name", DECLARED)
def test_sound_by_computation(registry, name):
    op = registry.get(name)
    report = verify_ops(filter(None, [op, op.backward]))
    assert not report.faults, report
    assert all(each.samples >= 2 and not each.notes for each in report.ops), report


# fmt: off
ANSWERS = [
    ("sum_along", ["[4@dp, 6@tp, 2]", -2, True], ["[4@dp, 1, 2]{tp}"]),
    ("sum_along", ["[4@dp, 6@tp]", 0, False], ["[6@tp]{dp}"]),
    ("centre_from", ["[4@dp, 3, 6@tp]", "[6]", 2], ["[4@dp, 3, 6]", "[12@dp]"]),
    ("add_rms_norm_grad", ["[4@dp, 6]", "[6]", "[4]", "[4, 6]", "[4, 6]"],
     ["[4@dp, 6]", "[4@dp, 6]", "[6]{dp}"]),
    ("block_matmul", ["[3, 8@tp]", "[4@dp, 8]", "[2, 4]"], ["[3, 4@dp]{tp}"]),
    ("block_matmul", ["[3, 8@tp]", "[7@dp, 8]", "[4, 4]"], ["[3, 7]{tp}"]),
    ("linear_loss", ["[4@dp, 6]", "[8, 6]", "i64[4]"], ["[]{dp}", "[4@dp]"]),
    ("state_scan_grad", ["[2@dp, 4@tp, 3]", "[4, 5]", "[2, 5, 3]", "[2, 5, 3]", "[2, 4, 3]"],
     ["[2@dp, 4@tp, 3]", "[4@tp, 5]{dp}", "[2@dp, 5, 3]{tp}", "[2@dp, 5, 3]{tp}"]),
    ("dispatch", ["[4, 6@tp]{dp}", "i64[4, 2]"], ["[8, 6@tp]{dp}", "i64[8]"]),
    ("dot_and_total", ["[4@dp, 6@tp]", "[4]"], ["[4@dp]{tp}", "[]{dp}"]),
    ("join", [["[4@dp, 2@tp]", "[4, 3]"], 1], ["[4@dp, 5]"]),
    ("pile", [["[4@dp]{tp}", "[4]{tp}", "[4]{tp}"], -1], ["[4@dp, 3]{tp}"]),
    ("rows", ["[2@dp, 4@tp]"], [["[4@tp]", "[4@tp]"]]),
    ("scale_each", [["[4@dp]", "[2, 6@dp]"], "[]"], [["[4@dp]", "[2, 6@dp]"]]),
    ("sum_each", [["[4@dp]", "[2, 6@tp]"]], [["[]{dp}", "[]{tp}"]]),
]
# fmt: on


def specs(value):
    if isinstance(value, list):
        return tuple(map(specs, value))
    return spec(value) if isinstance(value, str) else value


@pytest.mark.parametrize(("name", "args", "outputs"), ANSWERS)
def test_answers(registry, name, args, outputs):
    assert tuple(registry.get(name)(*specs(args)).outputs) == specs(outputs)


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("sum_along", ["[4, 6]", 2, True], "axis is 2, but x of shape [4, 6] allows -2 to 1"),
        ("centre_from", ["[4, 3, 6]", "[6]", 1], "must be 18"),
        ("add_rms_norm", ["[4, 6]", "[1, 6]", "[6]"], "size 1 at b0, but that must be 4"),
        ("add_rms_norm", ["[4, 6]", "[6]", "[6]"], "residual of shape [6] does not fit `b* d`"),
        ("block_matmul", ["[3, 8]", "[7, 8]", "[3, 4]"], "size 3 at n, but that must be 4"),
        ("pile", [["[4]", "[4]"], 2], "does not fit `a* b*`, where axis is 2"),
    ],
)
def test_bad_calls(registry, name, args, words):
    with pytest.raises(ShardingError, match=re.escape(words)):
        registry.get(name)(*specs(args))


def test_blocks_are_explained_by_their_size(project):
    rule = "m (k 128), (n 128) (k 128), n k -> m (n 128); sum k"
    args = "(Tensor x, Tensor w, Tensor s)"
    project.generate(entry("full", args, rule=rule) + entry("cut", args, rule=f"{rule}; short n"))
    ops, ragged = project.load("ops"), specs(["[8, 7168@tp]", "[576, 7168]", "[5, 56]"])
    explained = ops.full(*specs(["[8, 256]", "[128, 256]", "[1, 2]"])).explain()
    assert explained.startswith(f"full: {rule.partition(';')[0]}\n  k is reduced (sum)\n")
    assert ops.cut(*ragged).outputs.out == spec("[8, 576]{tp}")
    with pytest.raises(ShardingError, match="add `; short n`"):
        ops.full(*ragged)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("a* b*, a* b* -> a* b*", "how many axes a* has"),
        ("... n[axis], n -> ... n", "beside `...`"),
        ("a* n[flag], n -> a* n", "an integer attribute"),
        ("n, n -> n 1?axis", "a boolean attribute"),
        ("n, n* -> n", "n is one axis"),
        ("n, n -> n; each n", "an input list"),
        ("n, n -> n; short n", "(n 128)"),
        ("m n, n -> m n; independent out of n", "a factor that out lacks"),
    ],
)
def test_faulty_notation(project, rule, words):
    args = "(Tensor x, Tensor y, int axis, bool flag)"
    assert words in project.errors(entry(args=args, rule=rule))


def test_a_backward_op_is_told_what_it_lacks(project):
    broadcasting = DECLARED["add_rms_norm"].replace("b*", "...")
    assert "or write b* for a `...` that is never broadcast" in project.errors(broadcasting)
    blind = DECLARED["join"].replace("Tensor out_grad, int axis", "Tensor out_grad")
    assert "needs axis to find the axes" in project.errors(blind)


def test_a_position_in_an_input_serves_a_backward_op_that_lacks_the_input(project):
    args = "(Tensor x, int axis)"
    project.generate(
        entry("f", args, rule="a* n[axis] b* -> a* n b*; whole n", more="backward : f_grad")
        + f"- backward_op : f_grad\n  forward : f {args} -> Tensor(out)\n"
        + "  args : (Tensor out_grad, int axis)\n  output : Tensor(x_grad)\n"
    )
    for axis in 1, -2:
        result = project.load("ops").f_grad(spec("f32[4@dp, 6@tp, 2]"), axis)
        assert result.outputs.x_grad == spec("f32[4@dp, 6, 2]")


def test_the_syntax_tree_is_plain_data(registry):
    tree = notation_of(registry.get("sum_along").kernel)
    assert {tree} == {notation_of(registry.get("sum_along_grad").kernel)}
    assert json.loads(json.dumps(tree))[0][0][:2] == [
        "x",
        [["a", None], [["n"], "axis", None], ["b", None]],
    ]


CASES = REPOSITORY.parent / "shared" / "conformance"
FOUNDING = {
    "layer_norm": "a* b*[begin_norm_axis], (b*), (b*) -> a* b*, (a*), (a*); whole b",
    "multiply": "..., ... -> ...; linear x; linear y; prefer rank; dtype out x y",
    "squared_l2_norm": "... -> 1; sum ...",
}


@pytest.mark.skipif(not CASES.is_dir(), reason="the conformance cases are not here")
@pytest.mark.parametrize("name", FOUNDING)
def test_founding_cases(name, monkeypatch):
    monkeypatch.syspath_prepend(CASES)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    built_in = built_in_registry.get(name)
    op = notation_op(built_in.schema, FOUNDING[name])
    monkeypatch.setattr(f"shardwise.ops.{name}", op)
    monkeypatch.setattr(f"shardwise.reverse.{name}", op.reverse)
    gradient = notation_op(built_in.backward.schema, op.rule, op)
    monkeypatch.setattr(f"shardwise.ops.{name}_grad", gradient)
    cases = map(json.loads, (CASES / "founding.jsonl").read_text().splitlines())
    found = [
        list(import_module("native").differences(case))
        for case in cases
        if case["op"].removesuffix("_grad") == name
    ]
    assert found and not any(found)

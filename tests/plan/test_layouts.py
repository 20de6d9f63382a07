"""Layout files, and their errors."""

from pathlib import Path

import pytest

from shardwise import Mesh, ShardingError
from shardwise.plan import Graph, Layout, make_plan
from tests.plan.helpers import mlp

pytest.importorskip("yaml")

MESH = Mesh(dp=2, tp=4)


def planned(text, mesh=MESH):
    return make_plan(mlp(2), mesh, Layout.parse(f"version: 1\n{text}", "my.yaml"))


def cuts(plan, name):
    return plan.specs[name].cuts


@pytest.mark.parametrize(
    ("sharding", "expected"),
    [
        ("[null, tp]", ((), ("tp",))),
        ("[~, [dp, tp]]", ((), ("dp", "tp"))),
        ("[..., [2, tp]]", ((), (2, "tp"))),
        ("[tp, ...]", (("tp",), ())),
        ("[dp, ..., tp]", (("dp",), ("tp",))),
        ("replicated", ((), ())),
    ],
)
def test_shardings(sharding, expected):
    plan = planned(f'parameters:\n  "*.up.weight": {sharding}')
    assert cuts(plan, "layers.1.up.weight") == expected


def test_the_first_match_wins():
    plan = planned('parameters:\n  layers.0.up.weight: [tp, ~]\n  "*.{up,down}.weight": [~, tp]')
    names = ["layers.0.up.weight", "layers.1.up.weight", "layers.0.down.weight"]
    assert [cuts(plan, name) for name in names] == [(("tp",), ()), ((), ("tp",)), ((), ("tp",))]


def test_a_module_pattern_means_the_outermost_match():
    plan = planned('modules:\n  "layers.*": {output: [~, tp, ~]}')
    assert list(plan.causes) == ["layers.0.add", "layers.1.add"]


def test_axes_that_cut_nothing_are_left_out():
    text = "optional_axes: [dp]\ninputs:\n  x: [dp, tp, ~]"
    assert cuts(planned(text, Mesh(tp=2)), "x") == ((), ("tp",), ())
    assert cuts(planned(text, Mesh(dp=2, tp=1)), "x") == (("dp",), (), ())


def test_inputs_that_broadcast_stay_whole():
    graph = Graph()
    total = graph.call("add", graph.input("x", (8, 4)), graph.input("row", (1, 4)))
    graph.output(graph.call("add", total, graph.input("number", ())))
    plan = make_plan(graph, Mesh(dp=2), Layout.load("data-parallel"))
    assert [cuts(plan, name) for name in ("x", "row", "number")] == [(("dp",), ()), ((), ()), ()]


def test_when_applies_only_what_is_for_this_model():
    text = 'when:\n  "*.up":\n    inputs: {x: [dp, ...]}\n  "*.attn":\n    inputs: {ids: [tp]}'
    assert cuts(planned(text), "x") == (("dp",), (), ())


def test_when_may_name_a_parameter():
    text = (
        'when:\n  "*.up.bias":\n    inputs: {x: [dp, ...]}\n  "*.up.gate":\n    inputs: {y: [tp]}'
    )
    assert cuts(planned(text), "x") == (("dp",), (), ())


def test_a_file_overrides_the_one_that_it_extends(tmp_path):
    (tmp_path / "base.yaml").write_text("version: 1\nextends: fully-sharded")
    (tmp_path / "top.yaml").write_text("version: 1\nextends: base.yaml\ninputs: {x: [~, dp, ~]}")
    plan = make_plan(mlp(), MESH, Layout.load(tmp_path / "top.yaml"))
    assert cuts(plan, "x") == ((), ("dp",), ())
    assert cuts(plan, "layers.0.up.weight") == (("dp",), ())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    path = tmp_path / "layout.yaml"
    path.write_bytes("version: 1\r\ninputs:\r\n  x: [dp, ...]\r\n".encode(encoding))
    assert cuts(make_plan(mlp(), MESH, Layout.load(path)), "x") == (("dp",), (), ())


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ('parameters:\n  "*.upp.weight": [~, tp]', 3, "Did you mean '*.up.weight'?"),
        ('parameters:\n  "*.up": [~, tp]', 3, "Did you mean '*.up.weight'?"),
        ("parameters:\n  up.weight: [~, tp]", 3, "Did you mean '*.up.weight'?"),
        ("inputs:\n  tokens: [dp]", 3, "matches no input. The model has x."),
        ('modules:\n  "*.dwn": {output: [dp, ...]}', 3, "Did you mean '*.down'?"),
        ('modules:\n  "*.up":\n    outptu: [dp, ...]', 4, "Did you mean 'output'?"),
        ("parameter:\n  w: [tp]", 2, "Did you mean 'parameters'?"),
        ("inputs:\n  x: [dp, tpp, ~]", 3, "has no axis 'tpp'"),
        ("inputs:\n  x: [dp, None, None]", 3, "write null"),
        ("inputs:\n  x: [dp]", 3, "x: its shape is [8, 8, 16], so its sharding needs 3 items"),
        ("inputs:\n  x: [dp, dp, ~]", 3, "shards the tensor twice"),
        ("inputs:\n  x: [..., [3, tp]]", 3, "a multiple of 3"),
        ("inputs:\n  x: [0, ...]", 3, "each item of a sharding"),
        ("inputs:\n  x: [..., dp, ...]", 3, "only once"),
        ("inputs:\n  x: dp", 3, "a sharding is a list"),
        ("inputs: [x]", 2, "must be a mapping"),
        ("inputs:\n  x: [dp, ...]\n  x: [tp, ...]", 4, "also at my.yaml:3"),
        ('inputs:\n  "*": [dp, ...]\n  x: [tp, ...]', 4, "the first match wins"),
        ("parameters:\n  *.up.weight: [~, tp]", 3, "in quotes"),
        ("inputs:\n  x: &loop [*loop]", 3, "nested deeper"),
        ("inputs:\n  x: [dp,", 3, "not valid YAML"),
        ('fully_shard:\n  "*": {dp: 1}', 3, "give a mesh axis"),
        ("extends: tensor-paralel", 2, "Did you mean 'tensor-parallel'?"),
    ],
)
def test_errors_name_the_line_and_the_way_out(text, line, message):
    with pytest.raises(ShardingError) as caught:
        planned(text)
    assert str(caught.value).startswith(f"my.yaml:{line}: ")
    assert message in str(caught.value)


@pytest.mark.parametrize("text", ["", "inputs: {}", "- 1", "version: 2", "version: true"])
def test_the_version_is_required(text):
    with pytest.raises(ShardingError, match=r"layout:1: .*version"):
        Layout.parse(text)


def test_a_file_cannot_extend_itself(tmp_path):
    (tmp_path / "a.yaml").write_text("version: 1\nextends: a.yaml")
    with pytest.raises(ShardingError, match="extends itself"):
        Layout.load(tmp_path / "a.yaml")


def test_a_shipped_layout_refuses_a_model_that_it_does_not_know():
    with pytest.raises(ShardingError, match="mlp has none"):
        make_plan(mlp(), MESH, Layout.load("tensor-parallel"))


def test_the_examples_are_the_shipped_layouts():
    examples = sorted((Path(__file__).parents[2] / "examples" / "layouts").glob("*.yaml"))
    assert sorted(path.stem for path in examples) == list(Layout.shipped())
    for path in examples:
        assert len(Layout.load(path)._entries) == len(Layout.load(path.stem)._entries) > 0


def test_a_hugging_face_plan():
    styles = {"layers.*.up": "packed_colwise", "layers.*.down": "rowwise", "absent": "colwise"}
    plan = make_plan(mlp(), MESH, Layout.from_hf(styles))
    assert cuts(plan, "layers.0.up.weight") == ((2, "tp"), ())
    assert cuts(plan, "layers.0.down.weight") == ((), ("tp",))
    assert cuts(plan, "x") == (("dp",), (), ())
    with pytest.raises(ShardingError, match="has no axis 'tp'"):
        make_plan(mlp(), Mesh(dp=2), Layout.from_hf(styles))
    with pytest.raises(ShardingError, match="Did you mean 'colwise'"):
        Layout.from_hf({"up": "columnwise"})
    with pytest.raises(ShardingError, match="no tensor-parallel plan"):
        Layout.from_hf({})


@pytest.mark.parametrize(
    ("length", "item", "cuts"),
    [
        (4096, {"striped": "cp"}, (16, "cp")),
        (4096, {"striped": ["cp", "tp"]}, (16, "cp", "tp")),
        (4096, {"striped": ["one", "tp"]}, ("tp",)),
        (24, {"striped": "cp"}, (6, "cp")),
        (7, {"striped": "cp"}, ("cp",)),
    ],
)
def test_there_are_as_many_stripes_as_the_size_allows(length, item, cuts):
    graph = Graph("striped")
    graph.output(graph.call("relu", graph.input("x", (2, length))), "y")
    graph.output(graph.call("relu", graph.input("label", (2,))), "z")
    plan = make_plan(graph, Mesh(cp=4, tp=2, one=1), Layout(inputs={"*": [None, item, ...]}))
    assert (plan.specs["x"].cuts, plan.specs["label"].cuts) == (((), cuts), ((),))


@pytest.mark.parametrize("item", ["{stripes: cp}", "{striped: }", "{striped: 3}", "{}"])
def test_bad_stripes_are_refused_with_their_line(item):
    with pytest.raises(ShardingError, match=r"my.yaml:3: .*mesh ax"):
        Layout.parse(f"version: 1\ninputs:\n  x: [dp, {item}]", "my.yaml")

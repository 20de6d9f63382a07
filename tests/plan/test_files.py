"""The graph builder, and saved graphs and plans."""

import json
import random
from pathlib import Path

import pytest

from shardwise import Mesh, ShardingError
from shardwise.plan import Graph, Layout, Plan, make_plan
from shardwise.resharding import Link
from tests.plan.helpers import assert_runs_as_on_one_device, mlp


def small_plan(graph=None):
    layout = Layout(inputs={"x": ["dp", ...]}, parameters={"*.up.weight": [None, "tp"]})
    mesh, links = Mesh({"dp": 2, "tp": 2}, [3, 2, 1, 0]), {"dp": Link(1e-3, float("inf"))}
    return make_plan(graph or mlp(), mesh, layout, train=True, links=links, optimizer="sgd")


def with_everything():
    graph = mlp()
    graph.metadata["note"] = {"sizes": [1, 2]}
    graph.tie("head.weight", "layers.0.up.weight")
    clipped = graph.call("clip", "layers.0.add", float("-inf"), 1.0)
    table = graph.constant("table", (2,), data=[0.0, float("inf")])
    (loss,) = graph.opaque("my.loss", [clipped, table], [((), "f32")], attributes={"k": [1, 2]})
    graph.output(loss, "loss", loss=True)
    graph.update(graph.buffer("last", ()), loss)
    return graph


def test_a_graph_survives_its_file(tmp_path):
    graph = with_everything()
    graph.save(tmp_path / "graph.json")
    json.loads((tmp_path / "graph.json").read_text(), parse_constant=pytest.fail)
    loaded = Graph.load(tmp_path / "graph.json")
    for part in "name", "metadata", "values", "nodes", "aliases", "outputs", "updates", "loss":
        assert getattr(loaded, part) == getattr(graph, part)


def test_a_loaded_plan_is_whole(tmp_path):
    for plan in small_plan(with_everything()), small_plan():
        plan.save(tmp_path / "plan.json")
        loaded = Plan.load(tmp_path / "plan.json")
        assert vars(loaded) | {"graph": None} == vars(plan) | {"graph": None}
    assert_runs_as_on_one_device(loaded)


def test_sorting_the_keys_keeps_the_order_of_mesh_axes(tmp_path):
    path, mesh = tmp_path / "plan.json", Mesh(tp=2, dp=4)
    make_plan(mlp(), mesh).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    assert Plan.load(path).mesh.names == ("tp", "dp")


def test_the_order_of_keys_does_not_matter(tmp_path):
    plan, path = small_plan(), tmp_path / "plan.json"
    plan.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True, indent=1))
    assert vars(Plan.load(path)) | {"graph": None} == vars(plan) | {"graph": None}


def test_the_file_lists_every_collective(tmp_path):
    plan = small_plan(mlp(3))
    plan.save(tmp_path / "plan.json")
    listed = json.loads((tmp_path / "plan.json").read_text())["collectives"]
    assert len(listed) == len(plan.collectives)
    first = {key: listed[0][key] for key in ("kind", "phase", "module", "mesh_axes", "bytes")}
    assert list(first.values()) == ["all_reduce", "forward", "layers.0.down", ["tp"], 2048]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "bad.json:1: not a saved plan"),
        (b"\xff\xff\xff", "not a saved plan"),
        (b"[" * 100_000, "not a saved plan"),
        (b'{"format": "shardwise-graph"}', "its format is 'shardwise-graph'"),
        (b'{"format": "shardwise-plan", "version": 2}', "upgrade shardwise"),
        (b'{"format": "shardwise-plan", "version": 1}', "'graph' is missing"),
    ],
    ids=range(6),
)
def test_files_that_are_no_plan(tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ShardingError, match=message):
        Plan.load(tmp_path / "bad.json")


def test_a_plan_with_a_step_left_out_is_refused(tmp_path):
    path = tmp_path / "plan.json"
    small_plan().save(path)
    document = json.loads(path.read_text())
    del document["steps"][0]
    path.write_text(json.dumps(document))
    with pytest.raises(ShardingError, match="no step makes"):
        Plan.load(path)


def test_a_graph_with_a_wrong_shape_is_refused(tmp_path):
    path = tmp_path / "graph.json"
    mlp().save(path)
    document = json.loads(path.read_text())
    next(v for v in document["values"] if v["name"] == "layers.0.add")["shape"] = [8, 8, 32]
    path.write_text(json.dumps(document))
    with pytest.raises(ShardingError, match=r"layers\.0\.add"):
        Graph.load(path)


def test_any_damage_gives_a_clear_error(tmp_path):
    path, rng = tmp_path / "plan.json", random.Random(0)
    small_plan(with_everything()).save(path)
    text, refused = path.read_text(), 0
    for _ in range(300):
        document = parent = json.loads(text)
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not (parent[key] and isinstance(parent[key], dict | list)) or rng.random() < 0.1:
                break
            parent = parent[key]
        parent[key] = rng.choice([None, -1, 1.5, "x", [], {}, [[]], True])
        path.write_text(json.dumps(document))
        try:
            Plan.load(path).why("y")
        except ShardingError:
            refused += 1
    assert refused > 100


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "graph.json"
    path.write_text("old")
    unsaveable = mlp()
    unsaveable.metadata["handle"] = object()
    with pytest.raises(ShardingError, match="cannot save the graph"):
        unsaveable.save(path)

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "replace", full_disk)
    with pytest.raises(OSError, match=r"graph\.json"):
        mlp().save(path)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [(path.name, "old")]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda graph: graph.input("x", (2,)), "already has a value named 'x'"),
        (lambda graph: graph.input("a#b", (2,)), "cannot name a value"),
        (lambda graph: graph.input("a", (-1,)), "needs every size"),
        (lambda graph: graph.call("tanhh", "x"), "Did you mean 'tanh'"),
        (lambda graph: graph.call("tanh", "xx"), "no value named 'xx'"),
        (lambda graph: graph.call("matmul", "x", "x"), "matmul"),
        (lambda graph: graph.call("nonzero", "x"), "give it in results="),
        (lambda graph: graph.output("x", "y"), "has an output 'y'"),
        (lambda graph: graph.update("x", "x"), "must be a buffer"),
    ],
)
def test_the_builder_refuses_a_mistake_and_stays_as_it_was(mistake, message):
    graph = mlp()
    with pytest.raises(ShardingError, match=message):
        mistake(graph)
    assert (graph.values, graph.nodes) == (mlp().values, mlp().nodes)

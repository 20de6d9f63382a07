from math import prod

import pytest

from shardwise import Mesh, ShardingError, reshard
from shardwise.resharding import Link

MESH = Mesh(x=4, y=2)


def route(source, target, mesh=MESH, **options):
    return reshard(mesh.parse("f32" + source), mesh.parse("f32" + target), **options)


def outline(resharding):
    return "; ".join(f"{step.kind} {','.join(step.mesh_axes)}" for step in resharding.steps)


@pytest.mark.parametrize(
    ("source", "target", "steps", "buffer", "traffic"),
    [
        ("[8@x, 8]", "[8@x, 8]", "", 0, 0),
        ("[8, 8]", "[8@x, 8@y]", "slice x,y", 0, 0),
        ("[8, 8]", "[8, 8]{x:sum}", "make_partial x", 0, 0),
        ("[8@x, 8]", "[8, 8]", "all_gather x", 256, 192),
        ("[8@x, 8@y]", "[8, 8]", "all_gather x,y", 256, 224),
        ("[8, 8]{x:max}", "[8, 8]", "all_reduce x", 256, 384),
        ("[8, 8]{x:sum}", "[8, 8@x]", "reduce_scatter x", 256, 192),
        ("[8, 8]{x:sum}", "[8@y, 8]", "slice y; all_reduce x", 128, 192),
        ("[8@x, 8]", "[8, 8@x]", "all_to_all x", 64, 48),
        ("[8@(x,y)]", "[8@(y,x)]", "all_to_all x,y", 4, 4),
        ("[5@x]", "[5]", "all_gather x", 32, 24),
        ("[24@(3,x)]", "[24@x]", "all_to_all x", 24, 24),
        ("[24@(4,y)]", "[24@(x,y)]", "slice x", 0, 0),
        ("[]{x:sum, y:max}", "[]{x:sum}", "all_reduce x; all_reduce y; make_partial x", 8, 32),
    ],
)
def test_steps_and_bytes(source, target, steps, buffer, traffic):
    found = route(source, target)
    assert (outline(found), found.bytes, found.traffic) == (steps, buffer, traffic)


@pytest.mark.parametrize("links", [None, {"x": Link(0, 1)}, {"y": Link(1, 1e3)}])
def test_no_device_holds_the_whole_tensor(links):
    found = route("[16@y, 16, 16@x]", "[16, 16@(x,y), 16]", links=links)
    assert {prod(step.after.local_shape()) for step in found.steps} == {16**3 // 8}


def test_time_follows_the_worst_link_of_a_collective():
    links = {"x": Link(latency=2, bandwidth=7), "y": Link(latency=900, bandwidth=1000)}
    assert route("[8@x]", "[8]", links=links).time == 2 + 24 / 7
    assert route("[8@(x,y)]", "[8@(y,x)]", links=links).time == 900 + 4 / 7


def test_an_idle_axis_is_borrowed_only_on_request():
    slow = {"y": Link(bandwidth=1e3)}
    assert outline(route("[64]{y:sum}", "[64]", links=slow)) == "all_reduce y"
    borrowed = route("[64]{y:sum}", "[64]", links=slow, every_axis=True)
    assert outline(borrowed) == "slice x; all_reduce y; all_gather x"


def test_a_mesh_axis_of_one_device_costs_nothing():
    assert route("[8@x]{y:sum}", "[8@y]", Mesh(x=1, y=1)).steps == ()


def test_nothing_is_worked_out_per_device():
    n = 10**12
    found = route(f"[{n}@x, {n}@y]", f"[{n}@y, {n}@x]", Mesh(x=10**9, y=10**9))
    assert (outline(found), found.bytes) == ("all_to_all x,y", 4 * 10**6)


def test_answers_are_remembered():
    assert route("[8@x]", "[8@y]") is route("[8@x]", "[8@y]")


@pytest.mark.parametrize(
    ("target", "links", "error", "message"),
    [
        (Mesh(x=4).tensor([8]), None, ShardingError, "x=4,y=2 and target on x=4"),
        (MESH.tensor([9]), None, ShardingError, "same shape and dtype"),
        (MESH.tensor([8], dtype="bf16"), None, ShardingError, "same shape and dtype"),
        ("f32[8]", None, TypeError, "must be a TensorSpec"),
        (MESH.tensor([8]), {"z": Link()}, ShardingError, "'z' is not an axis"),
        (MESH.tensor([8]), {"x": 1e9}, TypeError, "must be a Link"),
        (MESH.tensor([8]), {"x": Link(bandwidth=0)}, ShardingError, "more than 0"),
        (MESH.tensor([8]), {"x": Link(latency=float("nan"))}, ShardingError, "finite"),
    ],
)
def test_bad_input(target, links, error, message):
    with pytest.raises(error, match=message):
        reshard(MESH.tensor([8], ["x"]), target, links)


def test_unknown_sizes_cannot_be_priced():
    with pytest.raises(ShardingError, match="unknown sizes"):
        route("[?@x]", "[?]")

import copy
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwise import Mesh, ShardingError

mesh = Mesh(dp=2, tp=4)


def test_a_spec_reports_what_it_was_given():
    spec = mesh.tensor((8, 512, -1), ("dp", None, None), partial={"tp": "max"}, dtype="bfloat16")
    assert (spec.shape, spec.dtype, spec.mesh) == ((8, 512, -1), "bfloat16", mesh)
    assert (spec.dims, spec.dims_mapping) == ((("dp",), (), ()), (0, -1, -1))
    assert spec.partial == {"tp": "max"} and str(spec.partial["tp"]) == "max"
    assert str(spec) == "bf16[8@dp, 512, ?]{tp:max}"
    with pytest.raises(TypeError):
        spec.partial["tp"] = "sum"


@pytest.mark.parametrize(
    "text",
    [
        "f32[]",
        "f32[]{dp:sum, tp:avg}",
        "i64[0, 1@tp]",
        "f32[64@(tp,dp)]",
        "f32[24@(3,tp)]",
        "unknown[*]",
    ],
)
def test_text_pickles_and_copies_give_the_same_spec(text):
    spec = mesh.parse(text)
    assert str(spec) == text
    assert {spec, pickle.loads(pickle.dumps(spec)), copy.deepcopy(spec), spec.replace()} == {spec}


def test_specs_differ_by_mesh_order_of_axes_and_dtype():
    texts = ["[8@(dp,tp)]", "[8@(tp,dp)]", "f16[8@(dp,tp)]"]
    meshes = [mesh, Mesh(tp=4, dp=2), Mesh(mesh.axes, range(8, 16))]
    assert len({each.parse(text) for each in meshes for text in texts}) == 9


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Mesh(), "at least one axis"),
        (lambda: Mesh(dp=0), "dp has size 0"),
        (lambda: Mesh(dp=2.0), "must be an integer"),
        (lambda: Mesh({"a b": 2}), "needs a name"),
        (lambda: Mesh({"dp": 2}, [1, 1]), "2 different device ids"),
        (lambda: Mesh.from_string("dp=2,dp=2"), "twice"),
        (lambda: Mesh.from_string("dp:2"), "like dp=2,tp=4"),
        (lambda: mesh.coordinates(8), "from 0 to 7"),
        (lambda: mesh.tensor((8,), ("pd",)), "not an axis of the mesh dp=2,tp=4"),
        (lambda: mesh.tensor((8,), (0,)), "a mesh axis's name"),
        (lambda: mesh.tensor((8, 8), ("dp",)), "has 1 entries"),
        (lambda: mesh.tensor((8, 8), ("dp", "dp")), "twice"),
        (lambda: mesh.tensor((8,), ("dp",), partial=["dp"]), "both sharded and partial"),
        (lambda: mesh.tensor((8,), partial={"dp": "mean"}), "one of sum, avg"),
        (lambda: mesh.tensor((-2,)), "-1 (unknown)"),
        (lambda: mesh.tensor((2.0,)), "sequence of integers"),
        (lambda: mesh.parse("[8@(3,tp)]"), "a multiple of 3"),
        (lambda: mesh.parse("[8@dp"), "expected ']' at column 6"),
        (lambda: mesh.parse("[8@(dp,tp)]").dims_mapping, "use dims"),
    ],
)
def test_bad_values_are_refused_with_the_way_out(make, words):
    with pytest.raises((ShardingError, TypeError)) as caught:
        make()
    assert words in str(caught.value)


def held(text, on):
    spec = on.parse(text)
    return [[i for piece in spec.local_ranges(d)[0] for i in piece] for d in range(on.size)]


def test_each_mesh_axis_cuts_the_pieces_of_the_one_before():
    grid = Mesh(a=2, b=4)
    assert held("[2@(a,b)]", grid) == [[0], [], [], [], [1], [], [], []]
    assert held("[5@(a,b)]", grid) == [[0], [1], [2], [], [3], [4], [], []]
    assert held("[12@(3,x)]", Mesh(x=2)) == [[0, 1, 4, 5, 8, 9], [2, 3, 6, 7, 10, 11]]


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 30), st.integers(1, 4), st.integers(1, 4))
def test_shards_tile_an_axis_once_and_in_order(size, a, b):
    grid, text = Mesh(a=a, b=b), f"[{size}@(a,b)]"
    shards = held(text, grid)
    assert [i for shard in shards for i in shard] == list(range(size))
    assert grid.parse(text).local_shape() == (max(map(len, shards)),)


def test_a_mesh_stores_nothing_per_device():
    huge = Mesh(dp=10**9, tp=10**9)
    assert huge.coordinates(10**9 + 5) == {"dp": 1, "tp": 5}
    assert huge.tensor((10**12,), ("tp",)).local_shape(7) == (1000,)

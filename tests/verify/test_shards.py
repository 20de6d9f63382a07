from itertools import product

import numpy as np
import pytest

from shardwise import Mesh, PartialKind, ShardingError
from shardwise.verify import Mismatch, assemble, split

GRID = Mesh(a=2, b=3)


def listed(shards):
    return [shard.tolist() for shard in shards]


def test_uneven_shards_are_short_or_empty_at_the_end():
    spec = Mesh(x=4).parse("i64[6@x]")
    assert listed(split(np.arange(6), spec)) == [[0, 1], [2, 3], [4, 5], []]


def test_each_mesh_axis_cuts_the_pieces_of_the_one_before():
    mesh = Mesh(a=2, b=4)
    shards = split(np.arange(5), mesh.parse("i64[5@(a,b)]"))
    assert listed(shards) == [[0], [1], [2], [], [3], [4], [], []]
    shards = split(np.arange(5), mesh.parse("i64[5@(b,a)]"))
    assert listed(shards) == [[0], [2], [4], [], [1], [3], [], []]


def test_strides_give_a_device_its_piece_of_every_block():
    shards = split(np.arange(12), Mesh(a=2).parse("i64[12@(3,a)]"))
    assert listed(shards) == [[0, 1, 4, 5, 8, 9], [2, 3, 6, 7, 10, 11]]


@pytest.mark.parametrize(
    "text",
    [
        "f64[4, 5]",
        "f64[4@b, 5@a]",
        "f64[4@(b,a), 5]",
        "f64[4@(2,a), 5]",
        "f64[5, 4@(2,a)]{b:sum}",
        "f64[8@(a,2,b), 5]",
        "f64[0@a, 5]{b:max}",
        "f64[]{a:avg}",
        "f64[]",
    ],
)
def test_assemble_undoes_split(text):
    spec = GRID.parse(text)
    array = np.random.default_rng(0).normal(size=spec.shape)
    shards = split(array, spec)
    assert [shard.shape for shard in shards] == [spec.local_shape(d) for d in range(6)]
    np.testing.assert_allclose(assemble(shards, spec), array)


@pytest.mark.parametrize("dtype", ["float64", "int32", "uint8", "bool"])
def test_every_pair_of_partial_kinds_comes_back(dtype):
    array = np.random.default_rng(0).integers(0, 5, 40).astype(dtype)
    kinds = [k for k in PartialKind if dtype == "bool" or k not in ("any", "all")]
    for first, second in product(kinds, repeat=2):
        spec = GRID.tensor((40,), partial={"a": first, "b": second}, dtype=dtype)
        shards = split(array, spec)
        assert shards[0].dtype == dtype
        np.testing.assert_allclose(assemble(shards, spec) * 1.0, array, atol=1e-9)


def test_reductions_apply_in_mesh_order():
    spec = Mesh(a=2, b=2).parse("i64[]{a:sum, b:max}")
    assert assemble([1, 0, 0, 1], spec) == 1


def test_summands_differ_in_size_and_sign():
    parts = np.array(split(np.ones(50), Mesh(a=3).parse("f64[50]{a:sum}")))
    assert (parts.min(1) < -1).all() and (parts.max(1) > 2).all()


def test_replicas_must_agree():
    with pytest.raises(Mismatch, match=r"replicas differ.* at \[1\] 3 instead of 2"):
        assemble([[1.0, 2.0], [1.0, 3.0]], Mesh(a=2).parse("f32[2]"))


def test_a_shard_must_have_its_shape():
    with pytest.raises(Mismatch, match=r"device 0 has shape \[1\] instead of \[2\]"):
        assemble([[1], [2, 3]], Mesh(a=2).parse("i64[3@a]"))


def test_shards_of_unknown_size_may_have_any_length():
    spec = Mesh(a=2, b=2).parse("i64[?@b]")
    assert assemble([[1], [2, 3], [1], [2, 3]], spec).tolist() == [1, 2, 3]
    with pytest.raises(Mismatch):
        assemble([[1], [2, 3], [1, 2], [3]], spec)
    assert listed(split(np.arange(3), spec)) == [[0, 1], [2], [0, 1], [2]]


def test_bad_input_is_refused():
    with pytest.raises(ShardingError, match="does not fit"):
        split(np.zeros(3), GRID.parse("f32[4]"))
    with pytest.raises(ShardingError, match="a shard per device"):
        assemble([np.zeros(4)], GRID.parse("f32[4]"))

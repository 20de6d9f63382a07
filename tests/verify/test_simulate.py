import numpy as np
import pytest

from shardwise import Mesh, ShardingError, registry
from shardwise.verify import assemble, run_on_shards, run_whole, split

MESH = Mesh(a=2, b=2)
RNG = np.random.default_rng(0)


def test_a_contraction_gives_summands():
    op, x, y = registry.get("matmul"), RNG.random((3, 5)), RNG.random((5, 2))
    result = op(MESH.parse("f64[3@a, 5@b]"), MESH.parse("f64[5, 2]"))
    shards = {"x": split(x, result.inputs.x), "y": split(y, result.inputs.y)}
    out = run_on_shards(op, result, shards)["out"]
    np.testing.assert_allclose(out[1], x[:2, 3:] @ y[3:])
    np.testing.assert_allclose(assemble(out, result.outputs.out), x @ y)


def test_lists_of_tensors_go_in_and_out():
    x, spec = RNG.random((4, 6)), MESH.parse("f64[4@a, 6]")
    cut, join = registry.get("split_with_num"), registry.get("concat")
    halves = cut(spec, 2, 1)
    parts = run_on_shards(cut, halves, {"x": split(x, spec)})["out"]
    joined = run_on_shards(join, join(halves.outputs.out, 1), {"x": parts})["out"]
    np.testing.assert_array_equal(assemble(joined, spec), x)


def test_a_variant_all_reduces_in_lockstep():
    op = registry.get("c_softmax_with_cross_entropy")
    logits, label = RNG.random((4, 7)), np.array([[0], [6], [3], [4]])
    result = op(MESH.parse("f64[4@a, 7@b]"), MESH.parse("i64[4@a, 1]"))
    assert result.exchanges
    shards = {"logits": split(logits, result.inputs[0]), "label": split(label, result.inputs[1])}
    loss = assemble(run_on_shards(op, result, shards)["loss"], result.outputs.loss)
    expected = np.log(np.exp(logits).sum(1)) - logits[range(4), label[:, 0]]
    np.testing.assert_allclose(loss[:, 0], expected)


def test_each_device_gets_its_share_of_the_noise():
    op, x, noise = registry.get("dropout"), RNG.random((5, 4)), RNG.random((5, 4))
    result = op(MESH.parse("f64[5@b, 4@a]"))
    out = run_on_shards(op, result, {"x": split(x, result.inputs.x)}, noise)["out"]
    whole = run_whole(op, {"x": x}, noise)["out"]
    assert 0 < np.count_nonzero(whole) < whole.size
    np.testing.assert_array_equal(assemble(out, result.outputs.out), whole)


def test_only_unread_inputs_may_be_left_out():
    op, spec = registry.get("add_grad"), MESH.parse("f64[4@a]")
    result = op(spec, spec, spec)
    assert run_on_shards(op, result, {"out_grad": split(np.ones(4), spec)})["x_grad"][0].sum() == 2
    with pytest.raises(ShardingError, match="shards of out_grad are missing"):
        run_on_shards(op, result, {})

"""JAX fixes its number of devices when it starts, so the checks run in a process of their own."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from shardwise import Mesh, ShardingError
from tests.exchange import cases
from tests.exchange.cases import MESH, counting, shard_of, spec


@pytest.mark.skipif(not find_spec("jax"), reason="needs jax")
def test_against_jax():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "6"}
    command = [sys.executable, "-m", "tests.exchange.test_jax"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def each_device_holds_our_slice():
    for layout in map(spec, cases.EVEN):
        array = jax.device_put(counting(layout), exchange.to_sharding(layout))
        held = {shard.device.id: shard.data.tolist() for shard in array.addressable_shards}
        assert held == {device: shard_of(layout, device) for device in range(6)}, layout
        assert exchange.spec_of(array) == layout


def an_unreduced_product_is_a_pending_sum():
    x, y, out = spec("[2@a, 6@b]"), spec("[6@b, 4]"), spec("[2@a, 4]{b:sum}")
    arrays = [jax.device_put(counting(s), exchange.to_sharding(s)) for s in (x, y)]
    with jax.set_mesh(exchange.to_mesh(MESH)):
        wanted = exchange.to_partition_spec(out)
        product = jax.jit(lambda a, b: jax.numpy.matmul(a, b, out_sharding=wanted))(*arrays)
    assert exchange.spec_of(product) == out
    for shard in product.addressable_shards:
        left, right = (jax.numpy.array(shard_of(s, shard.device.id)) for s in (x, y))
        assert shard.data.tolist() == (left @ right).tolist()


def short_partition_specs_and_abstract_meshes_are_read():
    sharding = jax.NamedSharding(exchange.to_mesh(MESH).abstract_mesh, jax.P("b"))
    read = exchange.from_sharding(sharding, (6, 5), jax.numpy.bfloat16)
    assert read == Mesh(a=2, b=3).parse("bf16[6@b, 5]")


def what_one_side_cannot_express_is_refused():
    for text in cases.UNEVEN:
        with pytest.raises(ShardingError, match="equal shards"):
            exchange.to_sharding(spec(text))
    with pytest.raises(ShardingError, match="strides"):
        exchange.to_sharding(spec(cases.STRIDED))
    with pytest.raises(ShardingError, match="only partial kind is sum"):
        exchange.to_sharding(spec("[4]{a:max}"))
    with pytest.raises(ShardingError, match="needs the device 6"):
        exchange.to_mesh(Mesh(a=8))
    with pytest.raises(ShardingError, match="unconstrained"):
        exchange.from_partition_spec(MESH, jax.P(jax.P.UNCONSTRAINED), [4])
    with pytest.raises(ShardingError, match="equal shards"):
        exchange.from_partition_spec(MESH, jax.P("b"), [4])
    with pytest.raises(ShardingError, match="only a NamedSharding"):
        exchange.spec_of(jax.numpy.ones(2))


def nothing_is_dropped_without_a_word():
    mesh = exchange.to_mesh(MESH)
    with pytest.raises(ShardingError, match="`reduced`"):
        exchange.from_partition_spec(MESH, jax.P("b", reduced={"a"}), [6])
    with pytest.warns(UserWarning, match="pinned_host"):
        exchange.from_sharding(jax.NamedSharding(mesh, jax.P("b"), memory_kind="pinned_host"), [6])
    with pytest.raises(ShardingError, match="orders its devices"):
        reordered = jax.NamedSharding(mesh, jax.P("b"), _logical_device_ids=(5, 4, 3, 2, 1, 0))
        exchange.from_sharding(reordered, [6])

    def read_inside(x):
        return exchange.from_sharding(jax.typeof(x).sharding, x.shape)

    array = jax.device_put(jax.numpy.ones(6), jax.NamedSharding(mesh, jax.P("b")))
    with pytest.raises(ShardingError, match="manual"):
        jax.shard_map(read_inside, mesh=mesh, in_specs=jax.P("b"), out_specs=jax.P("b"))(array)
    backwards = Mesh(MESH.axes, [5, 4, 3, 2, 1, 0])
    with pytest.raises(ShardingError, match="is on the mesh"):
        exchange.to_sharding(backwards.parse("[6@b]"), exchange.to_mesh(Mesh(MESH.axes)))
    assert exchange.to_sharding(Mesh(MESH.axes).parse("[6@b]"), exchange.to_mesh(backwards))


if __name__ == "__main__":
    import jax

    from shardwise.exchange import jax as exchange

    each_device_holds_our_slice()
    an_unreduced_product_is_a_pending_sum()
    short_partition_specs_and_abstract_meshes_are_read()
    what_one_side_cannot_express_is_refused()
    nothing_is_dropped_without_a_word()

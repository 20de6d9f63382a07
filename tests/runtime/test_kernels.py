"""Each kernel gives every device what the op's NumPy reference gives it."""

import random
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from shardwise import Mesh, registry

torch = pytest.importorskip("torch")
import numpy as np  # noqa: E402

from shardwise.resharding.shards import group_of  # noqa: E402
from shardwise.sim.labels import labelled, substituted, tensors_of  # noqa: E402
from shardwise.torch.kernels import find_kernel, unsupported_option  # noqa: E402
from shardwise.torch.local_op import LocalOp  # noqa: E402
from shardwise.verify import run_on_shards, split  # noqa: E402
from shardwise.verify.calls.examples import examples  # noqa: E402

MESH = Mesh(a=2, b=3)
OPS = [op for op in map(registry.get, registry.names()) if find_kernel(op)]
# It reads what only its forward kernel can make. test_experts.py runs the two together.
OPS.remove(registry.get("experts_grad"))

# Our backward kernels work these out again.
NOT_COMPUTED = {"softmax_lse", "invvar", "mean", "variance", "xshape", "inner_cache"}


def can_be_imported(example):
    arguments = example.arguments
    if example.op.name == "put_along_axis_grad" and arguments["reduce"] == "assign":
        # PyTorch gives a gradient to values that are overwritten, too.
        return np.diff(np.sort(arguments["indices"], arguments["axis"]), 1, arguments["axis"]).all()
    return not unsupported_option(arguments)


def sharded_at_random(spec, rng, share):
    dims = [[] for _ in spec.shape]
    for axis in MESH.names:
        if dims and rng.random() < share:
            rng.choice(dims).append(axis)
    dtype = {"float32": "float64", "complex64": "complex128"}.get(spec.dtype, spec.dtype)
    return MESH.tensor(spec.shape, dims, dtype=dtype)


def run_on_every_device(op, result, needed, shards, noise):
    """A thread per device, so that they can meet in a collective."""
    barrier, parts = Barrier(MESH.size, timeout=20), {}

    def run(device):
        def all_reduce(part, kind, mesh_axes):
            parts[device] = part
            barrier.wait()
            stacked = torch.stack([parts[peer] for peer in group_of(MESH, mesh_axes, device)])
            barrier.wait()
            return stacked.amax(0) if kind == "max" else stacked.sum(0)

        def all_to_all(rows, sent, received, mesh_axes):
            group = sorted(group_of(MESH, mesh_axes, device))
            parts[device] = dict(zip(group, rows.split(sent)))
            barrier.wait()
            arrived = [parts[peer][device] for peer in group]
            barrier.wait()
            assert [*map(len, arrived)] == received
            return torch.cat(arrived)

        mine = {label: torch.tensor(held[device]) for label, held in shards.items()}
        inputs = substituted(result.inputs._asdict(), mine)
        read = {name: value for name, value in inputs.items() if name not in result.unread}
        local = LocalOp(op, result, needed, result.unread, device, torch.device("cpu"))
        draws = local.noise and torch.tensor(split(noise, local.noise)[device])
        return labelled(local(read, all_reduce, draws, all_to_all).items())

    with ThreadPoolExecutor(MESH.size if result.exchanges or result.routing else 1) as pool:
        return list(pool.map(run, range(MESH.size)))


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_kernel_matches_reference(op):
    rng, compared = random.Random(0), 0
    for example in filter(can_be_imported, examples(op)):
        arrays = tensors_of(op, example.arguments)
        for share in (0, 0.6, 1):
            specs = {k: sharded_at_random(spec, rng, share) for k, spec in example.specs.items()}
            result = op.infer(list(substituted(example.arguments, specs).values()), MESH)
            shards = {k: split(arrays[k], spec) for k, spec in labelled(result.inputs).items()}
            inputs = substituted(result.inputs._asdict(), shards)
            expected = run_on_shards(op, result, inputs, example.noise)
            needed = {name for name, value in expected.items() if value} - NOT_COMPUTED
            if op.name == "instance_norm":
                needed = {"y"}
            if op.name == "experts":  # the others are whatever its backward kernel wants
                needed = {"out"}
            needed.discard("reserve_space")
            held = run_on_every_device(op, result, needed, shards, example.noise)
            for device, outputs in enumerate(held):
                for label, shard in outputs.items():
                    name, _, at = label.removesuffix("]").partition("[")
                    wanted = (expected[name][int(at)] if at else expected[name])[device]
                    wanted = torch.tensor(wanted.copy()).to(shard.dtype).numpy()
                    np.testing.assert_allclose(shard, wanted, 1e-5, 1e-6, err_msg=repr(result))
                    compared += 1
    assert compared


def test_every_kernel_has_one_for_its_gradient():
    assert [op.name for op in OPS if op.backward and not find_kernel(op.backward)] == []


def test_an_option_is_refused_only_for_the_ops_whose_kernels_lack_it():
    options = {"data_format": "NHWC"}
    for name in "conv2d", "conv2d_grad", "group_norm":
        assert unsupported_option(options, registry.get(name)) == "data_format='NHWC'"
    assert unsupported_option(options, registry.get("relu")) is None
    uneven = {"strides": (1, 1), "paddings": (0, 1, 0, 1)}
    assert unsupported_option(uneven, registry.get("pool2d")) == "paddings=(0, 1, 0, 1)"

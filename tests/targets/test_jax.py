"""`for_jax`, on host devices. JAX fixes their number when it starts, so it gets its own process."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.util import find_spec

import pytest

from shardwise import Mesh, ShardingError
from tests.targets import cases

pytestmark = pytest.mark.skipif(not find_spec("jax"), reason="needs jax")

MESH = Mesh(a=2, b=2)
REDUCE, GATHER = "all-reduce", "all-gather"

# An op, its arguments, its outputs, and the kinds of collective in the call and in its gradient.
CASES = {
    "norm by batch and sequence": (
        "add_rms_norm", ["[2@a, 4@b, 8]", "[2@a, 4@b, 8]", "[8]", 1e-6], ["[2@a, 4@b, 8]"] * 2,
        set(), {REDUCE},
    ),
    "norm gathers its features": (
        "add_rms_norm", ["[2@a, 8@b]", "[2@a, 8]", "[8]", 1e-6], ["[2@a, 8]"] * 2,
        {GATHER}, {GATHER, REDUCE},
    ),
    "matmul by columns and depth": (
        "scaled_matmul", ["[3, 256@b]", "[256@a, 256@b]", "[3, 2@b]", "[2@a, 2@b]", "[256@a]"],
        ["[3, 256@a]"], {REDUCE}, {REDUCE},
    ),
    "matmul does not cut through a block": (
        "scaled_matmul", ["[2@a, 384@b]", "[128, 384]", "[2@a, 3]", "[1, 3]", "[128]"],
        ["[2@a, 128]"], {GATHER}, {GATHER, REDUCE},
    ),
    "loss out of mesh order": (
        "linear_cross_entropy", ["[8@(b,a), 4]", "[6, 4]", "i64[8@(b,a)]", 2], ["[]"],
        {REDUCE}, {REDUCE},
    ),
    "scan by batch and channel": (
        "selective_scan",
        ["[2@a, 3, 4@b]", "[2@a, 3, 4@b]", "[4@b, 2]", "[2@a, 3, 2]", "[2@a, 3, 2]"],
        ["[2@a, 3, 4@b]", "[2@a, 4@b, 2]"], set(), {REDUCE},
    ),
    "a bias needs no all-reduce of its gradient": (
        "affine", ["[2, 4@b]", "[4@b, 3]", "[3]"], ["[2, 3]"], {REDUCE}, set(),
    ),
    "a local attribute": ("split_heads", ["[3, 8@(a,b)]", 4], ["[4@(a,b), 3, 2]"], set(), set()),
    "a local start": ("lookup", ["[8@(a,b), 3]", "i64[5]", 1], ["[5, 3]"], {REDUCE}, set()),
    "a variant": ("label_loss", ["[4@a, 6@b]", "i64[4@a]"], ["[4@a]"], {REDUCE}, {REDUCE}),
    "a maximum": ("row_max", ["[2@a, 4@b]"], ["[2@a]"], {REDUCE}, {GATHER}),
    "a mean": ("row_mean", ["[2, 8@(a,b)]"], ["[2]"], {REDUCE}, set()),
    "any": ("any_large", ["[4@a, 4@b]"], ["[4@a]"], {REDUCE}, set()),
    "an independent output": ("gated", ["[2, 4@b]", "[2]"], ["[2, 4@b]", "[2]"], set(), {REDUCE}),
    "lists": ("scale_each", [["[4@a]", "[3, 2@a]"], "[]"], ["[4@a]", "[3, 2@a]"], set(), {REDUCE}),
    "a sliced input and an unread one": (
        "scale_columns", ["[4, 4@b]", "[4]", "[4, 4@b]"], ["[4, 4@b]"], set(), {REDUCE},
    ),
    "random numbers": ("jitter", ["[4@a, 4@b]"], ["[4@a, 4]"], {GATHER}, set()),
    "no rule": ("running_total", ["[4@a, 4]"], ["[4, 4]"], {GATHER}, set()),
}  # fmt: skip


def start(folder):
    global jax, for_jax, on_jax, jax_kernels
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)
    sys.path.insert(0, str(folder))
    for_jax = import_module(f"{cases.PACKAGE}.for_jax")
    from tests.targets import jax_kernels, on_jax


@pytest.fixture(scope="module")
def in_jax(tmp_path_factory):
    folder = cases.generate_package(tmp_path_factory.mktemp("targets"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start, [folder]) as pool:
        yield lambda *call: pool.submit(*call).result()


def call(case, kinds):
    name, args, outputs, *collectives = CASES[case]
    kernel, mesh = jax_kernels.KERNELS[name], on_jax.mesh_of(MESH, kinds)
    variant = jax_kernels.label_loss_of_shard if name == "label_loss" else None
    function = getattr(for_jax, name)(kernel, variant=variant)
    made, *found = on_jax.compared(function, kernel, cases.arguments(MESH, args), mesh)
    assert [*map(set, found)] == collectives
    for x, spec in zip(jax.tree.leaves(made), cases.arguments(MESH, outputs), strict=True):
        assert x.sharding.is_equivalent_to(on_jax.exchange.to_sharding(spec, mesh), x.ndim)


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_the_unsharded_ones(in_jax, case):
    in_jax(call, case, "aa")


@pytest.mark.parametrize("kinds", ["ee", "ae"])
def test_explicit_mesh_axes(in_jax, kinds):
    in_jax(call, "matmul by columns and depth", kinds)


def placed(*written, mesh=MESH):
    theirs = on_jax.mesh_of(mesh, "a" * len(mesh.names))
    return [
        jax.device_put(cases.values_of(spec, at), on_jax.exchange.to_sharding(spec, theirs))
        for at, spec in enumerate(cases.arguments(mesh, list(written)))
    ]


def shardings_that_only_xla_makes():
    [x] = placed("[4, 8@a]", mesh=Mesh(a=4))
    mean = for_jax.row_mean(jax_kernels.KERNELS["row_mean"])

    def uneven(x):
        return jax.lax.with_sharding_constraint(x[:, :7] + 1, x_sharding)

    def on_parts_of_an_axis(x):
        return x.reshape(4, 2, 4)[0]

    x_sharding = x.sharding
    for before in uneven, on_parts_of_an_axis:
        actual, _ = on_jax.run(lambda x, before=before: mean(before(x)), x)
        on_jax.assert_close(actual, jax.jit(before)(x).mean(1))


def test_shardings_that_only_xla_makes(in_jax):
    in_jax(shardings_that_only_xla_makes)


def a_backward_op_under_custom_vjp():
    forward = for_jax.scale_columns(jax_kernels.KERNELS["scale_columns"])
    backward = for_jax.scale_columns_grad(lambda x, s, like, g: (g * s, (g * x).sum(0)))
    function = jax.custom_vjp(lambda x, scale: forward(x, scale, x))
    function.defvjp(
        lambda x, s: (forward(x, s, x), (x, s, x)), lambda saved, g: backward(*saved, g)
    )
    x, scale = placed("[4@a, 4@b]", "[4]")
    actual, found = on_jax.run(jax.grad(lambda *xs: function(*xs).sum(), (0, 1)), x, scale)
    on_jax.assert_close(actual, (jax.numpy.broadcast_to(scale, (4, 4)), x.sum(0)))
    assert set(found) == {REDUCE}


def test_a_backward_op_under_custom_vjp(in_jax):
    in_jax(a_backward_op_under_custom_vjp)


def ways_to_take_attributes():
    [x] = placed("[4@a, 2@b]")
    for kernel in (
        lambda x, axis: x.sum(axis),
        lambda x, *, axis=0: x.sum(axis),
        lambda x, keepdim, axis: x.sum(axis, keepdims=keepdim),
        lambda a, dim, keep=True: a.sum(dim, keepdims=keep),
    ):
        function = for_jax.summed(kernel)
        on_jax.assert_close([function(x, 1), function(axis=1, x=x)], [x.sum(1)] * 2)


def test_ways_to_take_attributes(in_jax):
    in_jax(ways_to_take_attributes)


def mistakes():
    [x] = placed("[4@a, 2@b]")
    summed = for_jax.summed(lambda x, axis: x.sum(axis))
    with pytest.raises(TypeError, match="summed: axis is missing"):
        summed(x)
    with pytest.raises(TypeError, match="no parameter for keepdim"):
        summed(x, 1, True)
    with pytest.raises(TypeError, match="static_argnames"):
        jax.jit(summed)(x, 1)
    with pytest.raises(ShardingError, match=r"\[2\], but its rule says \[4\]"):
        for_jax.row_max(lambda x: x[0])(x)
    with pytest.raises(ShardingError, match=r"must return \(out, doubled\)"):
        for_jax.gated(lambda x, gate: x)(x, x[:, 0])
    with pytest.raises(ShardingError, match="not among its arguments"):
        jax.jit(lambda y: for_jax.jitter(lambda x: x + y)(y))(x)


def test_mistakes_are_named(in_jax):
    in_jax(mistakes)

"""`for_dtensor.register()`, under real DTensor on four ranks."""

from importlib import import_module

import pytest

torch = pytest.importorskip("torch")

from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor  # noqa: E402

from shardwise import Mesh, ShardingError  # noqa: E402
from tests.runtime.ranks import on_ranks  # noqa: E402
from tests.targets import cases  # noqa: E402
from tests.targets.on_dtensor import compared, device_mesh, registered, tensors_for  # noqa: E402

MESH = Mesh(a=2, b=2)
REDUCE, GATHER, SCATTER = "all_reduce", "gather", "scatter"

# An op, its arguments, its outputs, and the collectives of the forward and the backward pass.
EXAMPLES = {
    "norm by batch and sequence": (
        "add_rms_norm", ["[2@a, 5@b, 8]", "[2@a, 5@b, 8]", "[8]"], ["[2@a, 5@b, 8]"] * 2, {}, {},
    ),
    "norm after a row-parallel layer": (
        "add_rms_norm", ["[2, 4, 8]{b:sum}", "[2, 4@b, 8]", "[8]"], ["[2, 4@b, 8]"] * 2,
        {SCATTER: 1}, {},
    ),
    "norm gathers its features": (
        "add_rms_norm", ["[2@a, 8@b]", "[2@a, 8]", "[8]"], ["[2@a, 8]"] * 2, {GATHER: 1}, {},
    ),
    "matmul by columns and depth": (
        "scaled_matmul", ["[3, 256@b]", "[256@a, 256@b]", "[3, 2@b]", "[2@a, 2@b]", "[256@a]"],
        ["[3, 256@a]{b:sum}"], {}, {},
    ),
    "matmul of two blocks keeps one mesh axis of two": (
        "scaled_matmul", ["[3, 256@(a,b)]", "[128, 256]", "[3, 2]", "[1, 2]", "[128]"],
        ["[3, 128]{a:sum}"], {GATHER: 1}, {GATHER: 1},
    ),
    "matmul does not cut through a block": (
        "scaled_matmul", ["[3@a, 384@b]", "[128, 384]", "[3@a, 3]", "[1, 3]", "[128]"],
        ["[3@a, 128]"], {GATHER: 1}, {GATHER: 1},
    ),
    "loss with an empty shard": (
        "linear_cross_entropy", ["[3@(a,b), 8]", "[6, 8]", "i64[3@(a,b)]", 2],
        ["[]{a:sum, b:sum}"], {}, {},
    ),
    "loss of a flattened sequence": (
        "linear_cross_entropy", ["[8@(2,b), 4]", "[6, 4]", "i64[8]"], ["[]{b:sum}"], {}, {},
    ),
    "scan by batch and channel": (
        "selective_scan",
        ["[2@a, 3, 5@b]", "[2@a, 3, 5@b]", "[5@b, 4]", "[2@a, 3, 4]", "[2@a, 3, 4]"],
        ["[2@a, 3, 5@b]", "[2@a, 5@b, 4]"], {}, {},
    ),
    "scan by state": (
        "selective_scan", ["[2, 3, 4]", "[2, 3, 4]", "[4, 4@b]", "[2, 3, 4@b]", "[2, 3, 4@b]"],
        ["[2, 3, 4]{b:sum}", "[2, 4, 4@b]"], {}, {},
    ),
    "a sliced input and an unread one": (
        "scale_columns", ["[4@a, 5@b]", "[5]", "[4@b, 5]{a:sum}"], ["[4@a, 5@b]"], {}, {},
    ),
}  # fmt: skip
FORWARD = {
    "a local attribute": ("split_heads", ["[3, 8@(a,b)]", 4], ["[4@(a,b), 3, 2]"], {}),
    "a local shape": ("viewed", ["[4@a, 6@b]", (4, 2, 3)], ["[4@a, 2@b, 3]"], {}),
    "a local start": ("lookup", ["[7@(a,b), 3]", "i64[5]", 1], ["[5, 3]{a:sum, b:sum}"], {}),
    "a variant": ("label_loss", ["[4@a, 7@b]", "i64[4@a]"], ["[4@a]"], {REDUCE: 3}),
    "an integer bias": (
        "affine", ["i64[2, 4@b]", "i64[4@b, 3]", "i64[3]"], ["i64[2, 3]{b:sum}"], {},
    ),
    "a bias beside a pending sum": (
        "affine", ["[2, 4]{a:sum}", "[4@b, 3]", "[3]"], ["[2, 3]{a:sum, b:sum}"], {},
    ),
    "a partial bias on an empty shard": (
        "affine", ["[2, 1@b]", "[1@b, 3]", "[3]{b:sum}"], ["[2, 3]{b:sum}"], {},
    ),
    "no bias": ("affine", ["[2@a, 4]", "[4, 3@b]"], ["[2@a, 3@b]"], {}),
    "the smaller input moves": ("affine", ["[2@a, 8]", "[8, 64@a]"], ["[2, 64@a]"], {GATHER: 1}),
    "a maximum": ("row_max", ["[1@a, 5@b]"], ["[1@a]{b:max}"], {}),
    "no maximum of nothing": ("row_max", ["[2, 3@(a,b)]"], ["[2]{a:max}"], {GATHER: 1}),
    "no mean of unequal shards": ("row_mean", ["[2@a, 5@b]"], ["[2@a]"], {GATHER: 1}),
    "a product of nothing": ("row_product", ["[2, 1@b]"], ["[2]{b:prod}"], {}),
    "a reduction that DTensor lacks": ("any_large", ["[4@a, 4@b]"], ["bool[4@a]"], {GATHER: 1}),
    "an independent output": ("gated", ["[2, 1@b]", "[2]"], ["[2, 1@b]", "[2]"], {}),
    "lists": ("scale_each", [["[4@a]", "[2, 3@a]"], "[]"], ["[4@a]", "[2, 3@a]"], {}),
    "an ATen op": ("summed", ["[4@a, 3@b]", -1, True], ["[4@a, 1]{b:sum}"], {}),
    "random numbers": ("jitter", ["[4@a, 4@b]"], ["[4@a, 4]"], {GATHER: 1}),
    "no rule": ("running_total", ["[4@a, 4]"], ["[4, 4]"], {GATHER: 1}),
    "from strides to another mesh axis": (
        "affine", ["[2, 4@(2,a)]", "[4@b, 64]"], ["[2, 64]{b:sum}"], {GATHER: 1},
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return cases.generate_package(tmp_path_factory.mktemp("targets"))


def call(folder, name, args, has_gradient=False, variants=True):
    with registered(folder, variants) as registry:
        return compared(registry.get(name), cases.arguments(MESH, args), has_gradient)


@pytest.mark.parametrize("case", EXAMPLES)
def test_values_and_gradients_are_the_unsharded_ones(folder, case):
    name, args, outputs, *collectives = EXAMPLES[case]
    expected = cases.arguments(MESH, outputs), *collectives
    assert on_ranks(4, call, folder, name, args, True) == [expected] * 4


@pytest.mark.parametrize("case", FORWARD)
def test_what_a_rule_can_ask_for(folder, case):
    name, args, outputs, collectives = FORWARD[case]
    expected = cases.arguments(MESH, outputs), collectives, {}
    assert on_ranks(4, call, folder, name, args) == [expected] * 4


def test_a_variant_without_a_kernel_is_left_out(folder):
    name, args, outputs, _ = FORWARD["a variant"]
    expected = cases.arguments(MESH, outputs), {GATHER: 1}, {}
    assert on_ranks(4, call, folder, name, args, False, False) == [expected] * 4


def compiled_for_sizes(folder, sizes):
    """How many graphs that takes."""
    from torch._dynamo.testing import CompileCounterWithBackend

    def block(x, residual, gain, *matmul):
        normed, _ = torch.ops.fused.add_rms_norm(x, residual, gain)
        return torch.ops.fused.scaled_matmul(normed, *matmul)

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(block, backend=counter, fullgraph=True)
    with registered(folder):
        # It would give a rank the graph of another, in which the bias is or is not added.
        assert not torch._functorch.config.enable_autograd_cache
        for m in sizes:
            args = [f"[{m}@a, 256]{{b:sum}}", f"[{m}@a, 256]", "[256]"]
            args += ["[128, 256@b]", f"[{m}@a, 2@b]", "[1, 2@b]", "[128]"]
            whole, sharded = tensors_for(cases.arguments(MESH, args), has_gradient=True)
            expected, actual = block(*whole), compiled(*sharded).full_tensor()
            torch.testing.assert_close(actual, expected)
            expected.square().sum().backward()
            actual.square().sum().backward()
            for ours, theirs in zip(sharded, whole):
                torch.testing.assert_close(ours.grad.full_tensor(), theirs.grad)
    torch.compiler.reset()
    return counter.frame_count


def test_compiled_with_static_and_then_symbolic_sizes(folder):
    assert on_ranks(4, compiled_for_sizes, folder, [4, 6, 10]) == [2] * 4


def calls_beyond_the_rule(folder):
    mesh, whole = device_mesh(MESH), torch.arange(24.0).view(4, 6)
    x = distribute_tensor(whole, mesh, [Shard(0), Shard(1)])
    with registered(folder):
        for options in ({"dim": [0, 1]}, {"dim": [0], "dtype": torch.float64}):
            with pytest.warns(UserWarning, match="runs whole"):
                total = x.sum(**options)
            assert total.placements == (Replicate(), Replicate())
            torch.testing.assert_close(total.to_local(), whole.sum(**options))
        with pytest.raises(RuntimeError, match=r"mixed torch\.Tensor and DTensor"):
            torch.ops.cases.affine(x, torch.ones(6, 2))
        other = distribute_tensor(torch.ones(6, 2), mesh["b"], [Replicate()])
        with pytest.raises(ShardingError, match="affine: weight is on"):
            torch.ops.cases.affine(x, other)
        x.view(4, 2, 3).to_local().zero_()
        assert not x.to_local().any()


def test_a_call_beyond_the_rule_runs_whole_or_is_refused(folder):
    on_ranks(4, calls_beyond_the_rule, folder)


def test_a_mistake_registers_nothing(folder):
    from shardwise.engine import Op
    from shardwise.targets.dtensor import register

    before = dict(DTensor._op_dispatcher._custom_op_handlers)
    with registered(folder) as registry:
        op = registry.get("row_max")
    with pytest.raises(ShardingError, match="Did you mean 'label_loss'"):
        import_module(f"{cases.PACKAGE}.for_dtensor").register(variants={"label_los": print})
    with pytest.raises(ShardingError, match="no operator nowhere::f"):
        register([op, Op(op.schema._replace(name="f", torch_op="nowhere::f"))])
    assert DTensor._op_dispatcher._custom_op_handlers == before

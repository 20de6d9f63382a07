import numpy as np
import pytest

from shardwise import registry
from shardwise.verify import run_whole
from tests.references.harness import (
    Paddle,
    Torch,
    check,
    check_forward,
    check_slopes,
    paddle_kernel,
)


@pytest.mark.parametrize("op", ["embedding", "one_hot", "scatter", "scatter_nd_add"])
def test_agrees_with_paddle(op):
    check(op, Paddle(), paddle_kernel(op))


@pytest.mark.parametrize("op", ["gather", "index_select", "gather_nd"])
def test_gathering_agrees_with_paddle(op):
    """Only forward: with negative indices, Paddle's backward pass can crash or hang."""
    check_forward(op, Paddle(), paddle_kernel(op))


@pytest.mark.parametrize("op", ["gather", "index_select"])
def test_gathering_slices_agrees_with_torch(op):
    def peer(x, index, axis):
        out = x.index_select(axis, index.flatten() % x.shape[axis])
        return out if index.ndim else out.squeeze(axis)

    check(op, Torch(), peer)


def test_gather_nd_agrees_with_torch():
    check("gather_nd", Torch(), lambda x, index: x[index.unbind(-1)])


def test_c_embedding_agrees_with_torch():
    def peer(weight, x, start_index):
        table = weight.new_zeros(int(x.max()) + start_index + len(weight), weight.shape[1])
        table[start_index : start_index + len(weight)] = weight
        return table[x]

    check("c_embedding", Torch(), peer)


def test_take_along_axis_agrees_with_torch():
    def peer(arr, indices, axis):
        arr = arr.expand(
            [max(pair) if pair[0] == 1 else -1 for pair in zip(arr.shape, indices.shape)]
        )
        return arr.gather(axis, indices % arr.shape[axis])

    check("take_along_axis", Torch(), peer)


def test_index_put_agrees_with_torch():
    def peer(x, indices, value, accumulate):
        return x.index_put(indices, value, accumulate)

    check("index_put", Torch(), peer)


def test_put_along_axis_agrees_with_paddle():
    def peer(**arguments):
        arguments["axis"] %= arguments["arr"].ndim  # as Paddle's Python side does for its kernel
        return paddle_kernel("put_along_axis")(**arguments)

    check_forward("put_along_axis", Paddle(), peer)


def test_an_overwritten_value_of_put_along_axis_has_no_gradient():
    check_slopes("put_along_axis", only=lambda example: example.arguments["reduce"] == "assign")


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["add", "mul", "mean", "amax", "amin"])
def test_each_reduction_of_put_along_axis_agrees_with_torch(reduce, include_self):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    # Small whole numbers make ties and zeros.
    arr, values = rng.integers(-1, 3, (9, 4)) * 1.0, rng.integers(-1, 3, (8, 5)) * 1.0
    indices, seed = rng.integers(0, 4, values.shape), rng.normal(size=arr.shape)
    if not include_self:
        arr += 0.5  # torch counts a tie with an element that takes no part
    leaves = [torch.tensor(array, requires_grad=True) for array in (arr, values)]
    name = {"add": "sum", "mul": "prod"}.get(reduce, reduce)
    out = leaves[0].scatter_reduce(
        1, torch.tensor(indices), leaves[1], name, include_self=include_self
    )
    out.backward(torch.tensor(seed))

    call = dict(arr=arr, indices=indices, values=values, axis=1)
    call.update(reduce=reduce, include_self=include_self)
    ours = run_whole(registry.get("put_along_axis"), call)
    gradients = run_whole(registry.get("put_along_axis_grad"), {**call, **ours, "out_grad": seed})
    np.testing.assert_allclose(ours["out"], out.detach().numpy())
    for gradient, leaf in zip(gradients.values(), leaves, strict=True):
        np.testing.assert_allclose(gradient, leaf.grad.numpy(), atol=1e-12)

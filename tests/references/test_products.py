import numpy as np
import pytest

from shardwise import registry
from shardwise.verify import run_whole
from tests.references.harness import Paddle, Torch, check, check_forward, paddle_kernel


@pytest.mark.parametrize("op", ["bmm", "linear_v2"])
def test_agrees_with_paddle(op):
    check(op, Paddle(), paddle_kernel(op))


def test_matmul_agrees_with_paddle():
    check_forward("matmul", Paddle(), paddle_kernel("matmul"))


def test_matmul_agrees_with_torch():
    """Paddle's gradient fails on a transposed vector."""

    def peer(x, y, transpose_x, transpose_y):
        x = x.mT if transpose_x and x.ndim > 1 else x
        return x @ (y.mT if transpose_y and y.ndim > 1 else y)

    check("matmul", Torch(), peer)


def test_einsum_agrees_with_torch():
    torch = Torch()
    check("einsum", torch, lambda x, equation: torch.module.einsum(equation, *x))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij, ...jk -> ...ik", [(2, 1, 3, 4), (5, 4, 2)]),
        ("a...b,b...", [(2, 3, 4), (4, 1)]),
        ("Ba,aC,C", [(2, 3), (3, 4), (4,)]),
        ("iji,j->", [(3, 2, 3), (2,)]),
        (",i->i", [(), (3,)]),
        ("ij,jk", [(80, 70), (70, 3)]),
    ],
)
def test_einsum_gradient_of_other_equations(equation, shapes):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    x = [rng.normal(size=shape) for shape in shapes]
    leaves = [torch.tensor(array, requires_grad=True) for array in x]
    out = torch.einsum(equation, *leaves)
    seed = rng.normal(size=out.shape)
    out.backward(torch.tensor(seed))
    arguments = {"x": x, "inner_cache": None, "out_grad": seed, "equation": equation}
    gradients = run_whole(registry.get("einsum_grad"), arguments)["x_grad"]
    for gradient, leaf in zip(gradients, leaves, strict=True):
        np.testing.assert_allclose(gradient, leaf.grad.numpy(), atol=1e-9, strict=True)


def test_gemm_epilogue_agrees_with_torch():
    torch = Torch()

    def peer(x, y, bias, trans_x, trans_y, activation):
        linear = (x.T if trans_x else x) @ (y.T if trans_y else y) + bias
        if activation == "gelu":
            return torch.module.nn.functional.gelu(linear, approximate="tanh"), linear
        return linear.relu() if activation == "relu" else linear

    check("fused_gemm_epilogue", torch, peer)


def test_param_grad_add_accumulates_what_autograd_gives_a_linear_layer():
    torch = Torch()

    def peer(x, dout, dweight, dbias):
        weight = x.new_zeros(x.shape[-1], dout.shape[-1]).requires_grad_()
        bias = x.new_zeros(dout.shape[-1]).requires_grad_()
        weight.grad, bias.grad = dweight, dbias
        (x @ weight + bias).backward(dout)
        return weight.grad, bias.grad

    check("fused_linear_param_grad_add", torch, peer)

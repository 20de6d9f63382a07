"""Every ATen overload that the front end imports gives PyTorch's results on sharded inputs."""

from inspect import signature

import pytest

from shardwise import Mesh

torch = pytest.importorskip("torch")
from shardwise.plan import Layout  # noqa: E402
from shardwise.torch import parallelize  # noqa: E402
from tests.frontend.cases import ARGUMENTS, CASES  # noqa: E402
from tests.runtime.ranks import on_ranks, whole  # noqa: E402


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return torch.utils._pytree.tree_leaves(self.function(*args))


def results_and_gradients(module, args):
    results = whole(enumerate(outputs := module(*args)))
    torch.manual_seed(1)
    terms = [
        (out.full_tensor() if hasattr(out, "full_tensor") else out) * torch.randn(out.shape)
        for out in outputs
        if out.is_floating_point()
    ]
    leaves = [x for x in args if x.requires_grad] if terms else []
    total = sum(term.sum() for term in terms)
    gradients = leaves and torch.autograd.grad(total, leaves, materialize_grads=True)
    return results | {f"gradient {at}": gradient for at, gradient in enumerate(gradients)}


def check(function, sharding):
    torch.manual_seed(0)
    module = Calling(function)
    args = [ARGUMENTS[name]() for name in signature(function).parameters]
    parallel = parallelize(module, args, Mesh(a=2), Layout(inputs={"*": sharding}))
    actual, expected = (results_and_gradients(m, args) for m in (parallel, module))
    for name in expected:
        torch.testing.assert_close(
            actual[name],
            expected[name],
            equal_nan=True,
            rtol=1e-5,
            atol=1e-5,
            msg=f"{name}: {{}}".format,
        )


@pytest.mark.parametrize("number", range(len(CASES)), ids=[case.__name__ for case in CASES])
def test_on_two_ranks(number):
    on_ranks(2, check, CASES[number], ["a", "..."] if number % 2 else ["...", "a"])

"""Where a formula taken literally overflows, divides by zero or rounds otherwise than PyTorch."""

import pytest

from shardwise import Mesh

torch = pytest.importorskip("torch")
import torch.nn.functional as F  # noqa: E402

from shardwise.plan import Layout  # noqa: E402
from shardwise.torch import parallelize  # noqa: E402
from tests.frontend.agreement import Function, assert_agrees  # noqa: E402
from tests.runtime.ranks import on_ranks  # noqa: E402
from tests.runtime.test_aten import Calling, results_and_gradients  # noqa: E402


def gradients_that_are_zero(x, labels):
    ignored, flat = labels * 0 - 100, x.detach() * 0 + 0.1 + (x - x.detach())
    weight = torch.arange(6, dtype=x.dtype)
    return [
        F.binary_cross_entropy(torch.sigmoid(x + 30), torch.ones_like(x)),
        *(flat.std(0), flat.std(1), torch.std_mean(flat)[0]),
        F.cross_entropy(x, ignored, label_smoothing=0.1),
        F.cross_entropy(x, ignored, weight, label_smoothing=0.1),
        *(F.cross_entropy(x, ignored), F.cross_entropy(x, ignored, weight)),
        F.nll_loss(x, ignored, weight),
    ]


def half_precision(x, labels):
    half, large = x.detach().half(), torch.tensor(1e5)
    many = half.repeat(16, 11) * 5
    tenth = half * 0 + 0.1
    return [
        *(many.std(), many.var(), half / 100 * large, half * 1000 / large, half // 1e5),
        *(tenth == torch.tensor(0.1), torch.tensor(0.1) < tenth, half > 1e5),
        *(labels.to(torch.int8) == 257, labels.to(torch.uint8) > -1),
        torch.addcmul(half, half + 300, half + 300, value=1e-3),
        torch.lerp(tenth - 6e4, tenth + 6e4, 0.75),
    ]


def check(function):
    torch.manual_seed(0)
    module = Calling(function)
    args = [torch.randn(4, 6, requires_grad=function is not half_precision), torch.arange(4)]
    parallel = parallelize(module, args, Mesh(a=2), Layout(inputs={"*": ["a", "..."]}))
    actual, expected = (results_and_gradients(m, args) for m in (parallel, module))
    torch.testing.assert_close(actual, expected, equal_nan=True)


@pytest.mark.parametrize("function", [gradients_that_are_zero, half_precision])
def test_results_are_pytorchs(function):
    on_ranks(2, check, function)


@pytest.mark.parametrize("sharding", [["a", None], [None, "a"]])
def test_the_simulator_has_the_same_gradients_of_zero(sharding):
    def function(x, labels):
        zeros = x - x.detach()
        return [*gradients_that_are_zero(x, labels), zeros.norm(dim=1), zeros.norm(3)]

    args = [torch.randn(4, 6, dtype=torch.float64, requires_grad=True), torch.arange(4)]
    on = Mesh(a=2), Layout(inputs={"args_0": sharding})
    assert_agrees(Function(function), args, tolerance=1e-6, on=on)


def check_noise():
    x = torch.ones(4, 500)
    module = Calling(lambda x: [x + torch.randn_like(x), torch.rand_like(x.bfloat16())])
    parallel = parallelize(module, [x], Mesh(a=2), Layout(inputs={"*": ["a", "..."]}))
    noisy, uniform = (out.full_tensor() for out in parallel(x))
    assert not parallel.plan.collectives
    assert not torch.equal(noisy[:2], noisy[2:]) and abs(noisy.std() - 1) < 0.1
    assert uniform.min() >= 0 and uniform.max() < 1


def test_each_rank_draws_its_own_shard():
    on_ranks(2, check_noise)

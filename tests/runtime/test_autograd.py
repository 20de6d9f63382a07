"""What a module asks of autograd is done as in plain PyTorch, or refused."""

import pytest

from shardwise import ShardingError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.autograd import Function  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from shardwise.torch import parallelize  # noqa: E402
from tests.runtime.ranks import assert_close, gradients, on_two_ranks, whole  # noqa: E402
from tests.runtime.twins import (  # noqa: E402
    COLUMNS_THEN_ROWS,
    DP,
    TP,
    assert_refused,
    assert_same_step,
    assert_same_steps,
    batch,
    mlp,
    twins,
)


class Reversed(Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -ctx.scale * grad, None


class Rounded(Function):
    @staticmethod
    def forward(x):
        return (4 * x).round() / 4

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return grad


class UnitGradient(Function):
    """On a shard, it would take the shard's norm."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad / grad.norm()


class BySize(Function):
    @staticmethod
    def forward(ctx, x):
        return x / x.shape[-1]

    @staticmethod
    def backward(ctx, grad):
        return grad * len(grad)


class ByValue(Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad if grad.abs().max() < 0.1 else grad / grad.abs().max().item()


class Top(Function):
    @staticmethod
    def forward(ctx, x, y):
        values, indices = x.max(1, keepdim=True)
        ctx.mark_non_differentiable(indices)
        ctx.save_for_backward(y)
        return values * y, indices

    @staticmethod
    def backward(ctx, grad, _):
        return grad * ctx.saved_tensors[0], None


class Doubled(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return 3 * grad


ROUND = Rounded.apply


def reversed_gradient(x):
    return Reversed.apply(x, 0.5)


def straight_through(x):
    return ROUND(x)


def whole_gradient(x):
    return UnitGradient.apply(x)


def sizes_in_a_function(x):
    return BySize.apply(x)


def branch_on_the_gradient(x):
    return ByValue.apply(x)


def two_outputs(x):
    values, indices = Top.apply(x, x.cos())
    return values + indices


def function_in_place(x):
    y = x.sin()
    Doubled.apply(y)
    return y


def function_without_a_gradient(x):
    return x * Rounded.apply(x.detach())


def scaled_by_a_hook(x):
    y = x.sin()
    y.register_hook(lambda grad: grad * 0.1)
    return y + x


def normalized_by_a_hook(x):
    y = x.sin()
    y.register_hook(lambda grad: grad / grad.norm())
    return y


def hook_that_reads_a_tensor(x):
    y, mask = x.sin(), x > 0
    y.register_hook(lambda grad: grad * mask)
    return y


def removed_hook(x):
    y = x.sin()
    y.register_hook(lambda grad: grad * 0).remove()
    return y


def in_inference_mode(x):
    with torch.inference_mode():
        y = x.sin()
    return x + y.clone()


def without_gradients(x):
    with torch.no_grad():
        y = x.sin()
        with torch.enable_grad():
            z = x.cos()
    return x * y + z


def through_data(x):
    return x / x.data.abs().max()


def hooked_before_a_change(x):
    y = x.sin()
    y.register_hook(lambda grad: -grad)
    return y.mul_(2)


def gradient_inside(x, energy=torch.sin):
    return torch.autograd.grad(energy(x).sum(), x, create_graph=True)[0]


def constant_gradient_inside(x):
    return x * torch.autograd.grad(x.sin().sum(), x)[0]


def by_gradient_mode(x):
    return x.sin() if torch.is_grad_enabled() and x.requires_grad and x.grad_fn else x


@pytest.mark.parametrize(
    "between",
    [
        reversed_gradient,
        straight_through,
        whole_gradient,
        sizes_in_a_function,
        branch_on_the_gradient,
        two_outputs,
        function_in_place,
        function_without_a_gradient,
        scaled_by_a_hook,
        normalized_by_a_hook,
        hook_that_reads_a_tensor,
        hooked_before_a_change,
        removed_hook,
        in_inference_mode,
        without_gradients,
        through_data,
        gradient_inside,
        constant_gradient_inside,
        by_gradient_mode,
    ],
)
@on_two_ranks
def test_gradients_are_plain_pytorchs(between):
    assert_same_steps(between)


@on_two_ranks
def test_an_elementwise_function_runs_on_shards():
    ours, builtin = (
        twins(between)[0].plan.collectives for between in (straight_through, torch.sin)
    )
    assert [(c.kind, c.bytes) for c in ours] == [(c.kind, c.bytes) for c in builtin]


@on_two_ranks
def test_the_gradient_mode_of_each_call_counts():
    parallel, plain = twins(by_gradient_mode)
    for mode in torch.no_grad, torch.enable_grad, torch.inference_mode:
        with mode():
            assert_close({"output": parallel(batch())}, {"output": plain(batch())})
    assert_same_step(parallel, plain)


@on_two_ranks
def test_a_hook_that_only_looks_sees_every_whole_gradient():
    seen = []

    def watched(x):
        y = x.sin()
        y.register_hook(seen.append)
        return y

    parallel, plain = twins(watched)
    for _ in range(2):
        assert_same_step(parallel, plain)
    assert len(seen) == 4
    torch.testing.assert_close(seen[::2], seen[1::2])


@on_two_ranks
def test_hooks_on_parameters_run():
    plain = mlp()
    plain[0].weight.register_hook(lambda grad: grad / grad.norm())
    parallel = parallelize(plain, batch(), TP, COLUMNS_THEN_ROWS)
    for module in parallel, plain:
        module[2].weight.register_hook(lambda grad: -grad)
    assert_same_step(parallel, plain)


@pytest.mark.parametrize("is_reentrant", [False, True])
@on_two_ranks
def test_a_checkpoint_outside_draws_one_mask_twice(is_reentrant):
    x = torch.ones(4, 50, requires_grad=True)
    parallel = parallelize(nn.Dropout(0.5), x, DP, "data-parallel")
    y = checkpoint(lambda x: parallel(x).full_tensor() ** 2, x, use_reentrant=is_reentrant)
    y.sum().backward()
    assert 0 < y.count_nonzero() < y.numel()
    assert torch.equal(x.grad, 2 * y)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.unused, self.idle = (nn.Linear(4, 2) for _ in range(3))

    def forward(self, x):
        return self.used(x), self.unused(x).log()


@on_two_ranks
def test_what_the_loss_does_not_use_gets_no_gradient():
    plain = Heads()
    parallel = parallelize(plain, batch(), DP, "fully-sharded")
    for module in parallel, plain:
        module(batch())[0].sum().backward()
    assert_close(gradients(parallel), gradients(plain))


@on_two_ranks
def test_two_calls_before_one_backward_pass_and_two_after_one_call():
    parallel, plain = twins(reversed_gradient)
    for module in parallel, plain:
        loss = (module(batch()) * module(batch().flip(0))).sum()
        loss.backward(retain_graph=True)
        loss.backward()
    assert_close(gradients(parallel), gradients(plain))


@on_two_ranks
def test_a_second_derivative_is_refused_but_create_graph_is_not():
    x = batch().requires_grad_()
    ours, theirs = (torch.autograd.grad(m(x).sum(), x, create_graph=True)[0] for m in twins())
    torch.testing.assert_close(whole({"x": ours})["x"], theirs)
    with pytest.raises(ShardingError, match="no second derivatives"):
        ours.square().sum().backward()


def gradient_past_a_hook(x):
    return gradient_inside(x, scaled_by_a_hook)


def mapped(x):
    return torch.vmap(torch.dot)(x, x)[:, None] * x


def backward_inside(x):
    x.sum().backward()
    return x


def retained(x):
    x.retain_grad()
    return x


def hooked_after_use(x):
    y = x.sin()
    z = y * 2
    y.register_hook(lambda grad: -grad)
    return z + y


def packed(x):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.round(), lambda t: t):
        return x.sin()


def hooked_node(x):
    y = x.sin()
    y.grad_fn.register_prehook(lambda grads: (0 * grads[0],))
    return y


def hooked_together(x):
    torch.autograd.graph.register_multi_grad_hook([x], print)
    return x


class Freezing(nn.Linear):
    def forward(self, x):
        self.weight.requires_grad = False
        return super().forward(x)


class InNumPy(Function):
    @staticmethod
    def forward(ctx, x):
        return torch.from_numpy(x.detach().numpy() * 2)


def in_numpy(x):
    return InNumPy.apply(x)


def with_backward_hook():
    module = nn.Tanh()
    module.register_full_backward_hook(lambda module, grads, _: (-grads[0],))
    return module


@pytest.mark.parametrize(
    ("between", "cause"),
    [
        (backward_inside, r"calls backward\(\)"),
        (retained, "retain_grad"),
        (hooked_after_use, "before any use"),
        (gradient_past_a_hook, "take the gradient outside"),
        (mapped, "torch.func"),
        (hooked_node, "a node of autograd's graph"),
        (hooked_together, "a node of autograd's graph"),
        (Freezing(6, 6), "sets requires_grad of 1.weight"),
        (in_numpy, "InNumPy fails on tensors without values .*custom_op"),
        (packed, "saved_tensors_hooks"),
    ],
)
@on_two_ranks
def test_refusals(between, cause):
    assert_refused(between, cause)


@on_two_ranks
def test_a_backward_hook_is_refused_on_a_submodule_and_runs_on_the_root():
    assert_refused(with_backward_hook(), "backward hook")
    parallel, plain = twins()
    for module in parallel, plain:
        module.register_full_backward_pre_hook(lambda module, grads: (-grads[0],))
    assert_same_step(parallel, plain)

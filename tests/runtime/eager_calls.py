"""PyTorch calls on tensors in random placements, against the same calls on plain tensors."""

import random

import pytest
import torch
from torch.distributed.tensor import DTensor, Replicate
from torch.nn import functional as F

from shardwise import ShardingError
from shardwise.torch.eager.placing import Placer, cut
from shardwise.torch.eager.scope import Scope
from tests.runtime.applied import device_mesh
from tests.runtime.ranks import assert_close

IDS = torch.tensor([[0, 6, 3, 3], [5, 1, 2, 6]])
LABELS = torch.tensor([0, 6, -100, 3, 5, 1, 2, 6])
MASK = torch.ones(4, 4, dtype=torch.bool).tril()
ATTEND = F.scaled_dot_product_attention


class Reversed(torch.autograd.Function):
    """It reads values through NumPy, and saves a tensor of each kind."""

    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return torch.from_numpy(x.detach().numpy() * y.detach().numpy())

    @staticmethod
    def backward(ctx, grad):
        x, y = ctx.saved_tensors
        return -grad * y, grad * x


def in_place(x, y):
    z = x * 1
    z += y
    z[1] = y[0]
    z[:, :2] *= 2
    return F.relu(z.index_add_(0, IDS[0] % 4, y), inplace=True)


def through_a_view(x):
    z = x * 1
    z.t().mul_(2)
    return z


def into_a_plain_tensor(x):
    out = x.new_zeros(4, 12)
    out[:, 2:10] = x
    return out + torch.ones_like(x).sum()


def activations(x, y):
    unary = "relu6 leaky_relu elu gelu mish softplus hardtanh hardswish sigmoid"
    made = [getattr(F, name)(x) for name in unary.split()]
    unary = "abs square exp expm1 cos erf round floor sign nan_to_num"
    made += [getattr(x, name)() for name in unary.split()]
    made += [x.exp().rsqrt().log1p().reciprocal(), x.clamp(min=y), x.clamp(-1, 1), 2**x]
    return sum([*made, x.maximum(y), x.lerp(y, 0.3), x.addcmul(y, y), x.addcdiv(x, y.exp())]) / 30


def multi_head(x, first, last):
    rest = None, None, None, False, 0.0, last, None
    return F.multi_head_attention_forward(x, x, x, 8, 4, first, *rest, need_weights=False)[0]


# The shapes of the arguments, and the call. A size of 7 is uneven on every mesh.
CALLS = {
    "linear": ([(2, 4, 12), (7, 12), (7,)], F.linear),
    "addmm": ([(12,), (8, 7), (7, 12)], torch.addmm),
    "matmul": ([(4, 1, 8, 7), (4, 7, 12)], lambda x, y: x @ y),
    "matmul with a weight": ([(4, 4, 8), (12, 8)], lambda x, y: x @ y.T),
    "matmul with a vector": ([(4, 8), (8,)], torch.matmul),
    "einsum": ([(4, 8, 7), (4, 12)], lambda x, y: torch.einsum("bsd,bt->ts", x, y)),
    "convolution": ([(4, 8, 4, 4), (7, 8, 3, 3), (7,)], lambda *xs: F.conv2d(*xs, padding=1)),
    "attention": (
        [(2, 8, 4, 4), (2, 4, 4, 4)],
        lambda q, k: ATTEND(q, k, k, MASK, enable_gqa=True),
    ),
    "attention with a bias": ([(4, 4, 8, 4), (1, 4, 8, 8)], lambda q, b: ATTEND(q, q, -q, b)),
    "causal attention": ([(2, 2, 8, 4)], lambda q: ATTEND(q, q, q, is_causal=True)),
    "multi-head attention": ([(4, 2, 8), (24, 8), (8, 8)], multi_head),
    "embedding": ([(7, 12)], lambda w: F.embedding(IDS, w, padding_idx=-2)),
    "cross entropy": ([(8, 7)], lambda x: F.cross_entropy(x, LABELS)),
    "each cross entropy": ([(2, 12, 4)], lambda x: F.cross_entropy(x, IDS, reduction="none")),
    "smoothed cross entropy": ([(8, 8)], lambda x: F.cross_entropy(x, LABELS, label_smoothing=0.1)),
    "layer norm": ([(4, 7, 8), (8,), (8,)], lambda x, w, b: F.layer_norm(x, (8,), w, b)),
    "rms norm": ([(4, 7, 8), (8,)], lambda x, w: F.rms_norm(x, (8,), w, 1e-5)),
    "group norm": ([(2, 8, 4), (8,), (8,)], lambda x, w, b: F.group_norm(x, 4, w, b)),
    "softmax": ([(4, 7, 8)], lambda x: F.softmax(x, dim=1) + x.cumsum(-1)),
    "mean": ([(4, 7, 8)], lambda x: x.mean(1, keepdim=True) * x.sum((0, 2))[:, None] + x.mean()),
    "elementwise": (
        [(4, 7, 12), (7, 1), (12,)],
        lambda x, y, z: (1 - x * y) / (2 + z**2) + F.silu(x),
    ),
    "activations": ([(7, 8), (8,)], activations),
    "activations of one": ([(8, 8)], lambda x: activations(x, torch.ones(8))),
    "activations in place": (
        [(8, 8)],
        lambda x: (F.relu6(x * 4, True), F.hardswish(x * 4, True), F.hardtanh_(x * 2)),
    ),
    "where": ([(4, 4), (4,)], lambda x, y: torch.where(x > y, x, y).masked_fill(MASK, 2.0)),
    "casts": ([(8, 12), (12,)], lambda x, y: (x.double().to(y) + y.type_as(x)).contiguous()),
    "merged axes": ([(2, 4, 12)], lambda x: (x.view(-1, 12).tanh().view(x.shape), x.flatten())),
    "split axes": ([(7, 24)], lambda x: x.view(7, 3, 4, 2).permute(1, 2, 0, 3).reshape(3, -1)),
    "regrouped axes": ([(4, 12)], lambda x: x.reshape(6, 8).unsqueeze(1).expand(-1, 2, -1)),
    "axes of one": ([(4, 1, 2)], lambda x: x.squeeze().t().reshape(2, 2, 2) * 2),
    "slices": ([(4, 7, 8)], lambda x: (x[..., :4], x[1, None, 0:, ::2], x[:, -7:9], x[IDS % 4])),
    "pieces": ([(4, 24)], lambda x: (*x.split([8, 16], 1), x.chunk(3, -1)[1], x.unbind()[2])),
    "joins": (
        [(4, 7), (4, 7)],
        lambda x, y: (torch.cat([x, torch.tensor([]), y], 1), torch.stack([x, y], -2)),
    ),
    "repeats": ([(4, 8)], lambda x: x.repeat_interleave(2, dim=1)),
    "top k": ([(8, 8)], lambda x: x.topk(2).values.clone().div_(2)),
    "no rule": ([(8, 7)], lambda x: (x.sort(0).values, x.flip(1), x.var(1), x.amax(0))),
    "values": ([(8, 7)], lambda x: x * x.detach().max().item() * len(x.tolist())),
    "custom function": ([(8, 4), (8, 4)], Reversed.apply),
    "in place": ([(4, 8), (4, 8)], in_place),
    "into a plain tensor": ([(4, 8)], into_a_plain_tensor),
}


def random_placements(placer, shape, chance):
    choices = [
        Replicate(),
        *[cut(axis, blocks) for axis in range(len(shape)) for blocks in (1, 1, 2, 3)],
    ]
    return placer.fitting(tuple(chance.choice(choices) for _ in placer.sizes), shape)


def with_some_sharded(placer, leaves, chance):
    for _ in range(100):
        given = [placer.moved(x, random_placements(placer, x.shape, chance)) for x in leaves]
        if any(isinstance(x, DTensor) for x in given):
            return given
    raise AssertionError("no argument can be sharded")


def check_call(name, mesh, seed):
    (shapes, call), chance = CALLS[name], random.Random(f"{name}{seed}")
    scope = Scope(placer := Placer(device_mesh(mesh)))
    torch.manual_seed(seed)
    leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
    given = with_some_sharded(placer, leaves, chance)
    found = []
    with scope:
        actual = call(*given)
    for outputs in actual, call(*leaves):
        outputs = [placer.whole(x) for x in (outputs if isinstance(outputs, tuple) else [outputs])]
        gradients = torch.autograd.grad(sum(x.sin().sum() for x in outputs), leaves)
        found.append(dict(enumerate([*outputs, *gradients])))
    assert not any(isinstance(x, DTensor) for x in found[0].values())
    try:
        assert_close(*found)
    except AssertionError as error:
        raise AssertionError(
            f"{name}, {[getattr(x, 'placements', None) for x in given]}"
        ) from error


def check_writes_through_views():
    """They reach the base, or are refused."""
    scope, x = Scope(placer := Placer(device_mesh("tp=2"))), torch.randn(4, 8)
    sharded = placer.moved(x, (cut(0),))
    with scope:
        actual = through_a_view(sharded)
    assert torch.equal(scope.returned(actual), 2 * x)
    for write in lambda z: z[1].zero_(), lambda z: z.view(-1).view(2, -1).zero_():
        sharded = placer.moved(x, (cut(0),))
        with scope, pytest.raises(ShardingError, match="that zero_ has changed through a view"):
            write(sharded), sharded + 1


def check_calls(mesh, seeds):
    """The number of calls checked."""
    return len([check_call(name, mesh, seed) for name in CALLS for seed in seeds])

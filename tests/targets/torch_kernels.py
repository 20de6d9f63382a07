"""The operators of ops.yaml. Like many real kernels, most refuse an empty tensor."""

import torch
from torch.utils._pytree import tree_leaves

# One empty shard may leave these something to compute.
_TAKE_EMPTY = ("affine", "gated", "scale_each")


def _define(schema, function):
    name, _, rest = schema.partition("(")

    def kernel(*args):
        tensors = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        assert name in _TAKE_EMPTY or all(x.numel() for x in tensors)
        return function(*args)

    torch.library.define(f"cases::{name}", f"({rest}")
    torch.library.impl(f"cases::{name}", "cpu", kernel)
    torch.library.register_fake(f"cases::{name}", function)


def _split_heads(x, heads):
    return x.unflatten(1, (heads, -1)).transpose(0, 1).clone(memory_format=torch.contiguous_format)


def _lookup(weight, ids, start_index=0):
    ids = ids - start_index
    is_held = (ids >= 0) & (ids < weight.shape[0])
    return weight[ids * is_held] * is_held[..., None]


def _at_labels(logits, labels):
    return (logits * (labels[:, None] == torch.arange(logits.shape[1]))).sum(1)


def label_loss_of_shard(logits, labels, *, start, all_reduce):
    largest = all_reduce(torch.nn.functional.pad(logits, (0, 1), value=-torch.inf).amax(1))
    total = all_reduce((logits - largest[:, None]).exp().sum(1))
    return total.log() + largest - all_reduce(_at_labels(logits, labels - start))


def _jitter(x):
    return x + torch.rand(x.shape[1:], dtype=x.dtype)


_define("split_heads(Tensor x, int heads) -> Tensor", _split_heads)
_define("row_max(Tensor x) -> Tensor", lambda x: x.amax(1))
_define("row_mean(Tensor x) -> Tensor", lambda x: x.mean(1))
_define("row_product(Tensor x) -> Tensor", lambda x: x.prod(1))
_define("any_large(Tensor x) -> Tensor", lambda x: (x > 0.7).any(1))
_define(
    "affine(Tensor x, Tensor weight, Tensor? bias=None) -> Tensor",
    lambda x, weight, bias=None: x @ weight if bias is None else x @ weight + bias,
)
_define("gated(Tensor x, Tensor gate) -> (Tensor, Tensor)", lambda x, g: (x * g[:, None], g * 2))
_define("scale_each(Tensor[] xs, Tensor scale) -> Tensor[]", lambda xs, s: [x * s for x in xs])
_define("lookup(Tensor weight, Tensor ids, int start_index=0) -> Tensor", _lookup)
_define(
    "label_loss(Tensor logits, Tensor labels) -> Tensor",
    lambda logits, labels: logits.logsumexp(1) - _at_labels(logits, labels),
)
_define(
    "scale_columns(Tensor x, Tensor scale, Tensor like) -> Tensor",
    lambda x, scale, like: x * scale + torch.ones_like(like),
)
_define(
    "scale_columns_grad(Tensor x, Tensor scale, Tensor like, Tensor out_grad) -> (Tensor, Tensor)",
    lambda x, scale, like, out_grad: (out_grad * scale, (out_grad * x).sum(0)),
)
_define("jitter(Tensor x) -> Tensor", _jitter)
_define("running_total(Tensor x) -> Tensor", lambda x: x.cumsum(0))
torch.library.register_autograd(
    "cases::scale_columns",
    lambda ctx, grad: (*torch.ops.cases.scale_columns_grad(*ctx.saved_tensors, grad), None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)

"""Operators of a user's, with one YAML entry each, and the example project's."""

import torch
from torch import Tensor
from torch.library import custom_op

from examples.fused_ops import fused_kernels as fused  # noqa: F401 (it defines them)
from generator import generate
from tests.generator.project import REPOSITORY, entry

EXAMPLES = REPOSITORY / "examples" / "fused_ops"


def composite(name, schema):
    """An operator that PyTorch differentiates through, and that an export keeps."""

    def define(function):
        torch.library.define(f"own::{name}", schema)
        torch.library.impl(f"own::{name}", "CompositeImplicitAutograd", function)

    return define


@composite("affine", "(Tensor x, Tensor weight, Tensor? bias=None) -> Tensor")
def _(x, weight, bias=None):
    assert x.is_contiguous() and weight.is_contiguous()
    return x @ weight + (0 if bias is None else bias)


@composite("heads", "(Tensor x, SymInt count, int width, *, float device=1.0) -> Tensor")
def _(x, count, width, *, device=1.0):
    return x.unflatten(1, (count, width)).softmax(2) * device


@composite("peak", "(Tensor x, Tensor w) -> Tensor")
def _(x, w):
    return (x * w).amax(1) if x.shape[1] else x.new_full(x.shape[:1], -torch.inf)


@composite("twice", "(Tensor x, Tensor scale) -> (Tensor, Tensor, Tensor)")
def _(x, scale):
    return x * scale[:, None], scale.exp(), (scale > 0).long()


@composite("scale_each", "(Tensor[] xs, Tensor scale) -> Tensor[]")
def _(xs, scale):
    return [x.tanh() * scale for x in xs]


@composite("single", "(Tensor x, Tensor w) -> Tensor")
def _(x, w):
    return x.float() @ w


@custom_op("own::no_formula", mutates_args=())
def no_formula(x: Tensor) -> Tensor:
    return x.sin()


@custom_op("own::jitter", mutates_args=())
def jitter(x: Tensor) -> Tensor:
    return x + torch.rand_like(x)


@custom_op("own::tagged", mutates_args=(), tags=[torch.Tag.nondeterministic_seeded])
def tagged(x: Tensor) -> Tensor:
    return x + torch.rand_like(x)


@custom_op("own::narrow", mutates_args=())
def narrow(x: Tensor, y: Tensor) -> Tensor:
    return x + y


narrow.register_autocast("cpu", torch.bfloat16)


@custom_op("own::gated", mutates_args=())
def gated(x: Tensor, gate: Tensor) -> Tensor:
    return x * gate


@custom_op("own::gated_grad", mutates_args=())
def gated_grad(gate: Tensor, out_grad: Tensor) -> Tensor:
    return out_grad * gate


for _operator in no_formula, jitter, tagged, narrow, gated, gated_grad:
    _operator.register_fake(lambda x, *_: torch.empty_like(x))
# Its backward operator gives only one of the gradients.
gated.register_autograd(
    lambda ctx, grad: (gated_grad(ctx.saved_tensors[1], grad), grad * ctx.saved_tensors[0]),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def own(name, args, rule, output="Tensor(out)", more="", torch_op=None):
    more = f"torch_op : {torch_op or 'own::' + name}\n{more}"
    return entry(name, f"({args})", output, rule and repr(rule), more)


YAML = "".join(
    [
        own(
            "outer", "Tensor x, Tensor y", "m, n -> m n; linear x; linear y", torch_op="aten::outer"
        ),
        own(
            "sum",  # as a built-in op is called
            "Tensor x, int axis, bool keepdim = false",
            "a* n[axis] b* -> a* 1?keepdim b*; sum n; linear x",
            torch_op="aten::sum.dim_IntList",
        ),
        own(
            "average",
            "Tensor x, IntArray axis, bool keepdim",
            "ReductionMeanInferSpmdDynamic",
            torch_op="aten::mean.dim",
        ),
        own(
            "affine",
            "Tensor x, Tensor weight, Tensor bias",
            "m k, k n, n -> m n; sum k; plus bias",
            more="optional : bias",
        ),
        own(
            "heads",
            "Tensor x, int count, int width, float device = 1.0",
            "b (count width) -> b count width; whole width",
        ),
        own("peak", "Tensor x, Tensor w", "m n, n -> m; max n"),
        own(
            "twice",
            "Tensor x, Tensor scale",
            "m n, m -> m n, m, m; independent grown of n; independent sign of n; dtype sign int64",
            "Tensor(out), Tensor(grown), Tensor(sign)",
        ),
        own("scale_each", "Tensor[] xs, Tensor scale", "a*, () -> a*; each a", "Tensor[](outs)"),
        own("single", "Tensor x, Tensor w", "m k, k n -> m n; sum k"),
        *(own(name, "Tensor x", "a* -> a*") for name in ("no_formula", "jitter", "tagged")),
        own("gated", "Tensor x, Tensor gate", "a*, a* -> a*", more="backward : gated_grad"),
        """\
- backward_op : gated_grad
  forward : gated (Tensor x, Tensor gate) -> Tensor(out)
  args : (Tensor gate, Tensor out_grad)
  output : Tensor(x_grad)
  torch_op : own::gated_grad
""",
    ]
)


def write_package(folder):
    (folder / "own.yaml").write_text(YAML)
    sources = [folder / "own.yaml", EXAMPLES / "ops.yaml"]
    generate(sources, [EXAMPLES / "backward.yaml"], out=folder / "own_package")
    return folder / "own_package"

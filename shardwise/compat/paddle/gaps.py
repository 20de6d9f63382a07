"""Closes the gaps between what Paddle's rules are told and what an op needs.

Paddle's rules read few sizes, so their callers leave the others stale. The second group of
functions mends such shapes. They run only on a call that the op has refused.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from shardwise import registry
from shardwise.engine import Description, Kernel, Op, Out, Tensor, roles_of, rule
from shardwise.errors import ShardingError
from shardwise.rules.linalg import matmul
from shardwise.spec import TensorSpec

__all__: list[str] = []


@dataclass
class Request:
    """A call in our terms. `wanted` has the outputs of a reverse call."""

    op: Op
    arguments: dict[str, Any]
    wanted: dict[str, Any]


Amend = Callable[[Request], None]

_REDUCE_TYPES = ("sum", "max", "min", "prod", "mean", "any", "all")  # in the order of ReduceType


def reduction(request: Request) -> None:
    given = request.arguments.pop("reduce_type", 0)
    kind = getattr(given, "value", given)
    if type(kind) is not int or kind not in range(len(_REDUCE_TYPES)):
        raise ShardingError(f"reduce_type is {given!r}, but must be a ReduceType or 0 to 6")
    request.op = registry.get(_REDUCE_TYPES[kind])


def one_group(request: Request) -> None:
    request.arguments["groups"] = 1


def any_geometry(request: Request) -> None:
    """A stride keeps the image whole, which suits every geometry. The channels tell the groups."""
    request.arguments |= {"padding_algorithm": "SAME", "strides": (2, 2)}
    x, weight = request.arguments["input"].shape, request.arguments["filter"].shape
    if len(x) == len(weight) == 4 and x[1] > weight[1] > 0:
        request.arguments["groups"] = x[1] // weight[1]


def any_product(request: Request) -> None:
    """Paddle's gemm rule reads a transposed batch, and a vector y, as matmul does."""
    x, y = request.arguments["x"], request.arguments["y"]
    if (request.arguments["trans_x"] and x.ndim > 2) or (y.ndim == 1 and x.ndim > 1):
        request.op = _served_by(_matmul_with_bias, request.op)


@rule("MatmulWithBias", outputs="out reserve_space")
def _matmul_with_bias(
    x: Tensor, y: Tensor, bias: Tensor | None, trans_x: bool, trans_y: bool, *_: object
) -> Description:
    y.expect_rank(1, 2)
    product = matmul(x, y, trans_x, trans_y)
    out = cast(Out, product.outputs[0])
    return product._replace(
        inputs={**product.inputs, bias: bias.broadcast_to(out.dims[-1:]) if bias else []},
        outputs=[out._replace(plus=bias), None],
    )


def prior_per_label(request: Request) -> None:
    """A prior of the label's own shape, which makes the op elementwise."""
    label, prior = request.arguments["label"], request.arguments["prior_dist"]
    if prior and prior.shape == label.shape and label.ndim > 1:
        request.op = _served_by(_blend, request.op)


@rule("Blend")
def _blend(label: Tensor, prior_dist: Tensor | None, *_: object) -> Description:
    dims = label.factors()
    return Description({label: dims, prior_dist: dims}, [Out(dims)])


@cache
def _served_by(kernel: Kernel[...], op: Op) -> Op:
    return Op(op.schema, kernel.names[0], kernel)


def shape_of_out(request: Request) -> None:
    """A reverse reshape goes by the output's shape, whatever `shape` says."""
    if request.wanted:
        request.arguments["shape"] = request.wanted["out"].shape


def relabelled(request: Request) -> None:
    """A label for classes on the last axis, although `axis` or `soft_label` has changed since."""
    arguments = request.arguments
    x, label, axis = arguments["input"], arguments["label"], arguments["axis"]
    if label.shape != (*x.shape[:-1], 1) or axis not in range(-x.ndim, x.ndim):
        return
    if not arguments["soft_label"]:
        arguments["label"] = label.replace(shape=_resized(x, axis, 1).shape)
    elif request.wanted:
        arguments["label"] = label.replace(shape=x.shape)


def any_sections(request: Request) -> None:
    """In reverse, sections that no longer add up to the axis of x."""
    x, axis = request.arguments["x"], request.arguments["axis"]
    if request.wanted and axis in range(-x.ndim, x.ndim):
        request.arguments["x"] = _resized(x, axis, -1)


def undecreased(request: Request) -> None:
    """A `decrease_axis` that is left over from a slice of length 1."""
    rank, axes = request.arguments["input"].ndim, request.arguments["decrease_axis"]
    if all(axis in range(-rank, rank) for axis in axes):
        request.arguments["decrease_axis"] = ()


def stale_gemm(request: Request) -> None:
    """A batched product's shapes from before a flag was set, or a vector product's bias."""
    arguments = request.arguments
    if arguments["y"].ndim == 1:
        arguments["bias"] = unsized(arguments["bias"])
    elif arguments["x"].ndim > 2:  # for two matrices, a mismatch is more likely a mistake
        for name in "xy":
            shape = arguments[name].shape
            if arguments[f"trans_{name}"]:
                arguments[name] = arguments[name].replace(shape=(*shape[:-2], *shape[-2:][::-1]))


def four_corners(request: Request) -> None:
    """Boxes of another width. That axis is never sharded."""
    if request.arguments["boxes"].ndim == 2:
        request.arguments["boxes"] = _resized(request.arguments["boxes"], 1, 4)


def unsized_outputs(request: Request) -> None:
    """The forward outputs, and their gradients, that a gradient rule is given."""
    schema = request.op.schema
    for argument, role in zip(schema.args, roles_of(schema)[0]):
        if role.kind in ("output", "output_grad"):
            request.arguments[argument.name] = unsized(request.arguments[argument.name])


def in_turn(*amends: Amend | None) -> Amend:
    def amend(request: Request) -> None:
        for each in filter(None, amends):
            each(request)

    return amend


def unsized(value: Any) -> Any:
    """A spec, or a list of them, of which only the rank and the layout will be read."""
    if isinstance(value, list):
        return [unsized(item) for item in value]
    return value and value.replace(shape=[-1] * value.ndim)


def _resized(spec: TensorSpec, axis: int, size: int) -> TensorSpec:
    shape = list(spec.shape)
    shape[axis] = size
    return spec.replace(shape=shape)

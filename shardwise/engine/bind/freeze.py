"""The steps that the forward and the gradient form of a bound rule share."""

from collections.abc import Sequence
from typing import Any

from shardwise.engine.bind.instance import Numbering, new
from shardwise.engine.describe.description import Description, Variant
from shardwise.engine.describe.tensor import Tensor
from shardwise.engine.record.rule import (
    SLICED,
    WHOLE,
    BoundInput,
    BoundOutput,
    Constraints,
    Linearity,
    factors_in,
)
from shardwise.errors import ShardingError
from shardwise.schema import Schema
from shardwise.spec import TensorSpec

__all__: list[str] = []


def rule_arguments(schema: Schema, positions: Sequence[int], args: Sequence[Any]) -> list[Any]:
    """The arguments as a rule sees them: the specs at these positions lose their layouts."""
    seen = list(args)
    for at in positions:
        value, name = args[at], schema.args[at].name
        if type(value) is TensorSpec:
            seen[at] = tensor_of(name, value)
        elif value is not None:
            seen[at] = [tensor_of(f"{name}[{index}]", item) for index, item in enumerate(value)]
    return seen


def tensor_of(name: str, spec: TensorSpec) -> Tensor:
    shape, layout = spec._key
    if shape is None:
        raise ShardingError(
            f"the shape of {name} is unknown; give it with {name}.replace(shape=...)"
        )
    return Tensor(name, shape, layout.dtype)


def undescribed(tensor: Tensor) -> ShardingError:
    return ShardingError(
        f"the rule uses {tensor.name}, but gives it no axes; add it to the description's `inputs`"
    )


def constraints_of(
    numbering: Numbering,
    description: Description,
    variant: Variant | None,
    inputs: Sequence[BoundInput],
    outputs: Sequence[BoundOutput],
    linearity: tuple[Linearity, ...],
) -> Constraints:
    compound_axes = numbering.compound_axes
    contiguous = needs_variant = numbering.known(variant.over) if variant else ()
    if description.located or description.sliced:
        sliced = [axis for tensor in inputs if tensor.use is SLICED for axis in tensor.axes]
        sliced += [axis for tensor in outputs if tensor.sliced for axis in tensor.axes]
        located = numbering.known(description.located)
        contiguous = tuple(sorted({*contiguous, *located, *factors_in(sliced)}))
    alike = numbering.known(description.alike) if description.alike else ()
    if (variant and variant.all_reduces) or description.noise or description.contractions:
        _number_inner_factors(numbering, description, variant)
    tensors = tuple(numbering.factors), tuple(inputs), tuple(outputs)
    return new(Constraints, (*tensors, linearity, compound_axes, alike, contiguous, needs_variant))


def _number_inner_factors(
    numbering: Numbering, description: Description, variant: Variant | None
) -> None:
    """A factor that is only inside the op is whole, as no tensor could shard it."""
    factors, count = numbering.factors, len(numbering.factors)
    numbering.axes(description.noise or ())
    for contraction in description.contractions or ():
        numbering.axes(contraction.loops)
    for all_reduce in variant.all_reduces if variant else ():
        numbering.axes(all_reduce.dims)
    factors[count:] = [factor._replace(kind=WHOLE) for factor in factors[count:]]

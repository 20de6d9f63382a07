"""The steps that the forward and the gradient form of a bound rule share."""

from collections.abc import Sequence
from typing import Any

from shardwise.engine.bind.instance import Form, Numbering, new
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
from shardwise.spec import TensorSpec

__all__: list[str] = []

Slots = Sequence[tuple[int, str]]  # the position and name of each tensor argument

_new = object.__new__


def rule_arguments(
    slots: Slots, args: Sequence[Any]
) -> tuple[list[Any], list[Tensor], Form | None]:
    """The arguments as a rule sees them, without layouts; and their tensors, flattened."""
    seen = [*args]
    tensors: list[Tensor] = []
    form: Form = ()
    is_flat = True
    for at, name in slots:
        value = args[at]
        if type(value) is TensorSpec:
            form += (len(tensors),)
            seen[at] = tensor = tensor_of(name, value)
            tensors.append(tensor)
            continue
        is_flat = False
        if value is None:
            form += (None,)
            continue
        form += (slice(len(tensors), len(tensors) + len(value)),)
        items: list[Tensor] = []
        for item in value:
            items.append(tensor_of(f"{name}[{len(items)}]", item))
        seen[at] = items
        tensors += items
    return seen, tensors, None if is_flat else form


def tensor_of(name: str, spec: TensorSpec) -> Tensor:
    shape, layout = spec._key
    if shape is None:
        raise ShardingError(
            f"the shape of {name} is unknown; give it with {name}.replace(shape=...)"
        )
    tensor = _new(Tensor)
    tensor.name, tensor.shape = name, shape
    tensor.rank, tensor.dtype = len(shape), layout.dtype
    return tensor


def undescribed(tensor: Tensor) -> ShardingError:
    return ShardingError(
        f"the rule uses {tensor.name}, but gives it no axes; add it to the description's `inputs`"
    )


def constraints_of(
    numbering: Numbering,
    description: Description,
    variant: Variant | None,
    inputs: tuple[BoundInput, ...],
    outputs: tuple[BoundOutput, ...],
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
    factors = tuple(numbering.factors)
    return new(
        Constraints,
        (factors, inputs, outputs, linearity, compound_axes, alike, contiguous, needs_variant),
    )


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

"""The steps that the forward and the gradient form of a bound rule share."""

from collections.abc import Sequence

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
from shardwise.spec import TensorSpec

__all__: list[str] = []

_new = object.__new__


def tensors_of(name: str, specs: Sequence[TensorSpec]) -> list[Tensor]:
    tensors: list[Tensor] = []
    for spec in specs:
        tensors.append(tensor_of(f"{name}[{len(tensors)}]", spec))
    return tensors


def tensor_of(name: str, spec: TensorSpec) -> Tensor:
    """A spec as a rule sees it, without its layout."""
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
    if variant and variant.strides:
        contiguous = ()
    if description.located or description.sliced:
        located = numbering.known(description.located)
        contiguous = tuple(sorted({*contiguous, *located, *_sliced(inputs, outputs)}))
    alike = numbering.known(description.alike) if description.alike else ()
    if variant or description.noise or description.contractions:
        _number_inner_factors(numbering, description, variant)
    routed: tuple[int, ...] = ()
    if description.routed or (variant and variant.all_to_alls):
        routed = _routed(numbering, description, variant)
    grouped = _grouped(numbering, description, variant) if description.grouped else ()
    tensors = tuple(numbering.factors), inputs, outputs, linearity, compound_axes
    return new(Constraints, (*tensors, alike, contiguous, needs_variant, routed, grouped))


def _grouped(
    numbering: Numbering, description: Description, variant: Variant | None
) -> tuple[int, ...]:
    grouped = numbering.known(description.grouped or ())
    if variant and len(set(grouped)) == 2:
        members, groups = (numbering.factors[at] for at in grouped)
        is_plain = not {*grouped} & {*factors_in(numbering.compound_axes)}
        divides = members.size >= groups.size > 0 and members.size % groups.size == 0
        if is_plain and divides and WHOLE not in (members.kind, groups.kind):
            return grouped
    raise ShardingError(
        "`grouped` takes two factors that can be sharded and are axes of the op's tensors, the "
        "first a multiple of the second in size, and goes with a variant"
    )


def _routed(
    numbering: Numbering, description: Description, variant: Variant | None
) -> tuple[int, ...]:
    """The two become parts of their own, now that each output knows what it sums over."""
    routed = numbering.known(description.routed or ())
    has_variant = (
        variant and variant.all_to_alls and set(routed[1:]) <= {*numbering.known(variant.over)}
    )
    if len(set(routed)) != 2 or not has_variant or numbering.parts:
        raise ShardingError(
            "`routed` takes two factors of the op's tensors, in a rule without parts, and goes "
            "with a variant over the second that has `all_to_alls`"
        )
    for part, at in enumerate(routed):
        numbering.factors[at] = numbering.factors[at]._replace(part=part)
    return routed


def _sliced(inputs: Sequence[BoundInput], outputs: Sequence[BoundOutput]) -> list[int]:
    axes = [axis for tensor in inputs if tensor.use is SLICED for axis in tensor.axes]
    return factors_in(axes + [axis for tensor in outputs if tensor.sliced for axis in tensor.axes])


def _number_inner_factors(
    numbering: Numbering, description: Description, variant: Variant | None
) -> None:
    """A factor that is only inside the op is whole, as no tensor could shard it."""
    factors, count = numbering.factors, len(numbering.factors)
    numbering.axes(description.noise or ())
    for contraction in description.contractions or ():
        numbering.axes(contraction.loops)
    for dims, _ in (*variant.all_reduces, *variant.all_to_alls) if variant else ():
        numbering.axes(dims)
    factors[count:] = [factor._replace(kind=WHOLE) for factor in factors[count:]]

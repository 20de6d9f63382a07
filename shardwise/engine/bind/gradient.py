"""Derives a backward op's bound rule from its forward op's description."""

from collections.abc import Sequence
from typing import Any

from shardwise.dtypes import is_floating
from shardwise.engine.bind.autograd import for_autograd
from shardwise.engine.bind.binding import GradientBinding
from shardwise.engine.bind.freeze import constraints_of, tensor_of, tensors_of
from shardwise.engine.bind.instance import (
    Instance,
    Numbering,
    check_shape,
    flattened,
    new_numbering,
)
from shardwise.engine.describe.description import Description, Out
from shardwise.engine.describe.factors import factors_of
from shardwise.engine.describe.tensor import Tensor
from shardwise.engine.record.rule import (
    FREE,
    IGNORED,
    READ,
    REPLICATED,
    UNREAD,
    WHOLE,
    BoundFactor,
    BoundInput,
    BoundOutput,
    Linearity,
    Preferences,
    factors_in,
    meet,
)
from shardwise.errors import ShardingError
from shardwise.schema import Schema
from shardwise.spec import LINEAR_KINDS, PartialKind

__all__: list[str] = []


def gradient_instance(
    schema: Schema,
    binding: GradientBinding,
    slots: Sequence[tuple[int, str]],
    args: tuple[Any, ...],
) -> Instance:
    """`slots` has the position and the name of each tensor argument."""
    seen = [*args]
    for at, name in slots:
        if args[at] is not None:
            seen[at] = (tensors_of if type(args[at]) is tuple else tensor_of)(name, args[at])
    known = _forward_call(binding, seen)
    description = binding.describe(**_keywords(binding, known))
    sources = [known.get(name) for name in binding.differentiated]
    if schema.by_autograd:
        sources = [s if any(is_floating(t.dtype) for t in _listed(s)) else None for s in sources]
        description = for_autograd(description, flattened(sources)[0])
    instance, numbering = Instance(), new_numbering()

    inputs: list[BoundInput] = []
    gradients: list[int] = []  # of the forward op's outputs, among the inputs
    for at, name in slots:
        role, start = binding.roles[at], len(inputs)
        if role.kind == "input":
            inputs += numbering.inputs(_listed(seen[at]), description)
        else:
            inputs += _forward_outputs(
                name, seen[at], description.outputs[role.position], numbering
            )
        if role.kind == "output_grad":
            gradients += range(start, len(inputs))
        elif name in schema.no_need_buffer:
            inputs[start:] = [
                t._replace(use=UNREAD) if t.use is READ else t for t in inputs[start:]
            ]

    tensors, instance.output_form = flattened(sources)
    names = [
        f"{output.name}[{at}]" if isinstance(source, list) else output.name
        for output, source in zip(schema.outputs, sources)
        for at in range(len(_listed(source)))
    ]
    outputs = _gradients(names, tensors, description, numbering)

    priority: list[int] = []
    if description.routed:
        # What the forward op left on the devices cannot move, so gradients have no say.
        priority += [at for at in range(len(inputs)) if at not in gradients]
    elif not description.gradient_yields:
        # Gradients go first, and tensors whose data need not move go last.
        priority += range(len(inputs))
        priority.sort(key=lambda at: (at not in gradients, inputs[at].use is UNREAD))
    instance.preferences = Preferences(
        tuple(priority),
        stacks=description.stacks,
        runs=tuple(map(numbering.known, description.runs)),
        gathered=numbering.known(description.gradient_gathers),
    )
    is_linear = gradients and all(inputs[at].use is READ for at in gradients)
    linearity = (Linearity(tuple(gradients), LINEAR_KINDS),) if is_linear else ()
    instance.constraints = constraints_of(
        numbering, description, description.gradient_variant, (*inputs,), (*outputs,), linearity
    )
    instance.input_form = flattened([seen[at] for at, _ in slots])[1]
    instance.args, instance.description, instance.rule = args, description, None
    instance.numbers, instance.tensors = numbering.numbers, tensors
    instance.variant = description.gradient_variant
    return instance


def _listed(tensors: Tensor | list[Tensor] | None) -> list[Tensor]:
    return tensors if isinstance(tensors, list) else [tensors] if tensors else []


def _forward_call(binding: GradientBinding, seen: list[Any]) -> dict[str, Any]:
    """What a backward call tells of the forward one, by the kernel's names."""
    known: dict[str, Any] = {}
    for name, position in binding.seen_outputs:
        if known.get(name) is None:
            known[name] = _copied(seen[position])
    known.update({name: seen[position] for name, position in binding.sources.items()})
    for name, recover, needs in binding.recoveries:
        values = [known[need] for need in needs]
        known[name] = None if any(value is None for value in values) else _copied(recover(*values))
    return known


def _copied(value: Any) -> Any:
    """Descriptions tell tensors apart by identity, so one that stands for another is copied."""
    if isinstance(value, list):
        return [_copied(item) for item in value]
    return value.with_shape(value.shape) if isinstance(value, Tensor) else value


def _keywords(binding: GradientBinding, known: dict[str, Any]) -> dict[str, Any]:
    keywords = {}
    for parameter in binding.parameters:
        value = known.get(parameter.name)
        if value is not None or (parameter.optional and not parameter.has_default):
            keywords[parameter.name] = value
        elif not parameter.has_default:
            raise ShardingError(f"the shape of {parameter.name} is needed; give it or its gradient")
    return keywords


def _forward_outputs(
    name: str, given: Any, described: Any, numbering: Numbering
) -> list[BoundInput]:
    """An argument that is an output of the forward op, or the gradient of one."""
    outs = (described or ()) if isinstance(given, list) else [described]
    if isinstance(given, list) and len(given) != len(outs):
        raise ShardingError(f"{name} has {len(given)} tensors, but the op gives {len(outs)}")
    inputs = []
    for tensor, out in zip(_listed(given), outs):
        if isinstance(out, Out) and not (out.is_opaque and _is_whole(out)):
            (axes, needed), use = numbering.axes(out.dims), IGNORED if out.shape_only else READ
            if needed != tensor.shape:
                check_shape(tensor.name, tensor.shape, needed)
        else:
            axes, use = (), REPLICATED
        inputs.append(BoundInput(tensor.name, tensor.shape, tensor.dtype, axes, use))
    return inputs


def _is_whole(out: Out) -> bool:
    return all([factor.is_whole for factor in factors_of(out.dims)])


def _gradients(
    names: list[str], tensors: list[Tensor], description: Description, numbering: Numbering
) -> list[BoundOutput]:
    """The backward op's outputs. This also gives the factors the kinds that they have in it.

    A gradient is a sum over each factor that its tensor lacks, whatever the forward op reduces.
    """
    numbered = []
    for tensor in tensors:
        dims = description.inputs.get(tensor)
        numbered.append(numbering.axes(tensor.whole_factors() if dims is None else dims))
    factors, blocked = numbering.factors, numbering.known(description.gradient_whole)
    shardable = [at for at, f in enumerate(factors) if f.kind is not WHOLE and at not in blocked]
    addends = [out.plus for out in description.outputs if isinstance(out, Out)]
    outputs = []
    for name, tensor, (axes, shape) in zip(names, tensors, numbered):
        is_sliced = tensor in description.sliced
        own = [] if is_sliced else factors_in(axes)
        lacking = [at for at in shardable if at not in own]
        if numbering.parts:
            lacking = [at for at in lacking if all(meet(factors[at], factors[f]) for f in own)]
        if tensor in addends:
            # An addend joins the output after the reduction, so every device has all its gradient.
            lacking = [at for at in lacking if at not in numbering.reduced]
        outputs.append(
            BoundOutput(name, shape, tensor.dtype, axes, tuple(lacking), sliced=is_sliced)
        )
    summed = {factor for output in outputs for factor in output.reduces}
    for factor, at in numbering.numbers.items():
        kind = PartialKind.SUM if at in summed else FREE if at in shardable else WHOLE
        factors[at] = BoundFactor(factor.size, kind, factor.name, factor.even, factors[at].part)
    return outputs

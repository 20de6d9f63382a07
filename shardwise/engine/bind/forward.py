"""Runs a forward op's rule, and freezes its description."""

from collections.abc import Container, Sequence
from typing import Any

from shardwise.engine.bind.binding import ForwardBinding
from shardwise.engine.bind.freeze import constraints_of, rule_arguments, undescribed
from shardwise.engine.bind.instance import Instance, Numbering, flattened, new
from shardwise.engine.describe.description import Description, Out
from shardwise.engine.describe.kernel import Kernel
from shardwise.engine.describe.tensor import Tensor
from shardwise.engine.record.rule import (
    READ,
    BoundInput,
    BoundOutput,
    Linearity,
    Preferences,
    factors_in,
    meet,
)
from shardwise.errors import ShardingError
from shardwise.schema import Schema

__all__: list[str] = []

_NO_PREFERENCES = Preferences()


def forward_instance(
    schema: Schema,
    kernel: Kernel[Any],
    binding: ForwardBinding,
    tensor_positions: Sequence[int],
    args: tuple[Any, ...],
) -> Instance:
    seen = rule_arguments(schema, tensor_positions, args)
    passed = map(seen.__getitem__, binding.positions)
    if binding.keywords:
        description = kernel.describe(*passed, **{n: seen[at] for n, at in binding.keywords})
    else:
        description = kernel.describe(*passed)
    described = description.outputs
    if len(described) < len(schema.outputs):
        raise ShardingError(f"{kernel} must describe each of its outputs: {kernel.outputs}")

    instance, numbering = Instance(), Numbering()
    instance.input_form = instance.output_form = instance.rule = None
    tensors: list[Tensor] = []
    for at in tensor_positions:
        if type(seen[at]) is not Tensor:
            tensors, instance.input_form = flattened([seen[at] for at in tensor_positions])
            break
        tensors.append(seen[at])
    inputs = []
    for tensor in tensors:
        inputs.append(numbering.input(tensor, description))

    dtype = "float32"  # of the outputs of an op without inputs
    for first in description.inputs:
        if first is not None:
            dtype = first.dtype
            break
    outputs: list[Any] = []
    is_flat = True
    for output, out in zip(schema.outputs, described):
        if isinstance(out, Out):
            outputs.append(_output(output.name, out, dtype, tensors, description.inputs, numbering))
            continue
        is_flat = False
        items = [(f"{output.name}[{at}]", item) for at, item in enumerate(out or ())]
        listed = [
            _output(name, item, dtype, tensors, description.inputs, numbering)
            for name, item in items
        ]
        outputs.append(None if out is None else listed)
    if not is_flat:
        outputs, instance.output_form = flattened(outputs)
    if schema.infer_meta and schema.infer_meta in kernel.dtypes:
        outputs[0] = outputs[0]._replace(dtype=kernel.dtypes[schema.infer_meta])

    linearity, all_or_none = _linearity(description, tensors, inputs)
    instance.preferences = _preferences(description, numbering, all_or_none)
    instance.constraints = constraints_of(
        numbering, description, description.variant, inputs, outputs, linearity
    )
    instance.args, instance.description, instance.variant = args, description, description.variant
    instance.numbers, instance.tensors = numbering.numbers, tensors
    return instance


def _output(
    name: str,
    out: Out,
    dtype: str,
    tensors: list[Tensor],
    described: Container[Tensor],
    numbering: Numbering,
) -> BoundOutput:
    axes, shape = numbering.axes(out.dims)
    never_partial = out.never_partial or out.shape_only
    reduces: tuple[int, ...] = ()
    if numbering.reduced and not never_partial:
        own, factors = factors_in(axes) if numbering.compound_axes else axes, numbering.factors
        for factor in numbering.reduced:
            if factor not in own and (
                not numbering.parts
                or all(meet(factors[factor], factors[other]) for other in factors_in(axes))
            ):
                reduces += (factor,)
        if out.independent_of:
            unrelated = numbering.known(out.independent_of)
            reduces = tuple([factor for factor in reduces if factor not in unrelated])
    plus = None
    if out.plus is not None:
        if out.plus not in tensors or out.plus not in described:
            raise undescribed(out.plus)
        plus = tensors.index(out.plus)
    record = (name, shape, out.dtype or dtype, axes, reduces, never_partial, plus, False)
    return new(BoundOutput, (*record, out.is_opaque))


def _linearity(
    description: Description, tensors: list[Tensor], inputs: list[BoundInput]
) -> tuple[tuple[Linearity, ...], tuple[Linearity, ...]]:
    """The alternatives whose inputs are all read, and those of them that pass all or nothing."""
    found: tuple[Linearity, ...] = ()
    all_or_none: tuple[Linearity, ...] = ()
    for carry in description.carries:
        members: list[int] = []
        operands = carry.operands
        for at, tensor in enumerate(tensors):
            if tensor in operands:
                if inputs[at].use is not READ:
                    members = []
                    break
                members.append(at)
        if members:
            found += (new(Linearity, (tuple(members), frozenset(carry.kinds))),)
            if carry.all_or_none:
                all_or_none += found[-1:]
    return found, all_or_none


def _preferences(
    description: Description, numbering: Numbering, all_or_none: tuple[Linearity, ...]
) -> Preferences:
    priority, runs = description.priority, description.runs
    stacks, relocates = description.stacks, description.relocates
    if not (priority or runs or stacks or relocates or all_or_none):
        return _NO_PREFERENCES
    known_runs = tuple(map(numbering.known, runs)) if runs else ()
    record = ((), numbering.known(priority), stacks, relocates, known_runs, (), all_or_none)
    return new(Preferences, record)

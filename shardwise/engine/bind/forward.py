"""Runs a forward op's rule, and freezes its description."""

from collections.abc import Iterable, Sequence
from typing import Any

from shardwise.engine.bind.binding import ForwardBinding
from shardwise.engine.bind.freeze import constraints_of, undescribed
from shardwise.engine.bind.instance import Instance, Numbering, flattened, new, new_numbering
from shardwise.engine.bind.rule_call import rule_call
from shardwise.engine.describe.description import Carry, Description, Out
from shardwise.engine.describe.kernel import Kernel
from shardwise.engine.describe.tensor import Tensor
from shardwise.engine.record.rule import (
    NO_PREFERENCES,
    READ,
    REPLICATED,
    Axes,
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


class ForwardRule:
    """A rule joined to a forward op. What no call changes is worked out once."""

    __slots__ = ("_call", "_dtype", "_names", "_rule")

    def __init__(self, schema: Schema, rule: Kernel[Any], binding: ForwardBinding) -> None:
        self._rule, self._call = rule, rule_call(schema, rule, binding)
        self._names = [output.name for output in schema.outputs]
        self._dtype = rule.dtypes.get(schema.infer_meta or "")  # of the first output

    def instance(self, args: tuple[Any, ...]) -> Instance:
        instance, call = Instance(), self._call
        description, tensors, instance.input_form = call(args)
        described = description.outputs
        if len(described) < len(self._names):
            rule = self._rule
            raise ShardingError(f"{rule} must describe each of its outputs: {rule.outputs}")
        numbering = new_numbering()
        inputs = numbering.inputs(tensors, description)

        dtype = "float32"  # of the outputs of an op without inputs
        for first in description.inputs:
            if first is not None:
                dtype = first.dtype
                break
        outputs: list[Any] = []
        is_flat = True
        for name in self._names:
            out = described[len(outputs)]
            if isinstance(out, Out):
                outputs.append(_output(name, out, dtype, tensors, inputs, numbering))
                continue
            is_flat = False
            outputs.append(_listed(name, out, dtype, tensors, inputs, numbering))
        outputs, instance.output_form = (outputs, None) if is_flat else flattened(outputs)
        if self._dtype:
            outputs[0] = outputs[0]._replace(dtype=self._dtype)

        carries = description.carries
        linearity = _linearity(carries, tensors, inputs) if carries else ()
        instance.variant = variant = description.variant
        instance.preferences = _preferences(description, numbering, tensors, inputs)
        instance.constraints = constraints_of(
            numbering, description, variant, tuple(inputs), tuple(outputs), linearity
        )
        instance.args, instance.description, instance.rule = args, description, None
        instance.numbers, instance.tensors = numbering.numbers, tensors
        return instance


def _listed(name: str, outs: Sequence[Out] | None, *context: Any) -> list[BoundOutput] | None:
    if outs is None:
        return None
    return [_output(f"{name}[{at}]", out, *context) for at, out in enumerate(outs)]


def _output(
    name: str,
    out: Out,
    dtype: str,
    tensors: list[Tensor],
    inputs: list[BoundInput],
    numbering: Numbering,
) -> BoundOutput:
    dims, own_dtype, addend, never_partial, shape_only, is_opaque, independent_of, _ = out
    axes, shape = numbering.axes(dims)
    never_partial = never_partial or shape_only
    reduces: tuple[int, ...] = ()
    if numbering.reduced and not never_partial:
        reduces = _reduces(
            axes, numbering, numbering.known(independent_of) if independent_of else ()
        )
    plus = None
    if addend is not None:
        if addend not in tensors or inputs[tensors.index(addend)].use is REPLICATED:
            raise undescribed(addend)
        plus = tensors.index(addend)
    return new(
        BoundOutput,
        (name, shape, own_dtype or dtype, axes, reduces, never_partial, plus, False, is_opaque),
    )


def _reduces(axes: Axes, numbering: Numbering, unrelated: tuple[int, ...]) -> tuple[int, ...]:
    """The reduced factors in an output's loop nest that it does not have."""
    own, factors = factors_in(axes) if numbering.compound_axes else axes, numbering.factors
    lacked: tuple[int, ...] = ()
    for factor in numbering.reduced:
        if factor not in own and factor not in unrelated:
            for other in factors_in(axes) if numbering.parts else ():
                if not meet(factors[factor], factors[other]):
                    break
            else:
                lacked += (factor,)
    return lacked


def _linearity(
    carries: Iterable[Carry], tensors: list[Tensor], inputs: list[BoundInput]
) -> tuple[Linearity, ...]:
    """The alternatives whose inputs are all read."""
    found: tuple[Linearity, ...] = ()
    for carry in carries:
        members: list[int] = []
        operands, at = carry.operands, 0
        for tensor in tensors:
            if tensor in operands:
                if inputs[at].use is not READ:
                    break
                members.append(at)
            at += 1  # noqa: SIM113
        else:
            if members:
                found += (new(Linearity, (tuple(members), frozenset(carry.kinds))),)
    return found


def _preferences(
    description: Description, numbering: Numbering, tensors: list[Tensor], inputs: list[BoundInput]
) -> Preferences:
    all_or_none: tuple[Linearity, ...] = ()
    for carry in description.carries:
        if carry.all_or_none:
            all_or_none += _linearity([carry], tensors, inputs)
    priority, runs = description.priority, description.runs
    stacks, relocates = description.stacks, description.relocates
    if not (priority or runs or stacks or relocates or all_or_none):
        return NO_PREFERENCES
    known_runs: tuple[tuple[int, ...], ...] = ()
    for run in runs:
        known_runs += (numbering.known(run),)
    ranked = numbering.known(priority) if priority else ()
    return new(Preferences, ((), ranked, stacks, relocates, known_runs, (), all_or_none))

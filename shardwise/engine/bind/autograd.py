"""The backward op that autograd makes of a `torch_op`: its signature, and what it may shard.

Each device runs the forward op again on its shards, and differentiates that. The gradients are
right wherever every output is the devices' results, side by side or summed.
"""

from collections.abc import Iterator, Sequence

from shardwise.dtypes import is_floating
from shardwise.engine.bind.binding import bind_forward, gradient_of
from shardwise.engine.describe.description import Description, Out
from shardwise.engine.describe.factors import Factor, factors_of
from shardwise.engine.describe.kernel import Kernel
from shardwise.engine.describe.tensor import Tensor
from shardwise.schema import Argument, Output, Schema
from shardwise.spec import PartialKind

__all__: list[str] = []


def autograd_schema(name: str, forward: Schema, kernel: Kernel[...]) -> Schema | None:
    """It takes all the arguments and each output's gradient. None if nothing has a gradient."""
    ruled = [forward.args[at] for at in sorted(bind_forward(forward, kernel).sources.values())]
    inputs = [argument for argument in forward.args if argument.is_tensor]
    if not inputs or not forward.outputs or not set(inputs) <= set(ruled):
        return None
    taken, outputs = {argument.name for argument in forward.args}, []
    for output in forward.outputs:
        outputs.append(output.name)
        while not taken.isdisjoint(names := (outputs[-1], gradient_of(outputs[-1]))):
            outputs[-1] += "_out"
        taken.update(names)
    seeds = [Argument(gradient_of(n), o.type, None, True) for n, o in zip(outputs, forward.outputs)]
    return Schema(
        name,
        (*inputs, *seeds, *(argument for argument in forward.args if not argument.is_tensor)),
        tuple(Output(gradient_of(argument.name), argument.type, True) for argument in inputs),
        f"The gradient of {forward.name}, by autograd.",
        forward_args=tuple(argument.name for argument in forward.args),
        forward_outputs=tuple(outputs),
        by_autograd=True,
    )


def for_autograd(description: Description, differentiated: Sequence[Tensor]) -> Description:
    """The forward op's description, without the shardings that autograd would get wrong."""
    unsound = [*description.gradient_whole, *_unsound(description, differentiated)]
    for variant in filter(None, (description.variant, description.gradient_variant)):
        unsound += variant.over
    return description._replace(gradient_whole=unsound, gradient_variant=None)


def _unsound(description: Description, differentiated: Sequence[Tensor]) -> Iterator[Factor]:
    outs = [out for slot in description.outputs for out in _listed(slot)]
    outs = [out for out in outs if out.dtype is None or is_floating(out.dtype)]
    owned = [factors_of(description.inputs.get(tensor, ())) for tensor in differentiated]
    everything = [*description.inputs.values(), *(out.dims for out in outs)]
    for factor in {factor: None for dims in everything for factor in factors_of(dims)}:
        lacking = [out for out in outs if factor not in factors_of(out.dims)]
        # Every device would add all that comes from an output which each of them has in full.
        is_repeated = any(
            not factor.reduction or out.never_partial or factor in out.independent_of
            for out in lacking
        )
        is_summed_over = any(factor not in own and all(map(factor.meets, own)) for own in owned)
        if factor.reduction not in (None, PartialKind.SUM) or (is_repeated and is_summed_over):
            yield factor


def _listed(slot: Out | Sequence[Out] | None) -> Sequence[Out]:
    return [slot] if isinstance(slot, Out) else slot or ()

"""Describes one call of an op from its notation, as a rule in Python would."""

from collections.abc import Collection, Mapping
from functools import reduce
from typing import Any

from shardwise.dtypes import is_floating, promote
from shardwise.engine.describe.description import Description, Out, linear
from shardwise.engine.describe.factors import Dims, Factor, factors_of
from shardwise.engine.describe.tensor import Tensor
from shardwise.engine.notation.loops import Loops
from shardwise.engine.notation.ranks import Given
from shardwise.engine.notation.syntax import Input, Notation, Output, Pattern, names_in

__all__: list[str] = []


def describe(
    notation: Notation,
    loops: Loops,
    arguments: Mapping[str, Any],
    with_gradient: Collection[Pattern] | None = None,
) -> Description:
    """`with_gradient` are the tensors whose gradients a backward op takes or gives.

    Without a backward op, those are all the floating ones, as in autograd.
    """
    given = [each for each in loops.given if isinstance(each.pattern, Input)]
    inputs = {each.tensor: loops.dims(*each) for each in given}
    first = given[0].tensor.dtype if given else "float32"
    dtypes = {output: _dtype(output, arguments) or first for output in notation.outputs}

    groups = [[each for each in given if each.pattern.name in group] for group in notation.linear]
    groups = [group for group in groups if any(_reaches(group, *pair) for pair in dtypes.items())]
    if notation.prefers_rank:
        groups.sort(key=lambda group: -max(each.tensor.rank for each in group))
    outputs: list[Out | list[Out]] = []
    for output, dtype in dtypes.items():
        reached = [group for group in groups if _reaches(group, output, dtype)]
        is_spared = bool(groups) and not reached and not _reduces(output, notation)
        # A pending reduction that passes is given to every output that can be partial.
        groups = groups if is_spared else reached
        outs = [
            Out(
                loops.dims(output, item),
                dtype,
                never_partial=is_spared,
                independent_of=_unrelated(output, item, notation, loops),
            )
            for item in (loops.items(output) if output.length else [None])
        ]
        outputs.append(outs if output.length else outs[0])
    if isinstance(outputs[0], Out):
        outputs[0] = outputs[0]._replace(plus=arguments.get(notation.plus or ""))

    if with_gradient is None:
        with_gradient = [each.pattern for each in given if is_floating(each.tensor.dtype)]
        with_gradient += [output for output, dtype in dtypes.items() if is_floating(dtype)]
    sources = {each.tensor: each.pattern for each in given if each.pattern in with_gradient}
    sized = [f.name for f in notation.factors if f.name in notation.size_attributes]
    return Description(
        inputs,
        outputs,
        carries=[linear(*[each.tensor for each in group]) for group in groups],
        local=lambda shard: {name: shard.size(loops.factors(name)[0]) for name in sized},
        gradient_whole=_gradient_whole(notation, loops, sources, inputs, with_gradient),
    )


def _dtype(output: Output, arguments: Mapping[str, Any]) -> str | None:
    values = [arguments.get(name) for name in output.dtype_from]
    named = [value.dtype if isinstance(value, Tensor) else value for value in values if value]
    return reduce(promote, named) if named else output.dtype


def _reaches(group: list[Given], output: Output, dtype: str) -> bool:
    """Whether the output is made from the values of these inputs, in which the op is linear.

    No integer is linear in a floating input, so it must come from elsewhere, as an index does.
    """
    return any(
        names_in(each.pattern.axes).isdisjoint(output.independent_of)
        and (is_floating(dtype) or not is_floating(each.tensor.dtype))
        for each in group
    )


def _reduces(output: Output, notation: Notation) -> bool:
    others = names_in(output.axes).union(output.independent_of)
    return any(f.kind not in ("free", "whole") and f.name not in others for f in notation.factors)


def _unrelated(output: Output, item: int | None, notation: Notation, loops: Loops) -> list[Factor]:
    """The factors that the output is independent of, and those of the other items of a list."""
    found = [factor for name in output.independent_of for factor in loops.factors(name)]
    for named in notation.factors:
        if named.each and named.kind not in ("free", "whole"):
            found += [factor for factor in loops.factors(named.name) if factor.part != item]
    return found


def _gradient_whole(
    notation: Notation,
    loops: Loops,
    sources: Mapping[Tensor, Pattern],
    inputs: Mapping[Tensor, Dims],
    with_gradient: Collection[Pattern],
) -> list[Factor]:
    """The factors over which some input's gradient is not the sum of the devices' shares."""
    repeated = {name for o in notation.outputs if o in with_gradient for name in o.independent_of}
    is_shared = any(all(f.part is None for f in factors_of(inputs[tensor])) for tensor in sources)
    common = repeated.intersection(*(names_in(pattern.axes) for pattern in sources.values()))
    names = [
        named.name
        for named in notation.factors
        if named.kind not in ("free", "whole", "sum")
        # Every device would add all that comes from an output which is independent of the factor.
        or named.name in repeated - common
        # The same goes for an item that is not sharded as the others are.
        or (named.each and is_shared)
    ]
    return [factor for name in names for factor in loops.factors(name)]

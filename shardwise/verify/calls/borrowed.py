"""Sample calls for an op that has a built-in rule, from the built-in ops that have it too."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from shardwise.engine import Op
from shardwise.registry import OPS
from shardwise.sim.references import find_reference
from shardwise.verify.calls.made_up import Shapes

__all__: list[str] = []

_MOST = 12


def borrowed(op: Op) -> Iterator[tuple[Shapes, bool]]:
    """Calls, each with whether its gradient is to be checked."""
    return islice(_calls(op), _MOST)


def _calls(op: Op) -> Iterator[tuple[Shapes, bool]]:
    names = [argument.name for argument in op.schema.args]
    for lender in [each for each in OPS if each.kernel is op.kernel and each.has_reverse]:
        reference = find_reference(lender.name)
        for sample in reference.samples if reference else ():
            values = lender.bind(*sample.args, **sample.keywords)
            given = {
                argument.name: _shape(value) if argument.is_tensor else value
                for argument, value in zip(lender.schema.args, values)
            }
            # The two ops may name and order their arguments differently, but share the rule's.
            shared = op._argument_of.keys() & lender._argument_of.keys()
            keywords = {op._argument_of[key]: given[lender._argument_of[key]] for key in shared}
            yield dict(zip(names, op.bind(**keywords))), sample.differentiable


def _shape(tensor: Any) -> Any:
    if isinstance(tensor, list):
        return [_shape(item) for item in tensor]
    return getattr(tensor, "shape", tensor)

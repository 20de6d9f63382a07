"""Declares what an op computes, in NumPy, so that its rule can be checked against it.

    @reference(
        "gather",
        samples=[sample((4, 6), (5,), axis=1), sample((3, 5), (4,))],
        values={"index": indices(lambda call: call.x.shape[call.axis])},
    )
    def gather(x, index, axis):
        return np.take(x, index, axis)

A function gets the op's arguments that it names. Parameters before a `/` get the op's first
arguments instead, whatever their names, and `**rest` gets all others. Floating tensors are
float64. A shard may be empty, so a maximum needs its `initial`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from shardwise.sim.arrays import Array
from shardwise.sim.samples import (
    Sample,
    Values,
    booleans,
    indices,
    integers,
    sample,
    tensor,
    uniform,
)

__all__ = [
    "Array",
    "NoValues",
    "Sample",
    "Values",
    "booleans",
    "indices",
    "integers",
    "reference",
    "sample",
    "tensor",
    "torch_samples",
    "uniform",
    "variant",
]

Function = TypeVar("Function", bound=Callable[..., Any])

_BUILT_IN = "shardwise.sim.references"


class NoValues(NamedTuple):
    """Stands for an output with nothing to compare, such as `xshape` or a workspace.

    Its shape is checked if it is given. The backward op gets zeros in its place.
    """

    shape: Sequence[int] | None = None


class Reference(NamedTuple):
    function: Callable[..., Any]
    samples: Sequence[Sample]
    values: Mapping[str, Values]
    surrogates: Sequence[str] = ()


# What has been declared so far. `shardwise.sim.references` looks up with ours loaded.
REFERENCES: dict[str, Reference] = {}
VARIANTS: dict[tuple[str, str], Callable[..., Any]] = {}


def reference(
    *ops: str,
    samples: Sequence[Sample] = (),
    values: Mapping[str, Values] | None = None,
    surrogates: Sequence[str] = (),
) -> Callable[[Function], Function]:
    """Make a function the meaning of these ops. It returns the output, or a tuple of them.

    An output is an array, a list of arrays, None or `NoValues`. A random op names one more
    parameter, `noise`: uniform numbers in [0, 1), or None if the rule says that none are drawn.

    samples: calls to check. A rule in notation needs none. Nor does a backward op: it gets its
             forward op's, with the outputs computed and random gradients.
    values:  how to fill the tensor arguments that cannot hold just any numbers, by name.
    surrogates: a backward op's outputs that are meant to differ from the true derivative, as a
             straight-through estimator does. The others are compared with finite differences.
    """
    if isinstance(surrogates, str):
        raise TypeError(f"surrogates is {surrogates!r}, but it must be a list, even of one")

    def register(function: Function) -> Function:
        for op in ops:
            known = REFERENCES.get(op)
            if known is None or _replaces(function, known.function, op):
                REFERENCES[op] = Reference(function, tuple(samples), dict(values or {}), surrogates)
        return function

    return register


def torch_samples(
    op: str,
    samples: Sequence[Sample] = (),
    values: Mapping[str, Values] | None = None,
    surrogates: Sequence[str] = (),
) -> None:
    """Give `reference`'s options to an op whose `torch_op` is its reference."""
    reference(op, samples=samples, values=values, surrogates=surrogates)(by_torch_op)


def by_torch_op() -> None:
    """Stands for the function of such an op."""


def variant(name: str, *ops: str) -> Callable[[Function], Function]:
    """Make a function what a device runs when the local call of one of these ops has this variant.

    It may name the variant's parameters, too. If the variant has all-reduces, it is a generator
    that yields each in turn, as in `total = yield "sum", part`, and returns the outputs. Its
    all-to-alls are `rows, own = yield "dispatch", rows, destinations` and
    `(rows,) = yield "combine", rows`.
    """

    def register(function: Function) -> Function:
        for op in ops:
            known = VARIANTS.get((op, name))
            if known is None or _replaces(function, known, f"{op} ({name})"):
                VARIANTS[op, name] = function
        return function

    return register


def call_with(function: Callable[..., Any], arguments: Mapping[str, object]) -> Any:
    """Call a function with the arguments that it names. They come in the op's order."""
    leading, names, takes_rest = _parameters(function)
    items = list(arguments.items())
    keywords = {name: value for name, value in items[leading:] if takes_rest or name in names}
    return function(*[value for _, value in items[:leading]], **keywords)


def takes_noise(function: Callable[..., Any]) -> bool:
    return "noise" in _parameters(function)[1]


@cache
def _parameters(function: Callable[..., Any]) -> tuple[int, frozenset[str], bool]:
    parameters = inspect.signature(function).parameters.values()
    return (
        sum(p.kind is p.POSITIONAL_ONLY for p in parameters),
        frozenset(
            p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        ),
        any(p.kind is p.VAR_KEYWORD for p in parameters),
    )


def _replaces(new: Callable[..., Any], old: Callable[..., Any], what: str) -> bool:
    """A user's function replaces an earlier one, and ours replace none."""
    if is_built_in(new) and is_built_in(old):
        raise ValueError(f"{what} has two references, in {old.__module__} and {new.__module__}")
    return not is_built_in(new)


def is_built_in(function: Callable[..., Any]) -> bool:
    return getattr(function, "__module__", "").startswith(_BUILT_IN)

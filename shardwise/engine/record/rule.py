"""A rule bound to one call's shapes, dtypes and attributes. It knows no mesh.

Every part is an immutable tuple of plain values. Factors, inputs and outputs are referred to by
their positions in `Constraints`.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from shardwise.engine.describe.factors import product

__all__ = [
    "Axis",
    "BoundContraction",
    "BoundFactor",
    "BoundInput",
    "BoundOutput",
    "BoundRule",
    "Constraints",
    "Linearity",
    "LocalRule",
    "Preferences",
]

# A factor, or a product of factors, major first. () is an axis of size 1 that no loop runs over.
Axis = int | tuple[int, ...]
Axes = tuple[Axis, ...]
Shape = tuple[int, ...] | Any  # None only where an op without a rule leaves even the rank unknown
Values = tuple[tuple[str, Any], ...]  # by name: constants, expressions, and tuples of them

# The kinds of factor, besides the reductions.
FREE = "free"
WHOLE = "whole"

# How the op uses an input.
READ = "read"
UNREAD = "unread"  # only its shard's shape counts, so its pending reductions may stay
SLICED = "sliced"  # it stays replicated, and each device reads its slice
REPLICATED = "replicated"  # the rule gives it no axes
IGNORED = "ignored"  # it stays as it is, and a device gets a stand-in of the right shape


class BoundFactor(NamedTuple):
    size: int  # -1 if unknown
    kind: str  # "free", "whole", or the pending reduction that sharding it leaves
    name: str = ""
    even: bool = False  # it may be cut only into equal shards
    part: int | None = None  # factors of different parts may be sharded on the same mesh axis


class BoundInput(NamedTuple):
    name: str  # the argument's; "x[0]" for an item of a list
    shape: Shape
    dtype: str
    axes: Axes
    use: str = READ


class BoundOutput(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    axes: Axes
    reduces: tuple[int, ...] = ()  # the factors that, when sharded, leave it partial
    never_partial: bool = False  # not even the inputs' pending reductions reach it
    plus: int | None = None  # an input that is added once, and so must be partial as this is
    sliced: bool = False  # it is not sharded: each device computes a slice, and pads it with zeros
    is_opaque: bool = False  # only the op's backward op can read it


class Linearity(NamedTuple):
    """A pending reduction of these kinds passes through the op, if just these inputs have it."""

    inputs: tuple[int, ...]
    kinds: frozenset[str]


class Constraints(NamedTuple):
    """Which shardings are sound."""

    factors: tuple[BoundFactor, ...]
    inputs: tuple[BoundInput, ...]  # in the op's order, without those that are absent
    outputs: tuple[BoundOutput, ...]
    linearity: tuple[Linearity, ...] = ()  # alternatives: a call uses one at most
    compound_axes: tuple[tuple[int, ...], ...] = ()  # the tensors' axes that are products
    alike: tuple[int, ...] = ()  # factors of different parts that are sharded together
    contiguous: tuple[int, ...] = ()  # factors that cannot be sharded in strides
    needs_variant: tuple[int, ...] = ()  # once one of these is sharded, the variant runs
    # Rows and their destinations, or nothing. A mesh axis on both leaves no reduction pending.
    routed: tuple[int, ...] = ()
    # A factor and its groups, or nothing. The second takes the first's cuts up to one that would
    # split a group. If there is one, the variant runs.
    grouped: tuple[int, ...] = ()


class Preferences(NamedTuple):
    """How shardwise picks among sound answers when the given layouts conflict."""

    input_priority: tuple[int, ...] = ()  # highest first; empty means in the op's order
    factor_priority: tuple[int, ...] = ()  # highest first; it outranks the inputs' priority
    stacks: bool = False  # inputs that shard one factor on different mesh axes keep both
    relocates: bool = False  # a mesh axis that would be gathered shards another factor instead
    runs: tuple[tuple[int, ...], ...] = ()  # the first of each takes the mesh axes the rest lose
    gathered: tuple[int, ...] = ()  # factors that could be sharded, but are not
    all_or_none: tuple[Linearity, ...] = ()  # these pass all their pending reductions, or none


NO_PREFERENCES = Preferences()


class LocalRule(NamedTuple):
    """What a device runs. Values are None if the rule computes them by more than arithmetic."""

    attributes: Values | None = ()  # those that differ from the call's once a factor is sharded
    variant: str | None = None
    parameters: Values | None = ()  # of the variant
    all_reduces: tuple[tuple[str, Axes], ...] = ()  # in the variant: each one's kind and buffer
    noise: Axes | None = None  # the axes of the random numbers that the op draws
    all_to_alls: tuple[tuple[str, Axes], ...] = ()  # in the variant, after the all-reduces
    ragged: tuple[int, ...] = ()  # the outputs whose local size depends on the routing


class BoundContraction(NamedTuple):
    """A matrix product or a convolution: a multiplication and an addition per index."""

    factors: tuple[int, ...]
    outputs: tuple[int, ...]  # it need not run unless one of these is used
    visible: tuple[int, int] = (1, 1)  # the fraction of it that a causal mask or a window leaves

    def flops(self, sizes: Sequence[int]) -> int:
        """With these sizes for all the factors, global or a device's; -1 if one is unknown.

        A device is taken to have its fair share of what is visible.
        """
        dense = product([2, *[sizes[factor] for factor in self.factors]])
        return dense if dense < 0 else dense * self.visible[0] // self.visible[1]


class BoundRule(NamedTuple):
    op: str
    constraints: Constraints
    preferences: Preferences = NO_PREFERENCES
    local: LocalRule = LocalRule()
    contractions: tuple[BoundContraction, ...] = ()
    unread: tuple[int, ...] = ()  # the inputs whose data need be neither moved nor kept
    views: tuple[tuple[int, int], ...] = ()  # an input, and an output that shares its memory
    in_place: tuple[tuple[int, int], ...] = ()  # an input, and an output that may overwrite it

    @property
    def flops(self) -> int:
        """Of the op's products, convolutions and attention, on all devices; -1 if unknown."""
        sizes = [factor.size for factor in self.constraints.factors]
        counts = [contraction.flops(sizes) for contraction in self.contractions]
        return -1 if -1 in counts else sum(counts)

    def to_json(self) -> str:
        from shardwise.engine.record import stored

        return stored.dumps(self, flops=self.flops)

    @classmethod
    def from_json(cls, text: str | bytes) -> "BoundRule":
        from shardwise.engine.record import stored

        return stored.loads(cls, text)  # type: ignore[no-any-return]


def factors_in(axes: Iterable[Axis]) -> list[int]:
    found: list[int] = []
    for axis in axes:
        if isinstance(axis, int):
            found.append(axis)
        else:
            found += axis
    return found


def shape_in(axes: Iterable[Axis], sizes: Sequence[int]) -> tuple[int, ...]:
    """The axes' lengths, given a size for each factor."""
    return tuple([product([sizes[factor] for factor in factors_in([axis])]) for axis in axes])


def meet(first: BoundFactor, second: BoundFactor) -> bool:
    """Whether the two are in one loop nest, and so cannot share a mesh axis."""
    return first.part is None or second.part is None or first.part == second.part

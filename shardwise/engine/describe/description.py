"""What a rule says about an op. All three directions of inference are derived from it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from shardwise.engine.describe.factors import Dim, Dims, Factor, whole
from shardwise.engine.describe.tensor import Tensor
from shardwise.spec import LINEAR_KINDS, PartialKind

__all__ = [
    "AllReduce",
    "AllToAll",
    "Band",
    "Carry",
    "Contraction",
    "Description",
    "Out",
    "Shard",
    "Variant",
    "commutes",
    "linear",
    "moves",
    "opaque",
]


class Out(NamedTuple):
    """An output."""

    dims: Dims
    dtype: str | None = None  # None: that of the first input
    plus: Tensor | None = None  # an input that is added once, however the output is partial
    never_partial: bool = False  # a mask, say, which no input's values enter
    shape_only: bool = False  # it holds no values, and only tells the backward op a shape
    is_opaque: bool = False
    independent_of: Sequence[Factor] = ()  # reduced factors that do not leave this output partial
    is_ragged: bool = False  # opaque, and with a row for each that a dispatch brought to the device


def opaque(*shape: int, dtype: str | None = None) -> Out:
    """An output that only the op's own backward kernel can read, such as a workspace."""
    return Out([whole(size) for size in shape], dtype, never_partial=True, is_opaque=True)


class Carry(NamedTuple):
    """Pending reductions of these kinds pass through the op, if all these operands have them."""

    operands: Sequence[object]
    kinds: Collection[str]
    all_or_none: bool = False  # if one conflicts with a sharding, they are all resolved


_ALL_KINDS = frozenset(PartialKind)
_new = tuple.__new__  # a named tuple's own constructor takes twice as long


def linear(*operands: Tensor | None) -> Carry:
    """The op is linear in these operands together."""
    return _new(Carry, (operands, LINEAR_KINDS, False))


def moves(*operands: Tensor | None) -> Carry:
    """The op only moves or copies these operands' elements, so any pending reduction passes."""
    return _new(Carry, (operands, _ALL_KINDS, False))


def commutes(kind: str, *operands: Tensor | None) -> Carry:
    """The op commutes with one kind of reduction, as a maximum does with "max"."""
    return Carry(operands, (kind,))


class Shard(Protocol):
    """One device's share of the factors."""

    def size(self, dim: Dim) -> int: ...

    def shape(self, dims: Dims) -> tuple[int, ...]: ...

    def start(self, factor: Factor) -> int: ...

    def starts(self, factor: Factor) -> tuple[int, ...]:
        """Of each of its equal pieces, which are several if the factor is sharded in strides."""


Localize = Callable[[Shard], Mapping[str, object]]


class AllReduce(NamedTuple):
    """A reduction inside a variant, across the devices that shard its factors."""

    dims: Dims
    kind: str = "sum"


class AllToAll(NamedTuple):
    """Rows of `Description.routed` that travel inside a variant, in numbers that the data decides.

    A dispatch takes each row to the device that holds its destination, and a combine back.
    """

    dims: Dims  # before a dispatch, or after a combine
    kind: Literal["dispatch", "combine"]


class Variant(NamedTuple):
    """What each device runs instead of the plain op, once a factor in `over` is sharded."""

    name: str
    over: Sequence[Factor]
    parameters: Localize | None = None
    all_reduces: Sequence[AllReduce] = ()
    all_to_alls: Sequence[AllToAll] = ()  # they run after the all-reduces
    strides: bool = False  # it can run on several pieces of each factor in `over`


class Band(NamedTuple):
    """The pairs of indices with `lowest <= column - row <= highest`. None is no bound."""

    rows: Factor
    columns: Factor
    lowest: int | None = None
    highest: int | None = None


class Contraction(NamedTuple):
    """A matrix product or a convolution inside the op, for counting FLOPs."""

    loops: Dims  # it multiplies and adds once for each of their indices
    left: Sequence[Tensor | None]  # the inputs that each of its two operands is computed from
    right: Sequence[Tensor | None]
    band: Band | None = None  # all that a causal mask or a window leaves of it


class Description(NamedTuple):
    """An op's factors, for one set of shapes and attributes, as a rule writes them down.

    The engine freezes it into a `BoundRule`, which keeps constraints apart from preferences. A
    field that is marked as a preference never changes which shardings are sound.
    """

    # The axes of each input Tensor. An absent input (None) is skipped; one left out is replicated.
    inputs: Mapping[Any, Dims]
    outputs: Sequence[Out | Sequence[Out] | None]
    # Alternatives, highest priority first: the first that passes a pending reduction is used.
    carries: Sequence[Carry] = ()
    # Preference: which factor gets a mesh axis in a conflict, highest first; else the first seen.
    priority: Sequence[Dim] = ()
    # Preference: inputs that shard one factor on different mesh axes keep both.
    stacks: bool = False
    # Preference: a mesh axis that only some inputs have, and cannot keep, goes to another axis.
    relocates: bool = False
    # Preference: of factors that are one stretch of memory, the first takes the axes the rest lose.
    runs: Sequence[Sequence[Factor]] = ()
    # Factors of different parts that are sharded alike all the same.
    alike: Sequence[Factor] = ()
    # Factors whose start `local` asks for, so that a device must hold one piece of each.
    located: Sequence[Factor] = ()
    # Attributes that a device must be given differently, by the rule's parameter names.
    local: Localize | None = None
    variant: Variant | None = None
    gradient_variant: Variant | None = None
    # Preference: in the backward op, forward tensors take priority over gradients.
    gradient_yields: bool = False
    # Factors that the backward op cannot have sharded, although the forward op can.
    gradient_whole: Sequence[Factor] = ()
    # Inputs that stay replicated, while each device reads only its slice.
    sliced: Sequence[Tensor | None] = ()
    # Inputs of which only the shape is read.
    unread: Sequence[Tensor | None] = ()
    # The axes of the random numbers that the op draws.
    noise: Dims | None = None
    # Preference: factors that the backward op gathers, although it could have them sharded.
    gradient_gathers: Sequence[Factor] = ()
    # None: one product if the op is linear in two inputs that share a summed factor, else none.
    contractions: Sequence[Contraction] | None = None
    # Rows, and the destinations that the data picks for them. The two may share a mesh axis.
    routed: tuple[Factor, Factor] | None = None
    # A factor, and one for its equal groups of neighbours, which takes those of its cuts that leave
    # the groups whole. If there are others, devices share a group, and the variant runs.
    grouped: tuple[Factor, Factor] | None = None

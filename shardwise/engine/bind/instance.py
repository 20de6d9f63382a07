"""What a rule has said about one call: the frozen parts that the solver reads, and their source."""

from collections.abc import Iterable, Sequence
from typing import Any

from shardwise.engine.describe.description import Description, Variant
from shardwise.engine.describe.factors import Dims, Factor, size_of
from shardwise.engine.describe.tensor import Tensor
from shardwise.engine.record.rule import (
    FREE,
    READ,
    REPLICATED,
    SLICED,
    UNREAD,
    WHOLE,
    Axes,
    Axis,
    BoundFactor,
    BoundInput,
    BoundRule,
    Constraints,
    Preferences,
)
from shardwise.errors import ShardingError

__all__: list[str] = []

# Where each argument or output is among the flat tensors: one, a list of them, or none.
Form = tuple[int | slice | None, ...]

# A named tuple's own constructor takes twice as long, which a first call would notice.
new = tuple.__new__


class Instance:
    """Built by `forward_instance` or `gradient_instance`, and then shared by equal calls."""

    __slots__ = (
        "args",
        "constraints",
        "description",
        "input_form",
        "numbers",
        "output_form",
        "preferences",
        "rule",
        "tensors",
        "variant",
    )
    args: tuple[Any, ...]  # checked; the layouts are those of whichever call came first
    constraints: Constraints
    preferences: Preferences
    input_form: Form | None  # None: one tensor each
    output_form: Form | None
    description: Description
    variant: Variant | None  # the description's, for this direction
    numbers: dict[Factor, int]
    # The description's tensor behind each input of a forward op, or each output of a backward op.
    tensors: list[Tensor]
    rule: BoundRule | None  # completed when it is first asked for


class Numbering:
    """Numbers a description's factors in the order in which they are met, and freezes them."""

    __slots__ = ("compound_axes", "factors", "numbers", "parts", "reduced")

    def __init__(self) -> None:
        self.numbers: dict[Factor, int] = {}
        self.factors: list[BoundFactor] = []
        self.reduced: tuple[int, ...] = ()
        self.compound_axes: tuple[tuple[int, ...], ...] = ()
        self.parts: list[object] = []

    def axes(self, dims: Dims) -> tuple[Axes, tuple[int, ...]]:
        """A tensor's axes, and their sizes."""
        numbers = self.numbers
        axes: list[Axis] = []
        sizes = []
        for dim in dims:
            if not isinstance(dim, Factor):
                axes.append(self._compound(dim) if dim else ())
                sizes.append(size_of(dim) if dim else 1)
                continue
            sizes.append(dim.size)
            if dim in numbers:
                axes.append(numbers[dim])
                continue
            number = numbers[dim] = len(numbers)
            axes.append(number)
            part = None if dim.part is None else self._part(dim.part)
            if dim.is_whole or dim.reduction is None:
                record = (dim.size, WHOLE if dim.is_whole else FREE, dim.name, dim.even, part)
            else:
                self.reduced += (number,)
                is_even = dim.even or dim.reduction == "avg"
                record = (dim.size, dim.reduction, dim.name, is_even, part)
            self.factors.append(new(BoundFactor, record))
        return tuple(axes), tuple(sizes)

    def input(self, tensor: Tensor, description: Description) -> BoundInput:
        dims = description.inputs.get(tensor)
        if dims is None:
            return BoundInput(tensor.name, tensor.shape, tensor.dtype, (), REPLICATED)
        axes, needed = self.axes(dims)
        if needed != tensor.shape:
            check_shape(tensor.name, tensor.shape, needed)
        use = READ
        if tensor in description.unread:
            use = UNREAD
        elif tensor in description.sliced:
            use = SLICED
        return new(BoundInput, (tensor.name, tensor.shape, tensor.dtype, axes, use))

    def known(self, dims: Iterable[object]) -> tuple[int, ...]:
        """The numbers of those that are factors of some tensor."""
        numbers: dict[Any, int] = self.numbers
        return tuple([numbers[dim] for dim in dims if dim in numbers]) if dims else ()

    def _compound(self, dim: Sequence[Factor]) -> tuple[int, ...]:
        axis: Any = self.axes(dim)[0]
        if axis not in self.compound_axes:
            self.compound_axes += (axis,)
        return axis  # type: ignore[no-any-return]

    def _part(self, part: object) -> int:
        if part not in self.parts:
            self.parts.append(part)
        return self.parts.index(part)


def check_shape(name: str, shape: tuple[int, ...], needed: tuple[int, ...]) -> None:
    if len(shape) != len(needed) or any(
        size != other and size >= 0 and other >= 0 for size, other in zip(shape, needed)
    ):
        raise ShardingError(
            f"{name} has shape {list(shape)}, but the other arguments call for {list(needed)}"
        )


def flattened(slots: Iterable[Any]) -> tuple[list[Any], Form]:
    """The items of slots that each hold one, a list of them, or None; and where each slot's are."""
    items: list[Any] = []
    form: list[int | slice | None] = []
    for slot in slots:
        if type(slot) is list:
            form.append(slice(len(items), len(items) + len(slot)))
            items += slot
        elif slot is None:
            form.append(None)
        else:
            form.append(len(items))
            items.append(slot)
    return items, tuple(form)


def regrouped(items: Sequence[Any], form: Form | None) -> Sequence[Any]:
    """The slots that `flattened` took apart, with tuples for lists."""
    if form is None:
        return items
    items = tuple(items)
    return [None if at is None else items[at] for at in form]

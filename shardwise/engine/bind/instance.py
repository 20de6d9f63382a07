"""What a rule has said about one call: the frozen parts that the solver reads, and their source."""

from collections.abc import Iterable, Sequence
from typing import Any

from shardwise.engine.describe.description import Description, Variant
from shardwise.engine.describe.factors import Dims, Factor, product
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
    """Built by `ForwardRule` or `gradient_instance`, and then shared by equal calls."""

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

    __slots__ = ("_dims", "_numbered", "compound_axes", "factors", "numbers", "parts", "reduced")
    numbers: dict[Factor, int]
    factors: list[BoundFactor]
    reduced: tuple[int, ...]
    compound_axes: tuple[tuple[int, ...], ...]
    parts: tuple[object, ...]
    _dims: Dims | None  # the latest tensor's, which the next often has too
    _numbered: tuple[Axes, tuple[int, ...]]

    def axes(self, dims: Dims) -> tuple[Axes, tuple[int, ...]]:
        """A tensor's axes, and their sizes."""
        if dims is self._dims:
            return self._numbered
        numbers = self.numbers
        axes: list[Axis] = []
        sizes = []
        for dim in dims:
            if not isinstance(dim, Factor):
                axis, size = self._compound(dim) if dim else ((), 1)
                axes.append(axis)
                sizes.append(size)
                continue
            sizes.append(dim.size)
            if dim in numbers:
                axes.append(numbers[dim])
                continue
            numbers[dim] = number = len(numbers)
            axes.append(number)
            if dim.reduction is None and dim.part is None:
                record = (dim.size, WHOLE if dim.is_whole else FREE, dim.name, dim.even, None)
            else:
                record = self._record(dim)
            self.factors.append(new(BoundFactor, record))
        self._dims = dims
        self._numbered = numbered = tuple(axes), tuple(sizes)
        return numbered

    def inputs(self, tensors: list[Tensor], description: Description) -> list[BoundInput]:
        inputs = []
        described, unread, sliced = description.inputs, description.unread, description.sliced
        for tensor in tensors:
            dims = described.get(tensor)
            if dims is None:
                inputs.append(BoundInput(tensor.name, tensor.shape, tensor.dtype, (), REPLICATED))
                continue
            axes, needed = self.axes(dims)
            if needed != tensor.shape:
                check_shape(tensor.name, tensor.shape, needed)
            use = UNREAD if tensor in unread else SLICED if tensor in sliced else READ
            inputs.append(new(BoundInput, (tensor.name, tensor.shape, tensor.dtype, axes, use)))
        return inputs

    def known(self, dims: Iterable[object]) -> tuple[int, ...]:
        """The numbers of those that are factors of some tensor."""
        numbers: dict[Any, int] = self.numbers
        known: tuple[int, ...] = ()
        for dim in dims:
            if dim in numbers:
                known += (numbers[dim],)
        return known

    def _compound(self, dim: Sequence[Factor]) -> tuple[Any, int]:
        axis: Any
        axis, sizes = self.axes(dim)
        if axis not in self.compound_axes:
            self.compound_axes += (axis,)
        return axis, product(sizes)

    def _record(self, factor: Factor) -> tuple[Any, ...]:
        """The fields of a factor that is reduced, or in a part."""
        part = None
        if factor.part is not None:
            if factor.part not in self.parts:
                self.parts += (factor.part,)
            part = self.parts.index(factor.part)
        if factor.is_whole or factor.reduction is None:
            return factor.size, WHOLE if factor.is_whole else FREE, factor.name, factor.even, part
        self.reduced += (len(self.factors),)
        is_even = factor.even or factor.reduction == "avg"
        return factor.size, factor.reduction, factor.name, is_even, part


def new_numbering() -> Numbering:
    numbering = Numbering()
    numbering.numbers, numbering.factors, numbering._dims = {}, [], None
    numbering.reduced = numbering.compound_axes = numbering.parts = ()
    return numbering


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
    slots = []
    for at in form:
        slots.append(None if at is None else items[at])
    return slots

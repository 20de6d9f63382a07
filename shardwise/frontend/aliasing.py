"""PyTorch's views and in-place ops, restated for a graph whose tensors never change.

A write to a view is carried up to the tensor that it is a view of. Any other view of that tensor
is taken again when it is next read.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod

from shardwise.errors import ShardingError
from shardwise.frontend.builder import Builder, Tensor
from shardwise.frontend.program import Call, Ref

_ALWAYS_VIEWS = (
    "alias as_strided broadcast_to chunk detach diagonal expand expand_as mT movedim moveaxis "
    "narrow numpy_T permute select slice split split_with_sizes squeeze swapaxes swapdims t "
    "tensor_split transpose unbind unflatten unfold unsqueeze view view_as _unsafe_view "
    "atleast_1d atleast_2d atleast_3d dsplit hsplit vsplit imag real mH matrix_H adjoint positive "
    "resolve_conj resolve_neg conj _conj view_as_complex view_as_real"
)
_VIEWS_WHERE_POSSIBLE = frozenset({"reshape", "reshape_as", "flatten", "ravel"})
_SAME_UNLESS_CHANGED = frozenset({"contiguous", "to", "type_as"})
_SAME_UNLESS_TRAINING = frozenset({"dropout", "feature_dropout"})


def as_view(op: str) -> str:
    """The view that an op such as `aten.unfold_copy.default` copies. Any other op is its own."""
    name, is_copy, overload = op.removeprefix("aten.").partition("_copy.")
    return f"aten.{name}.{overload}" if is_copy and name in _ALWAYS_VIEWS.split() else op


def returns_view(call: Call) -> bool:
    """Whether the call's results share memory with its first argument."""
    namespace, _, rest = call.op.partition(".")
    name, given = rest.partition(".")[0], next(iter(call.arguments.values()), None)
    if namespace != "aten" or not isinstance(given, Ref) or not call.results or not call.results[0]:
        return False
    result = call.results[0]
    if call.is_view:
        return True
    if name in _VIEWS_WHERE_POSSIBLE:
        return given.is_contiguous or not result.is_contiguous
    if name in _SAME_UNLESS_CHANGED:
        return given[1:] == result[1:] and not call.arguments.get("copy")
    if name in _SAME_UNLESS_TRAINING:
        return not (call.arguments["train"] and call.arguments["p"])
    return name in _ALWAYS_VIEWS.split()


@dataclass(eq=False)
class Cell:
    """What a tensor of the program holds now."""

    tensor: Tensor
    base: Cell | None = None  # for a view
    take: Callable[[Tensor], Tensor] | None = None  # the view, from its base
    taken_from: Tensor | None = None
    ref: Ref | None = None  # for a tensor that is no view

    @property
    def root(self) -> Cell:
        return self.base.root if self.base else self

    def read(self) -> Tensor:
        if self.base and self.take and (whole := self.base.read()) is not self.taken_from:
            self.tensor, self.taken_from = self.take(whole), whole
        return self.tensor

    def write(self, b: Builder, tensor: Tensor) -> None:
        if self.base and self.take:
            self.base.write(b, _put_back(b, self.base.read(), self.take, tensor))
            self.taken_from = self.base.read()
        self.tensor = tensor


def storage_of(b: Builder, cell: Cell) -> tuple[Cell, int] | None:
    """The memory behind a tensor as a flat view, and where that starts. None if it has gaps."""
    root = cell.root
    assert root.ref is not None
    shape, strides = root.ref.shape, root.ref.strides
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    in_order = root.ref._replace(
        shape=tuple(shape[axis] for axis in order), strides=tuple(strides[axis] for axis in order)
    )
    if not in_order.is_contiguous or root.ref.dtype != cell.tensor.dtype:
        return None
    view = root
    for take in partial(b.transpose, order=order), partial(b.reshape, shape=[prod(shape)]):
        whole = view.read()
        view = Cell(take(whole), view, take, whole)
    return view, root.ref.offset


def _put_back(b: Builder, whole: Tensor, take: Callable[[Tensor], Tensor], part: Tensor) -> Tensor:
    """`whole`, with `part` in the place that `take` views."""
    if part.dtype != whole.dtype:
        raise ShardingError(
            f"{b.module or 'the top module'} writes to a {whole.dtype} tensor through a view "
            f"of it as {part.dtype}, which cannot be planned; write to a copy"
        )
    stand_in = Tensor(whole.shape, whole.dtype)
    view = take(stand_in)
    if view is stand_in:
        if whole.has_gradient and not take(whole).has_gradient:  # a write through detach()
            return b.add(b.subtract(whole, b.detach(whole)), b.detach(part))
        return part
    if (cut := view.made_by("slice")) and cut["input"] is stand_in:
        [axis], [start], [stop] = cut["axes"], cut["starts"], cut["ends"]
        middle = b.unsqueeze(part, [axis]) if cut["decrease_axis"] else part
        before, after = b.narrow(whole, axis, 0, start), b.narrow(
            whole, axis, stop, whole.shape[axis]
        )
        return b.join([before, middle, after], axis)
    if (turn := view.made_by("transpose")) and turn["x"] is stand_in:
        return b.transpose(part, [list(turn["perm"]).index(at) for at in range(whole.ndim)])
    if view.made_by("reshape") or view.made_by("squeeze") or view.made_by("unsqueeze"):
        return b.reshape(part, whole.shape)
    # Any other view: take it of the elements' positions, to learn which ones it holds.
    count = prod(whole.shape)
    positions = take(b.reshape(b.arange(0, count), whole.shape))
    flat = b.index_put(b.reshape(whole, [count]), [positions], part)
    return b.reshape(flat, whole.shape)

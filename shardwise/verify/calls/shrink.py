"""Makes a failing case as small as it gets."""

from collections.abc import Callable, Iterator

from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec
from shardwise.verify.calls.cases import Case
from shardwise.verify.calls.layouts import Layouts

__all__: list[str] = []

Change = Callable[[TensorSpec], TensorSpec]


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    """A case that fails, although none that is one step simpler does."""
    while (smaller := next(filter(fails, _simpler(case)), None)) is not None:
        case = smaller
    return case


def _simpler(case: Case) -> Iterator[Case]:
    if case.strides:
        yield case._replace(strides=False)
    sizes = dict(case.mesh.axes)
    for axis, size in sizes.items():
        if len(sizes) > 1:
            yield from moved(case, Mesh({name: n for name, n in sizes.items() if name != axis}))
        if size > 2:
            yield from moved(case, Mesh({**sizes, axis: size - 1}))
    for label, spec in case.inputs.items():
        for plainer in _plainer(spec):
            yield case._replace(inputs={**case.inputs, label: plainer})
    wanted = case.wanted or {}
    for label, spec in wanted.items():
        if len(wanted) > 1:
            yield case._replace(wanted={k: other for k, other in wanted.items() if k != label})
        for plainer in _plainer(spec):
            yield case._replace(wanted={**wanted, label: plainer})
    for size in sorted({n for spec in case.inputs.values() for n in spec.shape}, reverse=True):
        for smaller in range(1, size):
            yield from _resized(case, size, smaller)


def moved(case: Case, mesh: Mesh) -> Iterator[Case]:
    """The case on a mesh with fewer axes or other sizes, if its strides allow that."""
    return _changed(case._replace(mesh=mesh), lambda spec: _only_on(spec, mesh, set(mesh.names)))


def _resized(case: Case, old: int, new: int) -> Iterator[Case]:
    """Axes of one size shrink together, which keeps most calls valid."""
    resizing = {old: old, **dict(case.resizing)}
    pairs = tuple((size, new if now == old else now) for size, now in resizing.items())
    return _changed(
        case._replace(resizing=pairs),
        lambda spec: spec.replace(shape=[new if size == old else size for size in spec.shape]),
    )


def _changed(case: Case, change: Change) -> Iterator[Case]:
    def each(layouts: Layouts) -> Layouts:
        return {label: change(spec) for label, spec in layouts.items()}

    try:
        changed = case._replace(inputs=each(case.inputs), wanted=case.wanted and each(case.wanted))
    except ShardingError:
        return
    yield changed


def _plainer(spec: TensorSpec) -> Iterator[TensorSpec]:
    used = [*spec.partial, *(axis for axes in spec.dims for axis in axes)]
    if spec.cuts != spec.dims:
        yield spec.replace(dims=spec.dims)
    else:
        yield from (_only_on(spec, spec.mesh, set(used) - {axis}) for axis in used)


def _only_on(spec: TensorSpec, mesh: Mesh, axes: set[str]) -> TensorSpec:
    dims = [[cut for cut in cuts if isinstance(cut, int) or cut in axes] for cuts in spec.cuts]
    partial = {axis: kind for axis, kind in spec.partial.items() if axis in axes}
    return mesh.tensor(spec.shape, dims, partial=partial, dtype=spec.dtype)

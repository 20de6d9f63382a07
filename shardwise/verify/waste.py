"""Finds inputs that a rule reshards, although the plain op would have been right on them."""

from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from shardwise.engine import LocalCall, Result
from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec
from shardwise.verify.cases import Case
from shardwise.verify.compare import Mismatch, agree
from shardwise.verify.labels import labelled, name_of, substituted
from shardwise.verify.layouts import Layouts, all_layouts, on_mesh, partial_kinds
from shardwise.verify.reference import Move, NoValues, accepted_waste
from shardwise.verify.shrink import moved
from shardwise.verify.simulate import Program
from shardwise.verify.trial import Trial
from shardwise.verify.waste_kinds import ENGINE_WIDE

__all__: list[str] = []


class Needless(NamedTuple):
    moves: Sequence[Move]
    outputs: Layouts  # as they would have been
    reason: str | None


def moves_of(trial: Trial, case: Case, answer: Result[Any, Any]) -> list[Move]:
    """The changes of layout that cost communication."""
    changed = {
        label: required
        for label, required in labelled(answer.inputs).items()
        if required != case.inputs[label] and not _only_slices(case.inputs[label], required)
    }
    if not changed:
        return []
    example, unread = trial.example, answer.unread
    call = SimpleNamespace(**substituted(example.arguments, case.inputs))
    return [
        Move(example.op.name, name_of(label), case.inputs[label], required, call)
        for label, required in changed.items()
        if name_of(label) not in unread
    ]


def needless(
    trial: Trial, case: Case, moves: Sequence[Move], redrawn: Callable[[], Sequence[Trial]]
) -> Needless | None:
    """A layout counts only if it also works on other data, and on a mesh of other sizes."""
    outputs = _as_given(trial, case)
    if outputs is None or _is_constant([trial, *redrawn()]):
        return None
    larger = Mesh({axis: size + 1 for axis, size in case.mesh.axes.items()})
    others = [(trial, other) for other in moved(case, larger)] + [(t, case) for t in redrawn()]
    if any(_as_given(*other) is None for other in others):
        return None
    known = [*accepted_waste(trial.example.op.name), *ENGINE_WIDE]
    reasons = (kind.reason for kind in known if kind.when is None or any(map(kind.when, moves)))
    return Needless(moves, outputs, next(reasons, None))


def _only_slices(given: TensorSpec, required: TensorSpec) -> bool:
    kept = all(cuts[: len(old)] == old for old, cuts in zip(given.cuts, required.cuts))
    return kept and given.partial.items() <= required.partial.items()


def _is_constant(trials: Sequence[Trial]) -> bool:
    """Outputs that never change, such as those of `equal` on random numbers, fit any layout."""
    return all(
        isinstance(first, NoValues)
        or (first.shape == other.expected[label].shape and agree(other.expected[label], first))
        for label, first in trials[0].expected.items()
        for other in trials[1:]
    )


def _as_given(trial: Trial, case: Case) -> Layouts | None:
    """Layouts under which the plain op's outputs are right, if there are any."""
    op, arguments = trial.example.op, trial.example.arguments
    attributes = {a.name: arguments[a.name] for a in op.schema.args if not a.is_tensor}
    program = Program([LocalCall(op.name, attributes)] * case.mesh.size, {})
    try:
        shards = trial.run(program, case.inputs)
    except Mismatch:
        return None
    found = {}
    for label, spec in trial.outputs.items():
        if not isinstance(trial.expected.get(label), NoValues | None):
            right = next(_readings(trial, label, shards.get(label), on_mesh(spec, case.mesh)), None)
            if right is None:
                return None
            found[label] = right
    return found


def _readings(
    trial: Trial, label: str, shards: Sequence[Any] | None, whole: TensorSpec
) -> Iterator[TensorSpec]:
    whole = whole.replace(shape=trial.expected[label].shape)
    for spec in all_layouts(whole, partial_kinds(whole.dtype)):
        if shards and shards[0].shape == spec.local_shape():
            try:
                trial.compare(label, shards, spec)
            except Mismatch:
                continue
            yield spec

"""Finds inputs that a rule reshards, although the plain op would have been right on them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from shardwise.engine import LocalCall, Result
from shardwise.mesh import Mesh
from shardwise.sim.arrays import Shape
from shardwise.sim.compare import Mismatch, agree
from shardwise.sim.labels import labelled, name_of, substituted
from shardwise.sim.ops import DeviceWork
from shardwise.sim.reference import NoValues
from shardwise.spec import TensorSpec
from shardwise.verify.calls.cases import Case
from shardwise.verify.calls.layouts import Layouts, all_layouts, on_mesh, partial_kinds
from shardwise.verify.calls.shrink import moved
from shardwise.verify.checks.text import answer_text, call_text, layouts_text
from shardwise.verify.checks.trial import Trial
from shardwise.verify.report import Waste
from shardwise.verify.waste import built_in  # noqa: F401 (importing it records the reasons)
from shardwise.verify.waste.accepted import Move, accepted_waste
from shardwise.verify.waste.engine_wide import ENGINE_WIDE

__all__: list[str] = []


class WasteFinder:
    """Collects one op's waste: the recorded reasons that apply, and a case of each other kind.

    `redrawn` gives a sample's trials on other data. `limit` is how many cases are tried of a
    kind that has a reason, since those are already known.
    """

    def __init__(self, op: str, redrawn: Callable[[int], Sequence[Trial]], limit: int) -> None:
        self.reasons: list[str] = []
        self.unexplained: dict[object, Waste] = {}
        self._known = [*ENGINE_WIDE, *accepted_waste(op)]
        self._redrawn, self._limit = redrawn, limit
        self._tried: Counter[str] = Counter()

    def consider(self, trial: Trial, case: Case, answer: Result[Any, Any]) -> None:
        moves = _moves(trial, case, answer)
        if not moves:
            return
        reason = next((k.reason for k in self._known if not k.when or any(map(k.when, moves))), "")
        if reason:
            self._tried[reason] += 1
            is_wanted = reason not in self.reasons and self._tried[reason] <= self._limit
            if is_wanted and self._confirmed(trial, case) is not None:
                self.reasons.append(reason)
        elif not any(_kind(move) in self.unexplained for move in moves):
            outputs = self._confirmed(trial, case)
            if outputs is not None:
                waste = Waste(call_text(trial, case), answer_text(answer), layouts_text(outputs))
                self.unexplained[_kind(moves[0])] = waste

    def _confirmed(self, trial: Trial, case: Case) -> Layouts | None:
        """A layout counts only if it also works on other data, and with each mesh axis larger."""
        outputs = _as_given(trial, case)
        if outputs is None:
            return None
        redrawn = self._redrawn(case.sample)
        holds = (
            not _is_constant(trial, redrawn)
            and all(_as_given(other, case) == outputs for other in redrawn)
            and all(
                _as_given(trial, other)
                for mesh in _larger(case.mesh)
                for other in moved(case, mesh)
            )
        )
        return outputs if holds else None


def _larger(mesh: Mesh) -> list[Mesh]:
    """Each axis with one more device: alone, and beside the others."""
    sizes = mesh.axes
    grown = [{axis: size + 1} for axis, size in sizes.items()]
    return list({Mesh(axes) for one in grown for axes in (one, {**sizes, **one})})


def _kind(move: Move) -> object:
    return move.name, move.given.cuts == move.required.cuts


def _moves(trial: Trial, case: Case, answer: Result[Any, Any]) -> list[Move]:
    """The changes of layout that cost communication."""
    changed = {
        label: required
        for label, required in labelled(answer.inputs).items()
        if required != case.inputs[label]
        and not _only_slices(case.inputs[label], required)
        and name_of(label) not in trial.unread
    }
    if not changed:
        return []
    call = SimpleNamespace(**substituted(trial.example.arguments, case.inputs))
    op = trial.example.op.name
    return [Move(op, name_of(k), case.inputs[k], spec, call) for k, spec in changed.items()]


def _only_slices(given: TensorSpec, required: TensorSpec) -> bool:
    kept = all(cuts[: len(old)] == old for old, cuts in zip(given.cuts, required.cuts))
    return kept and given.partial.items() <= required.partial.items()


def _is_constant(trial: Trial, redrawn: Sequence[Trial]) -> bool:
    """Outputs that never change, such as those of `equal` on random numbers, fit any layout."""
    return all(
        isinstance(first, NoValues)
        or (first.shape == other.expected[label].shape and agree(other.expected[label], first))
        for label, first in trial.expected.items()
        for other in redrawn
    )


def _as_given(trial: Trial, case: Case) -> Layouts | None:
    """Layouts under which the plain op's outputs are right, if there are any."""
    op, arguments = trial.example.op, trial.example.arguments
    attributes = {a.name: arguments[a.name] for a in op.schema.args if not a.is_tensor}
    work = DeviceWork([LocalCall(op.name, attributes)] * case.mesh.size, {})
    try:
        shards = trial.run(work, case.inputs)
    except Mismatch:
        return None
    found = {}
    for label, spec in trial.outputs.items():
        if not isinstance(trial.expected.get(label), NoValues | None):
            right = next(
                _matching_layouts(trial, label, shards.get(label), on_mesh(spec, case.mesh)), None
            )
            if right is None:
                return None
            found[label] = right
    return found


def _matching_layouts(
    trial: Trial, label: str, shards: Sequence[Any] | None, whole: TensorSpec
) -> Iterator[TensorSpec]:
    """The layouts in which these shards are the expected output."""
    for spec in (
        _with_shards_of(whole, trial.expected[label].shape, shards[0].shape) if shards else ()
    ):
        try:
            trial.compare(label, shards, spec)
        except Mismatch:
            continue
        yield spec


@lru_cache(maxsize=1 << 10)
def _with_shards_of(whole: TensorSpec, shape: Shape, local: Shape) -> list[TensorSpec]:
    layouts = all_layouts(whole.replace(shape=shape), partial_kinds(whole.dtype))
    return [spec for spec in layouts if spec.local_shape() == local]

"""Waste that follows from choices of the engine, and so holds for every rule."""

from shardwise.spec import TensorSpec
from shardwise.verify.labels import labelled
from shardwise.verify.reference import AcceptedWaste, Move

__all__: list[str] = []


def _shards_a_single_element(move: Move) -> bool:
    return any(cuts and size <= 1 for size, cuts in zip(move.given.shape, move.given.cuts))


def _resolves_a_nonlinear_kind(move: Move) -> bool:
    return bool(_resolved(move) - {"sum", "avg"})


def _resolves_a_lone_average(move: Move) -> bool:
    return "avg" in _resolved(move)


def _resolves_one_of_two_operands(move: Move) -> bool:
    operands = [s for s in labelled(vars(move.call).items()).values() if type(s) is TensorSpec]
    pending = [set(spec.partial) for spec in operands if spec.partial]
    return bool(_resolved(move)) and any(axes != pending[0] for axes in pending)


def _resolves_a_saved_tensor(move: Move) -> bool:
    return bool(_resolved(move)) and move.op.endswith("_grad") and not move.name.endswith("_grad")


def _resolved(move: Move) -> set[str]:
    return {kind for _, kind in move.given.partial.items() - move.required.partial.items()}


ENGINE_WIDE = (
    AcceptedWaste("size 1", _shards_a_single_element),
    AcceptedWaste("nonlinear", _resolves_a_nonlinear_kind),
    AcceptedWaste("avg", _resolves_a_lone_average),
    AcceptedWaste("two", _resolves_one_of_two_operands),
    AcceptedWaste("saved", _resolves_a_saved_tensor),
)

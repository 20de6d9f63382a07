"""Waste that follows from choices of the engine, and so holds for every rule."""

from shardwise.verify.reference import AcceptedWaste, Move

__all__: list[str] = []


def _shards_a_single_element(move: Move) -> bool:
    return any(cuts and size <= 1 for size, cuts in zip(move.given.shape, move.given.cuts))


def _resolves_a_nonlinear_kind(move: Move) -> bool:
    return bool(_resolved(move) - {"sum", "avg"})


def _resolved(move: Move) -> set[str]:
    return {kind for _, kind in move.given.partial.items() - move.required.partial.items()}


ENGINE_WIDE = (
    AcceptedWaste("An axis of size 1 is made whole, as in Paddle.", _shards_a_single_element),
    AcceptedWaste("nonlinear", _resolves_a_nonlinear_kind),
)

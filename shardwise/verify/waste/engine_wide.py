"""Waste that follows from choices of the engine, and so holds for every rule."""

from shardwise.sim.labels import labelled, name_of
from shardwise.spec import TensorSpec
from shardwise.verify.waste.accepted import AcceptedWaste, Move

__all__: list[str] = []


def _shards_a_single_element(move: Move) -> bool:
    return any(cuts and size <= 1 for size, cuts in zip(move.given.shape, move.given.cuts))


def _resolves_a_nonlinear_kind(move: Move) -> bool:
    return bool(set(move.resolved.values()) - {"sum", "avg"})


def _resolves_an_average(move: Move) -> bool:
    return "avg" in move.resolved.values()


def _conflicts_with_a_sharding(move: Move) -> bool:
    dims = [axes for spec in _tensors(move).values() for axes in spec.dims]
    return any(axis in move.resolved for axes in dims for axis in axes)


def _resolves_a_saved_tensor(move: Move) -> bool:
    return bool(move.resolved and _gradients(move)) and not move.name.endswith("_grad")


def _resolves_one_of_several_gradients(move: Move) -> bool:
    return any(move.resolved.keys() - spec.partial.keys() for spec in _gradients(move))


def _resolves_one_side_of_a_product(move: Move) -> bool:
    others = [spec for spec in _tensors(move).values() if spec.partial]
    return any(move.resolved.keys() - spec.partial.keys() for spec in others)


def _tensors(move: Move) -> dict[str, TensorSpec]:
    return {k: v for k, v in labelled(vars(move.call).items()).items() if type(v) is TensorSpec}


def _gradients(move: Move) -> list[TensorSpec]:
    return [spec for label, spec in _tensors(move).items() if name_of(label).endswith("_grad")]


ENGINE_WIDE = (
    AcceptedWaste("An axis of size 1 is made whole, as in Paddle.", _shards_a_single_element),
    AcceptedWaste(
        "A pending max, min, product, any or all passes only ops that move elements or reduce in "
        "the same way. Rules do not state which functions are monotonic or multiplicative.",
        _resolves_a_nonlinear_kind,
    ),
    AcceptedWaste(
        "A pending average passes where a sum does. It could also pass beside a replicated "
        "operand, which is its own average.",
        _resolves_an_average,
    ),
    AcceptedWaste(
        "A sharding wins a mesh axis over a pending reduction, even if it comes from a tensor "
        "that gives only its shape. So a gradient lands in its input's layout.",
        _conflicts_with_a_sharding,
    ),
    AcceptedWaste(
        "A backward op carries pending reductions from its output gradients only.",
        _resolves_a_saved_tensor,
    ),
    AcceptedWaste(
        "A backward op carries a pending reduction only if all its output gradients have it.",
        _resolves_one_of_several_gradients,
    ),
    AcceptedWaste(
        "Of operands that are partial on different mesh axes, only one stays so.",
        _resolves_one_side_of_a_product,
    ),
)

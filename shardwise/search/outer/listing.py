"""Which of the candidates that fit are worth showing."""

from collections.abc import Sequence

from shardwise.cost import Estimator
from shardwise.emit import NotExpressibleError, Screen
from shardwise.emit.emitting import target_of
from shardwise.search.outer.layouts import FOUND
from shardwise.search.outer.result import TIE, Candidate

__all__: list[str] = []

_ALIKE = 0.002  # a found layout that saves no more than this share has found a known one again


def without_repeats(fastest_first: Sequence[Candidate]) -> list[Candidate]:
    """A found layout stays if it is the best of its mesh, and no known one over again."""
    known = [each for each in fastest_first if each.layout_name != FOUND]
    kept, meshes = [], set()
    for each in fastest_first:
        seconds, mesh = each.estimate.step_seconds, _sizes(each)
        is_alike = any([abs(k.estimate.step_seconds - seconds) <= seconds * _ALIKE for k in known])
        if each.layout_name != FOUND or not (mesh in meshes or is_alike):
            kept.append(each)
        meshes.add(mesh)
    return kept


def expressible(
    target: str, estimator: Estimator, fastest_first: Sequence[Candidate]
) -> list[Candidate]:
    """The fastest that `emit` takes and its ties, one of each mesh and layout."""
    screen, kept = Screen(target, estimator), dict[object, Candidate]()
    for each in fastest_first:
        fastest, key = next(iter(kept.values()), each), (_sizes(each), each.layout)
        if each.estimate.step_seconds > fastest.estimate.step_seconds * (1 + TIE):
            break
        if key not in kept and not screen.obstacles(each.estimate, each.layout):
            kept[key] = each
    if fastest_first and not kept:
        obstacles = screen.obstacles(fastest_first[0].estimate, fastest_first[0].layout)
        raise NotExpressibleError(target_of(target).version, obstacles)
    return list(kept.values())


def _sizes(candidate: Candidate) -> frozenset[tuple[str, int]]:
    return frozenset([each for each in candidate.mesh.axes.items() if each[1] > 1])

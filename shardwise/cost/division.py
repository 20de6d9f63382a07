"""Divides a batch among micro-batches, and layers among pipeline stages."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import isqrt

from shardwise.cost.profile.profile import Profile
from shardwise.errors import ShardingError
from shardwise.plan import PlanWarning

__all__: list[str] = []

_MOST_LISTED = 12


def micro_batches_of(batch: int, micro_batch: int | None, replicas: int, among: str) -> int:
    """How many each replica takes. `among` names the mesh axes of the replicas."""
    if batch % replicas:
        unit = replicas * (micro_batch or 1)
        raise ShardingError(
            f"a batch of {batch} cannot be divided among the {replicas} replicas of {among}; "
            f"a batch of {_nearest(batch, unit)} can"
        )
    share = batch // replicas
    if micro_batch and share % micro_batch:
        each = f"gives each of the {replicas} replicas of {among} {share}, which " * (replicas > 1)
        raise ShardingError(
            f"a batch of {batch} {each}cannot be divided into micro-batches of {micro_batch}; "
            f"a micro-batch of {_listed(divisors(share))} would work, or a batch of "
            f"{_nearest(batch, replicas * micro_batch)}"
        )
    return share // (micro_batch or share)


def chunks_of(
    profile: Profile, stages: int, virtual_stages: int
) -> tuple[list[range], list[PlanWarning]]:
    """The parts of each chunk. What lies outside the layers joins its neighbour, if it can."""
    count, names, parts = stages * virtual_stages, profile.names, profile.parts
    if count == 1:
        return [range(len(parts))], []
    starts = [at for at, name in enumerate(names) if name and (not at or name != names[at - 1])]
    layers = len(starts)
    after = max([at + 1 for at, name in enumerate(names) if name], default=0)
    cuts = sorted({0, *starts, after, len(parts)})
    asked = f"{stages} stages" + f" of {virtual_stages} chunks each" * (virtual_stages > 1)
    if count >= len(cuts):
        raise ShardingError(
            f"the model's {layers} layers cannot be divided among {asked}; "
            + _even_divisions(layers, virtual_stages)
            + f", and any up to {len(cuts) - 1} would work" * bool(layers)
        )
    sizes = [sum([part.flops + 1 for part in parts[a:b]]) for a, b in pairwise(cuts)]
    inner = {size for size, cut in zip(sizes, cuts) if names[cut]}
    if layers % count == 0 and max(inner) < 1.5 * min(inner):  # trainers go by the count
        ends = [0, *starts[layers // count :: layers // count], len(parts)]
    else:
        ends = [cuts[at] for at in _balanced(sizes, count)]
    chunks = [range(a, b) for a, b in pairwise(ends)]
    if layers % count == 0:
        return chunks, []
    held = [sum([start in chunk for start in starts]) for chunk in chunks]
    message = (
        f"the model's {layers} layers do not divide evenly among {asked}, so each takes "
        f"{min(held)} to {max(held)}; {_even_divisions(layers, virtual_stages)}"
    )
    return chunks, [PlanWarning("uneven_stages", message, "", "", 0)]


def schedule_warnings(micro_batches: int, stages: int, virtual_stages: int) -> list[PlanWarning]:
    if micro_batches < stages:
        problem = f"{stages} stages are never all busy with {micro_batches}"
    elif virtual_stages > 1 and micro_batches % stages:
        problem = f"an interleaved pipeline of {stages} stages may refuse {micro_batches}"
    else:
        return []
    message = (
        f"{problem} micro-batch{'es' * (micro_batches > 1)}; change the batch or the micro-batch "
        f"so that each replica has {_nearest(micro_batches, stages)}"
    )
    return [PlanWarning("few_micro_batches", message, "", "", 0)]


def check_shard_group(shard_group: int, replicas: int) -> None:
    if replicas % shard_group:
        raise ShardingError(
            f"{replicas} replicas cannot be divided into shard groups of {shard_group}; "
            f"groups of {_listed(divisors(replicas))} would work"
        )


def divisors(number: int) -> list[int]:
    small = [each for each in range(1, min(isqrt(number), 1 << 16) + 1) if number % each == 0]
    return sorted({*small, *[number // each for each in small]})


def _balanced(sizes: Sequence[int], count: int) -> list[int]:
    """Cuts into `count` runs, none empty, whose largest sum is the least."""

    def cuts(limit: int) -> list[int]:
        # From the end, so that the first stages, which hold the most activations, are the lighter.
        found, total = [len(sizes)], 0
        for at in reversed(range(len(sizes))):
            if total and (total + sizes[at] > limit or at + 1 <= count - len(found)):
                found.append(at + 1)
                total = 0
            total += sizes[at]
        return [0, *reversed(found)]

    low, high = max(sizes), sum(sizes)
    while high - low > low // 1000:
        middle = (low + high) // 2
        low, high = (low, middle) if len(cuts(middle)) <= count + 1 else (middle + 1, high)
    return cuts(high)


def _even_divisions(layers: int, virtual_stages: int) -> str:
    if not layers:
        return "a pipeline needs numbered or repeated modules"
    text = f"pp of {_listed(divisors(layers))} divides them evenly"
    return text.replace("pp", "pp times virtual stages") if virtual_stages > 1 else text


def _nearest(number: int, unit: int) -> str:
    below = number // unit * unit
    return _listed([each for each in (below, below + unit) if each])


def _listed(numbers: Iterable[int]) -> str:
    *rest, last = map(str, list(numbers)[:_MOST_LISTED])
    return f"{', '.join(rest)} or {last}" if rest else last

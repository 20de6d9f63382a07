"""Lower bounds on a candidate's time and memory, which spare most of them an estimate."""

from dataclasses import replace
from itertools import takewhile
from statistics import fmean
from typing import NamedTuple

from shardwise.cost import Estimate
from shardwise.cost.profile.profile import Work
from shardwise.cost.profile.tasks import Exchange
from shardwise.cost.timeline import Prices
from shardwise.search.outer.space import Family, Space, size_of, weights_of

__all__: list[str] = []

_GROWING = 0.9  # the share of the activations that surely grows with the micro-batch
_ALIKE = 1.1  # layers whose times are within this factor


class Pass(NamedTuple):
    """One micro-batch through the model, without the traffic of dp and pp, or the update."""

    seconds: float
    in_layers: float
    lightest: float  # layer, if all are alike and so are divided by their count; or else 0
    after_layers: float
    weights: int  # their elements on a device


class Floors:
    """Each size of micro-batch costs a lowering of the model, so the others scale the smallest."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._smallest: dict[object, Estimate] = {}
        self._passes: dict[object, Pass] = {}

    def pass_of(self, family: Family, micro_batch: int, recompute: str) -> Pass:
        space = self._space
        alone = family._replace(pp=1, dp=family.dp if space.has_fixed_sizes else 1)
        if (key := (alone, recompute)) not in self._smallest:
            # The highest stage, as autocast's casts make the pass of the lower ones longer.
            job = replace(space.job, recompute=recompute, zero=space.stages(family)[-1])
            if not space.has_fixed_sizes:
                job = replace(job, batch=(space.pins.micro_batch or 1) * space.replicas(alone))
            mesh, layout = space.mesh(alone), family.source.layout
            estimate = space.estimator.estimate(space.cluster, mesh, layout, job, space.trainer)
            self._smallest[key] = estimate
        if (key, micro_batch) not in self._passes:
            self._passes[key, micro_batch] = _scaled(self._smallest[key], micro_batch)
        return self._passes[key, micro_batch]

    def cheapest(self, family: Family) -> tuple[float, Pass]:
        """The least seconds of all devices together for a step: with the largest micro-batch."""
        space, alone = self._space, family._replace(pp=1, dp=1)
        alone = alone if space.micro_batches(alone) else family
        micro_batch = space.micro_batches(alone)[-1]
        own = self.pass_of(alone, micro_batch, space.recomputations()[0])
        devices = size_of(family.division) * alone.dp
        return own.seconds * space.count(alone, micro_batch) * devices, own

    def step(self, family: Family, micro_batch: int, recompute: str, chunks: int = 0) -> float:
        """With so many virtual stages; by default, the most."""
        space, own = self._space, self.pass_of(family, micro_batch, recompute)
        chunks = chunks or space.virtual_stages(family, micro_batch)[-1]
        count, stages = space.count(family, micro_batch), family.pp
        busiest = own.in_layers / stages
        if space.layers % (stages * chunks) == 0:  # the last stage has the output layers on top
            busiest = max(busiest, own.lightest * space.layers / stages + own.after_layers)
        bubble = (stages - 1) / chunks * own.in_layers / stages
        return max(count * own.seconds / stages, count * busiest + bubble)


def without_bubble(estimate: Estimate) -> float:
    """The stages' mean busy time, which virtual stages do not lower."""
    return fmean([stage.compute_seconds + stage.exposed_seconds for stage in estimate.stages])


def state_of(estimate: Estimate) -> list[int]:
    """What each stage holds whatever the micro-batch is."""
    return [stage.memory.parameters + stage.memory.optimizer for stage in estimate.stages]


def least_memory(state: list[int], small: Estimate, micro_batch: int, count: int) -> float:
    """With this state, and `count` micro-batches no smaller than those of the estimate."""
    stages, found = len(state), 0.0
    for at, (held, stage) in enumerate(zip(state, small.stages)):
        before = min(stages - at, small.micro_batches) * (small.job.micro_batch or 1)
        growth = min(stages - at, count) * micro_batch / before
        found = max(found, held + stage.memory.activations * growth * _GROWING)
    return found


def _scaled(small: Estimate, micro_batch: int) -> Pass:
    rates, factor = small._rates(), micro_batch / (small.job.micro_batch or 1)
    prices, parts = Prices(small.trainer, rates._network, rates._compute), rates._profile.parts
    seconds = dict.fromkeys(parts, 0.0)
    for part in seconds:
        for phase in part.forward, part.backward:
            items = tuple([_grown(item, factor) for item in phase.items])
            seconds[part] += prices.of(replace(phase, items=items)).seconds
    layers = [seconds[part] for part in parts if part.is_layer]
    after = sum([seconds[part] for part in takewhile(lambda p: not p.is_layer, reversed(parts))])
    is_even = len(layers) == small.stages[0].layers > 0 and max(layers) < _ALIKE * min(layers)
    lightest, after = (min(layers), after) if is_even else (0.0, 0.0)
    whole = sum([seconds[part] for part in parts])
    return Pass(whole, sum(layers), lightest, after, weights_of(small))


def _grown(item: Work | Exchange, factor: float) -> Work | Exchange:
    if isinstance(item, Work):  # a larger product may hide all the reading of its weights
        grown = Work(*[amount * factor for amount in item])
        exposed = item.operand_bytes * (factor == 1)
        return grown._replace(kernels=item.kernels, operand_bytes=exposed)
    return item._replace(bytes=round(item.bytes * factor))
